"""The training rows as a likelihood meets them: a chunk at a time, with their basis functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from torch import Tensor

from torchbayes.core.batches import Batch, Batches
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.table import Table
from torchbayes.regression.bases.design import Design
from torchbayes.regression.features import DesignRows

Value = TypeVar("Value")


@dataclass(frozen=True)
class DesignChunk:
    table: Table
    features: DesignRows
    targets: Tensor  # (n, T)
    counts: Tensor | None  # (n,) the rows' weights

    @property
    def count(self) -> Tensor | float:
        return len(self.targets) if self.counts is None else self.counts.sum()

    def take(self, rows: Tensor) -> "DesignChunk":
        rows = rows.to(self.targets.device)
        counts = None if self.counts is None else self.counts[rows]
        return DesignChunk(self.table.take(rows), self.features.take(rows), self.targets[rows], counts)

    def weighted(self, values: Tensor) -> Tensor:
        """(..., n, T), each row times its weight."""
        return values if self.counts is None else values * self.counts[:, None]


def chunks_of(batch: Batch, design: Design, encode: Callable[[Table], Tensor]) -> Iterator[DesignChunk]:
    """`encode` turns y into targets (n, T)."""
    table = design.table(batch.table)
    targets = encode(batch.y).to(design.mapped)
    counts = None if batch.weights is None else batch.weights.to(design.mapped)
    for rows, part, features in design.chunks(table):
        yield DesignChunk(part, features, targets[rows], None if counts is None else counts[rows])


class Rows(ABC):
    ranks: Ranks = ALONE

    @abstractmethod
    def each(self, function: Callable[[DesignChunk], Value]) -> list[Value]:
        """One pass over this rank's rows."""

    def add_up(self, function: Callable[[DesignChunk], Tensor], total: Tensor) -> Tensor:
        """In place: a small tensor kept for each chunk would stop the allocator from reusing the chunk's memory."""
        self.each(lambda chunk: total.add_(function(chunk)))
        return total


class HeldRows(Rows):
    """Few enough to keep their basis functions in memory."""

    def __init__(self, chunk: DesignChunk) -> None:
        self.chunk = chunk

    def each(self, function: Callable[[DesignChunk], Value]) -> list[Value]:
        return [function(self.chunk)]


class ReweightedRows(Rows):
    """`shares` gives the part (n,) of each row's weight that is left to it."""

    def __init__(self, rows: Rows, shares: Callable[[DesignChunk], Tensor]) -> None:
        self.rows, self.shares, self.ranks = rows, shares, rows.ranks

    def each(self, function: Callable[[DesignChunk], Value]) -> list[Value]:
        def reweighted(chunk: DesignChunk) -> Value:
            return function(replace(chunk, counts=chunk.weighted(self.shares(chunk)[:, None])[:, 0]))

        return self.rows.each(reweighted)


class StreamedRows(Rows):
    """Each pass reads the batches, and computes their basis functions, again."""

    def __init__(
        self, batches: Batches, design: Design, encode: Callable[[Table], Tensor], ranks: Ranks = ALONE
    ) -> None:
        self.batches, self.design, self.encode, self.ranks = batches, design, encode, ranks

    def each(self, function: Callable[[DesignChunk], Value]) -> list[Value]:
        def of_batch(batch: Batch) -> list[Value]:
            self.design.encoder.require_known_levels(batch.table)
            return [function(chunk) for chunk in chunks_of(batch, self.design, self.encode)]

        return [value for values in self.batches.map(of_batch, again=True) for value in values]
