"""What `fit` is given, as a run of batches: one table, a DataLoader, or any iterable of (X, y)."""

import io
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO, Any, TypeVar

import torch
from torch import Tensor

from torchbayes.core.arrays import SparseRows, as_row_weights, require_same_rows
from torchbayes.core.conversion import as_table, is_frame, name_of
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.table import Table, joined

Value = TypeVar("Value")

# Small batches are joined until they have this many cells, since each update has a fixed cost.
JOINED_CELLS = 1 << 20
HEAD_ROWS = 20_000


@dataclass(frozen=True)
class Batch:
    table: Table
    y: Table
    weights: Tensor | None  # (n,) float64

    @classmethod
    def of(cls, table: Table, y: Any, sample_weight: Any = None) -> "Batch":
        targets = as_table(y, "y")
        require_same_rows(table.rows, targets.rows, (table.title, "y"))
        if targets.dates:
            raise InputError("y holds dates. Give the number of days from some start or, for classes, give text.")
        return cls(table, targets, as_row_weights(sample_weight, table.rows))

    @property
    def count(self) -> float:
        """How many rows these stand for."""
        return float(self.table.rows if self.weights is None else self.weights.sum())

    def head(self, rows: int) -> "Batch":
        """A copy of the first rows, on the CPU and without the weights."""
        return Batch(self.table.head(rows), self.y.head(rows), None)

    def take(self, rows: Tensor) -> "Batch":
        """The rows at these positions (m,). A sparse table stays sparse."""
        cells = self.table.cells
        table = replace(self.table, cells=cells.take(rows)) if isinstance(cells, SparseRows) else self.table.take(rows)
        weights = None if self.weights is None else self.weights[rows.to(self.weights.device)]
        return Batch(table, self.y.take(rows), weights)

    def like(self, first: "Batch") -> "Batch":
        if self.y.width != first.y.width:
            raise InputError(f"y has {self.y.width} columns, but the first rows' has {first.y.width}.")
        return replace(self, table=self.table.like(first.table.names, first.table.width))


