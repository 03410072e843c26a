"""Random effects, exposures, later rows and wild targets, against other ways to the same numbers."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
import torch

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.core.validation import WholeGroups
from torchbayes.regression.likelihoods.dispersed import CompoundPoisson


def visits(subjects=80, seed=0):
    draw = np.random.default_rng(seed)
    who = np.arange(subjects).repeat(5)
    X = pd.DataFrame(
        {"who": who + 1000 * seed, "age": draw.normal(size=subjects)[who], "dose": draw.normal(size=len(who))}
    )
    return X, X.age + 2 * X.dose + draw.normal(0, 1.5, subjects)[who] + draw.normal(0, 0.5, len(who))


@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_random_effects_are_those_of_a_mixed_model(device):
    X, y = visits()
    model = tb.BasisRegression().to(device).fit(X, y, groups="who")
    peer = sm.MixedLM(y, sm.add_constant(X[["age", "dose"]]), X.who).fit()
    assert_close(model.coefficients().values, peer.fe_params, atol=0.02)
    assert_close(model.coefficients().standard_errors, peer.bse_fe, 0.03)
    assert_close([model.noise_variance.cpu(), 1 / model.alpha[-1].cpu()], [peer.scale, peer.cov_re.iloc[0, 0]], 0.02)
    assert_close(model.predict(X), peer.fittedvalues, atol=0.02)
    new = X.drop(columns="who")
    assert_close(model.predict(new), peer.predict(sm.add_constant(new)), atol=0.06)
    widths = [float((high - low).mean()) for low, high in map(model.interval, (X, new))]
    assert_close(widths, 2 * 1.96 * np.sqrt([peer.scale * 1.2, peer.scale + peer.cov_re.iloc[0, 0]]), 0.05)


def test_held_out_groups_are_predicted_as_by_generalised_least_squares(device):
    X, y = visits(20)
    model = tb.BasisRegression().to(device).fit(X, y, groups="who")
    inputs = X[["age", "dose"]]
    Phi = np.c_[np.ones(len(X)), 2 * (inputs - inputs.min()) / (inputs.max() - inputs.min()) - 1]
    alphas, same = host(model.alpha), X.who.to_numpy()[:, None] == X.who.to_numpy()
    covariance = float(model.noise_variance) * np.eye(len(X)) + same / alphas[-1]
    expected = np.zeros(len(X))
    for rows in WholeGroups(X.who.to_numpy()).folds(np.zeros(len(X), int), 5, 0).trained.numpy():
        whitened = np.linalg.solve(covariance[rows][:, rows], Phi[rows]).T
        expected[~rows] = Phi[~rows] @ np.linalg.solve(whitened @ Phi[rows] + np.diag(alphas[:3]), whitened @ y[rows])
    assert_close(model.predict_left_out(X, y), expected, atol=1e-6)


def test_a_subjects_constant_column_does_not_identify_it(device):
    X, y = visits()
    model = tb.BasisRegression(tb.AdditiveBasis()).to(device).fit(X, y, groups="who")
    age = model.effects()["age"]
    assert np.abs(host(age.values) - age.at[0] + X.age.mean()).mean() < 0.4


def claims(rows=2000):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"power": draw.normal(size=rows), "years": draw.uniform(0.1, 3, rows)})
    return X, draw.poisson(X.years * np.exp(0.5 * X.power - 1)), draw


@pytest.mark.parametrize("kind", ["negative_binomial", "tweedie"])
def test_an_exposure_is_the_offset_of_a_generalised_linear_model(device, kind):
    X, y, draw = claims()
    y = y if kind == "negative_binomial" else draw.gamma(y + 1e-300, 400.0)
    model = tb.BasisRegression(alpha=0, likelihood=kind).to(device).fit(X, y, exposure="years")
    shape = float(model.noise_variance)
    family = sm.families.Tweedie(var_power=1.5) if kind == "tweedie" else sm.families.NegativeBinomial(alpha=shape)
    peer = sm.GLM(y, sm.add_constant(X.power), family, exposure=X.years).fit()
    assert_close(model.coefficients().values, peer.params, 1e-4)
    assert_close(model.predict(X.assign(years=2 * X.years)), 2 * peer.fittedvalues, 1e-3)
    assert tb.BasisRegression(likelihood="auto").to(device).fit(X, y, exposure="years").likelihood == kind


@pytest.mark.parametrize(("mean", "shape"), [(200.0, 0.01), (3.0, 2.0), (1e4, 1.0)])
def test_tweedies_density_and_quantiles_are_those_of_its_series(mean, shape):
    ours = CompoundPoisson(*(torch.tensor([value], dtype=torch.float64) for value in (mean, shape)))
    assert_close([ours.mean, ours.variance], [[mean], [mean**1.5 / shape]])
    payments, rate, size = np.arange(1, 600), float(ours.rate), float(ours.size)
    chances = scipy.stats.poisson.pmf(payments, rate)
    densities = [np.exp(-rate), chances @ scipy.stats.gamma.pdf(mean, payments, scale=size)]
    assert_close(ours.log_prob(torch.tensor([0, mean], dtype=torch.float64)), np.log(densities))
    high = float(ours.icdf(torch.tensor([0.975], dtype=torch.float64)))
    assert chances @ scipy.stats.gamma.sf(high, payments, scale=size) == pytest.approx(0.025)


@pytest.mark.parametrize("wild", [[999.0], [-9999.0, 9999.0, 500.0]])
def test_wild_targets_are_named_and_the_fit_is_that_without_them(device, wild):
    X, y = visits()
    X, spoilt = X[["age", "dose"]], y.copy()
    spoilt[: len(wild)] = wild
    clean = tb.BasisRegression(likelihood="auto").to(device).fit(X[len(wild) :], y[len(wild) :])
    with pytest.warns(tb.ModelWarning, match=f"y, row 0: {wild[0]:g}"):
        model = tb.BasisRegression(likelihood="auto").to(device).fit(X, spoilt)
    assert (model.wild_probabilities(X, spoilt) > 0.5).nonzero().flatten().tolist() == list(range(len(wild)))
    assert_close(torch.stack(model.interval(X)), torch.stack(clean.interval(X)), atol=0.05)


def test_intervals_allow_for_the_drift_that_later_rows_showed(device):
    draw = np.random.default_rng(1)
    X = pd.DataFrame({"day": np.arange(500.0), "x": draw.uniform(size=500)})
    y = X.x + draw.normal(0, 0.3, 500).cumsum() + draw.normal(0, 0.5, 500)
    low, high = tb.BasisRegression().to(device).fit(X[:400], y[:400], time="day").interval(X[400:].assign(x=0.5))
    assert (high - low).diff().min() > 0
    assert (high - low)[-1] > 1.3 * (high - low)[0]


def test_a_target_that_is_constant_for_each_subject_is_not_wild(device):
    X, y = visits()
    y = y.groupby(X.who).transform("first")
    model = tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto").to(device).fit(X, y, groups="who")
    assert_close(model.predict(X), y, atol=0.05)
    assert y.between(*map(host, model.interval(X.drop(columns="who")))).mean() > 0.9


def test_a_true_pair_joins_although_the_later_counts_have_moved(device):
    draw = np.random.default_rng(0)
    X = pd.DataFrame(draw.uniform(-1, 1, (1200, 2)), columns=["a", "b"]).assign(week=np.arange(1200) // 100)
    y = draw.poisson(np.exp(4 + X.a + 1.5 * X.a * X.b + draw.normal(0, 0.3, 12)[X.week] + draw.normal(0, 0.1, 1200)))
    model = tb.BasisRegression(tb.AdditiveBasis(), likelihood="negative_binomial").to(device).fit(X, y, time="week")
    assert "a*b" in model.effects()
