"""Each likelihood against a peer library or an integral, and what all of them must do."""

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from torch import nn

import torchbayes as tb
from tests.checks import assert_close, host

DRAWS = {
    "gaussian": lambda draw, eta: 3 * eta + draw.normal(size=len(eta)),
    "lognormal": lambda draw, eta: np.exp(eta + 0.5 * draw.normal(size=len(eta))),
    "negative_binomial": lambda draw, eta: draw.poisson(np.exp(1 + eta) * draw.gamma(3, 1 / 3, len(eta))),
    "categorical": lambda draw, eta: (draw.random(len(eta)) < special.expit(2 * eta)).astype(int),
}


def simulated(likelihood, rows, seed=0, columns=2):
    draw = np.random.default_rng(seed)
    X = draw.normal(size=(rows, columns))
    return X, DRAWS[likelihood](draw, X @ np.array([0.7, -0.4])[:columns])


def fitted(likelihood, X, y, device, alpha="evidence", intercept="auto", sample_weight=None):
    model = tb.BasisRegression(nn.Identity(), alpha, intercept=intercept, likelihood=likelihood)
    return model.to(device).fit(X, y, sample_weight)


@pytest.mark.parametrize("classes", [2, 4])
@settings(max_examples=5)
@given(seed=st.integers(0, 99), alpha=st.floats(0.1, 30))
def test_classes_under_a_given_prior_are_scikit_learns_logistic_regression(device, classes, seed, alpha):
    draw = np.random.default_rng(seed)
    X, weights = draw.normal(size=(150, 3)), draw.integers(1, 4, 150)
    y = (X @ draw.normal(size=(3, classes)) + draw.gumbel(size=(150, classes))).argmax(1)
    peer = LogisticRegression(C=1 / alpha, tol=1e-12, max_iter=10_000).fit(X, y, weights)
    model = fitted("categorical", X, y, device, alpha, "flat", weights)
    assert_close(model.predict_proba(X), peer.predict_proba(X), atol=2e-5)


def test_maximum_likelihood_has_the_coefficients_and_errors_of_statsmodels(device):
    X, y = simulated("categorical", 300)
    found = tb.BasisRegression(alpha=0, likelihood="categorical").to(device).fit(X, y).coefficients()
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit()
    assert_close(found.values, peer.params, rtol=1e-4)
    assert_close(found.standard_errors, peer.bse, rtol=1e-2)


def test_counts_are_the_glm_of_statsmodels(device):
    X, y = simulated("negative_binomial", 2_000)
    model = fitted("negative_binomial", X, y, device, alpha=0)
    dispersion = float(model.noise_variance)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.NegativeBinomial(alpha=dispersion)).fit()
    assert_close(model.weights, peer.params, rtol=1e-5)
    assert dispersion == pytest.approx(sm.NegativeBinomial(y, sm.add_constant(X)).fit(disp=0).params[-1], rel=0.02)


def test_log_normal_is_the_gaussian_fit_of_logarithms_with_their_jacobian(device):
    X, y = simulated("lognormal", 80)
    model, logs = fitted("lognormal", X, y, device), fitted("gaussian", X, np.log(y), device)
    assert_close(model.weights, logs.weights)
    assert_close(model.log_evidence(), logs.log_evidence() - np.log(y).sum())
    assert_close(torch.stack(model.interval(X)).log(), torch.stack(logs.interval(X)))


def log_integral(log_joint, centre, reach):
    """Over a square grid of weights (2, points)."""
    axis = np.linspace(-reach, reach, 201)
    grid = host(centre).reshape(2, 1) + np.stack(np.meshgrid(axis, axis)).reshape(2, -1)
    return special.logsumexp(log_joint(grid)) + 2 * np.log(axis[1] - axis[0])


