"""The Forecaster module, and the questions that it answers."""

import math
import os
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.clock import Clock
from torchbayes.core.conversion import as_table, is_frame
from torchbayes.core.errors import InputError
from torchbayes.core.jobs import shared_out
from torchbayes.core.pickling import PublicModel
from torchbayes.core.ranks import ALONE, RankGroup, Ranks
from torchbayes.core.series import Series
from torchbayes.core.settings import fraction, several, whole_number
from torchbayes.core.table import Table
from torchbayes.series.forecasting.backtests import backtests, scores_of
from torchbayes.series.forecasting.engine import Settings
from torchbayes.series.forecasting.forecasts import Forecast, forecasts, totals_of
from torchbayes.series.forecasting.paths import Distribution
from torchbayes.series.holidays import checked_holidays, tell_of_unknown_years
from torchbayes.series.inputs import SeriesTable, oldest_first
from torchbayes.series.many import asked_together

LONGEST_HORIZON = 20_000


class Horizon:
    """So many rows after the last value of any of some series, which have their oldest rows first."""

    def __init__(self, every: list[Series], rows: int) -> None:
        self.rows, self._clocks = rows, dict[bytes, Clock]()
        pasts = [each.clock.times[: len(each) - each.to_come] for each in every if each.clock.times is not None]
        timed = max(every, key=lambda each: (each.clock.times is not None, len(each)))
        self.shared = timed.clock.at(torch.cat(pasts).unique()) if len(every) > 1 and pasts else None
        self.to_come = self.shared.following(rows) if self.shared else None

    def added_to(self, series: Series) -> tuple[Series, int]:
        """It then ends in those rows: its own, if it has them, or else those that its calendar has next."""
        past, clock, shared = len(series) - series.to_come, series.clock, self.shared
        if not past:
            raise InputError("There is no value to forecast from.")
        first = int((clock.times <= shared.instants[-1]).sum()) if shared and clock.times is not None else past
        if shared and clock.times is not None and clock.times[-1] < shared.instants[-1]:
            series = replace(series, covariates={})  # it ended, and so has none to come
        given = {
            "covariates": series.covariates,
            "exposure": {} if series.exposure is None else {"it": series.exposure},
        }
        for setting, name, column in ((key, *each) for key, columns in given.items() for each in columns.items()):
            if len(series) < first + self.rows:
                raise InputError(
                    f"The future {setting} are missing: {len(series) - first} rows follow the last value, and the "
                    f"horizon is {self.rows}. Add rows with only their time, and any covariates and exposure."
                )
            for row in (first + (~column[first : first + self.rows].isfinite()).nonzero()[:1, 0]).tolist():
                raise InputError(f"{setting}, row {row}: {name} is missing. A forecast needs it there.")
        if len(series) >= first + self.rows:
            longer = series.take(slice(first + self.rows)).alone()
        else:
            if (key := clock.instants[:past].cpu().numpy().tobytes()) not in self._clocks:
                self._clocks[key] = self._continued(clock.take(slice(past)))
            values = pad(series.values[:past], (0, 0, 0, len(self._clocks[key].ticks) - past), value=math.nan)
            longer = replace(series, values=values, times=self._clocks[key])
        return replace(longer, to_come=len(longer) - past, labels=series.labels and series.labels[:past]), self.rows

    def _continued(self, clock: Clock) -> Clock:
        """By the table's calendar, unless it has enough rows to show another spacing."""
        shared, times = self.shared, clock.instants
        if shared is None or self.to_come is None or clock.times is None:
            return clock.at(torch.cat([times, clock.following(self.rows)]))
        step, end = clock.days or clock.step, shared.instants[-1]
        if len(times) < 8 or math.isclose(step, shared.days or shared.step, rel_tol=0.01):
            later: Tensor = torch.cat([shared.instants[shared.instants > times[-1]], self.to_come])
        else:
            later = clock.following(min(int((end - times[-1]) / step), LONGEST_HORIZON) + self.rows + 1)
            later = later[: int((later <= end).sum()) + self.rows]
        return clock.at(torch.cat([times, later[-LONGEST_HORIZON - self.rows :]]))


