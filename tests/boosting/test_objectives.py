"""Every learner under every loss, and rounds="auto"."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from torch import nn

import torchbayes as tb
from tests.boosting.test_booster import rings
from tests.checks import assert_close, host
from tests.samples import mixed_rows
from torchbayes.boosting import training


class Slope:
    """A user's learner: the column that leans most towards the labels."""

    def prepare(self, X, y):
        def pick(weights):
            edges = (weights * y) @ X.tanh()
            return edges.sign() * (edges.abs() == edges.abs().max())

        return pick

    def votes(self, X, thetas):
        return thetas @ X.tanh().T


def pinball(prediction, target):
    return torch.maximum(0.9 * (target - prediction), 0.1 * (prediction - target))


LEARNERS = [tb.TreeLearner(3), tb.StumpLearner(), tb.RBFLearner(), Slope()]
LOSSES = ["logistic", "exponential", lambda z: torch.relu(1 - z) ** 2, "squared", "huber", "poisson", pinball]


def curve(rows, seed=0):
    """Its noise grows with its mean."""
    draw = np.random.default_rng(seed)
    X = draw.uniform(-1, 1, (rows, 2))
    mean = np.exp(1 + X[:, 0] + X[:, 0] * X[:, 1])
    return X, mean * draw.gamma(20, 1 / 20, rows)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("learner", LEARNERS)
@settings(max_examples=3)
@given(seed=st.integers(0, 999), shrinkage=st.sampled_from([0.2, 1.0]))
@pytest.mark.filterwarnings("ignore:Boosting stopped")
def test_the_training_loss_never_rises(device, learner, loss, seed, shrinkage):
    frame, y = mixed_rows(150, seed)
    losses = tb.Booster(learner, loss, 8, shrinkage=shrinkage).to(device).fit(frame, y).staged_loss(frame, y)
    assert (losses.diff() <= 1e-12).all()
    assert len(losses) < 2 or losses[-1] < losses[0]


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_each_alpha_minimises_a_numbers_loss(device, loss):
    X, y = curve(201)
    delta = 1.345 * stats.median_abs_deviation(y, scale="normal")
    peer = {
        "squared": lambda scores: ((y - scores) ** 2).mean() / 2,
        "huber": lambda scores: special.huber(delta, y - scores).mean(),
        "poisson": lambda scores: special.kl_div(y, np.exp(scores)).mean(),
    }[loss]
    booster = tb.Booster(tb.TreeLearner(2), loss, 4).to(device).fit(X, y)
    assert_close(booster.staged_loss(X, y), [peer(scores) for scores in host(booster.staged(X))], rtol=1e-3)
    for before, after in pairwise(host(booster.staged(X))):
        best = optimize.minimize_scalar(lambda share, z=before, u=after - before: peer(z + share * u), (0, 2))
        assert best.x == pytest.approx(1, abs=1e-3)


def test_a_users_loss_of_a_number_matches_the_built_in_one_even_without_gradients(device):
    X, y = curve(200)
    with torch.inference_mode():
        by_module = tb.Booster(tb.TreeLearner(3), nn.MSELoss(reduction="none"), 8).to(device).fit(X, y)
    assert_close(by_module.predict(X), tb.Booster(tb.TreeLearner(3), "squared", 8).fit(X, y).predict(X), 1e-7)


def test_a_loss_without_curvature_finds_its_quantile(device):
    (X, y), (new, actual) = curve(1_500), curve(3_000, 1)
    booster = tb.Booster(tb.TreeLearner(3), pinball, 60, shrinkage=0.2).to(device).fit(X, y)
    assert np.mean(actual < host(booster.predict(new))) == pytest.approx(0.9, abs=0.04)


def test_huber_passes_over_wild_targets(device):
    (X, y), (new, actual) = curve(600), curve(1_000, 1)
    booster = (
        tb.Booster(tb.TreeLearner(3), "huber", 40, shrinkage=0.2).to(device).fit(X, y + 1e6 * (np.arange(600) < 6))
    )
    assert np.abs(host(booster.predict(new)) - actual).mean() < 0.4 * actual.std()


@pytest.mark.parametrize("learner", LEARNERS[:3])
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_the_targets_units_change_nothing(device, learner, unit):
    X, y = curve(150)
    plain, other = (tb.Booster(learner, "huber", 6).to(device).fit(X, each) for each in (y, (y - 7) * unit))
    assert_close(other.predict(X) / unit + 7, plain.predict(X), 1e-7)


@pytest.mark.parametrize("learner", LEARNERS)
def test_automatic_rounds_predict_each_row_out_of_fold_and_claim_no_more_than_is_so(device, learner):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(4_400, 4))
    chances = special.expit(1.5 * X[:, 0])
    y = draw.random(4_400) < chances
    booster = tb.Booster(learner, rounds="auto").to(device).fit(X[:400], y[:400])
    assert "held-out" in booster.stop_reason or "edge" in booster.stop_reason
    rows, held = map(host, booster.out_of_fold)
    assert rows.tolist() == list(range(400))
    new = host(booster.predict_proba(X[400:]))
    losses = [-np.log(np.where(labels, p, 1 - p)).mean() for labels, p in ((y[:400], held[:, 1]), (y[400:], new[:, 1]))]
    assert losses == pytest.approx([special.entr([chances, 1 - chances]).sum(0).mean() + 0.04] * 2, abs=0.05)
    assert new.max(1).mean() == pytest.approx(np.mean(new.argmax(1) == y[400:]), abs=0.05)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.filterwarnings("ignore:Boosting kept no round")
