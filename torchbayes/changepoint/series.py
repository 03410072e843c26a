"""A user's series -> channels that are free of units, and safe to take a log determinant of."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.errors import InputError
from torchbayes.core.table import as_table, is_frame

# The least variance of a segment, in squares of the channel's typical step from row to row.
LEAST_VARIANCE = 1e-12
# A channel is redundant if the earlier ones explain all but this share of its steps' variance.
REDUNDANT = 1e-10


def as_series(X: Any, device: torch.device) -> Tensor:
    """Finite float64 (..., N, d); a one-dimensional X is one channel."""
    table = as_table(X) if is_frame(X) else None
    values = table.numbers() if table else as_numbers(X, "X")
    if values.ndim == 0 or values.numel() == 0:
        raise InputError(f"X is empty or a single number: its shape is {tuple(values.shape)}.")
    require_finite(values, "X", table.names if table else None)
    values = values[:, None] if values.ndim == 1 else values
    return values.detach().to(device, torch.float64)


@dataclass(frozen=True)
class Channels:
    """Series with the channel first. A channel that tells nothing is all zeros, with a unit and floor of 1."""

    values: Tensor  # (d, ..., N), in `units`
    units: Tensor  # (d, ...)
    floors: Tensor  # (d, ...) the least variance that a segment can have
    informative: Tensor  # (d, ...) bool


def as_channels(series: Tensor, *, drop_collinear: bool) -> Channels:
    """(..., N, d) -> Channels. Constant channels, and if asked collinear ones, are not informative."""
    values = series.movedim(-1, 0).contiguous()
    steps = values.diff(prepend=values[..., :1])
    units = steps.abs().masked_fill_(steps == 0, torch.nan).nanmedian(-1).values
    informative = ~units.isnan()
    units = units.nan_to_num(1.0)
    if drop_collinear and len(values) > 1:
        informative &= _independent(steps / units[..., None])
    units = units.where(informative, 1.0)
    # Rounded values have probability at most 1, so their density is at most 1 / resolution.
    floors = ((_resolution(values) / units).square() / (2 * math.pi)).clamp_min(LEAST_VARIANCE)
    values = (values - values[..., :1]).mul_((informative / units)[..., None])
    if informative.ndim == 1 and informative.any():  # in a batch, the series may differ in which they lack
        return Channels(values[informative], units[informative], floors[informative], informative[informative])
    return Channels(values, units, floors.where(informative, 1.0), informative)


def _resolution(values: Tensor) -> Tensor:
    """The least gap between a channel's values if some are tied, else 0: (d, ..., N) -> (d, ...)."""
    gaps = values.sort(-1).values.diff(prepend=values.new_full((*values.shape[:-1], 1), -torch.inf))
    tied = gaps == 0
    return gaps.masked_fill_(tied, torch.inf).amin(-1).nan_to_num(posinf=0.0) * tied.any(-1)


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
