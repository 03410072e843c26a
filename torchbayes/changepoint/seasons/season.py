"""All the cycles of one channel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.seasons.calendar import FEWEST_TURNS, Calendar
from torchbayes.changepoint.seasons.cycle import Cycle
from torchbayes.changepoint.seasons.outliers import clipped, without_jumps
from torchbayes.changepoint.seasons.periodogram import Periodogram
from torchbayes.changepoint.seasons.periods import best_period, harmonics
from torchbayes.changepoint.seasons.yardstick import residual_log_likelihood

MOST_CYCLES = 3
# A cycle that fits fewer times than this into another is only its harmonic.
SEPARATE = 7
FEWEST_ROWS = 16
# In turns over the whole series: what drift easily makes up for, and what it cannot.
LITTLE_SLIP, MOST_SLIP = 0.05, 0.25
# Of a whole or customary period, against one nearby that is neither.
ROUND_LOG_ODDS = 6.0
# A residual beyond this many times the size of 90% of them, such as a holiday's, counts as if it were that large.
LARGEST_RESIDUAL = 2.0


class Season:
    """Of the values (n,) at `ticks`, with these periods in steps."""

    def __init__(self, values: Tensor, ticks: Tensor, periods: Sequence[float] = ()) -> None:
        self.ticks, self.cycles = ticks.contiguous(), list[Cycle]()
        self.parts: list[Tensor] = []
        self.fitted = torch.zeros_like(values)
        for period in sorted(periods):
            self._add(values, Periodogram(values - self.fitted, ticks), period)

    @classmethod
    def found(cls, values: Tensor, ticks: Tensor, calendar: Calendar) -> "Season":
        """With each period that the evidence favours, given those before it."""
        if calendar.given is not None:
            return cls(values, ticks, calendar.given)
        season = cls(values, ticks)
        while len(values) >= FEWEST_ROWS and len(season.cycles) < MOST_CYCLES and not season._explains(values):
            periodogram = Periodogram(season._left(values), ticks)
            suggested = calendar.suggested_after(season.every_period)
            period = best_period(periodogram, calendar, season.every_period)
            if period is None:
                break
            if not (calendar.has_dates and period in suggested):
                period = season._sharpened(values, periodogram, period, suggested)
            season._add(values, periodogram, period)
        return season

    @property
    def every_period(self) -> list[float]:
        return sorted(cycle.period for cycle in self.cycles)

    @property
    def turns(self) -> float:
        """Of the shortest cycle."""
        return float(self.ticks[-1] - self.ticks[0]) / min(self.every_period, default=math.inf)

    @property
    def periods(self) -> list[float]:
        """A period that is only a low harmonic of another is not listed."""
        every = self.every_period
        multiples = range(2, SEPARATE)
        return [one for one in every if all(abs(other / one - k) > 0.01 for other in every for k in multiples)]

    def refit(self, values: Tensor, *, drifting: bool = True) -> None:
        """To values (n,) from which the changes have been taken out."""
        for _ in range(2 if drifting or len(self.cycles) > 1 else 1):
            for index, cycle in enumerate(self.cycles):
                left = values - self.fitted
                left = clipped(left - self._moving_average(left, cycle.period), LARGEST_RESIDUAL)
                target = left + self.parts[index]
                steady = cycle.steady(target)
                part = steady + cycle.drift(target - steady) if drifting else steady
                self.fitted = self.fitted + (part - self.parts[index])
                self.parts[index] = part

    def _cycle(self, periodogram: Periodogram, period: float) -> Cycle:
        return Cycle(
            period, self.ticks, harmonics(periodogram, self.ticks.new_tensor([period]), self.every_period)[1][0]
        )

    def _add(self, values: Tensor, periodogram: Periodogram, period: float) -> None:
        cycle = self._cycle(periodogram.for_period(period), period)
        left = values - self.fitted
        rough = cycle.steady(without_jumps(left, self.ticks))
        # Without clipping, since a cycle may be one tall peak.
        left = left - self._moving_average(left - rough, period)
        part = rough + cycle.steady(clipped(left - rough, 4 * LARGEST_RESIDUAL))
        self.cycles.append(cycle)
        self.parts.append(part)
        self.fitted = self.fitted + part
        self.refit(values, drifting=False)

    def _sharpened(self, values: Tensor, periodogram: Periodogram, period: float, calendar: Sequence[float]) -> float:
        """The periodogram places a period only roughly. A round one stays, unless another fits clearly better."""
        periodogram = periodogram.for_period(period)
        if period in calendar and periodogram.span < FEWEST_TURNS * period:
            return period
        target = without_jumps(values - self.fitted, self.ticks)
        cycle = self._cycle(periodogram, period)
        free = cycle.corrected_period(target)
        nearby = [other for other in calendar if self._slip(other, free) < MOST_SLIP]
        if nearby == [period] and self._slip(free, period) < LITTLE_SLIP:
            return period
        for _ in range(2):
            free = self._cycle(periodogram, free).corrected_period(target)

        def odds(period: float) -> float:
            cycle = self._cycle(periodogram, period)
            left = target - cycle.steady(target)
            prior = ROUND_LOG_ODDS * (period in calendar or period % 1 == 0) + ROUND_LOG_ODDS / 2 * (period in calendar)
            # Halfway to the fit with drift, which can make up for much of a wrong period.
            return residual_log_likelihood(left - cycle.drift(left) / 2) + prior

        near = {*sorted(nearby, key=lambda other: abs(other - free))[:1]}
        if self._slip(round(free), free) < 2 * LITTLE_SLIP and torch.equal(self.ticks, self.ticks.round()):
            near.add(float(round(free)))
        return max([*sorted(near), free], key=odds)

    def _slip(self, one: float, other: float) -> float:
        """By how many turns two cycles draw apart over the series."""
        return abs(1 / one - 1 / other) * float(self.ticks[-1] - self.ticks[0])

    def _left(self, values: Tensor) -> Tensor:
        """Without the drift too, whose side bands would pass for cycles."""
        left = values - self.fitted
        for cycle in self.cycles:
            left = left - cycle.drift(left - self._moving_average(left, cycle.period))
        return left

    def _explains(self, values: Tensor) -> bool:
        return bool((values - self.fitted).diff().abs().mean() <= 1e-3 * values.diff().abs().mean())

    def _moving_average(self, values: Tensor, period: float) -> Tensor:
        """Over one turn, in which a cycle cancels: (n,) -> (n,)."""
        sums, ticks = pad(values.cumsum(0), (1, 0)), self.ticks
        begins = (ticks - period // 2).clamp_max(ticks[-1] + 1 - period).clamp_min(ticks[0])
        first = torch.searchsorted(ticks, begins - 0.5)
        stop = torch.searchsorted(ticks, begins + period - 0.5)
        return (sums[stop] - sums[first]) / (stop - first).clamp_min(1)
