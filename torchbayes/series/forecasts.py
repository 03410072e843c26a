"""What comes next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.answers import History, RecordOfSeries
from torchbayes.core.arrays import as_numbers
from torchbayes.core.conversion import is_frame
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series
from torchbayes.core.settings import fraction, whole_number
from torchbayes.core.table import Table
from torchbayes.series.backtests import Backtest, backtest
from torchbayes.series.inputs import SeriesTable, oldest_first
from torchbayes.series.many import asked
from torchbayes.series.predictive import central_interval, predictive

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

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
    *,
    by: Any = None,
    absent: str | None = None,
    group: "ProcessGroup | None" = None,
) -> Any:
    """The next `horizon` rows of a series (N,) or (N, d), with intervals that hold this much probability.

    `covariates` and `exposure` must cover the rows to come too: either they have N + horizon rows, or they name columns
    of X, which then ends in rows that have nothing else. `time` may cover them. `find_changepoints` has the others.
    """
    level, horizon = fraction("level", level), whole_number("horizon", horizon, 1, LONGEST_HORIZON)
    read = partial(SeriesTable, X, time, covariates, exposure, period, holidays, by, absent, horizon)
    rows = (
        None if is_frame(X) or isinstance(X, Table) else np.shape(X if not isinstance(X, list) else as_numbers(X, "X"))
    )
    return asked(partial(_forecast, horizon, level, rows), read, "many:ManyForecastsView", group)


def _with_rows_to_come(series: Series, past: int, horizon: int) -> Series:
    """It ends in so many rows without values: its own, or else those that its calendar has next."""
    given = {"covariates": series.covariates, "exposure": {} if series.exposure is None else {"": series.exposure}}
    for setting, name, column in ((setting, *each) for setting, columns in given.items() for each in columns.items()):
        if len(series) < past + horizon:
            raise InputError(
                f"The future {setting} are missing: {len(series) - past} rows follow the last value, and the horizon "
                f"is {horizon}. Add rows with only their time, and any covariates and exposure."
            )
        for row in (past + (~column[past : past + horizon].isfinite()).nonzero()[:1, 0]).tolist():
            raise InputError(
                f"{setting}, row {row}: {name or 'it'} is missing. A forecast needs it in the rows to come."
            )
    if len(series) >= past + horizon:
        return series.take(slice(past + horizon)).alone()
    clock = series.clock.take(slice(past))
    times = clock.at(torch.cat([clock.instants, clock.following(horizon)]))
    return replace(series, values=pad(series.values[:past], (0, 0, 0, horizon), value=torch.nan), times=times)


def _forecast(horizon: int, level: float, shape: Sequence[int] | None, series: Series) -> Forecast:
    """Of an array with this `shape`, or of a frame, whose rows after the last value are to come."""
    series, is_flat = oldest_first(series), shape is not None and len(shape) == 1
    rows = min(shape[0], len(series)) if shape else int((~series.values.isnan().all(1)).cumsum(0).argmax()) + 1
    past = replace(series.take(slice(rows)).alone(), labels=series.labels and series.labels[:rows])
    series = _with_rows_to_come(series, rows, horizon)
    mean, draws, periods, _ = predictive(series, len(past))
    mean, low, high = (part[:, 0] if is_flat else part for part in (mean.clone(), *central_interval(draws, level)))
    times = series.clock.shown(series.clock.instants[-horizon:])
    conditions = {name: getattr(past, name) for name in ("covariates", "exposure", "period", "holidays")}
    return Forecast(mean, low, high, times, periods, level, past.history(), conditions)
