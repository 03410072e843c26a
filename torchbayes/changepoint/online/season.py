"""A stream's season: found among its recent rows, and carried on past them as sinusoids."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.periodogram import Periodogram, clipped, harmonics, without_jumps
from torchbayes.core.bounds import TINY

FEWEST_TURNS = 3
LEAST_SHARE = 0.05
# A residual beyond this many times the size of 90% of them, such as a holiday's, counts as if it were that large.
LARGEST_RESIDUAL = 2.0
LEAST_FACTOR = 0.05


class FittedCycle:
    """Of `period` steps, at these times (n,), keeping so much of each harmonic (harmonics,)."""

    def __init__(self, period: float, ticks: Tensor, shares: Tensor) -> None:
        self.period = period
        orders = (shares > LEAST_SHARE).nonzero()[:, 0] + 1
        # A period that is no whole number of steps has its phase rounded finely.
        phases = round(period) if period == round(period) and torch.equal(ticks, ticks.round()) else 16_384
        used, self.phase = ((ticks * (phases / period)).round() % phases).long().unique(return_inverse=True)
        angles = (2 * math.pi / phases) * (used[:, None] * orders).double()
        self.orders = orders
        basis = torch.cat([angles.cos(), angles.sin()], 1)
        counts = self.phase.bincount().double()
        centred = basis - counts @ basis / len(ticks)
        kept = shares[orders - 1].repeat(2)
        ridge = len(ticks) / 2 * ((1 - kept) / kept).where(kept < 0.99, 1e-10)
        gram = centred.T @ (centred * counts[:, None]) + ridge.diag()
        self.centred = centred
        self.factor = torch.linalg.cholesky(gram)

    def weights(self, values: Tensor) -> Tensor:
        """Of the cosines and then the sines: (n,) -> (2 harmonics,)."""
        sums = values.new_zeros(len(self.centred)).index_add_(0, self.phase, values)
        return torch.cholesky_solve((sums @ self.centred)[:, None], self.factor)[:, 0]

    def steady(self, values: Tensor) -> Tensor:
        """The part of the values that is the same in every turn: (n,) -> (n,)."""
        return (self.centred @ self.weights(values))[self.phase]


class StreamSeason:
    """Of the values (n,) at `ticks`, with these periods in steps."""

    def __init__(self, values: Tensor, ticks: Tensor, periods: Sequence[float]) -> None:
        self.ticks, self.cycles, self.parts = ticks.contiguous(), list[FittedCycle](), list[Tensor]()
        for period in sorted(periods):
            self._add(values - sum(self.parts), period)
            self._refit(values)

    def _add(self, left: Tensor, period: float) -> None:
        periodogram, known = Periodogram(left, self.ticks).for_period(period), [cycle.period for cycle in self.cycles]
        cycle = FittedCycle(period, self.ticks, harmonics(periodogram, self.ticks.new_tensor([period]), known)[1][0])
        rough = cycle.steady(without_jumps(left, self.ticks))
        left = left - self._moving_average(left - rough, period)
        self.cycles.append(cycle)
        self.parts.append(rough + cycle.steady(clipped(left - rough, 4 * LARGEST_RESIDUAL)))  # it may be one tall peak

    def _refit(self, values: Tensor) -> None:
        for _ in range(min(len(self.cycles), 2)):
            for index, cycle in enumerate(self.cycles):
                left = values - sum(self.parts)
                left = clipped(left - self._moving_average(left, cycle.period), LARGEST_RESIDUAL)
                self.parts[index] = cycle.steady(left + self.parts[index])

    def _moving_average(self, values: Tensor, period: float) -> Tensor:
        """Over one turn, in which a cycle cancels: (n,) -> (n,)."""
        sums, ticks = pad(values.cumsum(0), (1, 0)), self.ticks
        begins = (ticks - period // 2).clamp_max(ticks[-1] + 1 - period).clamp_min(ticks[0])
        first = torch.searchsorted(ticks, begins - 0.5)
        stop = torch.searchsorted(ticks, begins + period - 0.5)
        return (sums[stop] - sums[first]) / (stop - first).clamp_min(1)


def fit_waves(values: Tensor, ticks: Tensor, periods: Sequence[float]) -> Tensor:
    """(n, d) at (n,) -> (waves, 1 + 2 d): a frequency, then each channel's cosine and sine. The first is the mean."""
    width = values.shape[1]
    waves = [torch.cat([values.new_zeros(1), values.mean(0), values.new_zeros(width)])[None]]
    for channel, column in enumerate(values.T):
        season = StreamSeason(column, ticks, periods)
        for cycle, part in zip(season.cycles, season.parts, strict=True):
            rows = values.new_zeros(len(cycle.orders), 1 + 2 * width)
            rows[:, 0] = cycle.orders.double() / cycle.period
            rows[:, 1 + channel], rows[:, 1 + width + channel] = cycle.weights(part).view(2, -1)
            waves.append(rows)
    return torch.cat(waves)


def season_at(waves: Tensor, ticks: Tensor) -> tuple[Tensor, Tensor]:
    """What the season adds at (n,), and the factor by which it multiplies: (n, d), (n, d)."""
    angles = 2 * math.pi * ticks[:, None] * waves[1:, 0]
    cosines, sines = waves[:, 1:].chunk(2, dim=1)
    added = angles.cos() @ cosines[1:] + angles.sin() @ sines[1:]
    return added, (1 + added / cosines[0].clamp_min(TINY)).clamp_min(LEAST_FACTOR)
