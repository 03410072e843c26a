"""Many symmetric matrices of five diagonals, factored and solved in linear time.

Each row waits for the one before, which no device does quicker than LAPACK on the host.
"""

from functools import cached_property

import torch
from scipy.linalg import lapack
from torch import Tensor


class Banded:
    """`bands` (G, m, 3) has each matrix's diagonal and the two below it. Entries past its last row must be 0."""

    def __init__(self, bands: Tensor) -> None:
        self.device = bands.device
        # One after another, the G matrices are the blocks of one.
        self._factor, failure = lapack.dpbtrf(bands.reshape(-1, 3).cpu().numpy().T, lower=1)
        if failure:
            raise ArithmeticError("A covariance of the noise is not positive definite.")
        self.lower = torch.from_numpy(self._factor.T).view(bands.shape).to(self.device)

    def log_determinant(self) -> Tensor:
        """(G,)."""
        return 2 * self.lower[..., 0].log().sum(1)

    def solve_lower(self, columns: Tensor) -> Tensor:
        """(k, G, m) -> the same, times the inverse of Cholesky's factor."""
        return _solved(self._factor, columns, "N")

    def solve_upper(self, columns: Tensor) -> Tensor:
        """The same, by its transpose."""
        return _solved(self._factor, columns, "T")

    @cached_property
    def inverse(self) -> Tensor:
        """The same bands of each inverse, by Takahashi's recursion: (3, G, m)."""
        diagonal, first, second = self.lower.unbind(2)
        a, b = first / diagonal, second / diagonal
        # The recursion is itself a banded triangle, in the unknowns Z[t, t] and Z[t, t + 1] by turns.
        recursion = a.new_zeros(*a.shape, 2, 5)
        recursion[..., 0] = 1
        recursion[..., 0, 2], recursion[..., 0, 3], recursion[..., 0, 4] = -a * a, -2 * a * b, -b * b
        recursion[..., 1, 1], recursion[..., 1, 2] = a, b
        given = torch.stack([diagonal**-2, torch.zeros_like(a)], dim=2)
        on, beside = _solved(recursion.view(-1, 5).cpu().numpy().T, given[None], "T")[0].unbind(2)
        return torch.stack([on, beside, -a * beside.roll(-1, 1) - b * on.roll(-2, 1)])


def _solved(triangle: object, columns: Tensor, transposed: str) -> Tensor:
    if not len(columns):
        return columns
    given = columns.reshape(len(columns), -1).cpu().numpy().T
    found = lapack.dtbtrs(triangle, given, uplo="L", trans=transposed)[0]
    return torch.from_numpy(found.T).view(columns.shape).to(columns.device)
