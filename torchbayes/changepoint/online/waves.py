"""A stream's season, as sinusoids that carry on past the rows they were fitted to."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchbayes.changepoint.online.season import Season
from torchbayes.core.bounds import TINY

LEAST_FACTOR = 0.05


def fit_waves(values: Tensor, ticks: Tensor, periods: Sequence[float]) -> Tensor:
    """(n, d) at (n,) -> (waves, 1 + 2 d): a frequency, then each channel's cosine and sine. The first is the mean."""
    width = values.shape[1]
    waves = [torch.cat([values.new_zeros(1), values.mean(0), values.new_zeros(width)])[None]]
    for channel, own in enumerate(values.T):
        season = Season(own, ticks, periods)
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
