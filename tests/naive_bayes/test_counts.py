import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from sklearn.naive_bayes import BernoulliNB, CategoricalNB

import torchbayes as tb
from tests.checks import assert_close


def sample(seed, rows=200, levels=4, classes=3):
    generator = np.random.default_rng(seed)
    y = generator.integers(classes, size=rows)
    noise = generator.integers(levels, size=(rows, 4))
    return np.where(generator.random((rows, 4)) < 0.5, y[:, None] % levels, noise), y


@pytest.mark.parametrize(("kind", "peer", "levels"), [("categorical", CategoricalNB, 4), ("bernoulli", BernoulliNB, 2)])
def test_map_at_two_is_scikit_learns_laplace_smoothing(device, kind, peer, levels):
    X, y = sample(0, levels=levels)
    model = tb.NaiveBayes(kind, prior=2, class_prior=1, estimate="map").to(device).fit(X, y)
    assert_close(model.predict_proba(X), peer(alpha=1).fit(X, y).predict_proba(X))


def test_evidence_agrees_with_numerical_integration(device):
    x, y = np.array([1, 1, -1, 1, -1, -1, -1]), np.array([0, 0, 0, 0, 1, 1, 1])

    def integral(present, absent, a, b):
        return math.log(integrate.quad(lambda p: p**present * (1 - p) ** absent * stats.beta.pdf(p, a, b), 0, 1)[0])

    model = tb.NaiveBayes("bernoulli", prior=(5, 2), class_prior=3).to(device).fit(x, y)
    by_class = integral(3, 1, 2, 5) + integral(0, 3, 2, 5)
    assert_close(model.log_evidence(), by_class + integral(3, 4, 3, 3))
    assert_close(model.log_bayes_factors(), [by_class - integral(3, 4, 2, 5)])
    assert_close(model.posterior(0).concentration, [[6, 5], [8, 2]])


@given(
    seed=st.integers(0, 999),
    structure=st.sampled_from(["independent", "tree"]),
    kind=st.sampled_from(["categorical", "multinomial"]),
)
def test_the_evidence_is_the_product_of_one_step_ahead_predictions(device, seed, structure, kind):
    X, y = sample(seed, rows=25, levels=3)
    X[:, 1] = X[:, 0]
    X, y = np.r_[np.tile(np.arange(3)[:, None], 4), X], np.r_[0:3, y]
    model = tb.NaiveBayes(kind, prior=0.7, structure=structure).to(device).fit(X, y)
    seen, total = Counter(), 0.0

    def observe(context, level, size):
        chance = (seen[context, level] + 0.7) / (seen[context] + 0.7 * size)
        seen.update([context, (context, level)])
        return math.log(chance)

    for row, label in zip(X, y, strict=True):
        total += observe("label", label, 3)
        if kind == "multinomial":
            total += sum(observe(("words", label), word, 4) for word in np.repeat(np.arange(4), row))
        else:
            total += sum(
                observe((i, label, row[model.parents[i]] if i in model.parents else -1), x, 3)
                for i, x in enumerate(row)
            )
    assert_close(model.log_evidence(), total)
    assert bool(model.parents) == (structure == "tree" and kind == "categorical")


@pytest.mark.parametrize("kind", ["categorical", "bernoulli", "multinomial"])
def test_the_chosen_prior_maximises_the_evidence(device, kind):
    X, y = sample(3, levels=2 if kind == "bernoulli" else 6)
    X[:, 0] *= y > 0

    def loss(log_prior):
        return -float(tb.NaiveBayes(kind, math.exp(log_prior), class_prior=1).fit(X, y).log_evidence())

    best = optimize.minimize_scalar(loss, bounds=(-5, 5), options={"xatol": 1e-7})
    model = tb.NaiveBayes(kind, "evidence").to(device).fit(X, y)
    assert model.concentrations == {kind: pytest.approx(math.exp(best.x), rel=1e-4)}
    assert_close(model.log_evidence(), -best.fun)


