"""What comes next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.answers import History, RecordOfSeries
from torchbayes.core.clock import Clock
from torchbayes.core.conversion import is_frame
from torchbayes.core.errors import InputError
from torchbayes.core.notes import told_notes
from torchbayes.core.series import Series, as_series
from torchbayes.core.settings import fraction, whole_number
from torchbayes.core.times import time_in
from torchbayes.series.backtests import Backtest, backtest
from torchbayes.series.holidays import checked_holidays
from torchbayes.series.inputs import device_of, oldest_first, one_series, require_known, timed_series, with_conditions
from torchbayes.series.predictive import central_interval, predictive

LONGEST_HORIZON = 20_000


@dataclass(frozen=True, repr=False)
class Forecast(RecordOfSeries):
    """`mean`, `low` and `high` are (horizon,) for a series (N,), and (horizon, d) for (N, d)."""

    mean: Tensor
    low: Tensor
    high: Tensor
    time: Any  # (horizon,) pandas' dates, or NumPy's numbers; without a time, the rows' numbers
    periods: list[float]
    level: float | None
    history: History  # the rows before
    conditions: dict[str, Any] | None  # all else that was given of those rows; without it there is no backtest
    warnings: Sequence[str] = ()

    _shown_by = "forecasts:ForecastView"

    @cached_property
    def backtest(self) -> Backtest | None:
        """How it would have done on its own past. That takes three more fits, which wait until it is first shown."""
        if self.conditions is None or self.level is None:
            return None
        past = replace(Series.of(self.history, self.mean.device), **self.conditions)
        return backtest(past, len(self.mean), self.level, self.periods)


def forecast(
    X: Any,
    horizon: int,
    period: Any = "auto",
    level: float = 0.95,
    time: Any = None,
    covariates: Any = None,
    exposure: Any = None,
    holidays: Any = None,
) -> Forecast:
    """The next `horizon` rows of a series (N,) or (N, d), with intervals that hold this much probability.

    `SeriesModel` has the other arguments. `covariates` and `exposure` must cover the rows to come too: either they have
    N + horizon rows, or they name columns of X, which then ends in rows that have nothing else. `time` may cover them.
    """
    level, horizon = fraction("level", level), whole_number("horizon", horizon, 1, LONGEST_HORIZON)
    with told_notes() as warnings:
        given = _with_rows_to_come(X, horizon, period, time, covariates, exposure, checked_holidays(holidays))
        past, clock = given.take(slice(-horizon)).alone(), given.clock
        mean, draws, periods, _ = predictive(given, len(past))
    is_flat = not is_frame(X) and (X.ndim if hasattr(X, "ndim") else np.ndim(X)) == 1
    mean, low, high = (part[:, 0] if is_flat else part for part in (mean.clone(), *central_interval(draws, level)))
    times = clock.shown(clock.instants[len(past) :])
    conditions = {
        name: value for name, value in vars(past).items() if name in ("covariates", "exposure", "period", "holidays")
    }
    return Forecast(mean, low, high, times, periods, level, past.history(), conditions, warnings)


def _with_time(X: Any, time: Any, horizon: int) -> Series:
    """X as a series. Its clock is longer than its values if `time` covers the rows to come."""
    series = as_series(X, device_of(X), time_in)
    rows = len(series.values) + horizon * (hasattr(time, "__len__") and len(time) == len(series.values) + horizon)
    return one_series(replace(series, times=Clock.given(time, rows, series.values.device), labels=None))


def _with_rows_to_come(
    X: Any, horizon: int, period: Any, time: Any, covariates: Any, exposure: Any, holidays: Any
) -> Series:
    """The series, oldest row first, followed by `horizon` rows that have no values."""
    from torchbayes.core.future import following_times

    series = timed_series(X, None, device_of(X)) if time is None else _with_time(X, time, horizon)
    rows, clock = len(series.values), series.clock
    settings = {name: own for name, own in {"covariates": covariates, "exposure": exposure}.items() if own is not None}
    arrays = {name: own for name, own in settings.items() if not _names_columns(own)}
    if any(len(own) for name, own in settings.items() if name not in arrays) and len(clock.ticks) == rows:
        given = oldest_first(with_conditions(series, period, covariates, exposure, holidays))
        first = int((~given.values.isnan().all(1)).cumsum(0).argmax()) + 1
        if rows - first < horizon:
            raise InputError(
                f"The future {' and '.join(settings)} are missing: X ends in {rows - first} rows that have nothing "
                f"else, and the horizon is {horizon}."
            )
        given = given.take(slice(first + horizon)).alone()
    else:
        for name, own in arrays.items():
            if hasattr(own, "__len__") and len(own) != rows + horizon:
                raise InputError(
                    f"{name} must cover the {rows} rows of X and the {horizon} to come, but has {len(own)}."
                )
        if clock.is_falling:
            if arrays or len(clock.ticks) > rows:
                raise InputError("With anything that covers the rows to come, X must have its oldest row first.")
            series, clock = replace(series, values=series.values.flip(0)), clock.at(clock.instants.flip(0))
        if len(clock.ticks) == rows:
            clock = clock.at(torch.cat([clock.instants, following_times(clock, horizon)]))
        longer = replace(series, values=pad(series.values, (0, 0, 0, horizon), value=torch.nan), times=clock)
        given = with_conditions(longer, period, covariates, exposure, holidays)
    is_to_come = torch.arange(len(given), device=clock.ticks.device) >= len(given) - horizon
    require_known(given, is_to_come, "A forecast needs it in the rows to come.")
    return given


def _names_columns(setting: Any) -> bool:
    return isinstance(setting, str) or (
        isinstance(setting, list | tuple) and all(isinstance(own, str) for own in setting)
    )