@pytest.mark.parametrize("intercept", ["shrunk", "flat"])
@pytest.mark.parametrize("likelihood", ["categorical", "negative_binomial"])
def test_laplaces_evidence_is_near_the_integral(device, likelihood, intercept):
    X, y = simulated(likelihood, 150, columns=1)
    model = fitted(likelihood, X, y, device, 2.0, intercept)

    def log_joint(weights):
        eta, prior = weights[0] + X * weights[1], stats.norm.logpdf(weights, scale=2**-0.5)
        if likelihood == "categorical":
            logs = stats.bernoulli.logpmf(y[:, None], special.expit(eta))
        else:
            shape = 1 / float(model.noise_variance)
            logs = stats.nbinom.logpmf(y[:, None], shape, shape / (shape + np.exp(eta)))
        return logs.sum(0) + prior[intercept == "flat" :].sum(0)

    assert float(model.log_evidence()) == pytest.approx(log_integral(log_joint, model.weights, 1.5), abs=0.03)


def test_the_evidence_of_three_classes_is_near_the_integral(device):
    draw = np.random.default_rng(0)
    x = draw.normal(size=(300, 1))
    y = (x * [0.5, 0, -0.3] + draw.gumbel(size=(300, 3))).argmax(1)
    model = fitted("categorical", x, y, device, 2.0, "shrunk")
    # By importance sampling, over the two directions that the softmax sees for each function.
    plane = np.linalg.svd(np.ones((1, 3)))[2][1:]
    steps = draw.normal(0, 0.16, (20_000, 2, 2))
    weights = host(model.weights) @ plane.T + steps
    logits = (weights[:, None, 0] + x * weights[:, None, 1]) @ plane
    logs = special.log_softmax(logits, 2)[:, np.arange(300), y].sum(1)
    logs += (stats.norm.logpdf(weights, scale=2**-0.5) - stats.norm.logpdf(steps, scale=0.16)).sum((1, 2))
    assert float(model.log_evidence()) == pytest.approx(special.logsumexp(logs) - np.log(len(logs)), abs=0.15)


@pytest.mark.parametrize("likelihood", DRAWS)
@pytest.mark.parametrize("basis", [tb.LinearBasis, tb.AdditiveBasis])
def test_auto_finds_the_likelihood_that_drew_the_rows(device, basis, likelihood):
    model = tb.BasisRegression(basis(), likelihood="auto").to(device).fit(*simulated(likelihood, 400))
    assert model.likelihood == likelihood


@pytest.mark.parametrize("likelihood", DRAWS)
@pytest.mark.parametrize("alpha", ["evidence", "ard", 1.0])
@pytest.mark.parametrize("basis", [tb.LinearBasis, lambda: tb.RBFBasis(20), tb.AdditiveBasis])
def test_any_basis_prior_and_likelihood_go_together(device, tmp_path, basis, alpha, likelihood):
    X, y = simulated(likelihood, 200)
    X[::17, 1] = np.nan
    model = tb.BasisRegression(basis(), alpha, likelihood=likelihood).to(device).fit(X, y)
    means = model.predict_proba(X)[:, 1] if likelihood == "categorical" else model(X)
    assert np.corrcoef(host(means), y)[0, 1] > 0.5
    low, high = model.interval(X, [0.5, 0.95])
    assert (torch.stack([low[1], low[0], high[0], high[1]]).diff(dim=0) >= 0).all()
    assert_close(low[1], model.interval(X)[0])
    on_link = {"gaussian": torch.clone, "categorical": torch.logit}.get(likelihood, torch.log)(means)
    left = host(on_link - sum(model.explain(X).values()))
    assert_close(left, left[0] if likelihood == "lognormal" else 0, atol=1e-8)  # there, half the noise variance
    tb.save(model, tmp_path / "model")
    loaded = tb.load(tmp_path / "model").to(device)
    assert_close(torch.stack(loaded.interval(X)), torch.stack(model.interval(X)))
    assert_close(loaded.log_evidence(), model.log_evidence())


@pytest.mark.parametrize("likelihood", DRAWS)
def test_a_weight_is_the_row_repeated(device, likelihood):
    X, y = simulated(likelihood, 90)
    counts = 1 + np.arange(90) % 3
    repeated = fitted(likelihood, X.repeat(counts, 0), y.repeat(counts), device)
    assert_close(fitted(likelihood, X, y, device, sample_weight=counts)(X), repeated(X), rtol=1e-6)


