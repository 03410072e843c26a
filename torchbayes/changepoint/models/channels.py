"""Complete rows -> channels that are free of units, and safe to take a log determinant of."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.devices import can_peek, is_tracing, may_have_gaps, require_in_graph
from torchbayes.core.errors import InputError

# The least variance of a segment, in squares of the channel's typical step from row to row.
LEAST_VARIANCE = 1e-12
# A channel is redundant if the earlier ones explain all but this share of its steps' variance.
REDUNDANT = 1e-10
# The typical step and the resolution need a sort, so they are read from about this many rows.
SAMPLE_ROWS = 8_192
# Further than this many typical steps, products of variances overflow.
MOST_STEPS = 1e35


@dataclass(frozen=True)
class Channels:
    """The informative channels, along the first dimension. If there are none, the first is kept."""

    values: Tensor  # (d, ..., N) less `origins`, in `units`
    origins: Tensor  # (d, ...)
    units: Tensor  # (d, ...) the median size of a step that is not 0
    floors: Tensor  # (d, ...) the least variance that a segment can have

    def joined(self, later: "Channels") -> "Channels":
        return Channels(*(torch.cat([mine, vars(later)[name]]) for name, mine in vars(self).items()))

    def scaled(self, rows: Tensor) -> Tensor:
        """Later rows of one series that kept all its channels: (n, d) -> (d, n)."""
        return ((rows - self.origins) / self.units).T


class UnevenBatchError(Exception):
    """The series of a batch differ in which channels tell something, so each must be scored alone."""


def as_channels(series: Tensor, *, drop_collinear: bool, keep_all: bool = False) -> Channels:
    """(..., N, d) -> Channels, without the constant ones and, if asked, the collinear ones."""
    values = series.movedim(-1, 0).contiguous()
    stride = values.shape[-1] // SAMPLE_ROWS | 1  # odd, so that it keeps in step with few cycles
    units = _median_size(_steps(values, stride))
    if may_have_gaps(units):
        units = units.where(~units.isnan(), _median_size(_steps(values)))
    informative = ~units.isnan()
    units = units.nan_to_num(1.0)
    if drop_collinear and not keep_all and len(values) > 1:
        informative &= _independent(_steps(values) / units[..., None])
    # Rounded values have probability at most 1, so their density is at most 1 / resolution.
    resolution = _resolution(values[..., ::stride], values).where(informative, 1.0)
    floors = ((resolution / units).square() / (2 * math.pi)).clamp_min(LEAST_VARIANCE)
    parts = [(values - values[..., :1]).div_(units[..., None]), values[..., 0], units, floors]
    if not is_tracing() and not all(abs(end) < MOST_STEPS for end in parts[0].aminmax()):
        raise InputError(
            f"X has a value over {MOST_STEPS:g} times its typical step from the others. If it marks a gap, make it NaN."
        )
    if is_tracing():
        message = "A compiled or exported ChangepointScorer takes no channel that is constant or follows from others."
        require_in_graph(informative | (len(values) == 1), message)
    elif not keep_all and not informative.all():
        by_series = informative.reshape(len(values), -1)
        if (by_series != by_series[:, :1]).any():
            raise UnevenBatchError
        parts = [part[by_series[:, 0]] if by_series.any() else part[:1] for part in parts]
    return Channels(*parts)


def independent_channels(series: Tensor) -> Tensor:
    """Which channels of (N, d), none of them constant, do not follow from the earlier ones: (d,) bool."""
    steps = series.T.diff()
    return _independent(steps / _median_size(steps)[:, None])


def _steps(values: Tensor, stride: int = 1) -> Tensor:
    return values[..., 1::stride] - values[..., :-1:stride] if values.shape[-1] > 1 else torch.zeros_like(values)


def _median_size(steps: Tensor) -> Tensor:
    return steps.abs().masked_fill_(steps == 0, torch.nan).nanmedian(-1).values


def _resolution(sample: Tensor, values: Tensor) -> Tensor:
    """The least gap between a channel's values if some are tied, else 0: (d, ..., n) -> (d, ...)."""
    gaps = sample.sort(-1).values.diff()
    tied = (gaps == 0).any(-1)
    if can_peek(tied) and not tied.any():
        return tied.double()
    gaps = torch.cat([gaps, _steps(values).abs()], dim=-1)  # the steps show a level that the sample missed
    return gaps.masked_fill_(gaps == 0, torch.inf).amin(-1).nan_to_num(posinf=0.0) * tied


def _independent(steps: Tensor) -> Tensor:
    """Which channels are no linear function of the earlier ones: (d, ..., N) -> (d, ...) bool."""
    # One huge jump shared by two channels must not make them look alike, so no row outweighs the rest.
    rows = (steps / steps.abs().amax(0).clamp_min(1)).movedim(0, -2)
    remaining = rows @ rows.mT
    least = REDUNDANT * remaining.diagonal(dim1=-2, dim2=-1)
    independent = []
    for channel in range(len(steps)):
        row = remaining[..., channel, :]
        independent.append(row[..., channel] > least[..., channel])
        share = (row / row[..., channel, None]).where(independent[-1][..., None], 0.0)
        remaining = remaining - share[..., :, None] * row[..., None, :]
    return torch.stack(independent)
