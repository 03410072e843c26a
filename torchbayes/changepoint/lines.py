"""The least-squares line of each segment."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY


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
    def scatter(self) -> Tensor:
        """The standard deviation of the residuals in each row's segment: (N, d)."""
        return self.variances.sqrt()[self.segment]

    @property
    def standardised(self) -> Tensor:
        """The residuals over that, and 0 where a value is missing or a line is perfect: (N, d)."""
        scatter = self.scatter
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
