"""How forecasts from a series' own past would have done, beside repeating the last season."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypedDict

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.core.series import Series
from torchbayes.series.predictive import Predictive, central_interval, predictive

MOST_TRIALS = 3


class Backtest(TypedDict):
    """Each list has a number for each channel."""

    starts: list[int]  # the first row of each trial
    horizon: int
    errors: list[float]  # mean absolute
    naive_errors: list[float]
    coverage: list[float]


def earlier_trials(series: Series, first: int, horizon: int) -> Iterator[tuple[slice, Predictive]]:
    """Forecasts of stretches that follow one another up to the row `first`, the latest first, within its later half."""
    length = min(horizon, first // (2 * MOST_TRIALS))
    for stop in range(first, first - MOST_TRIALS * length, -length) if length else ():
        found = None
        with collected_notes(), suppress(InputError):  # the past may be too short by then
            found = predictive(series.take(slice(stop)).alone(), stop - length)
        if found is not None:
            yield slice(stop - length, stop), found


def backtest(series: Series, horizon: int, level: float, periods: Sequence[float]) -> Backtest | None:
    """The naive forecast gets whichever period, or none, is best for it."""
    if not (trials := list(earlier_trials(series, len(series), horizon))):
        return None
    values, errors, naive, covered = series.values, [], [], []
    for rows, expected in trials:
        actual, (low, high) = values[rows], central_interval(expected.draws, level)
        errors.append((actual - expected.mean).abs())
        covered.append(((low <= actual) & (actual <= high)).double().where(~actual.isnan(), torch.nan))
        naive.append((actual - _naive_forecasts(series, rows, periods)).abs())
    ours, coverage = (torch.cat(each).nanmean(0).tolist() for each in (errors, covered))
    starts, best = [rows.start for rows, _ in trials], torch.cat(naive, dim=1).nanmean(1).amin(0)
    return Backtest(starts=starts, horizon=len(errors[0]), errors=ours, naive_errors=best.tolist(), coverage=coverage)


def _naive_forecasts(series: Series, rows: slice, periods: Sequence[float]) -> Tensor:
    """The last rate before the rows, and the latest one a whole number of each period earlier: (1 + periods, h, d)."""
    values, clock = series.values, series.clock
    exposure = torch.ones_like(values[:, :1]) if series.exposure is None else series.exposure[:, None]
    rates = (values / exposure)[: rows.start]
    latest = torch.arange(rows.start, device=rates.device)[:, None].where(~rates.isnan(), 0).cummax(0).values
    lags = values.new_tensor([clock.step, *periods])[:, None].div(clock.step).round()
    ticks = clock.ticks[rows]
    earlier = ticks - ((ticks - clock.ticks[rows.start - 1]) / lags).ceil() * lags
    sources = (torch.searchsorted(clock.ticks, earlier, right=True) - 1).clamp(0, rows.start - 1)
    return rates.gather(0, latest)[sources] * exposure[rows]
