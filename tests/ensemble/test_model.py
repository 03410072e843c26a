import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
import torch
from sklearn.metrics import log_loss

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.core.attribution import importances, local_effects, shapley_shares
from torchbayes.core.conversion import as_table
from torchbayes.ensemble import members, training
from torchbayes.ensemble.inputs import are_classes

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


def houses(rows, seed):
    draw = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"size": draw.uniform(0, 3, rows), "town": draw.choice(list("abc"), rows), "noise": draw.random(rows)}
    )
    mean = 5 + 3 * X["size"] + 2 * (X.town == "b")
    return X, mean + draw.normal(size=rows) * mean / 10, mean


@pytest.fixture(scope="module")
def prices(device):
    return tb.Ensemble().to(device).fit(*houses(1500, 0)[:2])


def test_a_number_is_found_and_its_intervals_hold_at_every_size(prices):
    X, y, mean = houses(6000, 1)
    assert (prices.task, sum(prices.weights.values())) == ("regress", pytest.approx(1))
    assert "task=" in prices.notes[0]
    assert np.std(host(prices.predict(X)) - mean) < 0.2
    low, high = map(host, prices.interval(X))
    by_fifth = ((low <= y) & (y <= high)).groupby(pd.qcut(mean, 5), observed=True).mean()
    assert 0.93 < by_fifth.mean() < 0.97
    assert by_fifth.min() > 0.9
    with pytest.raises(tb.InputError, match='task="classify"'):
        prices.predict_proba(X)


def test_explanations_sum_to_the_prediction_and_follow_the_truth(prices):
    X = houses(200, 2)[0]
    shares = {name: host(share) for name, share in prices.explain(X).items()}
    assert_close(sum(shares.values()), prices(X))
    assert np.polyfit(X["size"], shares["size"], 1)[0] == pytest.approx(3, abs=0.15)
    assert np.abs(shares["noise"]).mean() < 0.05


@pytest.mark.parametrize("build", [tb.Ensemble, lambda: tb.Booster(tb.TreeLearner(), "squared", "auto")])
def test_an_unseen_level_has_the_spread_of_the_levels(build, device):
    draw = np.random.default_rng(0)
    effects, old, new = draw.normal(0, 10, 400), np.arange(600) % 60, np.arange(60, 400)
    X, later = (pd.DataFrame({"store": [f"s{n}" for n in stores]}) for stores in (old, new))
    model = build().to(device).fit(X, effects[old] + draw.normal(size=600))
    with pytest.warns(tb.ModelWarning, match="never saw"):
        low, high = map(host, model.interval(later))
    assert 0.88 < ((low < effects[new]) & (effects[new] < high)).mean() < 0.995
    assert np.diff([host(end) for end in model.interval(X)], axis=0).mean() < 6


def test_text_and_numbers_add_their_evidence(device):
    draw, y = np.random.default_rng(0), np.arange(1600) % 2
    filler = [a + b + "o" for a in "bcdfg" for b in "aeiu"]
    says = draw.random(1600) < np.where(y, 0.8, 0.2)
    texts = [" ".join([*draw.choice(filler, 9), "broken" if each else "fine"]) for each in says]
    X = pd.DataFrame({"age": draw.normal(1.5 * y), "note": texts})
    model = tb.Ensemble().to(device).fit(X[:800], y[:800])
    losses = {name: log_loss(y[800:], host(logs.exp())) for name, logs in model.by_member(X[800:]).items()}
    best = log_loss(y[800:], scipy.special.expit(1.5 * X.age[800:] - 1.125 + np.log(4) * (2 * says[800:] - 1)))
    of_each = [tb.Ensemble().to(device).fit(X[[name]][:800], y[:800]).predict_proba(X[800:]) for name in X]
    alone = [log_loss(y[800:], host(chances)) for chances in of_each]
    assert losses["ensemble"] < min(best + 0.02, min(alone) - 0.05)


def test_counts_of_very_many_words_go_to_naive_bayes_alone(device):
    y = np.arange(200) % 2
    X = scipy.sparse.csr_array((np.ones(200), (np.arange(200), y * 1500 + np.arange(200) % 10)), (200, 3000))
    model = tb.Ensemble().to(device).fit(X, y)
    assert (model.weights, model.predict(X).tolist()) == ({"naive_bayes": 1}, y.tolist())


