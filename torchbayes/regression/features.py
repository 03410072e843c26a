"""Rows of the design matrix Phi, and how its functions fall into groups and terms."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class DesignRows:
    """The indicators of a column with many levels come after the dense functions, and are kept as codes."""

    dense: Tensor  # (n, p)
    codes: Tensor | None = None  # (n,) which indicator is 1, or -1 for none
    offsets: Tensor | None = None  # (n,) a part of the predictor that has no weight: the log of an exposure

    def __matmul__(self, weights: Tensor) -> Tensor:
        """The linear predictor: (..., functions, T) -> (..., n, T)."""
        size = self.dense.shape[1]
        predictor = ((weights if weights.shape[-2] == size else weights[..., :size, :]).mT @ self.dense.T).mT
        if self.offsets is not None:
            predictor = predictor + self.offsets[:, None]
        if self.codes is None:
            return predictor
        return predictor + weights.index_select(-2, size + self.codes) * (self.codes >= 0)[:, None]

    def take(self, rows: Tensor) -> "DesignRows":
        return DesignRows(
            self.dense[rows], *(None if part is None else part[rows] for part in (self.codes, self.offsets))
        )

    def sums(self, values: Tensor, functions: int) -> Tensor:
        """Phi' values: (n, T) -> (functions, T)."""
        size = self.dense.shape[1]
        sums = pad((values.T @ self.dense).T, (0, 0, 0, functions - size))
        if self.codes is None:
            return sums
        return sums.index_add_(0, size + self.codes, values * (self.codes >= 0)[:, None])


@dataclass(frozen=True)
class Groups:
    """The weights of a group share a prior variance, and groups of one kind learn from one another's."""

    of_function: Tensor  # (functions,) int64; group 0 is the constant
    kinds: Tensor  # (groups,) int64, numbered from 0
    sparse: int = 0  # how many of the last functions are kept as codes


@dataclass(frozen=True)
class Term:
    """The functions that depend on the same inputs."""

    inputs: tuple[str, ...]
    functions: Tensor  # (k,) int64
    at: tuple[NDArray[Any], ...] = ()  # for each input, values that show it; none if there are too many inputs
    shown: Tensor | None = None  # (*at, k) the functions there; None if each is the indicator of one level
    name: str = ""  # by default, that of its inputs
