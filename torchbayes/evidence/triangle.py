"""The triangular factor of a tall matrix, a few rows at a time."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.devices import can_peek
from torchbayes.evidence.quadratic import MOST_INFLATION, add_gram, trusted_inverse

QR_CELLS = 2**20  # on fewer, threads can make a QR several times slower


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
        if sum(each.numel() for each in self._waiting) >= QR_CELLS:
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
