"""Rows of the design matrix Phi."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Features:
    dense: Tensor  # (n, functions)

    def __matmul__(self, weights: Tensor) -> Tensor:
        """The linear predictor: (..., functions, T) -> (..., n, T)."""
        return (weights.mT @ self.dense.T).mT
