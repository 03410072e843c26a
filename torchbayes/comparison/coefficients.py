"""Coefficients averaged over models."""

import torch
from torch import Tensor

from torchbayes.comparison.evidence import Components

HALVINGS = 24
NEGLIGIBLE = 1e-7  # of a column's posterior


def averaged(components: Components, inclusion: Tensor, degrees: float, level: float) -> tuple[Tensor, Tensor]:
    """Each column's mean and the ends of its interval (d, 2, 3); and its chance of being above 0, if included (d,).

    First over all models, where it is 0 unless included, which has these probabilities (d,). Then given inclusion.
    """
    size = len(inclusion)
    columns, weights, means, scales = (field[components.columns < size] for field in components)

    def by_column(values: Tensor) -> Tensor:
        return values.new_zeros(size, *values.shape[1:]).index_add_(0, columns, values)

    weights = weights / by_column(weights)[columns]
    mean = by_column(weights * means)
    spread = by_column(weights * (scales.square() + (means - mean[columns]).square())).sqrt()
    matters = (weights > NEGLIGIBLE) & (scales > 0)
    columns, weights, means, scales = (field[matters] for field in (columns, weights, means, scales))

    def share_below(values: Tensor) -> Tensor:
        """Given inclusion: (d, q) -> (d, q)."""
        return by_column(weights[:, None] * _t_cdf((values[columns] - means[:, None]) / scales[:, None], degrees))

    # Over all models, an end lies below 0, at it or above it. Either way it is a quantile given inclusion.
    tails, chances = mean.new_tensor([(1 - level) / 2, (1 + level) / 2]), inclusion[:, None]
    below_zero = share_below(mean.new_zeros(size, 1))
    negative = chances * below_zero
    is_zero = (negative <= tails) & (tails <= negative + 1 - chances)
    shares = torch.where(tails < negative, tails, tails - 1 + chances) / chances
    wanted = torch.cat([shares, tails.expand(size, 2)], dim=1)

    places, step = torch.zeros_like(wanted), 4.0  # in asinh of standard deviations
    for _ in range(HALVINGS):
        places += step * (wanted - share_below(mean[:, None] + spread[:, None] * places.sinh())).sign()
        step /= 2
    ends = mean[:, None] + spread[:, None] * places.sinh()
    over_all = torch.column_stack([inclusion * mean, ends[:, :2].masked_fill(is_zero, 0)])
    return torch.stack([over_all, torch.column_stack([mean, ends[:, 2:]])], dim=1), 1 - below_zero[:, 0]


def _t_cdf(values: Tensor, degrees: float) -> Tensor:
    """By Wallace's (1959) transformation to a normal deviate, since torch has no incomplete beta function."""
    if degrees < 1e6:
        squares = degrees * (values.square() / degrees).log1p()
        fading = (-((0.184 * (8 * degrees + 3)) ** 2) / (degrees * squares)).expm1().neg().sqrt()
        values = values.sign() * squares.sqrt() * (1 - 2 * fading / (8 * degrees + 3))
    return torch.special.ndtr(values)
