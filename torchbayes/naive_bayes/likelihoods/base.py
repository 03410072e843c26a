"""What NaiveBayes asks of a group of columns that share one kind of likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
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
    """Statistics of some columns, with the classes along the last dimension of every buffer.

    Where a method takes `used` (columns,), a column that is not marked has one distribution for all classes.
    """

    _described_by: ClassVar[tuple[str, ...]] = ("columns",)
    counts: Tensor

    def __init__(self, **buffers: torch.dtype) -> None:
        super().__init__(counts=torch.float64, **buffers)
        self.columns: list[int] = []

    @classmethod
    def holding(cls, counts: Tensor, **state: object) -> Self:
        """A group made from statistics that are already there."""
        with counts.device:
            group = cls()
        for name, value in {"counts": counts, **state}.items():
            setattr(group, name, value)
        return group

    @abstractmethod
    def count(self, rows: Rows) -> None:
        """Replace the statistics by those of `self.columns` in these rows."""

    def add(self, other: Self) -> None:
        """Add the statistics of the same columns and classes, from the same device."""
        self.counts = self.counts + other.counts

    def subtract(self, part: Self) -> None:
        """Give up the statistics of some of our own rows."""
        self.counts = difference(self.counts, part.counts)

    def widen(self, positions: Tensor, classes: int) -> None:
        """Make room for new classes. `positions` (our classes,) says where the present ones go."""
        for name, buffer in list(self.named_buffers()):
            if buffer.ndim > 1:
                setattr(self, name, buffer.new_zeros(*buffer.shape[:-1], classes).index_copy(-1, positions, buffer))

    @abstractmethod
    def shares(self, table: Table, prior: Prior, used: Tensor) -> Tensor:
        """log P(x_i | y) of each column, and 0 for a missing cell: (n, columns, classes)."""

    def log_likelihood(self, table: Table, prior: Prior, used: Tensor) -> Tensor:
        """The sum of the shares: (n, classes)."""
        chunks = row_chunks(table.rows, len(self.columns) * self.counts.shape[-1] // 4, self.device, least=1024)
        return torch.cat([self.shares(table.take(chunk), prior, used).sum(1) for chunk in chunks])

    def traceable_log_likelihood(self, table: Table, prior: Prior, used: Tensor) -> Tensor:
        """The same for a numeric matrix, with no step that depends on its values or its number of rows."""
        return self.shares(table, prior, used).sum(1)

    @abstractmethod
    def log_evidence(self, prior: Prior, *, pooled: bool = False) -> Tensor:
        """Each column's evidence given the labels or, if pooled, regardless of them: (columns,)."""

    def total_log_evidence(self, prior: Prior) -> Tensor:
        return self.log_evidence(prior).sum()

    @abstractmethod
    def count_vectors(self) -> tuple[Tensor, Tensor, Tensor] | None:
        """The cells, totals and sizes of the count vectors under the Dirichlet prior, if there are any."""

    def maximum_log_likelihood(self) -> Tensor:
        """Of the training rows, summed over the columns: ()."""
        counts, totals, _ = self._dirichlet_vectors()
        return counts.xlogy(counts).sum() - totals.xlogy(totals).sum()

    def free_parameters(self) -> int:
        _, _, sizes = self._dirichlet_vectors()
        return int((sizes - 1).clamp_min(0).sum())

    def _dirichlet_vectors(self) -> tuple[Tensor, Tensor, Tensor]:
        vectors = self.count_vectors()
        assert vectors is not None, "a group without count vectors gives its own likelihood and parameters"
        return vectors

    def _counts(self, pooled: bool) -> Tensor:
        return self.counts.sum(-1, keepdim=True) if pooled else self.counts


def difference(counts: Tensor, part: Tensor) -> Tensor:
    """counts - part, with exactly 0 where only the weights' rounding error would be left."""
    return (counts - part).where(counts - part > 1e-12 * counts, 0.0)


def log_shares(smoothed: Tensor, totals: Tensor, sizes: Tensor | int) -> Tensor:
    """log(smoothed / totals). A vector without any count spreads evenly over its levels."""
    return (smoothed / totals).where(totals > 0, torch.ones_like(totals) / sizes).log()
