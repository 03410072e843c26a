"""Trees against brute force, on the torch path and on the compiled one."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats
from sklearn.datasets import load_wine

import torchbayes as tb
from tests.checks import assert_close, assert_same, host
from tests.samples import mixed_rows
from torchbayes.boosting.learners import tree as growth
from torchbayes.boosting.learners.adapter import follower_for
from torchbayes.boosting.learners.base import Context, Slopes

pytestmark = pytest.mark.usefixtures("either_path")
RIDGE = growth.LOG_ODDS_RIDGE


def log_evidence(residuals, curvatures):
    """Of one leaf, against a value of 0."""
    total = curvatures.sum() + RIDGE
    return (residuals.sum() ** 2 / total - np.log(total / RIDGE)) / 2


def test_a_leafs_evidence_is_the_integral_over_its_value():
    def joint(value):
        return np.exp(3 * value - 5 * value**2 / 2) * stats.norm.pdf(value, scale=RIDGE**-0.5)

    assert log_evidence(np.array([3]), np.array([5])) == pytest.approx(np.log(integrate.quad(joint, -9, 9)[0]))


def every_cut(column, is_category):
    known = np.unique(column[~np.isnan(column)])
    if is_category:
        sets = [np.isin(column, some) for size in range(len(known) + 1) for some in combinations(known, size)]
    else:
        sets = [column <= value for value in known]
    return [cut for each in sets for cut in (each, each | np.isnan(column)) if 0 < cut.sum() < len(cut)]


def brute_force(X, residuals, curvatures, depth, is_root=True):
    """Each row's value, and the tree's evidence. The last column holds categories."""

    def fit(cut):
        return sum(residuals[side].sum() ** 2 / (curvatures[side].sum() + RIDGE) for side in (cut, ~cut))

    def evidence(cut):
        parts = sum(log_evidence(residuals[side], curvatures[side]) for side in (cut, ~cut))
        return parts - log_evidence(residuals, curvatures)

    by_column = [every_cut(column, index == X.shape[1] - 1) for index, column in enumerate(X.T)]
    best = max((max(cuts, key=fit) for cuts in by_column if cuts and depth), key=evidence, default=None)
    values = np.full(len(X), residuals.sum() / (curvatures.sum() + RIDGE))
    if best is None or not (is_root or evidence(best) > 0):
        return values, 0
    total = evidence(best)
    for side in (best, ~best):
        values[side], below = brute_force(X[side], residuals[side], curvatures[side], depth - 1, False)
        total += below
    return values, total


@settings(max_examples=20)
@given(seed=st.integers(0, 999), depth=st.integers(1, 3), gaps=st.sampled_from([0, 0.2]), size=st.floats(0.3, 4))
def test_a_tree_is_the_one_that_brute_force_grows(device, seed, depth, gaps, size):
    draw = np.random.default_rng(seed)
    X = np.c_[draw.normal(size=60), draw.integers(4, size=60), draw.integers(2, size=60)]
    residuals, curvatures = size * (draw.normal(size=60) + X[:, 0] * X[:, 2]), draw.uniform(0.1, 1, 60)
    X[:, :2] = np.where(draw.random((60, 2)) < gaps, np.nan, X[:, :2])
    rows, *derivatives = (torch.tensor(each, device=device) for each in (X, residuals[None], curvatures[None]))
    learner = tb.TreeLearner(depth)
    picker = follower_for(learner, Context(rows, [2]), rows[:, 0].sign())
    thetas = picker.follow(Slopes(*derivatives, None, of_labels=True, of_log_odds=True))
    values, evidence = brute_force(X, residuals, curvatures, depth)
    assert_close(learner.votes(rows, thetas)[0], values / np.abs(values).max() * (evidence > 0))
    assert_same(picker.votes(thetas), learner.votes(rows, thetas))


def test_a_category_is_cut_into_its_best_two_sets(device):
    draw = np.random.default_rng(0)
    level = draw.integers(7, size=2_100)
    y = np.array([3, -1, 2.5, 0, -2, 1.7, 4])[level] + draw.normal(size=2_100)
    X = pd.DataFrame({"kind": pd.Categorical(level)})
    votes = host(tb.Booster(tb.TreeLearner(1), "squared", 1).to(device).fit(X, y)(X))
    best = min(every_cut(level * 1.0, True), key=lambda cut: sum(y[side].var() * side.sum() for side in (cut, ~cut)))
    assert abs(np.corrcoef(votes, best)[0, 1]) == pytest.approx(1)


def test_an_interaction_without_main_effects_is_found(device):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
    booster = tb.Booster(tb.TreeLearner(2), rounds=20).to(device).fit(X, X[:, 0] ^ X[:, 1])
    assert booster.predict(X[:4]).tolist() == [0, 1, 1, 0]


def test_no_split_earns_its_place_on_a_few_rows_of_noise(device):
    with pytest.warns(tb.ModelWarning, match="kept no round"):
        booster = tb.Booster(tb.TreeLearner()).to(device).fit(np.arange(40) % 2, np.arange(40) < 10)
    assert_close(booster.predict_proba([0, 1]), [[0.75, 0.25]] * 2, atol=2e-3)


@pytest.mark.parametrize("spread", [0, 2])
def test_thousands_of_levels_are_used_but_not_overfitted(device, spread):
    draw = np.random.default_rng(0)
    store, x = draw.integers(1_500, size=12_000), draw.normal(size=12_000)
    y = np.sign(x) + spread * draw.normal(size=1_500)[store] + draw.normal(size=12_000)
    X = pd.DataFrame({"x": x, "store": [f"s{each}" for each in store]})
    booster = tb.Booster(tb.TreeLearner(3), "squared", 25, shrinkage=0.3).to(device).fit(X[:9_000], y[:9_000])
    assert np.sqrt(np.mean((host(booster.predict(X[9_000:])) - y[9_000:]) ** 2)) < (1.35 if spread else 1.03)
    assert booster(X[:1].assign(store="new")).isfinite().all()


def test_many_classes_have_one_softmax_whose_alphas_are_each_the_best(device):
    X, y = load_wine(return_X_y=True)
    booster = tb.Booster(tb.TreeLearner(1), rounds=3).to(device).fit(X, y)
    assert_close(booster.predict_proba(X), booster(X).softmax(1))
    assert_close(booster.staged_loss(X, y)[-1], -special.log_softmax(host(booster(X)), 1)[np.arange(len(y)), y].mean())
    before, after = host(booster.staged(X))[-2:]
    for output in range(3):
        scores = np.c_[after[:, : output + 1], before[:, output + 1 :]]
        residuals = (y == output) - special.softmax(scores, 1)[:, output]
        assert residuals @ (after - before)[:, output] == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("rounds", [30, "auto"])
def test_a_monotone_column_never_turns_back(device, rounds):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"kind": draw.choice(list("ab"), 500), "up": draw.normal(size=500), "down": draw.normal(size=500)})
    y = X.up + 2 * np.sin(3 * X.up) * (X.kind == "a") - X.down + np.cos(3 * X.down)
    rows = pd.concat([X[:20]] * 50).sort_index()

    def steps(monotone, name):
        booster = tb.Booster(tb.TreeLearner(4, monotone=monotone), "squared", rounds, shrinkage=0.4, patience=5)
        return (
            booster.to(device).fit(X, y)(rows.assign(**{name: np.tile(np.linspace(-3, 3, 50), 20)})).view(20, 50).diff()
        )

    assert steps(None, "up").min() < -0.1
    rises, falls = (steps({"up": 1, 2: -1}, name) for name in ("up", "down"))
    assert rises.min() >= -1e-12 and falls.max() <= 1e-12
    assert rises.sum(1).mean() > 3 and falls.sum(1).mean() < -3


@pytest.mark.parametrize(
    ("monotone", "cause"),
    [
        ({"sise": 1}, 'Did you mean "size"'),
        ({"colour": 1}, "no order"),
        ({"size": 1}, "two classes"),
        ({0: 2}, "1 or -1"),
    ],
)
def test_a_constraint_that_cannot_hold_is_named(monotone, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.Booster(tb.TreeLearner(monotone=monotone)).fit(*mixed_rows(60))


@pytest.mark.parametrize("learner", [tb.TreeLearner(3), tb.StumpLearner()])
def test_shares_sum_to_the_vote_and_follow_the_true_effects(device, learner):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"kind": draw.choice(list("ab"), 900), "x": draw.uniform(-1, 1, 900), "same": 1.0})
    y = 3 * (X.kind == "a") + 2 * X.x + 0.1 * draw.normal(size=900)
    booster = tb.Booster(learner, "squared", 60, shrinkage=0.3).to(device).fit(X, y)
    shares = {name: host(share) for name, share in booster.explain(X).items()}
    assert_close(sum(shares.values()), booster(X))
    assert np.ptp(shares["intercept"]) < 1e-12 and not shares["same"].any()
    assert np.std(shares["x"] - 2 * X.x) < 0.1 and np.std(shares["kind"] - 3 * (X.kind == "a")) < 0.1


def test_a_weight_is_the_row_repeated(device):
    frame, y = mixed_rows(150)
    counts, build = np.arange(150) % 3, lambda: tb.Booster(tb.TreeLearner(3), rounds=5, shrinkage=0.3).to(device)
    repeated = build().fit(frame.iloc[np.arange(150).repeat(counts)], y.repeat(counts))
    assert_close(build().fit(frame, y, counts)(frame), repeated(frame), atol=1e-8)


def test_histograms_that_would_not_fit_are_refused():
    codes = np.random.default_rng(0).integers(5_000, size=(12_000, 20))
    with pytest.raises(tb.InputError, match="smaller depth"):
        tb.Booster(tb.TreeLearner(10), rounds="auto").fit(np.char.add("s", codes.astype(str)), codes[:, 0] > 2_500)
