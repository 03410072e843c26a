"""How large each change is in each channel, in its own units and in per cent."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.changepoint import noise
from torchbayes.changepoint.lines import fit_lines

QUANTILES = (0.0, -1.959963984540054, 1.959963984540054)  # the middle, and the ends of 95%
CLEARLY = 3.0  # standard errors above 0


class Sides(NamedTuple):
    """The mean just before each change and just after it, with independent standard errors: (2, ...) each."""

    means: Tensor
    errors: Tensor

    def times(self, other: "Sides") -> "Sides":
        return Sides(self.means * other.means, (self.errors * other.means).hypot(other.errors * self.means))

    def sizes_and_percents(self, is_signed: Tensor) -> Tensor:
        """Each with the ends of its interval: (2, ..., 3). A channel that goes below 0 has no per cent."""
        means, errors, quantiles = self.means[..., None], self.errors[..., None], self.means.new_tensor(QUANTILES)
        sizes = means[1] - means[0] + errors[0].hypot(errors[1]) * quantiles
        ratio, relative, is_clear = means[1] / means[0], errors / means, means > CLEARLY * errors
        in_logs = ratio * (relative[0].hypot(relative[1]) * quantiles).exp()
        plain = ratio + (errors[1] / means[0]).hypot(ratio * relative[0]) * quantiles
        percents = 100 * (in_logs.where(is_clear[1], plain.clamp_min(0)) - 1)
        return torch.stack([sizes, percents.where(is_clear[0] & ~is_signed[..., None], math.nan)])


class SegmentValues(NamedTuple):
    """What a segment model's sizes are read from."""

    values: Tensor  # (n, d), NaN where missing
    sloped: Tensor | bool = False  # whether a segment may be a line
    weights: Tensor | None = None  # (n, d) such as exposures

    def fitted(self, ticks: Tensor, bounds: Tensor) -> tuple[Tensor, Sides]:
        """Each segment's level or line (n, d), and the sides (2, changes, d) where they meet, at the inner `bounds`."""
        lines = fit_lines(self.values, ticks, bounds, self.weights)
        counts = torch.zeros_like(lines.counts).index_add_(0, lines.segment, (~self.values.isnan()).double())
        fraction = noise.effective_fraction(noise.residual_correlation(lines.standardised, len(counts)))
        gain = counts * fraction * (lines.spreads.square() / lines.variances).log() / 2
        is_line = (lines.time_variances > 0) & (gain > math.log(len(ticks)) / 2) & self.sloped
        slopes, variances = lines.slopes * is_line, lines.variances.where(is_line, lines.spreads.square())
        of_the_mean = variances / (fraction * (counts - 1 - is_line.long()).clamp_min(1))
        fitted = lines.means[lines.segment] + slopes[lines.segment] * (ticks[:, None] - lines.middles[lines.segment])
        segments = torch.arange(len(counts), device=ticks.device)
        pairs = torch.stack([segments[:-1], segments[1:]])
        pairs = pairs.flip(0) if ticks[-1] < ticks[0] else pairs
        away = (ticks[bounds[1:-1] - 1] + ticks[bounds[1:-1]])[:, None] / 2 - lines.middles[pairs]
        leverage = (away.square() / lines.time_variances[pairs]).where(is_line[pairs], 0.0)
        return fitted, Sides(lines.means[pairs] + slopes[pairs] * away, (of_the_mean[pairs] * (1 + leverage)).sqrt())
