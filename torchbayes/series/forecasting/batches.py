"""Channels that share their times, and the forecasts that each member is asked for."""

import math
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.periodogram import Periodogram
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series
from torchbayes.core.zones import day_of_year
from torchbayes.series.calendar import Calendar, best_period
from torchbayes.series.holidays import Holidays

MOST_ROWS = 18_000  # of the past
FEWEST_TURNS = 1.5  # of a cycle of the calendar
SEARCHED_FROM = 100  # rows, from which a dated series is searched for a cycle that is not the calendar's

Bounds = tuple[float | None, float | None]

ORIGINS, LEADS = 48, 8  # at most, of the trials on the past
HORIZONS_BACK, SLOW_ROWS_BACK = 12, 160  # that the origins reach: at least, or three cycles; and at most, if it is slow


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


@dataclass(frozen=True)
class ChannelBatch:
    """Members forecast Q rows: P in trials on the past, and then the H to come, once for each of `without`."""

    values: Tensor  # (B, n) for each unit of exposure, with NaN for a gap
    clock: Clock  # of n + H rows
    periods: tuple[float, ...]
    covariates: Tensor  # (B, k, n + H)
    exposure: Tensor  # (B, n + H)
    holidays: Holidays | None
    bounds: Tensor  # (B, 2)
    is_whole: Tensor  # (B,) whether the amounts are
    units: Tensor  # (B, 1) of the values and the bounds, which are of about size 1
    is_erratic: Tensor  # (B,) whether the mean is far from the median, so that squared errors must judge
    in_logs: bool = False

    @classmethod
    def of(cls, channels: list[Channel]) -> "ChannelBatch":
        series, _, start, stop, periods, holidays, _, _ = channels[0]
        ones = torch.ones_like(series.values[start:, 0])
        rows = (
            [
                each.series.rates[:, each.column].index_fill(0, each.slump, math.nan)[each.start :],
                ones if each.series.exposure is None else each.series.exposure[each.start :],
                *(column[each.start :] for column in each.series.covariates.values()),
            ]
            for each in channels
        )
        table = torch.stack([torch.stack(each) for each in rows])
        rates, exposure, clock = table[:, 0, : stop - start], table[:, 1], series.clock.take(slice(start, None))
        units = rates.abs().nanmean(1, keepdim=True).clamp_min(1e-150).log2().round().exp2()
        bounds, amounts = rates.new_tensor([each.bounds for each in channels]), (table[:, 0] * exposure).nan_to_num(0)
        is_whole = ((amounts - amounts.round()).abs() <= (1e-12 * amounts.abs()).clamp_max(1e-6)).all(1)
        recent = rates[:, -SLOW_ROWS_BACK:]
        is_jumpy = pad(recent.diff().abs(), (1, 0)).nanmedian(1).values > 0.4 * recent.nanmedian(1).values
        is_erratic = (is_jumpy | ((recent == 0).double().mean(1) > 1 / 3)) & (bounds[:, 0] >= 0)
        return cls(
            rates / units, clock, periods, table[:, 2:], exposure, holidays, bounds / units, is_whole, units, is_erratic
        )

    @property
    def rows(self) -> int:
        return self.values.shape[1]

    @property
    def horizon(self) -> int:
        return self.exposure.shape[1] - self.rows

    @property
    def is_slow(self) -> bool:
        """Whether it has so few rows to a cycle and to its horizon that a few years of weeks are all that matter."""
        return (self.clock.days or 7) >= 7 and max(self.horizon, *self.periods, 0) <= 64

    @cached_property
    def ages(self) -> Tensor:
        """The rows since each trial's origin, falling to 1: (O,). Related series have the same, as far as they go."""
        back = max(HORIZONS_BACK * self.horizon, 3 * max(self.periods, default=0))
        back = min(back, SLOW_ROWS_BACK) if self.is_slow else back
        back /= 2 ** max(math.ceil(math.log2(back / (4 * self.rows))), 0)  # or a short past would have few
        ages = {max(order, round(back * (order / ORIGINS) ** 2)) for order in range(1, ORIGINS + 1)}
        kept = sorted(age for age in ages if age <= self.rows - max(self.rows // 5, 1))
        return self.clock.rows.new_tensor(kept[::-1] or [0])

    @cached_property
    def leads(self) -> Tensor:
        """From 0, and closer together at first: (J,)."""
        furthest = min(self.horizon, self.rows) - 1
        return (torch.linspace(0, 1, LEADS, device=self.values.device) ** 1.6 * furthest).round().long().unique()

    @property
    def without(self) -> list[str]:
        """What is left out of each forecast of the rows to come, to show what it adds."""
        return ["", *["holidays"] * bool(self.holidays), *["covariates"] * bool(self.covariates.shape[1])]

    @cached_property
    def queries(self) -> tuple[Tensor, Tensor]:
        """The rows that each may use, and the row that it is of: (Q,) each."""
        origins = self.rows - self.ages
        to_come = torch.arange(self.rows, self.rows + self.horizon, device=origins.device).repeat(len(self.without))
        targets = torch.cat([(origins[:, None] + self.leads).flatten(), to_come])
        return pad(origins.repeat_interleave(len(self.leads)), (0, len(to_come)), value=self.rows), targets

    @property
    def trials(self) -> int:
        return len(self.ages) * len(self.leads)

    @cached_property
    def actual(self) -> Tensor:
        """What came in each trial, or NaN: (B, O, J)."""
        values = pad(self.values, (0, self.horizon), value=torch.nan)
        return values[:, self.queries[1][: self.trials]].view(len(values), len(self.ages), -1)

    def trial_weights(self, fading: float) -> Tensor:
        """Each counts for as many rows as it stands for, and the later the more: (B, O, J)."""
        ages = self.ages.double()
        weights = -pad(ages, (0, 1)).diff().clamp_max(-1) * (-fading * ages / ages[0].clamp_min(1)).exp()
        return weights[:, None] * ~self.actual.isnan()

    @cached_property
    def phases(self) -> Tensor:
        """In each cycle, or 0: (2, n + H). Weeks are numbered as in ISO 8601, so that they stay with the dates."""
        phases, clock = self.clock.rows.new_zeros(2, len(self.clock.rows)), self.clock
        for phase, period in zip(phases, self.periods, strict=False):
            phase[:] = ((clock.local + 0.5) % period * (round(period) / period)).long().clamp_max(round(period) - 1)
            if clock.dates is not None and clock.days == 7 and round(period) == 52:
                thursdays = clock.dates.floor() - (clock.dates.floor() + 3) % 7 + 3
                phase[:] = ((day_of_year(thursdays) - 1.5).clamp_min(0) // 7).clamp_max(51)
        return phases

    @cached_property
    def steps(self) -> Tensor:
        """The typical size of a change between rows, where there is one: (B,)."""
        changes = pad(self.values.diff().abs(), (1, 0))
        return changes.where(changes > 0, torch.nan).nanmedian(1).values.nan_to_num(0)


class Candidates(NamedTuple):
    forecasts: Tensor  # (B, Q, M)
    log_priors: Tensor  # (M,) or (B, M)
    cycles: Tensor  # (3, M) 1 for each of the batch's two cycles that it uses, and then 1 if it is a smoother


# Gives any number of sets of candidates. None may learn a trial's rows from those rows themselves.
ForecastMember = Callable[[ChannelBatch], list[Candidates]]
