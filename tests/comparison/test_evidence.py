import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import torchbayes as tb
from tests.comparison import by_hand
from torchbayes.comparison import gram, laplace, spaces

PRIORS = ["zellner-siow", "unit"]


def factors(found):
    return {model.name or model.columns: model.log_bayes_factor for model in found.models}


def gap(first, second):
    return max(abs(first.inclusion[name] - second.inclusion[name]) for name in first.inclusion)


def correlated(rows, columns, seed=0):
    draw = np.random.default_rng(seed)
    X = draw.normal(size=(rows, columns)) + draw.normal(size=(rows, 1))
    return X, X[:, :3] @ [0.6, -0.4, 0.25], draw


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("model_prior", ["beta-binomial", "uniform"])
def test_us_crime_agrees_with_the_reference(compare, shared, prior, model_prior):
    table, reference = pd.read_csv(shared.path("us_crime.csv")), shared.reference("us_crime")
    found = compare(table.drop(columns="crime"), table.crime, None, "gaussian", prior, model_prior)
    assert found.inclusion == pytest.approx(reference["inclusion"][f"{prior}, {model_prior}"], abs=1e-4)
    assert found.stand_ins == [("Po1", "Po2")]


@given(st.integers(0, 1000), st.integers(9, 60), st.sampled_from(PRIORS), st.sampled_from([0.01, 1, 30]))
def test_enumeration_equals_least_squares_on_each_subset(device, seed, rows, prior, noise):
    draw = np.random.default_rng(seed)
    X = pd.DataFrame({"a": draw.normal(1e6, 3, rows), "b": draw.normal(size=rows), "c": np.resize(list("pqr"), rows)})
    y = X.a + (X.c == "q") + noise * draw.normal(size=rows)
    found = tb.compare_models(X, y, None, "gaussian", prior, device=device)
    models = [chosen for size in range(4) for chosen in combinations("abc", size)]
    expanded = [pd.get_dummies(X[list(chosen)]).to_numpy(float) if chosen else np.empty((rows, 0)) for chosen in models]
    expected = np.array([by_hand.linear(columns, y.to_numpy(), prior) for columns in expanded])
    assert factors(found) == pytest.approx(dict(zip(models, expected, strict=True)), abs=1e-4)
    posterior = special.softmax(expected - np.log([math.comb(3, len(chosen)) for chosen in models]))
    inclusion = {name: posterior @ [name in chosen for chosen in models] for name in "abc"}
    assert found.inclusion == pytest.approx(inclusion, abs=1e-4)


def test_enumeration_in_small_pieces_gives_the_same(compare, monkeypatch):
    X, signal, draw = correlated(50, 9)
    y = signal + draw.normal(size=50)
    whole = compare(X, y, keep=[4])
    monkeypatch.setattr(gram, "chunk_rows", lambda *_: 4)
    assert compare(X, y, keep=[4]).inclusion == pytest.approx(whole.inclusion)
    assert whole.inclusion["4"] == 1 and "4" not in whole.log_bayes_factors
    assert all("4" in model.columns for model in whole.models) and len(whole.models) == 2**8


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson"])
def test_laplace_agrees_with_numerical_integration(compare, likelihood, prior):
    X, signal, draw = correlated(150, 3)
    X, years = X[:, :2], draw.uniform(0.5, 2, 150)
    if likelihood == "bernoulli":
        y = draw.random(150) < special.expit(signal)
        found = compare(X, y, likelihood="bernoulli", prior=prior)
        variance, log_likelihood = 4, lambda eta: stats.bernoulli.logpmf(y, special.expit(eta)).sum(-1)
    else:
        y = draw.poisson(years * np.exp(signal / 2))
        found = compare(np.c_[X, years], y, likelihood="poisson", prior=prior, exposure=2)
        variance, log_likelihood = 1, lambda eta: stats.poisson.logpmf(y, years * np.exp(eta)).sum(-1)
    expected = {
        tuple(map(str, columns)): by_hand.generalised(X[:, columns], log_likelihood, variance, prior, points=15)
        for columns in ([], [0], [1], [0, 1])
    }
    assert found.likelihood == likelihood
    assert factors(found) == pytest.approx(
        {columns: value - expected[()] for columns, value in expected.items()}, abs=0.04
    )


