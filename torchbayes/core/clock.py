"""When each row was measured, in steps of the series' own spacing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.conversion import as_table, name_of
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded
from torchbayes.core.notes import tell, without_warning
from torchbayes.core.times import DAYS
from torchbayes.core.zones import as_datetimes, to_local, to_whole_milliseconds

# Gaps that are this near to whole steps are whole steps. Months differ from their mean by up to 8%.
JITTER, MONTH_JITTER = 0.02, 0.12
# The longest usual gap is this quantile of all gaps, which takes in nights and weekends.
# A gap so many times as long is a missing stretch.
USUAL_GAPS, LONG_GAP = 0.98, 3


@dataclass(frozen=True)
class Clock:
    """Dates count in steps of their spacing, so that months are months. Other times keep their own units."""

    ticks: Tensor  # (n,) steps since the oldest row
    rows: Tensor  # (n,) their numbers in the whole series
    step: float = 1.0  # in the user's units of time
    days: float | None = None  # in a step, if the times are dates
    times: Tensor | None = None  # (n,) as they were given: dates in days since 1970, in UTC if they have a zone
    dates: Tensor | None = None  # (n,) local days since 1970
    shifts: Tensor | None = None  # (n,) steps by which local clocks have been put forward since the first row
    zone: str = ""
    name: str = ""
    doubt: str = ""  # why the rows are counted although there were dates

    @classmethod
    def of_rows(cls, count: int, device: torch.device, doubt: str = "") -> "Clock":
        rows = torch.arange(count, device=device)
        return cls(rows.double(), rows, doubt=doubt)

    @classmethod
    def found(cls, times: Tensor, zone: str | None, name: str) -> "Clock":
        """From times (N,) that were found and not given. If they are faulty, the rows are counted instead.

        `zone` is that of dates, which may be "", and None for other times.
        """
        if fault := _fault(times):
            return cls.of_rows(len(times), times.device, f"{name} {fault}, so the rows are taken as evenly spaced.")
        given, local = times, to_local(times, zone) if zone else times
        if times.diff().abs().min() > 0.9:  # a day is one step, though it has 23 hours or 25
            times = local
        ticks, step = _in_steps((times - times[0]).abs(), zone is not None)
        ticks, rows = (
            ticks[-1] - ticks if times[-1] < times[0] else ticks,
            torch.arange(len(times), device=times.device),
        )
        if zone is None:
            return cls(ticks, rows, step, times=given)
        minutes = ((local - times) * 1_440).round()
        shifts = ((minutes - minutes[0]) / (1_440 * step)).round(decimals=6) if minutes.any() else None
        return cls(ticks, rows, 1.0, step, given, to_whole_milliseconds(local), shifts, zone)

    @classmethod
    def given(cls, time: Any, rows: int, device: torch.device) -> "Clock":
        table = as_table(time.to_frame() if hasattr(time, "to_frame") else time, "time")
        if (table.rows, table.width) != (rows, 1):
            raise InputError(f"time must have one entry for each of the {rows} rows, not {table.rows} x {table.width}.")
        if isinstance(column := table.column(0), Coded):
            table = as_table(_as_dates(column), "time")
        table.require_no_infinity()
        times = table.numbers()[:, 0].to(device, torch.float64)
        if fault := _fault(times):
            raise InputError(f"time {fault}. Sort the rows by time, and drop those without one.")
        return replace(cls.found(times, table.dates.get(0), "time"), name=name_of(time))

    def at(self, times: Tensor) -> "Clock":
        """The clock of other rows, which have times (M,) of the same kind."""
        if self.times is None:
            return Clock.of_rows(len(times), times.device)
        return replace(Clock.found(times, None if self.days is None else self.zone, "time"), name=self.name)

    def take(self, rows: Tensor | slice) -> "Clock":
        columns = {name: getattr(self, name) for name in ("ticks", "rows", "times", "dates", "shifts")}
        return replace(self, **{name: column[rows] for name, column in columns.items() if column is not None})

    @property
    def is_falling(self) -> bool:
        """Whether the rows run newest first."""
        return bool(self.ticks[-1] < self.ticks[0]) if self.times is not None else False

    @cached_property
    def local(self) -> Tensor:
        """The ticks by the local clock, which seasons follow: (n,)."""
        return self.ticks if self.shifts is None else self.ticks + self.shifts

    @property
    def instants(self) -> Tensor:
        """The `times`, or else the rows' numbers: (N,)."""
        return self.ticks if self.times is None else self.times

    def shown(self, times: Tensor) -> Any:
        """(M,) as pandas' dates, or as NumPy's numbers."""
        if self.days is None:
            return (times if self.times is not None else times.long()).cpu().numpy()
        import pandas as pd

        dates = pd.DatetimeIndex(as_datetimes(times)).round("ms")
        return dates.tz_localize("UTC").tz_convert(self.zone) if self.zone else dates

    def warn_of_doubt(self) -> None:
        if self.doubt:
            tell(self.doubt)


def missing_stretches(ticks: Tensor) -> tuple[Tensor, Tensor]:
    """Among the times (n,) that have a value, those (k,) that a long gap follows, and the steps that each lacks."""
    gaps = ticks.diff().abs()
    if not len(apart := gaps[gaps > 0]):
        return ticks.new_empty(0, dtype=torch.int64), ticks.new_empty(0)
    usual = apart.kthvalue(max(int(USUAL_GAPS * len(apart)), 1)).values
    after = (gaps > LONG_GAP * usual).nonzero()[:, 0]
    return after, gaps[after] - apart.median()


def _as_dates(column: Coded) -> NDArray[np.datetime64]:
    """A column of text in ISO 8601, as dates."""
    try:
        with without_warning(".*timezone"):  # that a time zone becomes UTC
            return np.array(column.levels, dtype="datetime64[us]")[column.codes.numpy()]
    except (TypeError, ValueError) as error:
        raise InputError(f"time must be numbers or dates, and text only as in 2024-03-01 ({error}).") from error


def _fault(times: Tensor) -> str:
    if times.isnan().any():
        return f"is missing in row {int(times.isnan().nonzero()[0])}"
    if times[0] == times[-1] and (times == times[0]).all():
        return "is the same in every row"
    backwards = times.diff() * (1 if times[-1] >= times[0] else -1) < 0
    return f"is out of order at row {int(backwards.nonzero()[0]) + 1}" if backwards.any() else ""


def _in_steps(elapsed: Tensor, are_days: bool) -> tuple[Tensor, float]:
    """The ticks (N,), and the length of a step: the median gap, or a month or day of which all gaps are multiples."""
    gaps = elapsed.diff()
    median = float(gaps[gaps > 0].median())
    if are_days and median > 27:
        months = elapsed / DAYS["month"]
        if ((months - months.round()).abs() < MONTH_JITTER).all():
            ticks, months_in_step = _in_steps(months.round(), False)
            return ticks, months_in_step * DAYS["month"]
    for step in (median, 1.0) if 1 < median < 7 else (median,):
        whole = (gaps / step).round()
        if ((gaps / step - whole).abs() < JITTER).all():
            ticks = torch.cat([whole.new_zeros(1), whole.cumsum(0)])
            return ticks, float(elapsed[-1] / ticks[-1])
    return elapsed / median, median
