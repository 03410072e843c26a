"""What every model that learns must do."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch import nn

import torchbayes as tb
from tests.checks import assert_close, assert_same

MODELS = {
    "naive_bayes": lambda: tb.NaiveBayes(),
    "rbf_booster": lambda: tb.Booster(tb.RBFLearner(), rounds=5),
    "stump_booster": lambda: tb.Booster(tb.StumpLearner(), rounds=5),
    "trees": lambda: tb.Booster(tb.TreeLearner(3), rounds=5),
    "trees_of_numbers": lambda: tb.Booster(tb.TreeLearner(2), "huber", "auto", shrinkage=0.5, patience=3),
    "regression": lambda: tb.BasisRegression(tb.LinearBasis()),
    "additive": lambda: tb.BasisRegression(tb.AdditiveBasis()),
    "additive_classes": lambda: tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto"),
    "calibrated": lambda: tb.NaiveBayes(calibrate=True),
    "ensemble": lambda: tb.Ensemble(),
}
X = np.random.default_rng(0).integers(0, [4, 2, 3], (60, 3)).astype(float)
Y = (X.sum(1) + np.random.default_rng(1).normal(size=60) > 3).astype(int)


@pytest.fixture(params=MODELS)
def build(request, device):
    return lambda: MODELS[request.param]().to(device)


def spoiled(value):
    bad = X.copy()
    bad[7, 2] = value
    return bad


def test_fit_returns_the_model_and_outputs_are_on_its_device(build, device):
    model = build()
    assert model.fit(X, Y) is model
    assert model(X).device.type == device.type
    assert {buffer.device.type for buffer in model.buffers()} == {device.type}


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.tolist(),
        lambda X: torch.tensor(X, dtype=torch.float32),
        lambda X: list(torch.tensor(X)),
        lambda X: X.astype(">f8"),
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.astype(object),
        lambda X: pd.DataFrame(X, columns=["a", "b", "c"]),
    ],
)
def test_every_kind_of_input_gives_the_same_model(build, convert):
    assert_close(build().fit(convert(X), pd.Series(Y))(convert(X)), build().fit(X, Y)(X))


def test_sparse_input_gives_the_same_model(device):
    sparse = scipy.sparse.csr_array(X)
    assert_close(tb.BasisRegression().to(device).fit(sparse, Y)(sparse), tb.BasisRegression().fit(X, Y)(X))


def test_frame_columns_are_matched_by_name(build):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = build().fit(frame, Y)
    assert_close(model(frame[["c", "a", "b"]].assign(extra="text")), model(X))
    with pytest.raises(tb.InputError, match=r'lacks.*"b"'):
        model(frame[["a", "c"]])


def test_state_loads_into_a_fresh_model_without_running_code(build):
    model, file = build().fit(X, Y), io.BytesIO()
    torch.save(nn.Sequential(model).state_dict(), file)
    file.seek(0)
    fresh = nn.Sequential(build())
    fresh.load_state_dict(torch.load(file, weights_only=True))
    for twin in (fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(twin(X), model(X))


def test_a_parents_half_loses_no_precision(build):
    model = build().fit(X, Y)
    before = model(X)
    assert_same(nn.Sequential(model).half()(X), before)


@pytest.mark.parametrize(
    ("model", "shown"),
    [
        (tb.NaiveBayes(prior="evidence"), "prior='evidence'"),
        (tb.ChangepointScorer(penalty=2), "penalty=2.0"),
        (tb.Booster(tb.RBFLearner(beta=4), loss="exponential"), "RBFLearner(beta=4, seed=0), loss='exponential'"),
        (tb.BasisRegression(tb.RBFBasis(7), input_range=(0, 1)), "input_range=(0, 1)"),
    ],
)
def test_repr_shows_the_settings(model, shown):
    assert shown in repr(nn.Sequential(model))


def test_use_before_fit_says_so(build):
    with pytest.raises(tb.NotFittedError, match="fit"):
        build()(X)


@pytest.mark.parametrize(
    ("bad_X", "bad_y", "cause"),
    [
        (X[:0], Y[:0], "empty"),
        ([], [], "empty"),
        (X, Y[:-1], "60 rows but y has 59"),
        (spoiled(np.inf), Y, "row 7, column 2.*infinite"),
        (X, np.where(np.arange(60) == 3, np.nan, Y), "y, row 3.*NaN"),
        ([[1, 2], [3]], [0, 1], "differ in length"),
        (X.reshape(20, 3, 3), Y[:20], "shape"),
        (None, Y, "NoneType"),
        (X * 1j, Y, "complex"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_model_as_it_was(build, bad_X, bad_y, cause):
    model = build().fit(X, Y)
    before = model(X)
    with pytest.raises(tb.InputError, match=cause):
        model.fit(bad_X, bad_y)
    assert_same(model(X), before)


@pytest.mark.parametrize("model", [tb.NaiveBayes, tb.Booster, tb.Ensemble])
def test_only_a_regression_can_do_without_columns(model):
    with pytest.raises(tb.InputError, match="no columns"):
        model().fit(X[:, :0], Y)


@pytest.mark.parametrize(
    "build", [lambda: tb.Booster(tb.LinearSVMLearner()), lambda: tb.BasisRegression(torch.nn.Tanh())]
)
def test_nan_and_text_are_placed(build, device):
    model = build().to(device)
    with pytest.raises(tb.InputError, match=r"row 7, column 2.*NaN"):
        model.fit(spoiled(np.nan), Y)
    with pytest.raises(tb.InputError, match='row 1, column "b": "two" is not a number'):
        model.fit(pd.DataFrame({"a": [1, 2], "b": [1, "two"]}), [0, 1])


def test_prediction_checks_its_input(build):
    model = build().fit(X, Y)
    with pytest.raises(tb.InputError, match="2 columns, but the model was fitted on 3"):
        model(X[:, :2])
    with pytest.raises(tb.InputError, match="infinite"):
        model(spoiled(-np.inf))


@pytest.mark.parametrize(
    ("make", "hint"),
    [
        (lambda: tb.NaiveBayes(estimate="MAP"), '"map"'),
        (lambda: tb.NaiveBayes(likelihood="bernouli"), 'Did you mean "bernoulli"'),
        (lambda: tb.NaiveBayes(prior=0), "above 0"),
        (lambda: tb.NaiveBayes(prior=0.5, estimate="map"), "at least 1"),
        (lambda: tb.ChangepointScorer(covariance="diag"), 'Did you mean "diagonal"'),
        (lambda: tb.ChangepointScorer(penalty=float("nan")), "penalty"),
        (lambda: tb.Booster(loss="logistics"), 'Did you mean "logistic"'),
        (lambda: tb.Booster(tb.RBFLearner), "learner"),
        (lambda: tb.Booster(rounds=2.5), "whole number"),
        (lambda: tb.RBFLearner(beta=-1), "beta"),
        (lambda: tb.BasisRegression(alpha="evidense"), '"evidence"'),
        (lambda: tb.RBFBasis(1), "size"),
    ],
)
def test_a_mistyped_option_is_refused_when_the_model_is_built(make, hint):
    with pytest.raises(tb.InputError, match=hint):
        make()


def test_no_tensor_is_made_on_the_default_device(build):
    """On a machine without a GPU, this is what shows a tensor that forgot its model's device."""
    model = build()
    with torch.device("meta"):
        outputs = model.fit(X, Y)(X)
    assert_close(outputs, build().fit(X, Y)(X))