class Forecaster(PublicModel):
    """An average over many simple models, each weighted by how it would have forecast this series at this horizon.

    Args:
        horizon: how many rows are to come.
        period, holidays: as for a `SeriesModel`.
        bounds: the least and the most that a value can be. Where one is None, what was never negative stays so, and
            a share stays below 1 or 100. Infinity lifts that.
        pretrained: a Chronos model to average with, such as "amazon/chronos-2", by its name on the hub or its folder.
    """

    _described_by = ("_answers",)
    _mean: Tensor  # of the forecast's shape
    _values: Tensor  # (N, d) the series
    _times: Tensor  # (N,), or empty if the rows are only counted
    _future: Tensor  # (horizon,) the times to come
    _is_whole: Tensor  # (d,)

    def __init__(
        self,
        horizon: int = 12,
        period: Any = "auto",
        holidays: Any = None,
        *,
        bounds: Any = None,
        pretrained: Any = None,
    ) -> None:
        super().__init__(
            **{f"_{name}": torch.float64 for name in (*Distribution._fields, "mean", "values", "times", "future")},
            _is_whole=torch.bool,
        )
        self.horizon = whole_number("horizon", horizon, 1, LONGEST_HORIZON)
        self.period = period if period is None or isinstance(period, str) else tuple(several(period))
        self.holidays, (_, bounds, self.pretrained) = checked_holidays(holidays), _settings(0.95, bounds, pretrained)
        self.bounds = tuple(
            None if each is None else str(each) if math.isinf(each) else each for each in bounds
        )  # for JSON
        self._answers = dict[str, Any]()

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in ("horizon", "period", "holidays", "pretrained"))

    def fit(
        self, X: Any, time: Any = None, covariates: Any = None, exposure: Any = None, *, absent: str | None = None
    ) -> Self:
        """To one series (N,) or (N, d). `forecast` has the arguments."""
        read = partial(
            SeriesTable,
            X,
            time,
            covariates,
            exposure,
            self.period,
            self.holidays,
            None,
            absent,
            self.horizon,
            self.device,
        )
        ahead = _forecast(X, read, self.horizon, _settings(0.95, self.bounds, self.pretrained), None)
        history = dict(ahead.history)
        values, times = history.pop("values"), history.pop("times")
        future = (
            as_table(ahead.time.to_frame() if hasattr(ahead.time, "to_frame") else ahead.time)
            .host_numbers(0)
            .to(self.device)
        )
        stored = ahead.distribution | {
            "mean": ahead.mean,
            "values": values,
            "future": future,
            "times": future[:0] if times is None else times,
        }
        with self._all_or_nothing():
            for name, tensor in stored.items():
                setattr(self, f"_{name}", tensor.clone(memory_format=torch.contiguous_format))
            self._answers = {name: getattr(ahead, name) for name in ("periods", "added", "mark", "warnings")} | {
                "history": history
            }
        return self

    def forward(self) -> Tensor:
        """The mean of each row to come: (horizon,) for a series (N,), and otherwise (horizon, d)."""
        self._require_fit(self._answers)
        return self._mean.clone()

    def forecast(self, level: float = 0.95) -> Forecast:
        """With intervals that hold this much probability."""
        mean, level = self(), fraction("level", level)
        history = self._answers["history"] | {
            "values": self._values,
            "times": self._times if len(self._times) else None,
        }
        clock = replace(
            Series.of(history, self.device).clock,
            times=history["times"],
            days=None if history["zone"] is None else 1.0,
            zone=history["zone"] or "",
        )
        distribution = {name: getattr(self, f"_{name}") for name in (*Distribution._fields, "is_whole")}
        ahead = Forecast(
            mean,
            mean,
            mean,
            clock.shown(self._future),
            level=level,
            conditions=None,
            distribution=distribution,
            **self._answers | {"history": history},
        )
        low, high = ahead.quantile([(1 - level) / 2, (1 + level) / 2])
        return replace(ahead, low=low, high=high)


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
    bounds: Any = None,
    pretrained: Any = None,
    by: Any = None,
    totals: bool = False,
    absent: str | None = None,
    group: RankGroup = None,
) -> Any:
    """A `Forecast` of the next `horizon` rows of a series (N,) or (N, d), with intervals that hold `level`.

    `covariates` and `exposure` must cover the rows to come too: either they have N + horizon rows, or they name columns
    of X, which then ends in rows that have nothing else. `time` may cover them. With `by`, `totals` adds the sum at
    each level of those columns, and of all as `total`. `Forecaster` and `find_changepoints` have the others.
    """
    horizon, settings = whole_number("horizon", horizon, 1, LONGEST_HORIZON), _settings(level, bounds, pretrained)
    if totals and not several(by):
        raise InputError("totals needs by, the columns that name the series.")
    read = partial(SeriesTable, X, time, covariates, exposure, period, holidays, by, absent, horizon)
    many = _forecast(X, read, horizon, settings, group)
    if totals:
        sums = totals_of({name if isinstance(name, tuple) else (name,): ahead for name, ahead in many.items()})
        many.total = sums.pop(())
        many.update({name if name[1:] else name[0]: ahead for name, ahead in sums.items()})
    return many


