"""The passes that give every member's forecasts, against their twins and against other ways to compute them."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from statsmodels.tsa.holtwinters import SimpleExpSmoothing

from tests.checks import assert_close, host
from torchbayes.kernels.smoothing import TEMPERATURE, follow_mixes
from torchbayes.series.forecasting import members
from torchbayes.series.forecasting.batches import Channel, ChannelBatch
from torchbayes.series.forecasting.model import Horizon
from torchbayes.series.inputs import SeriesTable


def batch_of(values, horizon, **settings):
    table = SeriesTable(values, **settings)
    series, _ = Horizon([series := table.series(table.rows[None])], horizon).added_to(series)
    return ChannelBatch.of([Channel.of(series, column, (None, None)) for column in range(series.values.shape[1])])


@settings(max_examples=12)
@given(st.integers(2, 60), st.sampled_from([None, 4, (3, 8)]), st.integers(0, 99))
def test_the_compiled_passes_are_torchs(use_twins, rows, period, seed):
    draw = np.random.default_rng(seed)
    values = draw.standard_t(1.5, (rows, 2)).cumsum(0)
    values[1:-1][draw.random((rows - 2, 2)) < 0.15] = np.nan
    found = []
    for twins in (False, True):
        use_twins(twins)
        found.append(
            torch.cat([each.forecasts for each in members.every_member(batch_of(values, 3, period=period))], 2)
        )
    assert_close(*found, 1e-7, 1e-7)


def test_a_plain_smoother_is_statsmodels_and_no_trial_sees_its_future():
    y = 10 + np.random.default_rng(0).uniform(-1, 1, 150)
    batch = batch_of(y, 4, period=None)
    grid, (found,) = host(members._grid(0, torch.device("cpu"))), members.smoothers(batch)
    (plain,) = np.flatnonzero((grid[0] == 0.3) & (grid[1] == 0) & (grid[6] == 4))
    peer = SimpleExpSmoothing(y, initialization_method="known", initial_level=y[0]).fit(0.3, optimized=False)
    assert_close(found.forecasts[0, -4:, plain] * batch.units[0], peer.forecast(4))
    later, is_before = batch_of(np.r_[y[:140], y[140:][::-1]], 4, period=None), batch.queries[0] <= 140
    assert_close(members.smoothers(later)[0].forecasts[0, is_before, plain], found.forecasts[0, is_before, plain])


@pytest.mark.parametrize("twins", [False, True])
def test_the_structural_forecast_is_the_dense_posterior_mean(use_twins, twins):
    use_twins(twins)
    y, (factors, log_priors) = (
        np.random.default_rng(0).uniform(-1, 1, 20).cumsum(),
        members._mixes(4, 32, torch.device("cpu")),
    )
    means, evidence = [], []
    for factor in host(factors).transpose(2, 0, 1):
        covariance = factor.T @ factor
        means.append(covariance[20:23, :20] @ np.linalg.solve(covariance[:20, :20], y))
        # Given the first value, and summed over the scale.
        squares = y @ np.linalg.solve(covariance[:20, :20], y) - y[0] ** 2 / covariance[0, 0]
        evidence.append(
            (np.log(covariance[0, 0]) - np.linalg.slogdet(covariance[:20, :20])[1] - 19 * np.log(squares)) / 2
        )
    found, never_cut = torch.empty(1, 3, dtype=torch.float64), torch.tensor([1e6], dtype=torch.float64)
    queries = torch.full((3,), 20), torch.arange(20, 23)
    follow_mixes(
        found, torch.tensor(y)[None], 0 * never_cut, never_cut, torch.arange(23), factors, log_priors, *queries
    )
    assert_close(found[0], softmax(np.array(evidence) / TEMPERATURE + host(log_priors)) @ means, 1e-6)


def test_a_day_that_is_odd_every_year_is_learnt():
    days = pd.date_range("2016", "2023-11-30")
    truth = 100.0 - 40 * ((days.month == 11) & (days.day_of_week == 3) & days.day.isin(range(22, 29)))
    y = pd.Series(truth + np.random.default_rng(0).normal(size=len(days)), days)
    batch = batch_of(y[:-10], 10)
    fitted = host(members.Regression.of(batch).fitted[0, -10:] * batch.units[0])
    assert_close(fitted - fitted[0], truth[-10:] - 100, atol=2)