def test_counts_stay_exact_past_two_to_the_24(device):
    model = tb.NaiveBayes("categorical").to(device).fit([0, 1], [0, 1])
    zeros = torch.zeros(2**22, dtype=torch.uint8)
    for _ in range(4):
        model.partial_fit(zeros, zeros)
    model.partial_fit([0, 0], [0, 0])
    assert model.class_counts.tolist() == [2**24 + 3, 1]
    assert model.posterior(0).concentration[0, 0].item() == 2**24 + 4


@pytest.mark.filterwarnings("ignore:.*never saw")
def test_an_unseen_level_leaves_the_prediction_to_the_other_columns(device):
    table = pd.DataFrame({"colour": ["red", "red", "blue", "blue"], "size": ["S", "S", "S", "L"]})
    y = ["yes", "yes", "no", "no"]
    model = tb.NaiveBayes().to(device).fit(table, y)
    assert_close(model.predict_proba([["green", "L"]]), [[2 / 3, 1 / 3]])
    assert model.predict([["green", "L"]]).tolist() == ["no"]


@pytest.mark.parametrize("kind", ["categorical", "bernoulli"])
def test_a_row_impossible_under_every_class_gets_the_limit_of_a_vanishing_prior(device, kind):
    X, y = [[0, 0], [1, 1], [1, 1], [1, 1]], [0, 1, 1, 1]
    model = tb.NaiveBayes(kind, estimate="ml").to(device).fit(X, y)
    with pytest.warns(tb.ModelWarning, match="1 of 2 rows"):
        found = model.predict_proba([[0, 1], [0, 0]])
    assert_close(found, tb.NaiveBayes(kind, prior=1e-10).fit(X, y).predict_proba([[0, 1], [0, 0]]), atol=1e-8)
    assert model.log_likelihood([[0, 1]], [0]) == -math.inf
    assert_close(model.log_likelihood(X, y), math.log(1 / 4) + 3 * math.log(3 / 4))


def test_selection_predicts_as_if_the_dropped_columns_were_not_there(device):
    X, y = sample(1, rows=600)
    X[:, 2] = np.random.default_rng(5).integers(4, size=600)
    model = tb.NaiveBayes("categorical").to(device).fit(X, y)
    assert model.select_features().tolist() == [True, True, False, True]
    assert_close(model(X), tb.NaiveBayes("categorical").fit(X[:, [0, 1, 3]], y)(X[:, [0, 1, 3]]))


def test_whole_weights_are_repeated_rows(device):
    X, y = sample(2, levels=2)
    weights = np.random.default_rng(0).integers(3, size=len(y))
    likelihood = {0: "categorical"}
    weighted = tb.NaiveBayes(likelihood).to(device).fit(X, y, sample_weight=weights)
    repeated = tb.NaiveBayes(likelihood).fit(X.repeat(weights, 0), y.repeat(weights))
    assert_close(weighted(X), repeated(X))
    assert_close(weighted.bic(), repeated.bic())


def test_mistakes_are_named(device):
    model = tb.NaiveBayes("bernoulli").to(device).fit([[0], [1]], ["a", "b"])
    with pytest.raises(tb.InputError, match="only one class"):
        model.fit([[0], [1]], ["a", "a"])
    with pytest.raises(tb.InputError, match="row 1, column 0: 2 is not 0, -1 or 1"):
        model.partial_fit([[0], [2]], ["a", "c"])
    with pytest.raises(tb.InputError, match="different columns"):
        model.merge(tb.NaiveBayes("bernoulli").fit([[0, 1], [1, 1]], [0, 1]))
    with pytest.raises(tb.InputError, match="negative"):
        model.fit([[0], [1]], [0, 1], sample_weight=[1, -1])
    assert model.classes.tolist() == ["a", "b"]
    assert model.class_counts.tolist() == [1, 1]