def test_a_member_that_samples_says_so_and_no_class_is_lost(monkeypatch, device):
    monkeypatch.setattr(members, "LEAST_SAMPLE", 150)
    monkeypatch.setattr(members.Additive, "cells", 1)
    X, _, mean = houses(500, 3)
    y = np.where(np.arange(500) % 100 == 0, "rare", np.where(mean > 10, "dear", "cheap"))
    model = tb.Ensemble().to(device).fit(X, y)
    assert model.notes == ['The member "additive" learnt from a random 150 of the 500 rows.']
    assert model.classes.tolist() == ["cheap", "dear", "rare"]
    assert (model.predict(X) == y).mean() > 0.95


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({0.5: 9, 1.5: 9}, True),
        (dict.fromkeys(range(10), 50), True),  # digits
        ({1: 600, 2: 330, 3: 500}, True),
        ({3: 10, 4: 53, 5: 681, 6: 638, 7: 199, 8: 18}, False),  # a rating
        ({0: 4000, 1: 780, 2: 170, 3: 30, 4: 24, 5: 9}, False),  # a count
        (dict.fromkeys(range(90), 1), False),
        (dict.fromkeys([0.5, 1, 1.5], 50), False),
    ],
)
def test_codes_are_classes_and_scales_are_numbers(counts, expected):
    assert are_classes(np.array(list(counts)), np.array(list(counts.values()))) == expected


def test_the_weights_are_the_most_probable_and_a_useless_member_is_dropped():
    draw = np.random.default_rng(0)
    y = draw.normal(size=3000)
    outputs = y + draw.normal(size=(3, 3000)) * [[1], [2], [30]]
    given = (outputs, y, np.ones(3000), np.zeros(()), np.full(3, 1 / 3))
    found = training.learn_weights(*map(torch.tensor, given))

    def cost(trial):
        misfit = 1500 * np.log(np.square(trial @ outputs[:2] / trial.sum() - y).sum())
        return misfit + np.square((trial - 0.5) / training.WEIGHT_DEVIATION).sum() / 2

    best = scipy.optimize.minimize(cost, [0.5, 0.5], method="Nelder-Mead", tol=1e-9).x
    assert_close(found, [*best / best.sum(), 0], atol=1e-4)
    assert float(found[0]) == pytest.approx(0.8, abs=0.03)  # as the inverse variances


def test_shares_and_effects_of_a_known_function():
    def output(table):
        a, b, c = table.numbers().double().T
        return (a * b + 2 * c)[:, None]

    start, shares = shapley_shares(output, as_table([[2.0, 3.0, 5.0]]), [[0.0, 0.0, 1.0]] * 2)
    assert_close([*start, *shares.flatten()], [2, 3, 3, 8])
    table, edges = as_table(np.random.default_rng(0).random((500, 3))), torch.linspace(0, 1, 21).double()
    curve = local_effects(output, table, 2, edges, output(table))
    assert_close(curve.diff(dim=0), 0.1, 1e-5)
    assert importances(output, table, [[2]]) == pytest.approx(2 / 3, rel=0.05)  # two uniform numbers differ by a third


def test_rows_that_alternate_are_explained_as_shuffled_ones_are(device):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"shop": ["a", "b"] * 6_000, "x": draw.normal(size=12_000).round()})
    y = 10.0 * (X.shop == "b") + X.x + draw.normal(size=len(X))
    shares = tb.Ensemble().to(device).fit(X, y).explain(X[:2])["shop"]
    assert_close(shares, [-5, 5], atol=0.2)


def test_a_very_wide_table_gets_shallower_trees_which_are_saved_so(device, monkeypatch, tmp_path):
    assert [members.depth_for(as_table(np.zeros(shape))) for shape in [(50, 20_000), (50, 2_700)]] == [3, 6]
    monkeypatch.setattr(members, "FREE_BYTES", 0)
    X = np.random.default_rng(0).normal(size=(150, 3))
    fitted = tb.Ensemble().to(device).fit(X, np.sign(X[:, 0]) * np.sign(X[:, 1]) + X[:, 2] / 5)
    tb.save(fitted, tmp_path / "model.safetensors")
    trees = tb.load(tmp_path / "model.safetensors").members["trees"]
    assert trees.learner.depth == 3
    assert_close(trees.staged(X)[-1], fitted.by_member(X)["trees"], atol=1e-9)
