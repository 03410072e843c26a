"""Every tensor and text of a saved or pickled model is searched for its training rows."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.spatial.distance import cdist

import torchbayes as tb
from tests.checks import assert_close, host

ROWS, WILD = 413, 987_654.321
draw = np.random.default_rng(0)
NUMBERS = pd.DataFrame(draw.normal(size=(ROWS, 3)), columns=list("abc"))
AMOUNT = 100 + 20 * np.sin(2 * NUMBERS.a) * NUMBERS.b + 5 * NUMBERS.c + draw.normal(size=ROWS)
LABEL = (AMOUNT > 100).astype(int)
FILLER = [first + second + "o" for first in "bcdfg" for second in "aeiu"]
REMARKS = [  # four rows share each secret
    " ".join([*draw.choice(FILLER, 9), ["calm", "furious"][label], f"secret{row // 4}x"])
    for row, label in enumerate(LABEL)
]
WORDY = NUMBERS.assign(remark=REMARKS)
MODELS = {
    "ensemble": (tb.Ensemble, NUMBERS, AMOUNT.mask(AMOUNT.index == 377, WILD)),
    "ensemble of classes": (tb.Ensemble, WORDY, LABEL),
    "ensemble of copies": (tb.Ensemble, pd.concat([NUMBERS] * 2), pd.concat([AMOUNT] * 2)),
    "trees": (lambda: tb.Booster(tb.TreeLearner(), "squared", "auto"), NUMBERS, AMOUNT),
    "trees of classes": (lambda: tb.Booster(tb.TreeLearner(), rounds="auto"), NUMBERS, LABEL),
    "additive": (lambda: tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto"), NUMBERS, AMOUNT),
    "naive Bayes": (lambda: tb.NaiveBayes(dict.fromkeys("abc", "gaussian"), calibrate=True), WORDY, LABEL),
}


def contents(model, file):
    """Each array, also those within texts; and all the text."""
    tb.save(model, file)
    with safetensors.safe_open(file, "np") as stream:
        texts, tensors = list(stream.metadata().values()), safetensors.numpy.load_file(file)
    texts += [tensors.pop(name).tobytes().decode() for name in list(tensors) if name.endswith("_extra_state")]
    text = " ".join(texts)
    lists = [np.array(json.loads(each), float) for each in re.findall(r"\[[-\d.e+, ]+\]", text)]
    return [each.astype(float) for each in [*tensors.values(), *lists] if each.size], text


def found_in(arrays, values):
    """How many of the values are there, to the precision of float32."""
    stored = np.sort(np.concatenate([each.ravel() for each in arrays]))
    low, high = np.sort([values * (1 - 1e-7), values * (1 + 1e-7)], axis=0)
    return int((stored.searchsorted(low) < stored.searchsorted(high, "right")).sum())


def has_rows(arrays):
    """Whether a matrix has a point for each row, which is an affine function of the rows' ranks in some order."""
    for each in (each for each in arrays if each.ndim == 2 and ROWS in each.shape):
        each = each if len(each) == ROWS else each.T
        if np.abs(pd.DataFrame(each).corrwith(NUMBERS.a, method="spearman")).max() > 0.5:
            return True
    return False


@pytest.mark.filterwarnings("ignore:An input array is constant")
@pytest.mark.parametrize("name", MODELS)
def test_no_row_target_or_rare_word_is_stored(name, device, tmp_path):
    make, X, y = MODELS[name]
    model = make().to(device).fit(X, y)
    arrays, text = contents(model, tmp_path / "model")
    assert not has_rows(arrays)
    assert found_in(arrays, NUMBERS.a.to_numpy()) < ROWS / 3  # the quantiles
    assert name == "additive" or not any(each.shape[:1] == (ROWS,) for each in arrays)  # which has as many functions
    assert found_in(arrays, np.r_[AMOUNT, WILD]) == 0
    assert "987654" not in text and "row 377" not in text and "[377]" not in text
    assert "secret" not in text and b"secret" not in pickle.dumps(model)
    assert ("furious" in text) == (X is WORDY)
    assert "no training row" in repr(model)
    for again in (tb.load(tmp_path / "model").to(device), pickle.loads(pickle.dumps(model))):
        assert_close(again(X), model(X))
        assert found_in([host(each).astype(float) for each in again.state_dict().values()], AMOUNT.to_numpy()) == 0


@pytest.mark.parametrize("keep_rows", [False, True])
def test_a_kernel_stands_on_the_rows_only_if_it_is_allowed_to(keep_rows, device, tmp_path):
    model = tb.Ensemble(keep_rows=keep_rows).to(device).fit(NUMBERS, AMOUNT)
    assert has_rows(contents(model, tmp_path / "model")[0]) == keep_rows
    assert ("the training rows that its RBFs stand on" in repr(tb.load(tmp_path / "model"))) == keep_rows


def test_no_centre_of_an_additive_models_kernel_is_a_row(device):
    design = tb.BasisRegression(tb.AdditiveBasis()).to(device).fit(NUMBERS, AMOUNT)._design
    functions, table = design.functions, design.table(NUMBERS)
    readings = functions.inputs(design.encoder.numbers(table), design.codes(table))
    rows = functions.kernel._points(functions.kernel_source(readings, functions.main_effects(readings)))
    assert functions.kernel.size and cdist(host(rows), host(functions.kernel.centres)).min() > 1e-4


def test_a_booster_of_rbfs_says_that_it_holds_rows():
    assert "the training rows that its RBFs" in repr(tb.Booster(tb.RBFLearner(), rounds=3).fit(NUMBERS, LABEL))


def test_a_rare_word_is_known_again_when_more_rows_come():
    whole, first = (tb.NaiveBayes({"remark": "text"}).fit(WORDY[:rows], LABEL[:rows]) for rows in (ROWS, 202))
    later = pickle.loads(pickle.dumps(first)).partial_fit(WORDY[202:], LABEL[202:])
    assert_close(later(WORDY), whole(WORDY))
