import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn.datasets import load_iris

import torchbayes as tb
from tests.checks import assert_close, host

LOSSES = {"logistic": lambda z: np.logaddexp(0, -z), "exponential": lambda z: np.exp(-z)}


def rings(seed, rows=80):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, 2))
    return X, np.where((X**2).sum(1) + generator.normal(size=rows) > 1.4, 1, -1)


@pytest.mark.parametrize("loss", LOSSES)
def test_banana_reference(shared, device, loss):
    halves, expected = shared.halves("banana"), shared.reference("banana")[loss]
    booster = tb.Booster(tb.RBFLearner(beta=4), loss, rounds=100).to(device).fit(*halves["train"])
    assert booster.thetas[:20, 0].tolist() == expected["first_rows"]
    assert_close(booster.alphas[:20], expected["first_alphas"], 1e-5)
    margin_errors = booster.margin_errors(*halves["train"], rho=[0.01, 0.1, 0.5])
    for rounds, after in expected["after_rounds"].items():
        for half, (X, y) in halves.items():
            error = (host(booster.staged(X)[int(rounds) - 1]) * y <= 0).mean()
            assert error == pytest.approx(after[f"{half}_error"], abs=0.003)
        assert_close(
            margin_errors[int(rounds) - 1],
            [after[f"margin_error_{rho}"] for rho in (0.01, 0.1, 0.5)],
            atol=0.003,
        )


@given(seed=st.integers(0, 999))
def test_exponential_loss_with_discrete_stumps_is_adaboost(device, seed):
    X, y = rings(seed, 40)
    booster = tb.Booster(tb.StumpLearner(None, discrete=True), "exponential", rounds=8).to(device).fit(X, y)
    every_stump = np.array([np.where(column <= cut, -1, 1) for column in X.T for cut in np.sort(column)[:-1]])
    weights = np.full(len(y), 1 / len(y))
    for alpha, step in zip(booster.alphas.tolist(), np.diff(host(booster.staged(X)), axis=0, prepend=0), strict=True):
        errors = (every_stump != y) @ weights
        least = min(errors.min(), 1 - errors.max())
        assert alpha == pytest.approx(math.log((1 - least) / least) / 2, rel=1e-9)
        weights = weights * np.exp(-y * step)
        weights /= weights.sum()
    assert_close(booster.row_weights(X, y), weights)


@pytest.mark.parametrize(
    ("loss", "in_numpy"),
    [
        *LOSSES.items(),
        (lambda z: torch.relu(1 - z) ** 2, lambda z: np.maximum(1 - z, 0) ** 2),
        (lambda z: torch.relu(1 - z), lambda z: np.maximum(1 - z, 0)),
        (lambda z: torch.sqrt(1 + z**2) - z, lambda z: np.sqrt(1 + z**2) - z),
    ],
)
def test_each_alpha_minimises_the_loss(device, loss, in_numpy):
    X, y = rings(0)
    booster = tb.Booster(tb.RBFLearner(0.5), loss, rounds=3).to(device).fit(X, y)
    margins = np.r_[[0 * y], host(booster.staged(X)) * y]
    for before, after in pairwise(margins):
        best = optimize.minimize_scalar(
            lambda s, z=before, u=after - before: in_numpy(z + s * u).sum(),
            bounds=(0, 5),
            options={"xatol": 1e-10},
        )
        assert in_numpy(after).sum() <= best.fun + 1e-9


def test_a_users_loss_matches_the_built_in_one_even_without_gradients(device):
    X, y = rings(1)
    with torch.inference_mode():
        by_hand = tb.Booster(loss=lambda z: torch.log1p(torch.exp(-z)), rounds=20).to(device).fit(X, y)
    built_in = tb.Booster(rounds=20).fit(X, y)
    assert_close(by_hand.alphas, built_in.alphas, 1e-7)
    assert_close(by_hand.predict_proba(X)[:, 1], built_in(X).sigmoid(), 1e-7)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("learner", [tb.LinearSVMLearner(), tb.StumpLearner()])
def test_a_perfect_learner_stops_the_loop_with_finite_votes(device, learner, loss):
    X, y = [[0.0, 1], [1, 0], [3, 1], [4, 0]], ["low", "low", "high", "high"]
    with pytest.warns(tb.ModelWarning, match="unbounded"):
        booster = tb.Booster(learner, loss).to(device).fit(X, y)
    assert len(booster.alphas) == 1
    assert booster(X).isfinite().all()
    assert booster.predict(X).tolist() == y


def test_narrow_rbfs_give_distinct_points_any_labels(device):
    X, y = np.arange(12.0), np.random.default_rng(0).choice([-1, 1], 12)
    assert tb.Booster(tb.RBFLearner(1e4), rounds=12).to(device).fit(X, y).predict(X).tolist() == y.tolist()


@pytest.mark.parametrize("discrete", [False, True])
def test_no_edge_stops_the_loop_with_even_votes(device, discrete):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    with pytest.warns(tb.ModelWarning, match="positive edge"):
        booster = tb.Booster(tb.StumpLearner(discrete=discrete)).to(device).fit(X, y)
    assert_close(booster.predict_proba(X), np.full((4, 2), 0.5))
    assert booster.staged(X).shape == (0, 4)
    assert booster.margins(X, y).tolist() == [0] * 4


@pytest.mark.parametrize(("loss", "rounds"), [("exponential", 5000), ("logistic", 2500)])
def test_thousands_of_rounds_on_iris_stay_finite_and_never_raise_the_loss(device, loss, rounds):
    X, y = load_iris(return_X_y=True)
    booster = tb.Booster(tb.StumpLearner(), loss, rounds).to(device).fit(X, y)
    margins = booster.staged(X) * torch.tensor(2.0 * np.eye(3)[y] - 1, device=device)
    assert booster.alphas.shape == (rounds, 3)
    assert margins[-1, :, 2].min() > 100
    assert (booster.staged_loss(X, y).diff() <= 1e-15).all()
    assert float(booster.row_weights(X, y).sum()) == pytest.approx(float(booster.feature_importances(X).sum())) == 1
    assert_close(booster.predict_proba(X), np.eye(3)[y], atol=1e-5)


def test_far_from_the_origin_float32_gives_the_same_votes(device):
    X, y = rings(2)
    far = (X + 1e4).astype(np.float32)
    rounded = far.astype(float) - 1e4
    votes = [tb.Booster(tb.RBFLearner(1.0), rounds=20).to(device).fit(rows, y)(rows) for rows in (far, rounded)]
    assert_close(*votes, atol=1e-8)


def test_whole_weights_are_repeated_rows(device):
    X, y = rings(3)
    weights = np.random.default_rng(0).integers(3, size=len(y))
    weighted = tb.Booster(tb.RBFLearner(1.0), rounds=10).to(device).fit(X, y, sample_weight=weights)
    assert_close(
        weighted(X),
        tb.Booster(tb.RBFLearner(1.0), rounds=10).fit(X.repeat(weights, 0), y.repeat(weights))(X),
        1e-7,
    )


def test_mistakes_are_named(device):
    X, y = rings(4)
    booster = tb.Booster(rounds=2).to(device).fit(X, y)
    with pytest.raises(tb.InputError, match="only one class"):
        booster.fit(X, np.ones(len(y)))
    with pytest.raises(tb.InputError, match="constant"):
        booster.fit(0 * X, y)
    with pytest.raises(tb.InputError, match="not among the fitted classes"):
        booster.margins(X, y + 1)
    with pytest.raises(tb.InputError, match="not decreasing"):
        tb.Booster(loss=torch.exp)