def _forecast(X: Any, read: Any, horizon: int, settings: Settings, group: RankGroup) -> Any:
    def of_all(each: dict[Any, Series], ranks: Ranks) -> tuple[dict[Any, Any], dict[Any, str]]:
        each = {name: oldest_first(series) for name, series in each.items()}
        longer, unfit = shared_out(Horizon(list(each.values()), horizon).added_to, each, ALONE, on_cpu=False)
        for series, _ in longer.values():
            tell_of_unknown_years(series)
        found, failed = forecasts(longer, settings, is_flat, ranks)
        return found, unfit | failed

    is_flat = not is_frame(X) and not isinstance(X, Table) and (X.ndim if hasattr(X, "ndim") else np.ndim(X)) == 1
    return asked_together(of_all, read, "many:ManyForecastsView", group)


def backtest(
    X: Any,
    horizon: int,
    *,
    origins: int = 3,
    period: Any = "auto",
    level: float = 0.95,
    time: Any = None,
    covariates: Any = None,
    exposure: Any = None,
    holidays: Any = None,
    bounds: Any = None,
    pretrained: Any = None,
    by: Any = None,
    absent: str | None = None,
    group: RankGroup = None,
) -> Any:
    """How `forecast` would have done on the last stretches of X, from so many `origins`: a `Backtest`.

    Each forecast knows only the values before its origin. With `by`, the `Answers` have `scores` of all the series.
    """
    horizon, settings = whole_number("horizon", horizon, 1, LONGEST_HORIZON), _settings(level, bounds, pretrained)
    origins = whole_number("origins", origins, 1, 1_000)

    def of_all(each: dict[Any, Series], ranks: Ranks) -> tuple[dict[Any, Any], dict[Any, str]]:
        return backtests(
            {name: oldest_first(series) for name, series in each.items()}, horizon, origins, settings, ranks
        )

    found = asked_together(
        of_all,
        partial(SeriesTable, X, time, covariates, exposure, period, holidays, by, absent),
        "many:ManyBacktestsView",
        group,
    )
    if several(by):
        found.scores = scores_of(found.values())
    return found


def _settings(level: float, bounds: Any, pretrained: Any) -> Settings:
    try:
        least, most = (None if each is None else float(each) for each in ((None, None) if bounds is None else bounds))
        if not (-math.inf if least is None else least) < (math.inf if most is None else most):
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(
            f"bounds must be a lower and a higher number, of which either may be None, not {bounds!r}."
        ) from None
    if not isinstance(pretrained, str | os.PathLike | None):
        raise InputError(
            f'pretrained must name a Chronos model or its folder, as "amazon/chronos-2" does, not {pretrained!r}.'
        )
    return Settings(fraction("level", level), (least, most), None if pretrained is None else os.fspath(pretrained))
