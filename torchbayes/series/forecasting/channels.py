"""What one channel's own past says of how to forecast it: its start, its cycles, its bounds and any slump."""

import math
import re
from collections.abc import Hashable
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.periodogram import Periodogram
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series
from torchbayes.series.calendar import Calendar
from torchbayes.series.holidays import Holidays
from torchbayes.series.periods import best_period

MOST_ROWS = 18_000  # of the past
FEWEST_TURNS = 1.5  # of a cycle of the calendar
SEARCHED_FROM = 100  # rows, from which a dated series is searched for a cycle that is not the calendar's

Bounds = tuple[float | None, float | None]


class Channel(NamedTuple):
    """One channel of a series that ends in the rows to come, from its `start` to `stop`, after its last value."""

    series: Series
    column: int
    start: int
    stop: int
    periods: tuple[float, ...]  # at most two, rising, in steps
    holidays: Holidays | None
    bounds: tuple[float, float]  # of its rates
    slump: Tensor  # the rows that are passed over

    @classmethod
    def of(cls, series: Series, column: int, given: Bounds) -> "Channel":
        """Zeros that are too many to be a lull in what follows them are from before a launch."""
        values = series.rates[:, column]
        if not len(known := (~values.isnan()).nonzero()[-MOST_ROWS:, 0]):
            raise InputError(f"There is no value to forecast from, in {series.history()['names'][column]}.")
        is_zero = values[known] == 0
        lead = int(is_zero.cumprod(0).sum())
        later, zeros = len(known) - lead, int(is_zero.sum()) - lead
        is_launch = later > 1 and zeros < later / 3 and ((zeros + 1) / (later + 2)) ** lead < 1e-3
        start, stop = int(known[lead * is_launch]), int(known[-1]) + 1
        clock = series.clock
        holidays = None if series.holidays is None else Holidays.of(series.holidays, series.take(slice(start, stop)))
        periods = _periods(series, values[start:stop], clock.ticks[start:stop])
        slump = (
            known[:0]
            if series.covariates
            else start + _slump(values[start:stop], clock.take(slice(start, stop)), periods)
        )
        return cls(series, column, start, stop, periods, holidays, _bounds(series, column, values[known], given), slump)

    @property
    def notes(self) -> list[str]:
        """On what was assumed of it."""
        zeros = int((self.series.values[: self.start, self.column] == 0).sum()) * (self.stop - self.start < MOST_ROWS)
        notes = [f"Took the first {zeros:,} zeros for the time before a launch."] if zeros else []
        notes += (
            [f"Passed over a slump that has ended, in rows {self.slump[0]} to {self.slump[-1]}."]
            if len(self.slump)
            else []
        )
        most = self.bounds[1]
        return notes + ([f"Took {most:g} for its upper limit. bounds can state another."] if most < math.inf else [])

    @property
    def kind(self) -> Hashable:
        """The same for channels that can share a batch."""
        times = self.series.clock.instants[self.start :].cpu().numpy().tobytes()
        return times, self.stop - self.start, self.periods, self.holidays, tuple(self.series.covariates)


def _slump(values: Tensor, clock: Clock, periods: tuple[float, ...]) -> Tensor:
    """The rows of a lockdown or an outage that is over: under half of what is usual then, in one third of the past.

    They would spoil the seasons and the errors for years. What has happened at other times too is left to the members.
    """
    shortest, none = max(3, round(7 / (clock.days or 7))), clock.rows[:0]
    if len(values) < 4 * shortest or (values < 0).any() or not (values < values.nanmedian() / 2).any():
        return none
    period = round(max((each for each in periods if 3 * each <= len(values)), default=1))
    places = (clock.local - clock.local.min()).round().long().clamp_max(4 * MOST_ROWS)
    table = values.new_full(((int(places.max()) // period + 1) * period,), math.nan).index_put_((places,), values)
    usual = table.view(-1, period).nanmedian(0).values[places % period]
    is_start = (values < usual / 2).unfold(0, shortest, 1).all(1)
    rows = pad(is_start, (shortest - 1,) * 2).unfold(0, shortest, 1).any(1).nonzero()[:, 0]
    is_over = len(rows) and shortest <= rows[0] and rows[-1] < len(values) - 2 and rows[-1] - rows[0] < len(values) / 3
    # Among values that are often so low, such a run is chance.
    return rows if is_over and (values < usual / 2).sum() - len(rows) < len(values) / 10 else none


def _bounds(series: Series, column: int, rates: Tensor, given: Bounds) -> tuple[float, float]:
    """Numbers up to 100 are a per cent if their name says so, or if they have stayed below it against the odds."""
    least, most = (float(each) for each in rates.aminmax())
    lower = -math.inf if least < 0 or (given[0] or 0) < 0 else 0.0
    if given[1] is not None or least < 0 or not 0 < most <= 100:
        return lower, math.inf
    near, rise = int((rates > 90).sum()), float(rates[-1] - rates[0]) / len(rates)
    is_named = series.names and re.search(r"(?i)%|pct|per[ _]?cent|share", series.names[column])
    is_per_cent = is_named or (near > 7 and (near * rise > 15 or near > len(rates) / 2))
    return lower, 1.0 if most <= 1 else 100.0 if is_per_cent else math.inf


def _periods(series: Series, values: Tensor, ticks: Tensor) -> tuple[float, ...]:
    """Those given; or the two longest of the calendar's that a smoother can learn, and any that the values show."""
    clock, span = series.clock, float(ticks[-1] - ticks[0]) + 1
    calendar = Calendar.of(clock, series.period, span, least_turns=0)
    day, week, year = (*calendar.short[:2], calendar.year)
    usual = ([day / 24, day, week] if week >= 2 else [year]) if calendar.has_dates else []
    periods = [
        each for each in (usual if calendar.given is None else calendar.given) if 2 <= each <= span / FEWEST_TURNS
    ]
    periods, is_known = periods[-2:], ~values.isnan()
    if calendar.given is None and is_known.sum() >= (SEARCHED_FROM if calendar.has_dates else 12) and len(periods) < 2:
        periodogram = Periodogram(values[is_known], ticks[is_known] - ticks[0])
        while len(periods) < 2 and (found := best_period(periodogram, calendar, periods)):
            if calendar.has_dates and (found % 1 or found > year / 2.5):  # such are harmonics of the year
                break
            periods.append(found)
    return tuple(sorted(periods))