def test_overdispersed_counts_agree_with_integration_over_their_dispersion(compare):
    X, signal, draw = correlated(120, 3)
    y = draw.poisson(3 * np.exp(signal / 2) * draw.gamma(2, 0.5, 120))

    def summed(columns):
        def given(share):  # of the variance that is beyond Poisson's, at the mean
            shape = y.mean() * (1 - share) / share
            return lambda eta: stats.nbinom.logpmf(y, shape, shape / (shape + np.exp(eta))).sum(-1)

        shares = np.arange(0.3, 0.95, 0.02)
        return special.logsumexp([by_hand.generalised(columns, given(share), 1, "unit", 9) for share in shares])

    found = compare(X[:, :1], y, likelihood="negative_binomial", prior="unit")
    assert (found.likelihood, found.scale) == ("negative_binomial", "rate ratio")
    chosen = compare(X[:, :1], y)
    assert (chosen.likelihood, chosen.scale) == ("negative_binomial", "rate ratio")
    assert factors(found)["0",] == pytest.approx(summed(X[:, :1]) - summed(X[:, :0]), abs=0.05)


def test_groups_agree_with_the_whole_covariance_matrix(compare):
    draw = np.random.default_rng(0)
    groups = draw.integers(0, 10, 60)
    X = np.c_[draw.normal(size=10)[groups], draw.normal(size=60)]
    y = X @ [0.7, 0.3] + draw.normal(size=10)[groups] + draw.normal(size=60)
    expected = {
        tuple(map(str, columns)): by_hand.with_groups(X[:, columns], y, groups) for columns in ([], [0], [1], [0, 1])
    }
    found = compare(X, y, likelihood="gaussian", prior="unit", groups=groups)
    assert factors(found) == pytest.approx(
        {columns: value - expected[()] for columns, value in expected.items()}, abs=0.01
    )


@pytest.mark.parametrize("kind", ["number", "yes or no", "count"])
def test_the_noise_of_subjects_is_not_taken_for_their_columns_effect(compare, kind):
    draw = np.random.default_rng(1)
    groups = np.arange(14).repeat(40)
    X = np.c_[draw.normal(size=(14, 4))[groups], draw.normal(size=560)]
    signal = draw.normal(size=14)[groups] + X[:, 4] / 2
    y = {"number": draw.normal(signal), "yes or no": draw.logistic(signal) > 0, "count": draw.poisson(np.exp(signal))}
    naive, found = compare(X, y[kind]), compare(X, y[kind], groups=groups)
    assert max(naive.inclusion[name] for name in "0123") > 0.99
    assert max(found.inclusion[name] for name in "0123") < 0.8 and found.inclusion["4"] > 0.95


def test_a_subjects_one_outcome_counts_once(compare):
    X, signal, draw = correlated(40, 3)
    y, groups = draw.logistic(signal) > 0, np.arange(40).repeat(5)
    with pytest.warns(tb.ModelWarning, match="never varies within a group"):
        found = compare(X[groups], y[groups], groups=groups)
    assert factors(found) == pytest.approx(factors(compare(X, y)))


@pytest.mark.parametrize("likelihood", ["auto", "gaussian", "bernoulli", "poisson", "negative_binomial", "ordinal"])
def test_a_weight_of_two_is_the_row_twice(compare, likelihood):
    X, signal, draw = correlated(60, 3)
    y = draw.poisson(np.exp(signal / 2))
    y, weights = y.clip(0, 1) if likelihood == "bernoulli" else y, draw.integers(0, 4, 60)
    weighted = compare(X, y, likelihood=likelihood, sample_weight=weights)
    repeated = compare(X.repeat(weights, 0), y.repeat(weights), likelihood=likelihood)
    assert factors(weighted) == pytest.approx(factors(repeated), abs=1e-4)
    assert weighted.coefficients["0"] == pytest.approx(repeated.coefficients["0"], rel=1e-4)


