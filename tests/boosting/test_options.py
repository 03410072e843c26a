from itertools import count, product

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine, make_hastie_10_2

import torchbayes as tb
from tests.boosting.test_booster import rings
from tests.checks import assert_close, assert_same, host
from tests.samples import mixed_rows

LEARNERS = [tb.StumpLearner(), tb.RBFLearner()]


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_of_many_classes_is_boosted_against_the_rest(device, learner):
    X, y = load_wine(return_X_y=True)
    names = np.array(["a", "b", "c"])[y]
    booster = tb.Booster(learner, rounds=12).to(device).fit(X, names)
    alone = torch.stack([tb.Booster(learner, rounds=12).fit(X, y == label)(X) for label in range(3)], dim=1)
    assert_close(booster(X), alone, 1e-7, 1e-9)
    assert_close(booster.predict_proba(X), alone.sigmoid() / alone.sigmoid().sum(1, keepdim=True), 1e-7)
    assert ((host(booster.margins(X, names)) > 0) == (booster.predict(X) == names)).all()
    assert_close(booster.margin_errors(X, names, [0.05])[-1], [host(booster.margins(X, names) <= 0.05).mean()])


@pytest.mark.parametrize("learner", LEARNERS)
def test_continuing_is_the_same_as_more_rounds(device, learner):
    X, y = rings(0)
    continued = tb.Booster(learner, rounds=4).to(device).fit(X, y).continue_fit(X, y, 6)
    assert_close(continued.staged(X), tb.Booster(learner, rounds=10).fit(X, y).staged(X), 1e-7)


def test_shrinkage_and_class_weights(device):
    X, y = rings(1)
    assert_close(
        tb.Booster(rounds=1, shrinkage=0.3).to(device).fit(X, y).alphas, 0.3 * tb.Booster(rounds=1).fit(X, y).alphas
    )
    for class_weight, weights in (
        ({1: 3}, np.where(y > 0, 3, 1)),
        ("balanced", np.where(y > 0, 1 / (y > 0).sum(), 1 / (y < 0).sum())),
    ):
        assert_close(
            tb.Booster(rounds=5, class_weight=class_weight).to(device).fit(X, y)(X),
            tb.Booster(rounds=5).fit(X, y, weights)(X),
            1e-7,
        )


def test_early_stopping_keeps_the_round_of_least_held_out_loss(device):
    train, held = rings(2), rings(3, 300)
    stopped = tb.Booster(rounds=500, patience=20).to(device).fit(*train, held_out=held)
    assert len(stopped.alphas) == 1 + tb.Booster(rounds=60).fit(*train).staged_loss(*held).argmin()
    assert "held-out" in stopped.stop_reason
    one = tb.Booster(rounds=500, patience=5).to(device)
    with torch.device("meta"):
        assert 0 < len(one.fit(*held).alphas) < 100


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.filterwarnings("ignore:.*never saw")
def test_a_stump_finds_the_best_set_of_levels(device, discrete):
    draw = np.random.default_rng(0)
    level = draw.integers(6, size=300)
    y = np.where(draw.random(300) < np.array([0.9, 0.2, 0.7, 0.1, 0.8, 0.4])[level], 1, -1)
    table = pd.DataFrame({"noise": draw.normal(size=300), "kind": np.array(list("abcdef"))[level]})
    booster = tb.Booster(tb.StumpLearner(discrete=discrete), rounds=1).to(device).fit(table, y)
    cuts = [np.array(sides)[level] for sides in product([False, True], repeat=6)][1:-1]
    best = max(
        cuts,
        key=lambda cut: (
            abs(y[cut].sum() - y[~cut].sum())
            if discrete
            else sum(y[side].sum() ** 2 / side.sum() for side in (cut, ~cut))
        ),
    )
    assert abs(np.corrcoef(host(booster(table)), best)[0, 1]) == pytest.approx(1)
    assert booster(table[:1].assign(kind="new")).tolist() == [0]
    assert booster.feature_importances(table).tolist() == [0, 1]


def test_a_missing_cell_has_its_own_vote(device):
    x = np.r_[np.arange(8.0), [np.nan] * 4]
    y = [0, 0, 0, 0, 1, 1, 1, 0, 1, 1, 1, 0]
    booster = tb.Booster(rounds=1).to(device).fit(x, y)
    assert_close(booster([0, 7, np.nan]) / booster.alphas, [-1, 0.5, 0.5])


