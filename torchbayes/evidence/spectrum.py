"""A regression problem turned to its principal axes, and on those the alpha and the noise of greatest evidence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.devices import can_peek
from torchbayes.core.notes import tell
from torchbayes.evidence.optimisation import maximise
from torchbayes.evidence.quadratic import MOST_INFLATION, add_gram, trusted_inverse

EPSILON = torch.finfo(torch.float64).eps
# Past this condition number, float64 leaves few digits of the least-squares weights.
TRUSTED_CONDITION = 1e12
SPAN, LONGEST_STEP = 1e-4, 0.01  # in log ridge
# The ridge is sought between these multiples of the largest squared singular value.
RIDGE_RANGE = (1e-28, 1e12)


class Triangulation:
    """R with R'R = A'A. Rows go into A'A while that loses few digits, which is quicker, and through a QR after."""

    def __init__(self, triangle: Tensor, size: int) -> None:
        """`triangle` (p, p) is the factor of the earlier rows, or is empty."""
        self._triangle = triangle
        self._gram: Tensor | None = triangle.T @ triangle if triangle.numel() else triangle.new_zeros(size, size)
        # More rows only shrink the inverse, so up to these diagonals (p,) no inflation factor passes its limit.
        self._trusted_diagonal = triangle.new_zeros(size)
        self._summed = False
        self._waiting: list[Tensor] = []  # for the next QR

    def add(self, columns: Tensor) -> None:
        """Rows of A, transposed: (p, n)."""
        if self._gram is not None and can_peek(columns):  # a GPU would have to wait for each check
            gram = self._gram.clone()
            add_gram(gram, columns)
            if self._is_trusted(gram):
                self._gram, self._summed = gram, True
                return
            self._triangle, self._gram = self.triangle(), None
        self._waiting.append(columns)
        # On fewer, threads can make a QR several times slower.
        if sum(each.numel() for each in self._waiting) >= (2**20):
            self.triangle()

    def triangle(self) -> Tensor:
        if self._waiting:
            self._triangle, self._waiting = by_qr(self._triangle, *self._waiting), []
        if self._gram is None or not self._summed:
            return self._triangle
        return torch.linalg.cholesky(self._gram).T.contiguous()

    def _is_trusted(self, gram: Tensor) -> bool:
        if (gram.diagonal() < self._trusted_diagonal).all():
            return True
        if (inverse := trusted_inverse(gram)) is not None:
            self._trusted_diagonal = MOST_INFLATION / inverse.square().sum(0)
        return inverse is not None


def by_qr(triangle: Tensor, *columns: Tensor) -> Tensor:
    """The factor of a triangle (p, p), which may be empty, with more rows, transposed (p, n), below it: (p, p)."""
    stacked = torch.cat([triangle.T, *columns] if triangle.numel() else columns, dim=1)
    factor = torch.geqrf(stacked.T)[0][: len(stacked)].triu()
    return pad(factor, (0, 0, 0, len(stacked) - len(factor)))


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


def tune(spectrum: Spectrum, alpha: float | None, noise: float | None) -> Tensor:
    """Alpha and the noise variance of each target (2, T), with each that is None set to its global optimum."""
    return torch.stack([_tune(spectrum.of_target(i), alpha, noise) for i in range(len(spectrum.projection))], dim=1)


def _tune(spectrum: Spectrum, alpha: float | None, noise: float | None) -> Tensor:
    """Whichever are free, only the ridge is searched for: the best noise variance for a ridge has a closed form."""
    least_noise, given = spectrum.least_noise, spectrum.least_noise.new_tensor
    if alpha is not None and noise is not None:
        return given([alpha, noise])

    def noise_at(ridge: Tensor) -> Tensor:
        if noise is not None:
            return given([noise])
        if alpha:
            return ridge / alpha
        return (spectrum.misfit(ridge) / spectrum.degrees_of_freedom).maximum(least_noise)

    if alpha == 0:
        return torch.cat([given([0.0]), noise_at(given([0.0]))])
    if alpha is None:
        largest = float(spectrum.singular[:1].square().sum()) or 1.0
        low, high = (largest * end for end in RIDGE_RANGE)
    else:
        total = spectrum.unexplained + spectrum.projection.square().sum()
        low = alpha * float(least_noise)
        high = alpha * float(total.maximum(least_noise)) * 10

    def evidence(ridges: Tensor) -> Tensor:
        return spectrum.log_evidence(ridges[:, None], noise_at(ridges[:, None]))[:, 0]

    def slope(ridges: Tensor) -> Tensor:
        variance = noise_at(ridges[:, None])
        # If alpha is fixed, the noise moves with the ridge. Otherwise it is fixed, or at its own optimum.
        by_noise = (spectrum.misfit(ridges[:, None]) / variance - spectrum.degrees_of_freedom) / 2 if alpha else 0
        return (spectrum.evidence_slope(ridges[:, None], variance) + by_noise)[:, 0]

    # The evidence bends over no less than a unit of log ridge, so a grid this fine sees every mode.
    ridge = _polished(maximise(evidence, low, high, least_noise.device, step=0.1, precision=1e-4), slope)
    return torch.cat([ridge / noise_at(ridge) if alpha is None else given([alpha]), noise_at(ridge)])


def _polished(ridge: Tensor, slope: Callable[[Tensor], Tensor]) -> Tensor:
    """Newton's method on the slope: () -> (1,). Comparing heights would place the peak to only half the digits."""
    around = ridge.new_tensor([-SPAN, 0, SPAN]).exp()
    for _ in range(3):
        below, here, above = slope(ridge * around)
        step = 2 * SPAN * here / (below - above)
        ridge = ridge * step.where((below > above) & (step.abs() < LONGEST_STEP), 0.0).exp()
    return ridge[None]
