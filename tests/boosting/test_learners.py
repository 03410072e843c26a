import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import torchbayes as tb
from tests.checks import assert_close


def problem(seed, device, rows=50, columns=3):
    generator = np.random.default_rng(seed)
    X, weights = generator.normal(size=(rows, columns)), generator.dirichlet(np.ones(rows))
    y = np.where(X.sum(1) > 0, 1.0, -1.0)
    return (X, y, weights), [torch.tensor(part, device=device) for part in (X, y, weights)]


@given(seed=st.integers(0, 999))
def test_a_real_stump_is_the_least_squares_tree_of_depth_one(device, seed):
    (X, y, weights), (rows, signs, shares) = problem(seed, device)
    learner = tb.StumpLearner(bins=None)
    expected = DecisionTreeRegressor(max_depth=1).fit(X, y, sample_weight=weights).predict(X)
    assert_close(learner.votes(rows, learner.prepare(rows, signs)(shares)[None])[0], expected / np.abs(expected).max())


def test_bins_cut_at_quantiles_but_keep_a_rare_value(device):
    x = torch.arange(100.0, dtype=torch.float64, device=device)[:, None]
    even = torch.full_like(x[:, 0], 0.01)
    assert tb.StumpLearner(bins=4).prepare(x, (x[:, 0] - 47.5).sign())(even)[1] == 49.5
    assert tb.StumpLearner(bins=4).prepare(x.clamp_min(98), (x[:, 0] - 98.5).sign())(even)[1] == 98.5


def test_the_rbf_has_the_largest_edge(device):
    (X, y, weights), (rows, signs, shares) = problem(0, device)
    votes = y[:, None] * np.exp(-0.7 * ((X[:, None] - X) ** 2).sum(-1))
    learner = tb.RBFLearner(0.7)
    assert_close(
        learner.votes(rows, learner.prepare(rows, signs)(shares)[None])[0],
        votes[(votes @ (weights * y)).argmax()],
    )


@given(seed=st.integers(0, 999), columns=st.integers(1, 6))
def test_the_svm_has_the_widest_margin(device, seed, columns):
    (X, y, _), (_, signs, shares) = problem(seed, device, columns=columns)
    X = X + 0.1 * y[:, None] + 5
    theta = tb.LinearSVMLearner().prepare(torch.tensor(X, device=device), signs)(shares)
    peer = SVC(kernel="linear", C=1e9, tol=1e-9).fit(X - 5, y)
    assert_close(theta[:-1], peer.coef_[0], 1e-3, 1e-3)
    assert float((signs * (torch.tensor(X, device=device) @ theta[:-1] + theta[-1])).min()) == pytest.approx(1)


@given(seed=st.integers(0, 999))
def test_the_svm_refuses_classes_that_overlap(device, seed):
    (X, y, _), _ = problem(seed, device)
    with pytest.raises(tb.InputError, match="No plane separates"):
        tb.Booster(tb.LinearSVMLearner()).to(device).fit(np.r_[X, [X[y > 0].mean(0)]], np.r_[y, -1])
