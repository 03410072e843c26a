"""A log-likelihood that is quadratic in the weights, times a Gaussian prior, by Cholesky's factorisation.

The first p weights are dense. The last L belong to indicators of which a row has at most one, so that their block
of the curvature is diagonal, and is eliminated at a cost that is linear in L. There are T independent outputs.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.devices import is_accelerator
from torchbayes.core.errors import InputError

# Above this size, halving a symmetric or triangular matrix saves more arithmetic than the extra calls cost.
SMALLEST_BLOCK = 128
# A Gram matrix loses about as many digits as its largest variance inflation factor has.
MOST_INFLATION = 1e3


def add_gram(total: Tensor, columns: Tensor) -> None:
    """Add A A' for A (p, n) to the blocks of `total` (p, p) on and below the diagonal, in place."""
    half = len(columns) // 2
    if len(columns) <= SMALLEST_BLOCK or is_accelerator(columns.device):
        total.addmm_(columns, columns.T)
        return
    add_gram(total[:half, :half], columns[:half])
    add_gram(total[half:, half:], columns[half:])
    total[half:, :half].addmm_(columns[half:], columns[:half].T)


def mirrored(lower: Tensor) -> Tensor:
    """The symmetric matrices (..., p, p) with this lower triangle."""
    return lower.tril() + lower.tril(-1).mT


def trusted_inverse(gram: Tensor) -> Tensor | None:
    """The inverse of Cholesky's factor, from a Gram matrix's lower triangle (p, p). None if that would cost digits."""
    lower, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        return None
    inverse = torch.zeros_like(lower)
    invert_lower(lower, inverse)
    return inverse if (inverse.square().sum(0) * gram.diagonal()).le(MOST_INFLATION).all() else None


def invert_lower(lower: Tensor, inverse: Tensor) -> None:
    """Write the inverse of a lower triangular matrix (p, p) over the zeros in `inverse`."""
    half = len(lower) // 2
    if len(lower) <= SMALLEST_BLOCK or is_accelerator(lower.device):
        inverse.diagonal().fill_(1)
        inverse.copy_(torch.linalg.solve_triangular(lower, inverse, upper=False))
        return
    invert_lower(lower[:half, :half], inverse[:half, :half])
    invert_lower(lower[half:, half:], inverse[half:, half:])
    inverse[half:, :half].addmm_(inverse[half:, half:], lower[half:, :half] @ inverse[:half, :half], alpha=-1)


@dataclass(frozen=True)
class Curvature:
    """Minus the Hessian of the log-likelihood: Phi' W Phi."""

    dense: Tensor  # (T, p, p)
    cross: Tensor  # (T, L, p)
    sparse: Tensor  # (T, L) the diagonal block

    def diagonal(self) -> Tensor:
        """(p + L, T)."""
        return torch.cat([self.dense.diagonal(0, 1, 2), self.sparse], dim=1).T

    def __matmul__(self, weights: Tensor) -> Tensor:
        """(p + L, T) -> (p + L, T)."""
        dense, sparse = weights.T.contiguous()[:, None].tensor_split([self.dense.shape[1]], dim=2)
        parts = dense @ self.dense + sparse @ self.cross, dense @ self.cross.mT + sparse * self.sparse[:, None]
        return torch.cat(parts, dim=2)[:, 0].T


class Precision:
    """The curvature plus a diagonal `ridge` (p + L,), which is 0 for a free weight and inf for a pruned one."""

    def __init__(self, curvature: Curvature, ridge: Tensor) -> None:
        self.size = curvature.dense.shape[1]
        dense_ridge, sparse_ridge = ridge.tensor_split([self.size])
        self.proper = dense_ridge > 0
        self.sparse_ratio = curvature.sparse / sparse_ridge
        self.sparse_variance = 1 / (curvature.sparse + sparse_ridge)  # given the dense weights
        self.coupling = curvature.cross * self.sparse_variance[..., None]
        # In units of each prior's deviation the matrix is I + B'B, which pruning leaves finite.
        self.scales = dense_ridge.where(self.proper, curvature.dense.diagonal(0, 1, 2).clamp_min(1e-200)).rsqrt()
        complement = curvature.dense
        if len(sparse_ridge):
            complement = complement.baddbmm(curvature.cross.mT, self.coupling, alpha=-1)
        scaled = (complement * self.scales[:, None]).mul_(self.scales[..., None])
        scaled.diagonal(0, 1, 2).add_(self.proper)
        self.factor, failed = torch.linalg.cholesky_ex(scaled.mT)
        if failed.any():
            raise InputError(
                "The weights have no unique answer: some basis functions repeat others, or the classes can be "
                'separated, and the prior is too weak to decide. Use a larger alpha, or alpha="evidence".'
            )

    @cached_property
    def inverse_factor(self) -> Tensor:
        inverse = torch.zeros_like(self.factor)
        for pair in zip(self.factor, inverse, strict=True):
            invert_lower(*pair)
        return inverse

    @cached_property
    def root(self) -> Tensor:
        """R with R R' the dense block of the inverse: (T, p, p)."""
        return (self.inverse_factor * self.scales[:, None]).mT

    def solve(self, vectors: Tensor) -> Tensor:
        """(p + L, T) -> (p + L, T)."""
        dense, sparse = vectors.T[..., None].tensor_split([self.size], dim=1)
        scaled = (dense - self.coupling.mT @ sparse) * self.scales[..., None]
        halfway = torch.linalg.solve_triangular(self.factor, scaled, upper=False)
        dense = torch.linalg.solve_triangular(self.factor.mT, halfway, upper=True) * self.scales[..., None]
        return torch.cat([dense, self.sparse_variance[..., None] * sparse - self.coupling @ dense], dim=1)[..., 0].T

    def variances(self) -> Tensor:
        """The diagonal of the inverse: (p + L, T)."""
        dense = torch.linalg.vector_norm(self.inverse_factor, dim=1).mul(self.scales).square()
        if not self.coupling.numel():
            return dense.T
        return torch.cat([dense, self.sparse_variance + (self.coupling @ self.root).square().sum(2)], dim=1).T

    def leverage(self, dense: Tensor, codes: Tensor | None) -> Tensor:
        """phi' inverse phi for rows with these dense functions (n, p) and indicators (n,), -1 for none: (n, T)."""
        columns, of_sparse = dense.T, dense.new_zeros(())
        if codes is not None:
            columns = columns - pad(self.coupling, (0, 0, 0, 1))[:, codes].mT
            of_sparse = pad(self.sparse_variance, (0, 1))[:, codes]
        half, lower = self.size // 2, self.root.mT  # whose upper right block is zero
        upper_rows = lower[:, :half, :half] @ columns[..., :half, :]
        lower_rows = lower[:, half:] @ columns
        return (upper_rows.square_().sum(1) + lower_rows.square_().sum(1) + of_sparse).T

    def log_occam(self) -> Tensor:
        """The log determinant, less the log ridges of the weights that have one: (T,)."""
        dense = self.factor.diagonal(0, 1, 2).log() - self.scales.log().where(~self.proper, 0.0)
        return 2 * dense.sum(1) + self.sparse_ratio.log1p().sum(1)
