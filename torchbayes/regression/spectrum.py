"""A regression problem turned to its principal axes, where every alpha costs one pass over a vector."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

EPSILON = torch.finfo(torch.float64).eps


@dataclass(frozen=True)
class Spectrum:
    """The SVD of the p functions that are under the prior, taken from the triangular factor of [Phi, y].

    Methods take the ridge, alpha times the noise variance, of any shape (...).
    """

    singular: Tensor  # (p,) falling; 0 along axes that the data never touched
    axes: Tensor  # (p, p) one in each column
    projection: Tensor  # (p,) y along the left singular vectors
    unexplained: Tensor  # () the squared residual that no weights can remove
    freedom: Tensor  # () rows, less one for a flat intercept
    log_volume: Tensor  # () what integrating out a flat intercept adds to the evidence

    @classmethod
    def of(cls, factor: Tensor, rows: Tensor, flat: bool) -> "Spectrum":
        # Below the constant's row, the factor is that of the centred data.
        inner = factor[int(flat) :, int(flat) :]
        left, singular, right = torch.linalg.svd(inner[:-1, :-1])
        log_volume = -factor[0, 0].abs().log() if flat else rows.new_zeros(())
        return cls(singular, right.mT, left.mT @ inner[:-1, -1], inner[-1, -1].square(), rows - int(flat), log_volume)

    @property
    def determined(self) -> Tensor:
        """The axes that stand above rounding error: (p,) bool."""
        return self.singular > EPSILON * len(self.singular) * self.singular[:1]

    def inverse(self, ridge: Tensor) -> Tensor:
        """1 / (s^2 + ridge): (..., p). With no ridge, undetermined axes get 0: the least-norm answer."""
        usable = self.determined | (ridge[..., None] > 0)
        return usable / (self.singular.square() + ridge[..., None]).where(usable, 1.0)

    def coordinates(self, ridge: Tensor) -> Tensor:
        """The posterior mean of the weights along the axes: (..., p)."""
        return self.singular * self.projection * self.inverse(ridge)

    def misfit(self, ridge: Tensor) -> Tensor:
        """|y - Phi m|^2 + ridge m'm: (...)."""
        inverse = self.inverse(ridge)
        kept = (ridge[..., None] * inverse).where(inverse > 0, 1.0)
        return self.unexplained + (kept * self.projection.square()).sum(-1)

    def log_evidence(self, ridge: Tensor, noise_variance: Tensor) -> Tensor:
        """(...); -inf with no ridge, where the prior is improper."""
        proper = ridge > 0
        occam = torch.log1p(self.singular.square() / ridge.where(proper, 1.0)[..., None]).sum(-1)
        fit = self.freedom * torch.log(2 * math.pi * noise_variance) + self.misfit(ridge) / noise_variance
        return (self.log_volume - (occam + fit) / 2).where(proper, -torch.inf)
