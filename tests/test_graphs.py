"""`forward` under torch.compile and torch.export gives what it gives eagerly."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import torchbayes as tb
from tests.checks import assert_close

random = np.random.default_rng(0)
Y = random.integers(0, 3, 600)
LEVEL = (Y + random.integers(0, 2, 600)) * 2.0
COLUMNS = {
    "level": LEVEL,
    "echo": (LEVEL / 2 + (random.random(600) < 0.1)) % 4,
    "flag": random.random(600) < 0.2 + 0.3 * Y,
    "normal": random.normal(Y, 1),
    "skewed": random.lognormal(Y, 2),
    "noise": random.integers(0, 3, 600),
}
X = np.column_stack(list(COLUMNS.values()))
COUNTS = random.poisson(np.array([[1, 0, 2, 1], [0, 2, 1, 1], [3, 0, 0, 1]])[Y]).astype(float)
FRAME = pd.DataFrame(X[:, [3, 0, 5]], columns=["b", "kind", "a"]).astype({"kind": "category"})
SERIES = random.normal(size=(5, 40, 2)).cumsum(1)
WAVY = np.sin(X[:, 3] * (1 + X[:, 2]) + X[:, 5]) + random.normal(0, 0.1, 600)
STORES = FRAME.assign(kind=pd.Categorical(np.arange(600) % 300))


def with_gaps(rows):
    """Missing cells, and a level that training never saw."""
    rows = np.where(np.random.default_rng(1).random(rows.shape) < 0.15, np.nan, rows)
    rows[::7, 0] = 5
    return rows


def selected(model):
    model.select_features()
    return model


def additive(likelihood):
    return tb.BasisRegression(tb.AdditiveBasis(), likelihood=likelihood)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 4), nn.Tanh())


CASES = {
    "mixed": lambda: (selected(tb.NaiveBayes(prior="evidence").fit(X, Y)), with_gaps(X)),
    "calibrated": lambda: (tb.NaiveBayes(calibrate=True).fit(X, Y), with_gaps(X)),
    "tree": lambda: (tb.NaiveBayes(structure="tree").fit(X, Y), with_gaps(X)),
    "ml": lambda: (tb.NaiveBayes("categorical", estimate="ml").fit(X[:, :2], Y), X[:, :2]),
    "bernoulli": lambda: (tb.NaiveBayes("bernoulli").fit(COUNTS > 0, Y), COUNTS > 0),
    "multinomial": lambda: (selected(tb.NaiveBayes("multinomial", estimate="ml").fit(COUNTS, Y)), COUNTS),
    "stumps": lambda: (tb.Booster(rounds=6).fit(with_gaps(X), Y), with_gaps(X)),
    "stumps_of_levels": lambda: (tb.Booster(rounds=6).fit(FRAME, Y > 0), with_gaps(FRAME.to_numpy(float))),
    "rbf_booster": lambda: (tb.Booster(tb.RBFLearner(), rounds=6).fit(X, Y > 0), X),
    "rbfs_of_gaps": lambda: (tb.Booster(tb.RBFLearner(), "squared", 6).fit(X, Y), with_gaps(X)),
    "trees": lambda: (tb.Booster(tb.TreeLearner(3), rounds=3).fit(with_gaps(X), Y), with_gaps(X)),
    "trees_of_levels": lambda: (
        tb.Booster(tb.TreeLearner(3), "squared", 4).fit(STORES, np.arange(600) % 3 + X[:, 3]),
        with_gaps(STORES.to_numpy(float)),
    ),
    "polynomial": lambda: (tb.BasisRegression(tb.PolynomialBasis(2)).fit(X, COUNTS), X),
    "rbf_of_levels": lambda: (tb.BasisRegression(tb.RBFBasis(9)).fit(FRAME, Y), FRAME.to_numpy(float)),
    "one_input": lambda: (tb.BasisRegression(tb.RBFBasis(9)).fit(X[:, 3], Y), X[:, 3]),
    "last_layer": lambda: (tb.BasisRegression(network()).fit(X, Y), X),
    "additive": lambda: (additive("auto").fit(with_gaps(X), np.exp(WAVY)), with_gaps(X)),
    "additive_classes": lambda: (additive("categorical").fit(FRAME, Y), with_gaps(FRAME.to_numpy(float))),
    "additive_counts": lambda: (additive("negative_binomial").fit(STORES, COUNTS[:, 0]), STORES.to_numpy(float)),
    "scorer": lambda: (tb.ChangepointScorer(), SERIES),
    "evidence_scorer": lambda: (tb.ChangepointScorer("shared", "evidence"), SERIES.round()),
}


@pytest.fixture(params=CASES)
def case(request, device):
    model, rows = CASES[request.param]()
    torch.compiler.reset()
    return model.to(device), torch.tensor(rows, device=device)


def exported(model, rows):
    return torch.export.export(model, (rows[:4],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))


def test_the_cases_reach_every_kind_of_column():
    assert set(CASES["mixed"]()[0].kinds) == {"categorical", "bernoulli", "gaussian", "binned"}
    assert CASES["tree"]()[0].parents
    assert {"kernel", "x3*x5"} <= set(CASES["additive"]()[0].effects())


def test_an_exported_model_takes_any_number_of_rows(case):
    model, rows = case
    assert_close(exported(nn.Sequential(model), rows).module()(rows), model(rows), atol=1e-9)


def test_forward_compiles_as_one_graph(case):
    model, rows = case
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(rows), model(rows), atol=1e-9)


@pytest.mark.parametrize("name", ["mixed", "rbf_of_levels", "stumps", "additive", "trees"])
def test_a_loaded_model_exports_to_a_file(name, tmp_path, device):
    model, rows = CASES[name]()
    rows = torch.tensor(rows, device=device)
    tb.save(model, tmp_path / "model")
    torch.export.save(exported(tb.load(tmp_path / "model").to(device), rows), tmp_path / "model.pt2")
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(rows), model(rows), atol=1e-9)


def test_a_compiled_model_follows_a_new_fit_and_a_new_setting(device):
    model, rows = tb.NaiveBayes().to(device).fit(X[:300], Y[:300]), torch.tensor(X, device=device)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    first = compiled(rows)
    model.partial_fit(X[300:], Y[300:]).prior = 30.0
    assert_close(compiled(rows), tb.NaiveBayes(prior=30.0).fit(X, Y)(X), atol=1e-9)
    assert not torch.allclose(compiled(rows), first)


@pytest.mark.parametrize("name", ["mixed", "stumps", "scorer"])
def test_inductor_gives_each_models_answer(name, device):
    model, rows = CASES[name]()
    model, rows = model.to(device), torch.tensor(rows, device=device)
    torch.compiler.reset()
    assert_close(torch.compile(model, fullgraph=True)(rows), model(rows), atol=1e-9)


def test_generated_code_agrees_and_refuses_infinity(device):
    model, rows = tb.BasisRegression().to(device).fit(X, Y), torch.tensor(X, device=device)
    compiled = torch.compile(model, fullgraph=True)
    assert_close(compiled(rows), model(rows))
    if device.type == "cpu":  # on a GPU a failed check ends the process's use of it
        rows[3, 1] = torch.inf
        with pytest.raises(RuntimeError, match="infinite"):
            compiled(rows)


def test_free_text_cannot_be_exported():
    model = tb.NaiveBayes("text").fit(["red sky", "blue sea"], [0, 1])
    with pytest.raises(tb.InputError, match="free text"):
        exported(model, torch.zeros(4, 1))