def test_no_label_leaks_into_its_own_fold(device, learner):
    draw = np.random.default_rng(0)
    X, y = draw.normal(size=(300, 6)), draw.random(300) < 0.5
    held = host(tb.Booster(learner, rounds="auto").to(device).fit(X, y).out_of_fold.predictions)
    assert -np.log(held[np.arange(300), y * 1]).mean() > 0.67


@pytest.mark.parametrize(("learner", "loss"), [(LEARNERS[0], "poisson"), (LEARNERS[2], "squared")])
def test_intervals_cover_small_and_large_predictions_alike(device, learner, loss):
    (X, y), (new, actual) = curve(1_200), curve(6_000, 1)
    booster = tb.Booster(learner, loss, "auto", shrinkage=0.3, patience=10).to(device).fit(X, y)
    low, high = map(host, booster.interval(new, [0.5, 0.9]))
    inside = ((low <= actual) & (actual <= high))[:, host(booster.predict(new)).argsort()]
    assert_close(inside.reshape(2, 3, -1).mean(2), [[0.5] * 3, [0.9] * 3], atol=0.07)
    assert booster.interval(new, 0.99999)[0].min() >= 0


def test_many_rows_have_one_held_out_part(device, monkeypatch):
    monkeypatch.setattr(training, "FOLDED_ROWS", 100)
    X, y = curve(500)
    booster = tb.Booster(tb.TreeLearner(3), "squared", "auto", shrinkage=0.3).to(device).fit(X, y, np.arange(500) > 99)
    rows, held = booster.out_of_fold
    assert len(rows) == 40 and rows.min() > 99
    assert_close(held, booster.predict(X)[rows])


def test_an_automatic_fit_follows_its_seed_and_may_stop_by_given_rows(device):
    train, held = rings(0, 150), rings(1, 150)
    first, again, other = (
        tb.Booster(tb.TreeLearner(2), rounds="auto", shrinkage=0.3, patience=5, seed=seed).to(device)
        for seed in (0, 0, 1)
    )
    assert_close(first.fit(*train)(held[0]), again.fit(*train)(held[0]))
    assert not torch.allclose(first(held[0]), other.fit(*train)(held[0]))
    assert first.fit(*train, held_out=held).staged_loss(*held).argmin() == len(first.alphas) - 1


def test_rbfs_take_a_gap_for_the_columns_mean(device):
    X, y = rings(0)
    gapped = np.where(np.arange(80)[:, None] % [5, 7] == 0, np.nan, X)
    filled = np.where(np.isnan(gapped), np.nanmean(gapped, 0), gapped)
    assert_close(*(tb.Booster(tb.RBFLearner(), rounds=5).to(device).fit(rows, y)(rows) for rows in (gapped, filled)))


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda X, y: tb.Booster(loss="poisson").fit(X, y - 2), "is negative"),
        (lambda X, y: tb.Booster(loss="squared").fit(X, 0 * y), "y is constant"),
        (lambda X, y: tb.Booster(loss="squared").fit(X, y * 1e160), "other units"),
        (lambda X, y: tb.Booster(loss="squared").fit(X, ["a"] * 300), "not a number"),
        (lambda X, y: tb.Booster(loss="squared").fit(X, X), "one column"),
        (lambda X, y: tb.Booster(loss="squared", class_weight="balanced"), "for classes"),
        (lambda X, y: tb.Booster(loss=nn.MSELoss()).fit(X, y), 'reduction="none"'),
        (lambda X, y: tb.Booster(loss=lambda prediction, target: -prediction).fit(X, y), "must have a minimum"),
        (lambda X, y: tb.Booster(loss="squared", rounds=2).fit(X, y).interval(X), 'rounds="auto"'),
        (lambda X, y: tb.Booster(loss="squared", rounds=2).fit(X, y).predict_proba(X), "predicts a number"),
        (lambda X, y: tb.Booster(rounds=2).fit(X, y > 3).interval(X), "predicts classes"),
        (lambda X, y: tb.Booster(tb.RBFLearner(), rounds=2).fit(X, y > 3).explain(X), "cannot be split"),
        (lambda X, y: tb.Booster(rounds="atuo"), 'Did you mean "auto"'),
        (lambda X, y: tb.Booster(loss="squared", rounds="auto").fit(X[:3], y[:3]), "too few"),
        (lambda X, y: tb.Booster().fit(X, y), "number to predict"),
    ],
)
def test_mistakes_are_named(work, cause):
    with pytest.raises(tb.InputError, match=cause):
        work(*curve(300))


@pytest.mark.parametrize("learner", LEARNERS[:3])
def test_a_group_whose_counts_are_all_zero_is_predicted_near_zero(device, learner):
    x = np.arange(60) % 3
    booster = tb.Booster(learner, "poisson", "auto", patience=5).to(device).fit(np.eye(3)[x], 2 * (x == 0))
    assert_close(booster.predict(np.eye(3)), [2, 0, 0], atol=0.1)
