"""When each row was measured, in steps of the series' own spacing."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.times import DAYS
from torchbayes.core.zones import as_datetimes, as_days, to_local, to_whole_milliseconds

# Gaps that are this near to whole steps are whole steps. A weekly row may come a day early, and a monthly one a week.
JITTER, DAY_JITTER, MONTH_JITTER = 0.02, 0.15, 1 / 3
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
    months: float = 0.0  # in a step, if it follows them: 3 for quarters, and 0.5 for twice a month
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
        if fault := fault_of(times):
            return cls.of_rows(len(times), times.device, f"{name} {fault}, so the rows are taken as evenly spaced.")
        rows = torch.arange(len(times), device=times.device)
        if zone is None:
            ticks, step = _in_steps(times, JITTER)
            return cls(ticks, rows, step, times=times)
        dates = to_whole_milliseconds(to_local(times, zone) if zone else times)
        if (dates % 1).max() - (dates % 1).min() < 0.25 and len(dates.floor().unique()) == len(dates.unique()):
            return cls(*_in_days(dates.floor(), rows), times, dates, zone=zone)  # of 23 hours or 25 as well
        (ticks, step), minutes = _in_steps(times, JITTER), ((dates - times) * 1_440).round()
        shifts = ((minutes - minutes[0]) / (1_440 * step)).round(decimals=6) if minutes.any() else None
        return cls(ticks, rows, 1.0, step, 0.0, times, dates, shifts, zone)

    def at(self, times: Tensor) -> "Clock":
        """The clock of other rows, which have times (m,) of the same kind."""
        found = (
            Clock.of_rows(len(times), times.device)
            if self.times is None
            else Clock.found(times, None if self.days is None else self.zone, "time")
        )
        return replace(found, name=self.name)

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

    def periods(self, by_end: bool, later: int = 0) -> Tensor:
        """The first local day of the period that each row stands for, and the day after its last: (2, n).

        `by_end` says that a date is of the period's last day or month, and not of its first. `later` takes the
        period that lies so many steps on instead.
        """
        assert self.dates is not None and self.days is not None
        bounds = self.dates.new_tensor([[0], [1]]) + (later - by_end)
        if not self.months:
            return self.dates.floor() + by_end + bounds * max(round(self.days), 1)
        months = in_months(self.dates)
        months = (months.floor() + by_end if self.months >= 1 else (2 * months).round() / 2) + bounds * self.months
        starts = as_days(months.floor().long().cpu().numpy().astype("datetime64[M]")).to(months.device)
        return starts + (months % 1 > 0) * (14 + by_end)

    def following(self, count: int, row: int = -1) -> Tensor:
        """The times (count,) that the calendar has after one row, if the clock runs forward."""
        from torchbayes.core.future import following_times

        return following_times(self, count, row)

    def shown(self, times: Tensor) -> Any:
        """(M,) as pandas' dates, or as NumPy's numbers."""
        if self.days is None:
            return (times if self.times is not None else times.long()).cpu().numpy()
        import pandas as pd

        dates = pd.DatetimeIndex(as_datetimes(times)).round("ms")
        return dates.tz_localize("UTC").tz_convert(self.zone) if self.zone else dates

    def row_at(self, when: Any, setting: str, after: bool = False) -> int:
        """The first row from a date on, or `after` it, if the clock runs forward. It may be text in ISO 8601."""
        import pandas as pd

        if self.days is None:
            raise InputError(f'{setting} has "{when}", but the series has no dates. Give a row, counted from 0.')
        text = re.sub(r"^(\d{4})(\d\d)$", r"\1-\2", when) if isinstance(when, str) else when
        if pd.isna(date := pd.to_datetime(text, format="ISO8601", errors="coerce")):
            raise InputError(f'{setting} has "{when}", which is no row and no date such as 2024-03-31.')
        times = self.shown(self.instants)
        if after:  # all of the day or the month that is named
            date = pd.Period(str(text)).end_time.tz_localize(date.tz)
        is_reached = times >= date if times.tz and date.tz else times.tz_localize(None) >= date.tz_localize(None)
        if is_reached[0] or not (after or is_reached[-1]):
            raise InputError(f'{setting} has "{when}", which is not within {times[0]} to {times[-1]}.')
        return int((~is_reached).sum())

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


def fault_of(times: Tensor) -> str:
    """Why these (n,) cannot be a series' times, or else ""."""
    if times.isnan().any():
        return f"is missing in row {int(times.isnan().nonzero()[0])}"
    if len(times) > 1 and times[0] == times[-1] and (times == times[0]).all():
        return "is the same in every row"
    backwards = times.diff() * (1 if times[-1] >= times[0] else -1) < 0
    return f"is out of order at row {int(backwards.nonzero()[0]) + 1}" if backwards.any() else ""


def in_months(days: Tensor) -> Tensor:
    """Since 1970, with a 31st for each day of the month that has passed: (n,) -> (n,)."""
    starts = as_datetimes(days).astype("datetime64[M]")
    return days.new_tensor(starts.astype(float)) + (days.floor() - as_days(starts).to(days.device)) / 31


def _in_days(days: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, float, float, float]:
    """The first fields of a clock, from whole days (n,). Four weeks are no month, and two are no half of one."""
    ticks, step = _in_steps(days, DAY_JITTER)
    step = float(round(step)) if torch.equal(ticks, ticks.round()) else step
    if step > 12:
        months, in_a_month = in_months(days), 2 if step < 20 else 1
        passed, distinct = (months - months.min()) * in_a_month, len(days.unique())
        is_even = distinct > 3 and ((days - days[0]) % step == 0).all() and (months % 1).std() > 1e-6
        whole = passed.round()
        if not is_even and (passed - whole).abs().max() < MONTH_JITTER and len(whole.unique()) == distinct:
            stride = int(np.gcd.reduce(whole.long().cpu().numpy()))
            return whole / stride, rows, 1.0, stride / in_a_month * DAYS["month"], stride / in_a_month
    return ticks, rows, 1.0, step, 0.0


def _in_steps(times: Tensor, jitter: float) -> tuple[Tensor, float]:
    """The ticks (n,), and the length of a step: the median gap, or a shorter one of which all gaps are multiples."""
    gaps, elapsed = times.diff().abs(), times - times.min()
    if not elapsed.any():
        return elapsed, 1.0
    median, least = (float(statistic(gaps[gaps > 0])) for statistic in (torch.median, torch.min))
    for step in (each for each in (median, least, 1.0) if 1 <= median / each < 7):
        whole = (gaps / step).round()
        if ((gaps / step - whole).abs() < jitter).all():
            ticks = pad(whole.cumsum(0), (1, 0))
            return ticks[-1] - ticks if times[-1] < times[0] else ticks, float(elapsed.max() / ticks[-1])
    return elapsed / median, median
