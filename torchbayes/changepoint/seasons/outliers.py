"""A channel without the spikes and jumps that would hide its cycles."""

import math

from torch import Tensor

from torchbayes.changepoint.lines import detrended
from torchbayes.core.sampling import sample_rows

# A step beyond this many times the size of 90% of them is a change, and is cut to that.
LARGEST_STEP = 6.0


def clipped(values: Tensor, most: float) -> Tensor:
    """(n,) -> (n,), with none further from the median than `most` times the distance that holds 90%."""
    if not len(values):
        return values
    sample = values[sample_rows(len(values), 10_000)]
    median = sample.median()
    distances = (sample - median).abs()
    reach = most * distances.kthvalue(math.ceil(0.9 * len(sample))).values
    return values.clamp(median - reach, median + reach) if reach > 1e-9 * distances.max() else values


def without_jumps(values: Tensor, ticks: Tensor) -> Tensor:
    """(n,) -> (n,), without its largest steps and its trend, which would hide a cycle."""
    level = detrended(values, ticks)  # or the rise over a gap in time would be a jump
    return detrended(clipped(level.diff(prepend=level[:1]), LARGEST_STEP).cumsum(0), ticks)
