import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from torch import nn

import torchbayes as tb
from tests.checks import assert_close, host


def wave(seed, rows=25):
    generator = np.random.default_rng(seed)
    x = np.r_[-1, 1, generator.uniform(-1, 1, rows - 2)]
    return x, 2 + np.sin(4 * x) + 0.2 * generator.normal(size=rows)


def rbf_design(x, size):
    centres = np.linspace(-1, 1, size)
    return np.c_[np.ones_like(x), np.exp(-((x[:, None] - centres) ** 2) / (2 * (3 * (centres[1] - centres[0])) ** 2))]


@given(
    seed=st.integers(0, 999),
    rows=st.sampled_from([3, 10, 40]),
    alpha=st.sampled_from([0.01, 1.0]),
    flat=st.booleans(),
)
def test_the_posterior_is_that_of_the_dense_formulas(device, seed, rows, alpha, flat):
    """With 10 rows and 21 functions, this holds only if untouched axes keep their prior variance."""
    (x, y), new = wave(seed, rows), np.linspace(-1.08, 1.08, 9)
    model = tb.BasisRegression(tb.RBFBasis(20), alpha, 0.1, "flat" if flat else "auto").to(device).fit(x, y)
    design, at_new = rbf_design(x, 20), rbf_design(new, 20)
    covariance = np.linalg.inv(design.T @ design / 0.1 + np.diag([alpha * (not flat), *[alpha] * 20]))
    weights = covariance @ design.T @ y / 0.1
    assert_close(model.weights, weights, 1e-6, 1e-8)
    assert_close(model.predictive(new).mean, at_new @ weights, 1e-7)
    assert_close(model.predictive(new).variance, 0.1 + np.diag(at_new @ covariance @ at_new.T), 1e-7)
    if not flat:
        marginal = 0.1 * np.eye(rows) + design @ design.T / alpha
        assert_close(model.log_evidence(), stats.multivariate_normal.logpdf(y, cov=marginal), 1e-8)


@pytest.mark.parametrize("intercept", ["shrunk", "flat"])
def test_evidence_agrees_with_numerical_integration(device, intercept):
    x, y = wave(0, 6)

    def joint(slope, level):
        prior = math.exp(-(slope**2) / 4) / math.sqrt(4 * math.pi)
        prior *= math.exp(-(level**2) / 4) / math.sqrt(4 * math.pi) if intercept == "shrunk" else 1
        return prior * math.exp(-((y - level - slope * x) ** 2).sum() / 1.6) / (1.6 * math.pi) ** 3

    model = tb.BasisRegression(tb.LinearBasis(), 0.5, 0.8, intercept).to(device).fit(x, y)
    assert_close(model.log_evidence(), math.log(integrate.dblquad(joint, -4, 8, -7, 7, epsabs=1e-14)[0]), 1e-7)


@pytest.mark.parametrize("flat", [False, True])
def test_leave_one_out_equals_refitting_without_each_row(device, flat):
    x, y = wave(1)
    design, alphas = rbf_design(x, 12), np.array([1e-3, 0.1, 10])

    def left_out(row, alpha):
        prior = np.diag(np.sqrt(0.05 * alpha * np.r_[not flat, np.ones(12)]))
        weights = np.linalg.lstsq(np.r_[np.delete(design, row, 0), prior], np.r_[np.delete(y, row), np.zeros(13)])[0]
        return y[row] - design[row] @ weights

    model = tb.BasisRegression(tb.RBFBasis(12), 0.1, 0.05, "flat" if flat else "shrunk").to(device).fit(x, y)
    expected = [np.sqrt(np.mean([left_out(row, alpha) ** 2 for row in range(len(x))])) for alpha in alphas]
    assert_close(model.loo_rmse(x, y, alphas), expected, 1e-7)
    assert_close(model.loo_rmse(x, y), expected[1], 1e-7)
    assert_close(model.predict_at(x, alphas)[1], model(x))


@pytest.mark.parametrize(("alpha", "noise"), [("evidence", "evidence"), ("evidence", 0.1), (2.0, "evidence")])
def test_tuning_finds_the_optimum_of_the_dense_evidence(device, alpha, noise):
    x, y = wave(2)
    design = rbf_design(x, 15)

    def settings(logs):
        return [
            math.exp(log) if given == "evidence" else given for log, given in zip(logs, (alpha, noise), strict=True)
        ]

    def loss(logs):
        precision, variance = settings(logs)
        return -stats.multivariate_normal.logpdf(y, cov=variance * np.eye(len(y)) + design @ design.T / precision)

    best = optimize.minimize(loss, [0, -2], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})
    model = tb.BasisRegression(tb.RBFBasis(15), alpha, noise, "shrunk").to(device).fit(x, y)
    assert_close([float(model.alpha), float(model.noise_variance)], settings(best.x), 1e-4)


def test_large_targets_keep_their_slope(device):
    x = np.linspace(0, 1, 30)
    model = tb.BasisRegression(tb.LinearBasis()).to(device).fit(x, 1e6 * (2 + 3 * x + 0.05 * np.sin(40 * x)))
    assert float(model([0.0, 1.0]).diff()) == pytest.approx(3e6, rel=0.01)


def test_without_full_rank_ml_says_so_and_gives_the_least_norm(device):
    x, y = wave(3)
    with pytest.warns(tb.ModelWarning, match="3 basis functions have rank 2"):
        model = tb.BasisRegression(tb.LinearBasis(), alpha=0).to(device).fit(np.c_[x, x], y)
    assert_close(model.weights, np.linalg.pinv(np.c_[np.ones_like(x), x, x]) @ y)
    assert model.log_evidence() == -math.inf


def test_many_chunks_give_the_least_squares_fit(device):
    x, y = wave(4, 200_000)
    model = tb.BasisRegression(tb.PolynomialBasis(4), alpha=0).to(device).fit(x, y)
    assert_close(model.weights, np.polynomial.polynomial.polyfit(x, y, 4), atol=1e-10)


def test_any_module_is_a_basis(device):
    x, y = wave(5)
    model = tb.BasisRegression(nn.Tanh(), alpha=0).to(device).fit(3 * x, y)
    assert_close(model.weights, np.linalg.lstsq(np.c_[np.ones_like(x), np.tanh(3 * x)], y)[0])


def test_mistakes_are_named(device):
    x, y = wave(6)
    model = tb.BasisRegression(tb.RBFBasis(5)).to(device).fit(x, y)
    before = host(model(x))
    with pytest.raises(tb.InputError, match="x is constant"):
        model.fit(0 * x, y)
    with pytest.raises(tb.InputError, match="fitted on"):
        model.loo_rmse(x, y + 1)
    with pytest.raises(tb.InputError, match="at least 0"):
        model.log_evidence(torch.tensor([1.0, -1.0]))
    assert_close(model(x), before)
