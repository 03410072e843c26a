"""Intervals from the errors on rows that a model had not learnt from."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.bounds import TINY

# The errors' size follows the prediction through up to so many groups, of at least so many independent rows.
MOST_GROUPS, GROUP_ROWS = 10, 100
# No group's size is below this share of the mean.
LEAST_SIZE = 0.02


def size_curve(held: Tensor, errors: Tensor, redundancy: float) -> Callable[[Tensor], Tensor]:
    """The mean of the absolute errors (m,) near any prediction, from those that were `held` out (m,)."""
    order = held.argsort(stable=True).cpu()
    groups = order.tensor_split(min(max(int(len(order) / redundancy) // GROUP_ROWS, 1), MOST_GROUPS))
    centres, sizes = ([float(part.cpu()[rows].mean()) for rows in groups] for part in (held, errors))
    sizes = [max(size, LEAST_SIZE * float(errors.mean()), TINY) for size in sizes]
    return lambda values: values.new_tensor(np.interp(values.detach().cpu().numpy(), centres, sizes))


def conformal_interval(
    ends: Tensor, predictions: Tensor, sizes: Tensor, spreads: Tensor, levels: list[float], floor: float
) -> tuple[Tensor, Tensor]:
    """From held-out errors' `quantiles` (2, levels), in units of the new rows' `sizes` (n,): (levels, n) each.

    `spreads` (n,) are standard deviations of what no held-out row could show, and are added in quadrature.
    """
    reaches = ends[..., None] * sizes
    more = torch.special.ndtri((1 + ends.new_tensor(levels)) / 2)[:, None] * spreads.to(ends.device)
    widened = torch.stack([-reaches[0].hypot(more), reaches[1].hypot(more)])
    low, high = (predictions + reaches.where(more == 0, widened)).clamp_min(floor)
    return low, high


def quantiles(errors: Tensor, level: float, redundancy: float) -> Tensor:
    """The ends (2,) of a central interval for a new error, from sorted ones (m,). `redundancy` rows count as one."""
    outside = math.floor((len(errors) + redundancy) * (1 - level) / 2 - redundancy + 1e-9)
    if outside >= 0:
        return errors[[outside, -1 - outside]]
    # Too few rows to have seen such a tail, so it is taken to be Student's.
    from scipy.special import stdtrit

    rows = len(errors) / redundancy
    degrees = max(rows - 1, 1)
    reach = float(stdtrit(degrees, (1 + level) / 2)) * (errors.square().mean() * (1 + 1 / rows)).sqrt()
    return torch.stack([errors[0].minimum(-reach), errors[-1].maximum(reach)])
