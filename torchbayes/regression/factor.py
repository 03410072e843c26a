"""The triangular factor of [Phi, Y]: all that regression keeps of its rows."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.ranks import Ranks
from torchbayes.core.state import Stateful


class Factor(Stateful):
    """R with R'R = [Phi, Y]' W [Phi, Y]. It is square even with fewer rows than columns, so that axes which
    the data never touched keep their prior variance."""

    _described_by = ("target_shape",)
    triangle: Tensor  # (functions + targets, functions + targets)
    rows: Tensor  # () counting their weights

    def __init__(self) -> None:
        super().__init__(triangle=torch.float64, rows=torch.float64)
        self.target_shape: list[int] = []  # [] for one target, else [targets]
        # R'R again, with its graph. Its value is never used, since it squares the condition number; but it
        # has a gradient at any rank, which a QR or an SVD has not.
        self.gram: Tensor | None = None

    @property
    def functions(self) -> int:
        return len(self.triangle) - (self.target_shape or [1])[0]

    def clear(self, target_shape: list[int]) -> None:
        self.triangle, self.rows = self.triangle.new_empty(0), self.triangle.new_zeros(())
        self.target_shape, self.gram = target_shape, None

    def take(
        self, chunks: Iterable[tuple[slice, Tensor]], targets: Tensor, weights: Tensor | None, rows: float
    ) -> None:
        """Add chunks of Phi, with their `targets` (n, targets) and `weights` (n,), which count as so many rows."""
        for chunk, design in chunks:
            columns = torch.cat([design.T, targets[chunk].T.to(design)])
            if weights is not None:
                columns = columns * weights[chunk].to(design).sqrt()
            if columns.requires_grad:
                self.gram = columns @ columns.T + (0 if self.gram is None else self.gram)
            self._absorb(columns.detach())
        self.rows = self.rows + rows

    def add(self, other: Self) -> None:
        rows = other.rows.to(self.rows)
        self._absorb(other.triangle.T.to(self.triangle))
        self.rows = self.rows + rows

    def reduce(self, ranks: Ranks) -> None:
        """Take in the other ranks' rows, in one order, so that every rank gets the same digits."""
        if ranks.alone:
            return
        parts = ranks.gather((self.triangle.cpu(), float(self.rows)))
        self.triangle, self.rows = self.triangle.new_empty(0), self.rows.new_tensor(sum(rows for _, rows in parts))
        for triangle, rows in parts:
            if rows:
                self._absorb(triangle.T.to(self.device))

    def gradient_carrier(self, root: Tensor, weights: Tensor, noise: Tensor) -> Tensor | float:
        """Zero, with the gradient of the log evidence: (..., T).

        `root` (..., T, functions, k) and `weights` (..., T, functions) are the posterior's. The evidence is linear in
        the Gram matrix to first order, with these slopes.
        """
        if self.gram is None:
            return 0.0
        functions = self.functions
        own, mixed, squares = self.gram[:functions, :functions], self.gram[functions:, :functions], self.gram.diagonal()
        occam = (root * (own @ root)).sum((-1, -2))
        misfit = squares[functions:] + (weights * (weights @ own - 2 * mixed)).sum(-1)
        carrier = -(occam + misfit / noise) / 2
        return carrier - carrier.detach()

    def _absorb(self, columns: Tensor) -> None:
        stacked = torch.cat([self.triangle.T, columns], dim=1) if self.triangle.numel() else columns
        triangle = torch.geqrf(stacked.T)[0][: len(columns)].triu()
        self.triangle = pad(triangle, (0, 0, 0, len(columns) - len(triangle)))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"gram": None}  # type: ignore[no-untyped-call]
