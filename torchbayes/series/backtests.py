"""How forecasts from a series' own past would have done, beside repeating the last season."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch

from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.series.given import Given
from torchbayes.series.predictive import Predictive, central_interval, predictive

MOST_TRIALS = 3


class Backtest(NamedTuple):
    """Each list has a number for each channel."""

    starts: list[int]  # the first row of each trial
    horizon: int
    errors: list[float]  # mean absolute
    naive_errors: list[float]
    coverage: list[float]


def earlier_trials(given: Given, first: int, horizon: int) -> Iterator[tuple[slice, Predictive]]:
    """Forecasts of stretches that follow one another up to the row `first`, the latest first, within its later half."""
    length = min(horizon, first // (2 * MOST_TRIALS))
    for stop in range(first, first - MOST_TRIALS * length, -length) if length else ():
        found = None
        with collected_notes(), suppress(InputError):  # the past may be too short by then
            found = predictive(given.head(stop), stop - length)
        if found is not None:
            yield slice(stop - length, stop), found


def backtest(given: Given, horizon: int, level: float, periods: Sequence[float]) -> Backtest | None:
    """Of the rows before the last `horizon`. The naive forecast has the period, or none, that suits it best."""
    if not (trials := list(earlier_trials(given, given.rows - horizon, horizon))):
        return None
    values, clock = given.series.values, given.series.clock
    exposure = torch.ones_like(values[:, :1]) if given.exposure is None else given.exposure[:, None]
    latest = (
        torch.arange(len(values), device=values.device)[:, None].where(~(values / exposure).isnan(), 0).cummax(0).values
    )
    rates, errors, naive, covered = (values / exposure).gather(0, latest), [], [], []
    for rows, (mean, draws, _, _) in trials:
        low, high = central_interval(draws, level)
        errors.append((values[rows] - mean).abs())
        covered.append(
            ((low <= values[rows]) & (values[rows] <= high)).double().where(~values[rows].isnan(), torch.nan)
        )
        ticks, last = clock.ticks[rows], clock.ticks[rows.start - 1]
        earlier = [
            ticks - ((ticks - last) / own).ceil() * own
            for own in (max(round(own / clock.step), 1) for own in (clock.step, *periods))
        ]
        sources = (torch.searchsorted(clock.ticks, torch.stack(earlier), right=True) - 1).clamp(0, rows.start - 1)
        naive.append((values[rows] - rates[sources] * exposure[rows]).abs())
    own, coverage = (torch.cat(each).nanmean(0).tolist() for each in (errors, covered))
    starts, best = [rows.start for rows, _ in trials], torch.cat(naive, dim=1).nanmean(1).amin(0)
    return Backtest(starts, len(errors[0]), own, best.tolist(), coverage)