def test_intervals_from_eight_rows_cover_what_they_claim(device):
    draw, inside = np.random.default_rng(0), []
    for _ in range(300):
        x = np.r_[np.linspace(0, 1, 8), draw.random(40)]
        y = 3 * x + 0.3 * draw.normal(size=48)
        low, high = map(host, tb.BasisRegression().to(device).fit(x[:8], y[:8]).interval(x[8:]))
        inside.append((low < y[8:]) & (y[8:] < high))
    assert 0.93 < np.mean(inside) < 0.97


def test_noise_that_grows_with_the_mean_is_covered_at_both_ends(device):
    draw = np.random.default_rng(0)
    x = draw.uniform(-1, 1, 4_000)
    y = 5 * x + (1.2 + x) * draw.normal(size=4_000)
    low, high = map(host, tb.BasisRegression(likelihood="auto").to(device).fit(x[:1000], y[:1000]).interval(x / 1.01))
    inside = (low < y) & (y < high)
    assert [inside[x < -0.6].mean(), inside[x > 0.6].mean()] == pytest.approx([0.95, 0.95], abs=0.03)


@pytest.mark.parametrize("likelihood", ["gaussian", "auto"])
def test_a_target_that_is_never_negative_has_no_negative_interval(device, likelihood):
    X, y = simulated("gaussian", 200)
    assert tb.BasisRegression(likelihood=likelihood).to(device).fit(X, y.clip(0)).interval(X)[0].min() == 0


@pytest.mark.parametrize(
    ("likelihood", "y", "cause"),
    [
        ("lognormal", [1, 2, 0, 4], "row 2: 0 is not above 0"),
        ("negative_binomial", [1, 2.5, 0, 4], "row 1: 2.5 is not a count"),
        ("categorical", ["a"] * 4, "only one class"),
        ("auto", np.eye(4), "Several targets"),
        ("auto", np.arange(4).astype("datetime64[D]"), "dates"),
        ("gaussian", [1e160, 2e160, 0, 1], "other units"),
        ("gaussian", [1e-160, 2e-160, 0, 0], "other units"),
    ],
)
def test_a_target_that_does_not_suit_is_named(device, likelihood, y, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.BasisRegression(likelihood=likelihood).to(device).fit([1.0, 2, 3, 4], y)


@pytest.mark.parametrize("basis", [tb.LinearBasis, tb.AdditiveBasis])
@pytest.mark.parametrize("likelihood", ["gaussian", "auto"])
def test_the_evidence_of_no_columns_is_that_of_a_constant(basis, likelihood, device):
    y = np.random.default_rng(0).normal(3, 2, 50)
    alone = tb.BasisRegression(basis(), likelihood=likelihood).to(device).fit(np.empty((50, 0)), y)
    variance = y.var(ddof=1)  # a flat intercept takes one degree of freedom
    expected = -49 / 2 * np.log(2 * np.pi * np.e * variance) - np.log(50) / 2
    assert float(alone.log_evidence()) == pytest.approx(expected)
    assert float(alone(np.empty((1, 0)))) == pytest.approx(y.mean())


@pytest.mark.parametrize("columns", [0, 2])
@pytest.mark.parametrize("seed", range(3))
def test_intervals_hold_where_no_column_matters(columns, seed, device):
    draw = np.random.default_rng(seed)
    X, y = draw.integers(0, 10, (2500, columns)), draw.normal(size=2500)
    low, high = tb.BasisRegression(likelihood="auto").to(device).fit(X[:500], y[:500]).interval(X[500:])
    assert np.mean((low.cpu().numpy() < y[500:]) & (y[500:] < high.cpu().numpy())) == pytest.approx(0.95, abs=0.025)


def test_amounts_with_a_heap_of_zeros_keep_their_mean_and_one_zero_is_no_heap():
    draw = np.random.default_rng(0)
    X = draw.normal(size=(2_000, 2))
    claims = draw.gamma(draw.poisson(np.exp(1.2 * X[:, 0] - 1)) + 1e-9, 50).round(2)
    model = tb.BasisRegression(likelihood="auto").fit(X, claims)
    assert model.likelihood == "tweedie"
    assert float(model(X).mean()) == pytest.approx(claims.mean(), rel=0.03)
    measured = X[:, 0] + draw.normal(size=2_000)
    assert tb.BasisRegression(likelihood="auto").fit(X, measured - measured.min()).likelihood == "gaussian"