@pytest.mark.parametrize("kind", ["number", "yes or no"])
def test_the_sampler_is_within_its_stated_error_of_enumeration(compare, monkeypatch, kind):
    X, signal, draw = correlated(200, 10)
    X[:, 9] = X[:, 0] + 0.1 * draw.normal(size=200)
    y = draw.normal(signal, 2) if kind == "number" else draw.logistic(signal) > 0
    exact = compare(X, y)
    monkeypatch.setattr(spaces, "MOST_ENUMERATED", 0)
    sampled = compare(X, y)
    assert (exact.method, exact.monte_carlo_error, sampled.method) == ("enumeration", 0, "sampling")
    assert gap(exact, sampled) < min(0.02, 4 * sampled.monte_carlo_error)
    assert sampled.models[0][:2] == (exact.models[0].columns, pytest.approx(exact.models[0].log_bayes_factor, abs=1e-4))
    assert sampled.models[0].probability == pytest.approx(exact.models[0].probability, rel=0.1)
    assert ("0", "9") in exact.stand_ins and ("0", "9") in sampled.stand_ins


def test_fitting_a_tenth_of_the_models_gives_nearly_the_same(compare, monkeypatch):
    X, signal, draw = correlated(150, 12)
    y = draw.logistic(signal) > 0
    exact = compare(X, y)
    monkeypatch.setattr(laplace, "MOST_CELLS", 1_500_000)
    sampled = compare(X, y)
    assert sampled.method == "sampling" and gap(exact, sampled) < 0.01


def test_a_sampler_that_is_cut_short_says_so_and_is_seeded(compare, monkeypatch):
    monkeypatch.setattr(spaces.Subsets.posterior, "__defaults__", (1,))
    X, signal, draw = correlated(60, 40)
    y = draw.normal(signal)
    with pytest.warns(tb.ModelWarning, match="has not settled"):
        first, again, other = (compare(X, y, model_prior="uniform", seed=seed) for seed in (0, 0, 1))
    assert first.inclusion == again.inclusion != other.inclusion


def test_coefficients_are_the_quantiles_of_a_mixture_of_students_distributions(compare):
    draw = np.random.default_rng(3)
    x = draw.normal(50, 10, 12)
    y = 3 - 0.03 * x + draw.normal(size=12)
    line = stats.linregress(x, y)
    shrinkage = 12 / 13
    scale = np.sqrt(shrinkage * (1 - shrinkage * line.rvalue**2) * y.var() / x.var() / 11)
    posterior = stats.t(11, shrinkage * line.slope, scale)
    found = compare(x, y, likelihood="gaussian", prior="unit", level=0.9)
    chance, coefficient = found.inclusion["0"], found.coefficients["0"]
    assert 0.3 < chance < 0.9
    assert coefficient[3:] == pytest.approx((posterior.mean(), *posterior.interval(0.9)), rel=1e-3)
    assert coefficient.estimate == pytest.approx(chance * posterior.mean())
    assert chance * posterior.cdf(coefficient.low) == pytest.approx(0.05, abs=1e-4)
    assert chance * posterior.sf(coefficient.high) == pytest.approx(min(0.05, chance * posterior.sf(0)), abs=1e-4)


def test_odds_ratios_are_those_of_a_large_table(compare):
    counts = np.array([9000, 1000, 6000, 2000])
    found = compare({"arm": ["old", "old", "pill", "pill"]}, ["no", "yes", "no", "yes"], sample_weight=counts)
    half = 1.96 * np.sqrt((1 / counts).sum())
    assert found.scale == "odds ratio"
    assert found.coefficients["arm=pill"][:3] == pytest.approx(3 * np.exp([0, -half, half]), rel=2e-3)


def test_a_tensor_needs_no_gradient_and_keeps_its_device(device):
    X, signal, draw = correlated(40, 3)
    y = draw.normal(signal)
    found = tb.compare_models(torch.tensor(X, device=device, requires_grad=True), torch.tensor(y, device=device))
    assert found.inclusion == pytest.approx(tb.compare_models(X, y).inclusion)


@pytest.mark.parametrize("share", [0.5, 0.15])
def test_a_category_of_rare_levels_is_not_taken_to_explain_a_coin(compare, share):
    """Summing over each level's effect by quadrature gives log Bayes factors of about -15. Laplace's are lower."""
    y = np.random.default_rng(0).random(120) < share
    found = compare({"town": [f"t{row % 100}" for row in range(120)]}, y)
    assert found.log_bayes_factors["town"] < -8