@pytest.mark.parametrize("unit", [1e160, 1e-160])
def test_extreme_units_give_the_ordinary_answer_or_a_message(build, unit):
    rows = X + np.random.default_rng(2).normal(size=X.shape)
    model, message = build(), ""
    try:
        model.fit(rows * unit, Y)
    except (tb.InputError, tb.ModelWarning) as error:  # an ensemble goes on without the member
        message = str(error)
    if message:
        assert "other units" in message
    else:
        assert_close(model(rows * unit), build().fit(rows, Y)(rows))


def test_one_huge_number_leaves_naive_bayes_finite():
    rows = spoiled(1e300) + np.random.default_rng(2).normal(size=X.shape)
    assert tb.NaiveBayes().fit(rows, Y)(rows).isfinite().all()


@pytest.mark.parametrize("build", [tb.NaiveBayes, lambda: tb.BasisRegression(likelihood="categorical")])
def test_labels_of_mixed_types_come_back_as_given(build):
    labels = [[1, "a"][each] for each in (X[:, 1] > 0).astype(int)]
    assert build().fit(X, labels).predict(X).tolist() == labels


LONG_CODES = {
    "uint64": np.array([2**64 - 1, 2**64 - 2, 5] * 10, np.uint64),
    "a frame": pd.DataFrame({"code": np.array([2**64 - 1, 2**64 - 2, 5] * 10, np.uint64)}),
    "a gap": pd.DataFrame({"code": pd.array([2**62, 2**62 + 1, 5] * 9 + [2**62, 2**62 + 1, None], "Int64")}),
    "a list": [[2**70], [2**70 + 1], [5]] * 10,
}


@pytest.mark.parametrize("name", LONG_CODES)
def test_codes_too_long_for_a_tensor_are_neither_wrapped_nor_rounded(name, tmp_path):
    X, y = LONG_CODES[name], ["a", "b", "c"] * 10
    tb.save(tb.NaiveBayes().fit(X, y), tmp_path / "model")
    model = tb.load(tmp_path / "model")
    assert model.levels(0) == sorted(
        X.code[:3].tolist() if hasattr(X, "code") else [np.array(row).item() for row in X[:3]]
    )
    assert model.predict(X).tolist()[:29] == y[:29]


def test_so_are_such_labels_and_targets():
    codes, X = LONG_CODES["uint64"], pd.DataFrame({"kind": ["a", "b", "c"] * 10})
    assert tb.NaiveBayes().fit(X, codes).predict(X).tolist() == codes.tolist()
    noisy = codes - np.arange(30, dtype=np.uint64) * np.uint64(2**50) * (codes > 5)
    assert float(tb.BasisRegression().fit(X, noisy)(X)[0]) == pytest.approx(2.0**64, rel=0.01)


@pytest.mark.parametrize("model", [tb.NaiveBayes, tb.Booster, tb.BasisRegression, tb.Ensemble])
@pytest.mark.parametrize("dtype", [object, "datetime64[D]"])
def test_dates_are_no_target(model, dtype):
    days = (np.datetime64("2024-01-01") + np.arange(20) % 2).astype(dtype)
    with pytest.raises(tb.InputError, match="y holds dates"):
        model().fit(np.arange(20.0), days)
