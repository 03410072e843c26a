"""The banded algebra, against the dense Gaussian that it stands for."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from tests.checks import assert_close, host
from torchbayes.core.clock import Clock
from torchbayes.core.series import Series
from torchbayes.series.structure.events import Pulse, Ramp, Spread, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.likelihoods import IDENTITY, ChannelLikelihood
from torchbayes.series.structure.revisions import Removal
from torchbayes.series.structure.terms import Covariates, DenseTerm

ROWS = 30
EVENTS = Ramp(0, 0.004), Pulse(3, 9.0), Step(8, 20.0), Spread(12, 3.0), Pulse(15, 5.0, 4), Ramp(21, 0.05), Step(25, 2.0)


def fit_of(seed, device, events=EVENTS):
    draw = np.random.default_rng(seed)
    given = (
        draw.normal(size=ROWS).cumsum(),
        np.r_[0, draw.integers(1, 4, ROWS - 1).cumsum()],
        draw.normal(size=(2, ROWS)),
    )
    values, ticks, columns = (torch.tensor(each, dtype=torch.float64, device=device) for each in given)
    clock = Clock(ticks, torch.arange(ROWS, device=device))
    series = Series(ticks[:, None], times=clock, covariates=dict(zip("ab", columns, strict=True)))
    likelihood = ChannelLikelihood.of("", IDENTITY, values, torch.tensor(draw.uniform(0.5, 2, ROWS), device=device))
    return Fit(clock, likelihood, ROWS, 5, (DenseTerm.of(Covariates.of(series, False), clock),), events)


def covariance(fit, rho, white, ar, walk, slope):
    """Each part of the noise as a matrix times independent shocks."""
    rows, ticks = np.arange(ROWS), host(fit.ticks)
    scales = np.prod(
        [rows >= 0, *(np.where(rows >= each.row, each.variance, 1) for each in fit.of_kind(Spread))], axis=0
    )
    sums, decay = np.tril(np.ones((ROWS, ROWS))), np.tril(rho ** np.abs(rows[:, None] - rows))
    stationary = 1 / (1 - rho**2)
    parts = [
        (np.eye(ROWS), white * scales * host(fit.likelihood.relative)),
        (decay, ar * scales * np.where(rows == 0, stationary, 1)),
        (sums, walk * np.diff(ticks, prepend=0)),
        (sums @ decay, slope * np.r_[0, stationary, np.ones(ROWS - 2)]),
        (host(fit.terms[0].columns).T, host(fit.terms[0].variances)),
        *((host(each.column(fit.ticks))[:, None], each.variance) for each in fit.events),
    ]
    return sum(matrix * variances @ matrix.T for matrix, variances in parts)


def dense(fit):
    """Under each mix, the log evidence up to a constant, and the precision with the level summed out."""
    differences, y = np.diff(np.eye(ROWS), axis=0), host(fit.likelihood.values)
    for *mix, log_prior in host(torch.cat(fit.posterior.mixes, dim=1)):
        by_hand = differences @ covariance(fit, *mix) @ differences.T
        precision = differences.T @ np.linalg.solve(by_hand, differences)
        yield log_prior - np.linalg.slogdet(by_hand)[1] / 2 - (ROWS - 1) / 2 * np.log(y @ precision @ y), precision


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 999))
def test_the_evidence_and_every_score_are_those_of_the_dense_gaussian(seed, device, either_path):
    fit = fit_of(seed, device)
    posterior, y = fit.posterior, host(fit.likelihood.values)
    evidences, precisions = map(np.array, zip(*dense(fit), strict=True))
    assert_close(posterior.log_joint[:, 0], evidences, atol=1e-6)
    ramps = torch.stack([Ramp(5, 0).column(fit.ticks), Ramp(17, 0, 22).column(fit.ticks)])
    for score, columns in [
        (posterior.steps, np.triu(np.ones((ROWS + 1, ROWS)))),
        (posterior.spikes, np.eye(ROWS)),
        (posterior.score(ramps), host(ramps)),
    ]:
        assert_close(score.gradient, precisions @ y @ columns.T, 1e-6, 1e-7)
        assert_close(score.information, np.einsum("ki,gij,kj->gk", columns, precisions, columns), 1e-6, 1e-6)


@pytest.mark.parametrize("kind", [Step, Ramp, Pulse])
def test_an_events_bayes_factor_is_what_the_evidence_loses_without_it(kind, device):
    fit = fit_of(0, device)
    events, whole = fit.of_kind(kind), logsumexp([each for each, _ in dense(fit)])
    expected = [whole - logsumexp([each for each, _ in dense(fit.changed([event]))]) for event in events]
    assert_close(Removal.of(fit, events).log_bayes_factors, expected, atol=1e-5)


def test_a_new_steps_variance_is_the_best_and_gives_the_foreseen_gain(device):
    fit = fit_of(1, device)
    gains, variances = fit.posterior.log_bayes_factors(fit.posterior.steps)
    row = int(gains[0].argmax())
    found = [fit.changed(new=[Step(row, factor * float(variances[0, row]))]) for factor in (1, 0.9, 1.1)]
    best, *others = (next(dense(each))[0] - next(dense(fit))[0] for each in found)
    assert best == pytest.approx(float(gains[0, row]), abs=1e-5) and best > max(0, *others)
