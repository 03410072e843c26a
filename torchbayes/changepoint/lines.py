"""The least-squares line of each segment."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Lines:
    means: Tensor  # (segments, d)
    spreads: Tensor  # (segments, d) about the means
    slopes: Tensor  # (segments, d)
    residuals: Tensor  # (N, d) from the lines
    scatter: Tensor  # (N, d) the standard deviation of the residuals in each row's segment


def fit_lines(series: Tensor, time: Tensor, bounds: Tensor) -> Lines:
    """For (N, d) at times (N,), cut at bounds (segments + 1,). Missing values are passed over."""
    segment, present = torch.repeat_interleave(bounds.diff()), ~series.isnan()
    empty = series.new_zeros(len(bounds) - 1, series.shape[1])
    counts = empty.index_add(0, segment, present.double())

    def mean(values: Tensor) -> Tensor:
        return empty.index_add(0, segment, values.where(present, 0.0)) / counts

    times, means = time[:, None].expand_as(series), mean(series)
    x, t = series - means[segment], times - mean(times)[segment]
    slopes = mean(x * t) / mean(t * t).clamp_min(1e-300)
    residuals = x - slopes[segment] * t
    return Lines(means, mean(x * x).sqrt(), slopes, residuals, mean(residuals.square()).sqrt()[segment])