class Batches:
    """This rank's rows. `head` is the first of all ranks' rows, which settle the columns.

    Args:
        X, y, sample_weight: as `fit` takes them. Without y, X yields (X, y) or (X, y, sample_weight).
        convert: makes a table of one batch's X.
    """

    def __init__(
        self, X: Any, y: Any, sample_weight: Any, ranks: Ranks = ALONE, convert: Callable[[Any], Table] = as_table
    ) -> None:
        self._convert, self._source = convert, X
        self._rows: int | None = None  # once a pass has counted them
        self._kept: IO[bytes] | None = None
        self._single = None if y is None else Batch.of(convert(X), y, sample_weight)
        if y is None:
            _require_batches(X, sample_weight)
        self._unread = self._joined() if self._single is None else iter([self._single])
        first = next(self._unread, None)
        self._unread = chain([first] if first else [], self._unread)
        self.in_one = self._single if ranks.alone else None  # all the rows, if they came as one table
        self.head, self.target = self.in_one or _common_head(first, ranks), name_of(y)

    def map(self, function: Callable[[Batch], Value], *, again: bool = False) -> Iterator[Value]:
        """One pass. With `again` others may follow, for which an iterator's rows wait in a temporary file."""
        keep = again and self._rows is None and isinstance(self._source, Iterator)
        rows = 0
        for batch in self._unread if self._rows is None else self._reread():
            if keep:
                if self._kept is None:
                    self._kept = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as these batches
                    weakref.finalize(self, self._kept.close)
                pickle.dump(together([batch]), self._kept)  # a view would take all that it is a view of
            try:
                value = function(batch if batch is self.head else batch.like(self.head))
            except InputError as error:
                if not rows:
                    raise
                raise InputError(f"Counting from row {rows:,} of the batches: {error}") from error
            rows += batch.table.rows
            yield value
        if self._rows not in (None, rows):
            raise InputError(
                f"The batches held {self._rows:,} rows on the first pass and {rows:,} on the second. They must be the "
                "same each time; if they can be read only once, pass iter(batches)."
            )
        self._rows = rows

    def whole(self) -> Batch:
        """All this rank's rows at once, which may be none."""
        parts = list(self.map(lambda batch: batch))
        return parts[0] if len(parts) == 1 else together(parts or [self.head.head(0)])

    def chosen(self, choose: Callable[[Batch], Tensor], ranks: Ranks) -> Batch:
        """One pass, after which every rank has the rows of all that `choose` marks, on the CPU."""

        def part(batch: Batch) -> Batch:
            rows = choose(batch).nonzero()[:, 0]
            weights = None if batch.weights is None else batch.weights.cpu()[rows]
            return replace(Batch(batch.table.take(rows), batch.y.take(rows), None).head(len(rows)), weights=weights)

        return together(list(chain.from_iterable(ranks.gather(list(self.map(part, again=True))))))

    def _reread(self) -> Iterator[Batch]:
        if self._kept is None:
            yield from self._joined() if self._single is None else [self._single]
            return
        end = self._kept.seek(0, io.SEEK_END)
        self._kept.seek(0)
        while self._kept.tell() < end:
            yield pickle.load(self._kept)  # what this process wrote, to a file without a name

    def _joined(self) -> Iterator[Batch]:
        waiting, cells, first = list[Batch](), 0, None
        for number, given in enumerate(self._source):
            try:
                if (batch := self._checked(given)) is None:
                    continue
                first = first or batch.head(0)
                batch = batch.like(first)
            except InputError as error:
                raise InputError(f"Batch {number}: {error}") from error
            cells += _cells(batch.table)
            if cells < JOINED_CELLS:
                waiting.append(together([batch]))  # a copy, since a loader may fill the same memory again
            else:
                yield together([*waiting, batch]) if waiting else batch
                waiting, cells = [], 0
        if waiting:
            yield together(waiting)

    def _checked(self, given: Any) -> Batch | None:
        """None for a batch that has no rows, or no weight."""
        if not isinstance(given, tuple | list) or len(given) not in (2, 3):
            size = f" of {len(given)}" if isinstance(given, tuple | list) else ""
            raise InputError(f"it must be (X, y) or (X, y, sample_weight), not a {type(given).__name__}{size}.")
        X, y = given[:2]
        sample_weight = given[2] if len(given) == 3 else None
        if getattr(X, "shape", (1,))[:1] == (0,) or (isinstance(X, list) and not X):
            return None
        batch = Batch.of(self._convert(X), y)
        weights = as_row_weights(sample_weight, batch.table.rows, or_all_zero=True)
        return replace(batch, weights=weights) if weights is None or weights.any() else None


def _require_batches(X: Any, sample_weight: Any) -> None:
    if not isinstance(X, Iterable) and not hasattr(X, "__getitem__"):
        raise InputError(f"X must be rows with their y, or an iterable of (X, y) batches, not {type(X).__name__}.")
    if hasattr(X, "shape") or is_frame(X) or isinstance(X, str | Mapping):
        raise InputError("y is missing. Call fit(X, y), or fit(batches) with an iterable of (X, y).")
    if sample_weight is not None:
        raise InputError("With batches, give the weights in each one: (X, y, sample_weight).")


def _cells(table: Table) -> int:
    return table.rows + len(table.cells.values) if isinstance(table.cells, SparseRows) else table.rows * table.width


def _common_head(first: Batch | None, ranks: Ranks) -> Batch:
    """The first rows of all, whatever the size of the batches and the number of ranks. Of a matrix, one is enough."""

    def wanted(batch: Batch) -> int:
        return max(min(HEAD_ROWS, JOINED_CELLS // max(batch.table.width, 1)), 1)

    rows = wanted(first) if first and isinstance(first.table.cells, list) else 1
    heads = [head for head in ranks.gather(first.head(rows) if first else None) if head]
    if not heads:
        raise InputError("The batches hold no rows, or none that has any weight.")
    return together([head.like(heads[0]) for head in heads]).head(wanted(heads[0]))


def together(parts: Sequence[Batch]) -> Batch:
    weights = None
    if given := [part.weights for part in parts if part.weights is not None]:
        weights = torch.cat([given[0].new_ones(p.table.rows) if p.weights is None else p.weights for p in parts])
    return Batch(joined([part.table for part in parts]), joined([part.y for part in parts]), weights)
