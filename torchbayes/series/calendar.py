"""The periods that the calendar suggests, those that the user names, and which of them the evidence favours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchbayes.changepoint.periodogram import Periodogram, harmonics
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.settings import positive_number, several
from torchbayes.core.times import DAYS

# For a series without dates, in steps: a week of working days or of all days, and a day of hours, halves or quarters;
CUSTOMARY_SHORT = (5, 7, 24, 48, 96)
# a year of quarters, months, weeks or days, a month of days, and a week of hours, halves or quarters.
CUSTOMARY = (*CUSTOMARY_SHORT, 4, 12, 52, DAYS["year"] / 7, DAYS["month"], 168, 336, 672, DAYS["year"])
COMMONEST = (4, 7, 12, DAYS["year"] / 7)
# The cycle that shows what a step is, and so makes the longer one as likely as dates would.
SHORTER = {168: 24, 336: 48, 672: 96, DAYS["year"]: 7}
# So many turns must have been seen, of a period that is given or that dates suggest, and of any other.
FEWEST_CALENDAR_TURNS, FEWEST_TURNS = 2, 3
HARMONICS_OF_A_YEAR = 26
# A pulse lasts at most so many rows or so many days, whichever is longer, up to a limit.
PULSE_ROWS, PULSE_DAYS, MOST_PULSE_ROWS = 14, 4, 500

# The prior odds of a cycle, for each of three groups: the calendar's periods, whole numbers, and all others.
LOG_PRIOR_ODDS = math.log(0.02)
PEAKS, SUBHARMONICS = 4, 12


@dataclass(frozen=True)
class Calendar:
    """All periods are in steps."""

    periods: list[float]
    short: list[float]  # those of a day or a week
    has_dates: bool
    given: list[float] | None  # None leaves them to the evidence
    span: float

    @classmethod
    def of(
        cls, clock: Clock, period: Any, span: float | None = None, least_turns: int = FEWEST_CALENDAR_TURNS
    ) -> "Calendar":
        span = span or float(clock.ticks[-1]) + 1
        given = None if isinstance(period, str) and period == "auto" else _given(period, clock, span, least_turns)
        if clock.days is None:
            return cls(list(CUSTOMARY), list(CUSTOMARY_SHORT), False, given, span)
        periods = {name: _whole_if_near(days / clock.days) for name, days in DAYS.items()}
        return cls(list(periods.values()), [periods["day"], periods["week"]], True, given, span)

    def vouches_for(self, period: float, found: Sequence[float]) -> bool:
        """Whether it is known to be a day, a week or a year, by the dates or by the shorter periods `found`."""
        return period in self.periods and (self.has_dates or SHORTER.get(period) in found)

    def expected_after(self, found: Sequence[float]) -> list[float]:
        """The periods that are likely enough to be believed from two turns, given those `found` so far."""
        return [
            float(period)
            for period in self.periods
            if period <= self.span / FEWEST_CALENDAR_TURNS + 1
            and (period in COMMONEST or self.vouches_for(period, found))
        ]

    def suggested_after(self, found: Sequence[float]) -> list[float]:
        """The expected periods, and the calendar's others that the series is long enough to show."""
        others = (float(period) for period in self.periods if period <= self.span / FEWEST_TURNS)
        return sorted({*self.expected_after(found), *others})

    @property
    def year(self) -> float:
        return self.periods[-1]

    def most_harmonics(self, period: float) -> int | None:
        """Only a year has a limit, since what is shorter than a fortnight is a holiday or a pulse."""
        return HARMONICS_OF_A_YEAR if period == self.year else None

    def longest_pulse(self, rows: int, found: Sequence[float]) -> int:
        """In rows, among so many. What lasts longer is two changes."""
        day = self.periods[list(DAYS).index("day")] if self.has_dates else max({24, 48, 96} & {*found}, default=1)
        return max(min(max(PULSE_ROWS, round(PULSE_DAYS * day)), rows // 10, MOST_PULSE_ROWS), 2)


def _whole_if_near(period: float) -> float:
    return float(round(period)) if abs(period - round(period)) < 1e-6 * period else period


def _given(period: Any, clock: Clock, span: float, least_turns: int) -> list[float]:
    periods = []
    for one in several(period):
        if isinstance(one, str) and one in DAYS:
            if clock.days is None:
                raise InputError(f'period="{one}" needs dates. Give them as the time, or give the period in rows.')
            steps = DAYS[one] / clock.days
        else:
            words = ", ".join(f'"{word}"' for word in ("auto", *DAYS))
            steps = positive_number("period", one, other=f"None, {words}") / clock.step
        steps = _whole_if_near(steps)
        if steps < 2 or (steps - 1) * least_turns > span:
            raise InputError(
                f"period={one!r} is {steps:g} steps of a series that spans {span:g}. A cycle needs at least two steps, "
                "and must be seen twice."
            )
        periods.append(steps)
    return sorted(set(periods))


def best_period(periodogram: Periodogram, calendar: Calendar, known: Sequence[float]) -> float | None:
    """The most probable period besides those that are `known`, if it is more probable than none."""
    suggested = calendar.suggested_after(known)
    expected = calendar.expected_after(known)
    periods, log_priors = _candidates(periodogram, suggested)
    if not len(periods):
        return None
    evidence = harmonics(periodogram, periods, known)[0]
    periodograms, plain = {}, (evidence + log_priors).max(0)
    # One that is expected may be hidden, or show only by one of its first harmonics.
    longest = SUBHARMONICS * float(periods[plain.indices]) + 1 if plain.values > 0 else math.inf
    for index, period in enumerate(periods[: len(suggested)].tolist()):
        if period in expected and period < longest and (between := periodogram.for_period(period)) is not periodogram:
            periodograms[index] = between
            evidence[index] = harmonics(between, periods[index, None], known)[0][0]
    best = int((evidence + log_priors).argmax())
    if best in periodograms:  # its divisors must be weighed against the same noise
        evidence = harmonics(periodograms[best], periods, known)[0]
    odds = evidence + log_priors
    if odds[best] <= 0:
        return None
    # A multiple of the period holds all its harmonics, and may gain a little more by chance.
    times = periods[best] / periods
    divides = ((times - times.round()).abs() * periodogram.span < 0.25 * periods[best]) & (times > 1.5) & (odds > 0)
    # A day or a week is a cycle of its own, and not just a harmonic of a longer one.
    is_short = torch.isin(periods, periods.new_tensor(calendar.short))
    is_within = torch.isin(times.round(), times.new_tensor([7, 52, 365])) & (evidence > evidence[best] / 20)
    separate = is_short & (is_within | (best >= len(suggested)))
    enough = evidence[best] - evidence < -log_priors[best] / 2
    for preferred in (divides & separate, divides & enough):
        if preferred.any():
            return float(periods[odds.where(preferred, -math.inf).argmax()])
    return float(periods[best])


def _candidates(periodogram: Periodogram, calendar: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Periods (k,) and the log of their prior odds (k,). A peak may be any of a period's first harmonics."""
    shortest = 1 / periodogram.highest
    longest = periodogram.span / FEWEST_TURNS
    peaks = periodogram.peaks(PEAKS, 1 / longest)
    free = (torch.arange(1, SUBHARMONICS + 1, device=peaks.device) / peaks[:, None]).flatten()
    whole = torch.cat([free.floor(), free.ceil(), torch.arange(2, 31, device=peaks.device)]).unique()
    free, whole = (periods[(periods >= shortest) & (periods <= longest)] for periods in (free, whole))
    offered = peaks.new_tensor([period for period in calendar if period >= shortest])
    # Periods are as likely in one octave as in another, and the series tells apart those that differ by a quarter turn.
    octaves = math.log(max(longest / shortest, 3))
    log_priors = [
        torch.full_like(offered, -math.log(max(len(offered), 1))),
        -(whole * octaves).log(),
        (free / (4 * periodogram.span * octaves)).log(),
    ]
    return torch.cat([offered, whole, free]), torch.cat(log_priors) + LOG_PRIOR_ODDS
