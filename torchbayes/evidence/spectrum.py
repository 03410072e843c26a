"""A regression problem turned to its principal axes, where every alpha costs one pass over a vector."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.notes import tell

EPSILON = torch.finfo(torch.float64).eps
# Past this condition number, float64 leaves few digits of the least-squares weights.
TRUSTED_CONDITION = 1e12


@dataclass(frozen=True)
class Spectrum:
    """The SVD of the p functions that are under the prior, taken from the triangular factor of [Phi, Y].

    Methods take the ridge, alpha times the noise variance, for each of T targets: (..., T).
    """

    singular: Tensor  # (p,) falling; 0 along axes that the data never touched
    axes: Tensor  # (functions, p) the weights that move a fit along each axis, the intercept following if flat
    projection: Tensor  # (T, p) each target along the left singular vectors
    unexplained: Tensor  # (T,) the squared residual that no weights can remove
    means: Tensor  # (T, functions) the weights of a fit by a flat intercept alone, or zeros
    intercept_spread: Tensor  # () its posterior deviation in that fit, over the noise's; 0 if it is not flat
    degrees_of_freedom: Tensor  # () rows, less one for a flat intercept
    least_noise: Tensor  # (T,) the variance of rounding error in the targets

    @classmethod
    def of(cls, triangle: Tensor, functions: int, rows: Tensor, flat: bool, scales: Tensor | None = None) -> "Spectrum":
        """`scales` (functions,) multiplies each function, and so its prior's deviation."""
        first = int(flat)  # below the constant's row, the factor is that of the centred data
        scales = torch.ones_like(triangle[0, first:functions]) if scales is None else scales[first:]
        left, singular, right = _svd(triangle[first:functions, first:functions], scales)
        # What is left of an axis that the rows never touched is rounding error, which a tiny ridge would blow up.
        singular = singular * (singular > EPSILON * len(singular) * singular[:1])
        axes = scales[:, None] * right.mT
        means = torch.zeros_like(triangle[:functions, functions:].T)
        if flat:
            averages = triangle[0] / triangle[0, 0]
            axes = torch.cat([-averages[None, 1:functions] @ axes, axes])
            means[:, 0] = averages[functions:]
        projection = triangle[first:functions, functions:].T @ left
        unexplained = triangle[functions:, functions:].square().sum(0)
        least_noise = rounding_noise(triangle, functions, rows)
        return cls(
            singular, axes, projection, unexplained, means, first / triangle[0, 0].abs(), rows - first, least_noise
        )

    def of_target(self, index: int) -> "Spectrum":
        parts = ("projection", "unexplained", "means", "least_noise")
        return replace(self, **{name: getattr(self, name)[index : index + 1] for name in parts})

    @property
    def determined(self) -> Tensor:
        """The axes that stand above rounding error: (p,) bool."""
        return self.singular > 0

    def warn_if_singular(self, flat: bool) -> None:
        """Warn if maximum likelihood has no unique answer, or none that float64 can give."""
        if not (self.singular * TRUSTED_CONDITION < self.singular[:1]).any():
            return
        rank = int(self.determined.sum()) + flat
        functions = len(self.axes)
        fault = (
            f": the {functions} basis functions have rank {rank} on these rows, and "
            "the weights given are those of least norm"
            if rank < functions
            else " in float64: the basis has a condition number of "
            f"{self.singular[0] / self.singular[-1]:.1e}, so the weights have few correct digits"
        )
        tell(f'Maximum likelihood has no unique answer{fault}. Use fewer functions, or alpha="evidence".')

    def inverse(self, ridge: Tensor) -> Tensor:
        """1 / (s^2 + ridge): (..., T, p). With no ridge, undetermined axes get 0: the least-norm answer."""
        usable = self.determined | (ridge[..., None] > 0)
        return usable / (self.singular.square() + ridge[..., None]).where(usable, 1.0)

    def weights(self, ridge: Tensor) -> Tensor:
        """The posterior mean: (..., T, functions)."""
        return self.means + (self.singular * self.projection * self.inverse(ridge)) @ self.axes.mT

    def root(self, ridge: Tensor) -> Tensor:
        """L with L L' the weights' covariance over the noise variance: (..., T, functions, p + 1)."""
        along_axes = self.axes * self.inverse(ridge).sqrt()[..., None, :]
        intercept = torch.zeros_like(along_axes.sum(-1, keepdim=True))
        intercept[..., 0, 0] = self.intercept_spread
        return torch.cat([intercept, along_axes], dim=-1)

    def leverage(self, design: Tensor, ridge: Tensor) -> Tensor:
        """Phi(x)' Sigma Phi(x) over the noise variance: (n, functions) -> (..., T, n)."""
        return self.inverse(ridge) @ (self.axes.mT @ design.T).square() + self.intercept_spread.square()

    def misfit(self, ridge: Tensor) -> Tensor:
        """|y - Phi m|^2 + ridge m'm: (..., T)."""
        inverse = self.inverse(ridge)
        kept = (ridge[..., None] * inverse).where(inverse > 0, 1.0)
        return self.unexplained + (kept * self.projection.square()).sum(-1)

    def evidence_slope(self, ridge: Tensor, noise_variance: Tensor) -> Tensor:
        """Of the log evidence against the log ridge, at a fixed noise variance: (..., T)."""
        inverse = self.inverse(ridge)
        surprise = ridge[..., None] * inverse * self.projection.square() / noise_variance[..., None]
        return (self.singular.square() * inverse * (1 - surprise)).sum(-1) / 2

    def log_evidence(self, ridge: Tensor, noise_variance: Tensor) -> Tensor:
        """(..., T); -inf with no ridge, where the prior is improper."""
        proper = ridge > 0
        occam = torch.log1p(self.singular.square() / ridge.where(proper, 1.0)[..., None]).sum(-1)
        fit = self.degrees_of_freedom * torch.log(2 * math.pi * noise_variance) + self.misfit(ridge) / noise_variance
        volume = self.intercept_spread.where(self.intercept_spread > 0, 1.0).log()
        return (volume - (occam + fit) / 2).where(proper, -torch.inf)


def rounding_noise(triangle: Tensor, functions: int, rows: Tensor) -> Tensor:
    """The variance of rounding error in the targets: (T,)."""
    return (EPSILON**2 * triangle[:, functions:].square().sum(0) / rows).clamp_min(1e-200)


def _svd(square: Tensor, scales: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of a matrix (p, p) times its columns' scales (p,). Columns of scale 0 cost nothing, and get no axis."""
    kept = scales.nonzero()[:, 0]
    left, singular, right = torch.linalg.svd(square[:, kept] * scales[kept])
    every = torch.zeros_like(square)
    every[: len(kept), kept] = right
    return left, pad(singular, (0, len(scales) - len(kept))), every
