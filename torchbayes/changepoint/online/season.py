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


def _moving_average(values: Tensor, ticks: Tensor, period: float) -> Tensor:
    """Over one turn, in which a cycle cancels: (n,) -> (n,)."""
    sums = pad(values.cumsum(0), (1, 0))
    begins = (ticks - period // 2).clamp_max(ticks[-1] + 1 - period).clamp_min(ticks[0])
    first = torch.searchsorted(ticks, begins - 0.5)
    stop = torch.searchsorted(ticks, begins + period - 0.5)
    return (sums[stop] - sums[first]) / (stop - first).clamp_min(1)


def _harmonics_of(values: Tensor, ticks: Tensor, periods: Sequence[float]) -> tuple[Tensor, Tensor]:
    """The frequencies (k,) that the values (n,) show, and the weights (2, k) of their cosines and sines.

    By ridge regression, in turn with a moving level, so that neither a change nor a holiday passes for the season.
    """
    periodogram = Periodogram(values, ticks)
    of_periods = [
        harmonics(periodogram.for_period(period), ticks.new_tensor([period]), periods[:at])[1][0]
        for at, period in enumerate(periods)
    ]
    orders = [
        ticks.new_tensor(range(1, len(each) + 1)) / period for each, period in zip(of_periods, periods, strict=True)
    ]
    shares = torch.cat(of_periods)
    frequencies, kept = torch.cat(orders)[shares > LEAST_SHARE], shares[shares > LEAST_SHARE].repeat(2)
    angles = 2 * math.pi * ticks[:, None] * frequencies
    basis = torch.cat([angles.cos(), angles.sin()], dim=1)
    basis = basis - basis.mean(0)
    ridge = len(ticks) / 2 * ((1 - kept) / kept).where(kept < 0.99, 1e-10)
    regression = torch.linalg.solve(basis.T @ basis + ridge.diag(), basis.T)
    weights = regression @ without_jumps(values, ticks)
    for reach in (4 * LARGEST_RESIDUAL, LARGEST_RESIDUAL):  # loosely at first, since the season may be one tall peak
        left = values - basis @ weights
        weights = regression @ (basis @ weights + clipped(left - _moving_average(left, ticks, periods[-1]), reach))
    return frequencies, weights.view(2, len(frequencies))


def fit_waves(values: Tensor, ticks: Tensor, periods: Sequence[float]) -> Tensor:
    """(n, d) at (n,) -> (waves, 1 + 2 d): a frequency, then each channel's cosine and sine. The first is the mean."""
    width = values.shape[1]
    waves = [torch.cat([values.new_zeros(1), values.mean(0), values.new_zeros(width)])[None]]
    for channel, column in enumerate(values.T):
        frequencies, weights = _harmonics_of(column, ticks.contiguous(), sorted(periods))
        rows = values.new_zeros(len(frequencies), 1 + 2 * width)
        rows[:, 0], rows[:, [1 + channel, 1 + width + channel]] = frequencies, weights.T
        waves.append(rows)
    return torch.cat(waves)


def season_at(waves: Tensor, ticks: Tensor) -> tuple[Tensor, Tensor]:
    """What the season adds at (n,), and the factor by which it multiplies: (n, d), (n, d)."""
    angles = 2 * math.pi * ticks[:, None] * waves[1:, 0]
    cosines, sines = waves[:, 1:].chunk(2, dim=1)
    added = angles.cos() @ cosines[1:] + angles.sin() @ sines[1:]
    return added, (1 + added / cosines[0].clamp_min(TINY)).clamp_min(LEAST_FACTOR)
