import copy
import io
import lzma
import pickle
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import joblib
import pytest
import torch
from torch import nn

import torchbayes as tb
from tests.checks import assert_close, assert_same
from tests.storage.pickled import AMOUNTS, NUMBERS, X, Y, answers, network, objects
from torchbayes import sklearn
from torchbayes.storage import old_pickles

pytestmark = pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")
# Written by pickled.py on each release, with the answers that it gave. Never write these again.
RELEASED = {
    version: pickle.loads(
        lzma.decompress(Path(__file__).with_name(f"version_{version}").joinpath("pickles.xz").read_bytes())
    )
    for version in (1, 2, 3, 4)
}
PUBLIC = {module.__name__: module.__all__ for module in (tb, tb.changepoint, tb.speech, sklearn)}
# These are or hold named tuples, which have nothing but their fields.
RECORDS = {"run_lengths", "coefficients", "comparison", "comparison_of_candidates", "experiment"}


def test_every_class_that_has_moved_is_found_under_its_old_name():
    for module in old_pickles.MOVED.values():
        import_module(f"torchbayes.{module}")
    for module, names in old_pickles.RENAMED.items():
        assert {old: getattr(import_module(f"torchbayes.{module}"), old).__name__ for old in names} == names


@cache
def pickled_now(name):
    item = objects()[name]()
    return pickle.dumps(item), answers(item)


def classes_named(content):
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    Listing(io.BytesIO(content)).load()
    return {(module, name) for module, name in named if module.startswith("torchbayes")}


def assert_answers(item, expected):
    found = answers(item)
    for question, answer in expected.items():
        assert_close(found[question], answer, 1e-6, 1e-9)


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in RELEASED for name in RELEASED[version]])
def test_a_released_pickle_answers_as_it_did_and_pickles_again(version, name):
    content, expected = RELEASED[version][name]
    assert_answers(pickle.loads(content), expected)
    again = pickle.dumps(pickle.loads(content))
    assert_answers(pickle.loads(again), expected)
    assert name in RECORDS or all(kind in PUBLIC.get(module, ()) for module, kind in classes_named(again))


def test_a_released_pickle_opens_in_a_program_that_has_not_imported_the_package():
    program = "import pickle, sys; print(repr(pickle.load(sys.stdin.buffer)))"
    printed = subprocess.check_output([sys.executable, "-c", program], input=RELEASED[1]["rbfs"][0])
    assert printed.startswith(b"Booster(RBFLearner(")


def test_a_released_pickle_is_whole_learns_on_and_saves(tmp_path):
    old, new = pickle.loads(RELEASED[1]["naive_bayes_tree"][0]), objects()["naive_bayes_tree"]()
    rows = X.assign(note="?")
    tb.save(old.partial_fit(rows, Y), tmp_path / "m")
    assert_close(tb.load(tmp_path / "m")(rows), new.partial_fit(rows, Y)(rows))
    assert vars(old).keys() == vars(new).keys()
    estimator = pickle.loads(RELEASED[1]["BasisRegressor"][0])
    assert estimator.get_params()["likelihood"] == "gaussian"
    assert pickle.loads(RELEASED[1]["found"][0]).sizes.shape == (1, 2)


@pytest.mark.parametrize("name", objects())
def test_a_pickle_names_only_public_classes_and_answers_the_same(name):
    content, expected = pickled_now(name)
    assert_answers(pickle.loads(content), expected)
    named = classes_named(content)
    assert named
    assert name in RECORDS or all(kind in PUBLIC.get(module, ()) for module, kind in named)


def test_joblib_and_torch_save_keep_the_model_and_its_device(tmp_path, device):
    model = tb.Booster(tb.TreeLearner(2), rounds=3).to(device).fit(X, Y)
    joblib.dump(model, tmp_path / "joblib")
    torch.save(model, tmp_path / "torch")
    with torch.serialization.safe_globals([tb.Booster, tb.TreeLearner]):
        for twin in (joblib.load(tmp_path / "joblib"), torch.load(tmp_path / "torch")):
            assert_same(twin(X), model(X))
        assert torch.load(tmp_path / "torch", map_location="cpu").device.type == "cpu"


class Scaled(tb.BasisRegression):
    def __init__(self, factor):
        super().__init__(network())
        self.factor = nn.Parameter(torch.tensor(factor))
        self._units = ["kg"]

    def forward(self, x):
        return self.factor * super().forward(x)


def add_one(module, inputs, output):
    return output + 1


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_what_is_the_users_own_goes_along(twin_of):
    model = Scaled(3.0).fit(NUMBERS, AMOUNTS).eval()
    model.register_forward_hook(add_one)
    twin, basis = twin_of((model, model.basis))
    assert_same(twin(NUMBERS), model(NUMBERS))
    assert (type(twin), twin._units, twin.training) == (Scaled, ["kg"], False)
    assert twin.basis is basis is not model.basis


def test_how_the_training_file_was_read_goes_along():
    model = tb.load(Path(__file__).with_name("version_2") / "calibrated.safetensors")
    assert pickle.loads(pickle.dumps(model)).memory == model.memory != {}


def test_a_pickle_of_a_later_format_is_refused():
    state = tb.NaiveBayes().__getstate__() | {"format_version": 99}
    with pytest.raises(tb.InputError, match="version 99, which is newer"):
        tb.NaiveBayes().__setstate__(state)


@pytest.mark.parametrize(
    "line",
    [
        "import torchbayes.boosting.nothing",
        "from torchbayes.boosting.rbf import RBFLerner",
        "from torchbayes.boosting.rbf import StumpLearner",
        "from torchbayes.changepoint.online import OnlineDetecter",
        "from torchbayes.naive_bayes.predictor import Anything",
    ],
)
def test_only_the_names_that_pickles_use_are_answered_to(line):
    with pytest.raises(ImportError):
        exec(line)
