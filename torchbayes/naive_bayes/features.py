"""What NaiveBayes asks of a group of columns that share one kind of likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from torchbayes.core.state import Stateful
from torchbayes.core.table import Table
from torchbayes.naive_bayes.prior import Prior


@dataclass(frozen=True)
class Rows:
    """Training rows."""

    table: Table
    labels: Tensor  # (n,) positions among the classes, on the model's device
    weights: Tensor | None  # (n,), on the model's device
    classes: int


class Features(Stateful, ABC):
    """Statistics of some columns, with the classes along the last dimension."""

    _described_by: ClassVar[tuple[str, ...]] = ("columns",)
    counts: Tensor

    def __init__(self) -> None:
        super().__init__(counts=torch.float64)
        self.columns: list[int] = []

    @abstractmethod
    def count(self, rows: Rows) -> None:
        """Replace the statistics by those of `self.columns` in these rows."""

    def add(self, other: Self, positions: Tensor) -> None:
        """Add the statistics of the same columns. `positions` (other's classes,) finds them among ours."""
        self.counts = self.counts.index_add(-1, positions, other.counts.to(self.device))

    def widen(self, positions: Tensor, classes: int) -> None:
        """Make room for new classes. `positions` (our classes,) says where the present ones go."""
        self.counts = self.counts.new_zeros(*self.counts.shape[:-1], classes).index_copy(-1, positions, self.counts)

    @abstractmethod
    def log_likelihood(self, table: Table, pseudo: Prior, used: Tensor) -> Tensor:
        """Sum of log P(x_i | y) over the columns that `used` (columns,) marks: (n, classes).

        The other columns count with their distribution over all classes together.
        """

    @abstractmethod
    def log_evidence(self, prior: Prior, *, pooled: bool = False) -> Tensor:
        """Each column's evidence given the labels or, if pooled, regardless of them: (columns,)."""

    @abstractmethod
    def maximum_log_likelihood(self) -> Tensor:
        """Of the training rows, summed over the columns: ()."""

    @abstractmethod
    def parameters_per_class(self) -> int:
        """Free parameters of all the columns."""

    def _counts(self, pooled: bool) -> Tensor:
        return self.counts.sum(-1, keepdim=True) if pooled else self.counts
