"""A channel's noise, each segment's line, and how large each change is, in its channel's units and in per cent."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY

MOST_CORRELATION = 0.99

QUANTILES = (0.0, -1.959963984540054, 1.959963984540054)  # the middle, and the ends of 95%
CLEARLY = 3.0  # standard errors above 0


def is_noiseless(values: Tensor, run: int) -> Tensor:
    """Whether every value is held for `run` rows or more, so that rounding cannot be what makes it jump."""
    return ((values.diff(dim=0) != 0).unfold(0, run, 1).sum(-1) <= 1).all(0)


def effective_fraction(correlation: Tensor) -> Tensor:
    """The mean of n AR(1) rows is as precise as that of n (1 - rho) / (1 + rho) independent ones."""
    rho = correlation.clamp(0, MOST_CORRELATION)
    return (1 - rho) / (1 + rho)


def residual_correlation(residuals: Tensor, lines: float) -> Tensor:
    """The lag-1 correlation of the residuals from so many fitted lines; 0 if chance explains it."""
    rows = len(residuals)
    rho = (residuals[1:] * residuals[:-1]).sum(0) / residuals.square().sum(0).clamp_min(1.0)
    # Each line that was taken out lowers the residuals' correlation by about 2 (1 + rho) / N.
    rho = rho + 2 * lines * (1 + rho) / rows
    return rho * (rho > min(2.5 / math.sqrt(rows), 0.25))


@dataclass(frozen=True)
class Lines:
    counts: Tensor  # (segments, d) of values, or their weight
    means: Tensor  # (segments, d)
    spreads: Tensor  # (segments, d) about the means
    slopes: Tensor  # (segments, d)
    middles: Tensor  # (segments, d) the mean time
    time_variances: Tensor  # (segments, d)
    variances: Tensor  # (segments, d) about the lines
    residuals: Tensor  # (N, d) from the lines
    segment: Tensor  # (N,) of each row

    @property
    def standardised(self) -> Tensor:
        """The residuals over their segment's deviation, and 0 where a value is missing or a line is perfect: (N, d)."""
        scatter = self.variances.sqrt()[self.segment]
        is_perfect = scatter <= 1e-9 * self.spreads[self.segment]
        return (self.residuals / scatter).nan_to_num_(0, 0, 0).masked_fill_(is_perfect, 0)


def fit_lines(series: Tensor, time: Tensor, bounds: Tensor, weights: Tensor | None = None) -> Lines:
    """For (N, d) at times (N,), cut at bounds (segments + 1,). Missing values are passed over."""
    segment = torch.repeat_interleave(bounds.diff())
    present = ~series.isnan()
    weighed = present.double() if weights is None else weights.where(present, 0.0)
    empty = series.new_zeros(len(bounds) - 1, series.shape[1])
    counts = empty.index_add(0, segment, weighed)

    def mean(values: Tensor) -> Tensor:
        return empty.index_add(0, segment, values.where(present, 0.0).mul_(weighed)) / counts

    times, means = time[:, None].expand_as(series), mean(series)
    middles = mean(times)
    x, t = series - means[segment], times - middles[segment]
    time_variances = mean(t * t)
    slopes = mean(x * t) / time_variances.clamp_min(TINY)
    residuals = x - slopes[segment] * t
    spreads, variances = mean(x * x).sqrt(), mean(residuals.square())
    return Lines(counts, means, spreads, slopes, middles, time_variances, variances, residuals, segment)


def detrended(values: Tensor, time: Tensor) -> Tensor:
    """Less their one least-squares line: (n,) -> (n,)."""
    x, t = values - values.mean(), time - time.mean()
    return x - t * (x @ t / (t @ t).clamp_min(TINY))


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
        fraction = effective_fraction(residual_correlation(lines.standardised, len(counts)))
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