def test_rbfs_take_categories_and_unscaled_columns(device):
    X, y = rings(4, 200)
    table = pd.DataFrame(X).assign(side=np.where(X[:, 0] > 0, "right", "left"))
    rescaled = table.copy()
    rescaled[0], rescaled[1] = 1e6 * table[0] + 1e9, 1e-6 * table[1]
    assert_close(
        *(tb.Booster(tb.RBFLearner(), rounds=10).to(device).fit(rows, y)(rows) for rows in (table, rescaled)),
        1e-6,
        1e-8,
    )


@pytest.mark.parametrize("rows", [2_500, 51_000])
def test_the_pool_is_seeded_and_finds_a_round_boundary_far_from_the_origin(device, rows):
    X = np.random.default_rng(0).normal(size=(rows, 2))
    X, y = X + 1e6, (X**2).sum(1) > 1.4
    first, again, other = (tb.Booster(tb.RBFLearner(seed=seed), rounds=30).to(device) for seed in (0, 0, 1))
    with torch.device("meta"):
        first.fit(X, y)
    assert_same(first.alphas, again.fit(X, y).alphas)
    assert not torch.equal(first.alphas, other.fit(X, y).alphas)
    assert (host(first.predict(X)) == y).mean() > 0.96
    assert (first.staged_loss(X, y).diff() <= 0).all()


def test_counting_few_columns_a_round_loses_little(device):
    X, y = make_hastie_10_2(30_000, random_state=0)
    X = np.c_[np.random.default_rng(0).normal(size=X.shape), X]
    lazy, exact = (tb.Booster(tb.StumpLearner(bins), rounds=40).to(device).fit(X, y) for bins in (255, None))
    assert lazy.staged_loss(X, y)[-1] < 1.1 * exact.staged_loss(X, y)[-1]
    assert lazy.feature_importances(X)[10:].sum() > 0.99


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda z: (1 - z) ** 2, "not decreasing at the margin 1"),
        (lambda z: torch.sigmoid(-z), "not convex"),
        (lambda z: torch.clamp(1 - z, 0, 2), "not convex"),
        (lambda z: -z.log(), "not finite"),
        (lambda z: 0 * z, "flat"),
        (lambda z: z.sum(), "same shape"),
    ],
)
def test_a_bad_loss_is_refused_with_its_reason(loss, reason):
    with pytest.raises(tb.InputError, match=reason):
        tb.Booster(loss=loss)


class Counting(tb.StumpLearner):
    def prepare(self, X, y):
        pick = super().prepare(X, y)
        return lambda weights: pick(weights)


class Wrapping:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Halving(Wrapping):
    def votes(self, X, thetas):
        return self.inner.votes(X, thetas) / 2


@pytest.mark.parametrize("learner", [Counting(), Wrapping(tb.StumpLearner()), Halving(tb.StumpLearner())])
def test_a_subclass_or_wrapper_works_as_its_parent(device, learner):
    frame, y = mixed_rows(200)
    frame = frame.assign(size=frame["size"].mask(frame.index % 4 == 0))
    expected = tb.Booster(rounds=9).fit(frame, y)(frame)
    assert_close(tb.Booster(learner, rounds=9).to(device).fit(frame, y)(frame), expected, atol=1e-8)


def test_members_may_differ_in_size(device):
    class Polynomials:
        """Each round's has one more power of x."""

        def prepare(self, X, y):
            sizes = count(1)
            return lambda weights: (weights * y) @ X.tanh()[:, :1] ** torch.arange(next(sizes), device=device)

        def votes(self, X, thetas):
            return thetas @ (X.tanh()[:, :1] ** torch.arange(thetas.shape[1], device=device)).T

    X, y = rings(0)
    booster = tb.Booster(Polynomials(), rounds=4).to(device).fit(X, y)
    assert [int(theta.nonzero().max()) for theta in booster.thetas] == [0, 1, 2, 3]
    assert (booster.staged_loss(X, y).diff() < 0).all()


def test_a_subclass_of_rbfs_picks_by_its_own_votes(device):
    class Narrower(tb.RBFLearner):
        def votes(self, X, thetas):
            return super().votes(X, thetas) ** 3

    X, y = rings(0)
    expected = tb.Booster(tb.RBFLearner(3.0), rounds=6).fit(X, y)(X)
    assert_close(tb.Booster(Narrower(1.0), rounds=6).to(device).fit(X, y)(X), expected, atol=1e-8)
