"""A user's inputs -> the design matrix Phi, a chunk of rows at a time."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.chunks import chunk_rows, row_chunks
from torchbayes.core.devices import can_peek
from torchbayes.core.encoder import Encoder, levels_of
from torchbayes.core.errors import InputError, warn
from torchbayes.core.ranks import Ranks
from torchbayes.core.state import Stateful
from torchbayes.core.table import Table, as_table
from torchbayes.regression.bases.fixed import MOST_FUNCTIONS
from torchbayes.regression.features import Features

# A row extrapolates if it lies beyond the training range by more than this share of it.
LEEWAY = 0.05
FIRST_ROWS = 1_024


class Design(Stateful, ABC):
    """A basis, with what it has learnt of a table's columns."""

    _described_by = ("row_shape",)
    mapped: Tensor  # (2, d) the values that go to -1 and 1
    seen: Tensor  # (2, d) the least and greatest training values

    def __init__(self, basis: nn.Module) -> None:
        super().__init__(mapped=torch.float64, seen=torch.float64)
        self.basis, self.encoder = basis, Encoder("x")
        self.row_shape: list[int] = []  # where rows are images or sequences, for a user's module

    @abstractmethod
    def features(self, numbers: Tensor, codes: Tensor) -> Features:
        """Phi of the numeric columns (n, d) and the codes of the others (n, c). Its first function is 1."""

    def forward(self, table: Table) -> Features:
        return self.features(self.encoder.numbers(table), self.encoder.codes(table))

    def unchecked(self, x: Any) -> Table:
        return as_table(x, "x")

    def table(self, x: Any) -> Table:
        return self.encoder.checked(self.unchecked(x))

    def learn(self, batches: Batches, ranks: Ranks, input_range: Any) -> None:
        """One pass, in which all ranks agree on the levels and the range of each column."""
        own = list(batches.map(lambda batch: (levels_of(batch.table), _range_of(batch), batch.table.rows), again=True))
        levels, ranges, rows = zip(*chain.from_iterable(ranks.gather(own)), strict=True)
        head, ends = batches.head.table, torch.stack(ranges).to(self.device)
        self.encoder.learn(head, levels)
        self.row_shape = list(head.row_shape)
        self._start(
            torch.stack([ends[:, 0].amin(0), ends[:, 1].amax(0)])[:, self.encoder.numeric], input_range, sum(rows)
        )

    def follow(self, batch: Batch, *, fixed_range: bool) -> None:
        """Take in the range of further rows."""
        self._extend(_range_of(batch).to(self.device)[:, self.encoder.numeric])

    def fingerprint(self) -> str:
        """The same for two bases only if they make the same functions."""
        digest = hashlib.sha256(f"{self.basis!r}{self.extra_repr()}".encode())
        for tensor in self.basis.state_dict().values():
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()

    def _start(self, seen: Tensor, input_range: Any, rows: int) -> None:
        """Fix the map to [-1, 1], and refuse what cannot be fitted, before any of it is built."""
        self.seen = self.mapped = seen
        if input_range is not None:
            given = as_numbers(input_range, "input_range").to(seen)
            given = given[:, None] if given.ndim == 1 else given
            if (
                len(given) != 2
                or given.shape[1] not in (1, seen.shape[1])
                or not (given.isfinite().all() and (given[0] < given[1]).all())
            ):
                raise InputError(
                    f"input_range must be (low, high), each a number or {seen.shape[1]} of them, with low below high."
                )
            self.mapped = given.expand_as(seen).clone()
        if torch.equal(self.mapped[0], self.mapped[1]) and not any(len(levels) > 1 for levels in self.encoder.levels):
            what = "has only one row (one sample)" if rows == 1 else "is constant"
            raise InputError(f"x {what}, so there is no curve to fit. It needs at least two different values.")

    def _extend(self, seen: Tensor) -> None:
        self.seen = torch.stack([self.seen[0].minimum(seen[0]), self.seen[1].maximum(seen[1])])

    def join(self, other: "Design") -> None:
        """Take in another's training range, if both make the same Phi of the same row."""
        if self.fingerprint() != other.fingerprint():
            raise InputError("The two models have different bases.")
        if not self.encoder.width:
            self.load_state_dict(other.state_dict())
        if not torch.equal(self.encoder.get_extra_state(), other.encoder.get_extra_state()):
            raise InputError("The two models were fitted on different columns, or on different levels of one.")
        self._extend(other.seen.to(self.seen))

    def outside(self, table: Table) -> Tensor:
        """The cells of the numeric columns that lie well beyond the training range: (n, d) bool."""
        low, high = self.seen
        parts = (self.encoder.numbers(table.take(chunk)) for chunk in row_chunks(table.rows, table.width, self.device))
        return torch.cat([(part - (low + high) / 2).abs() > (0.5 + LEEWAY) * (high - low) for part in parts])

    def first_outside(self, table: Table, outside: Tensor) -> tuple[int, int, str]:
        """The first such cell's row and column, and what is wrong with it."""
        row, index = divmod(int(outside.flatten().byte().argmax()), outside.shape[1])
        value, (low, high) = self.encoder.numbers(table.take(slice(row, row + 1)))[0, index], self.seen[:, index]
        return row, self.encoder.numeric[index], f"{value:g} is outside {low:g} to {high:g}"

    def warn_of_extrapolation(self, table: Table) -> None:
        outside = self.outside(table)
        if beyond := int(outside.any(1).sum()):
            row, column, fault = self.first_outside(table, outside)
            warn(extrapolating(beyond, table.rows, f"{table.place(column, row)}: {fault}"))

    def chunks(self, table: Table) -> Iterator[tuple[slice, Table, Features]]:
        """Runs of rows, each with its part of the table and of Phi. The first chunk tells how wide they are."""
        if torch.compiler.is_compiling():
            yield slice(0, None), table, self(table)
            return
        start, size, sums = 0, FIRST_ROWS, list[Tensor]()
        while start < table.rows:
            chunk = slice(start, min(start + size, table.rows))
            part = table.take(chunk)
            features = self(part)
            design = features.dense
            self._require_room(design.shape[1])
            sums.append(design.detach().sum())
            if can_peek(design):
                require_finite(design, f"The basis of x from row {start} on")
            yield chunk, part, features
            start, size = chunk.stop, chunk_rows(design.shape[1], self.device, least=8 * design.shape[1])
        if not torch.stack(sums).isfinite().all():  # a GPU is asked once, and not for each chunk
            raise InputError("The basis of x holds a value that is NaN or infinite.")

    def scaled(self, numbers: Tensor) -> Tensor:
        """Mapped to [-1, 1]; a column that was constant is 0: (n, d) -> (n, d)."""
        low, high = self.mapped
        return (2 * (numbers - low) - (high - low)) / (high - low).where(high > low, torch.inf)

    def covariates(self, table: Table) -> Tensor:
        """What the noise may depend on: (n, k) in [-1, 1]."""
        scaled = self.scaled(self.encoder.numbers(table)).clamp(-1, 1)
        return torch.cat([scaled, self.encoder.indicators_of(self.encoder.codes(table))], dim=1)

    def _require_room(self, functions: int) -> None:
        if functions > MOST_FUNCTIONS:
            raise InputError(
                f"{type(self.basis).__name__} of these {self.encoder.width} columns "
                f"would have {functions:,} functions, "
                f"and the most is {MOST_FUNCTIONS:,}. Use a smaller basis, or fewer columns."
            )


def extrapolating(beyond: int, rows: int, first: str) -> str:
    return f"Extrapolating for {beyond:,} of {rows:,} rows, where the error bars hold only if the basis does. {first}."


def _range_of(batch: Batch) -> Tensor:
    """Each column's least and greatest number in the rows that count, on the CPU: (2, width).

    Text has (inf, -inf), and so has a column that is empty here, since it may be text in other rows.
    """
    table = batch.table.dense()
    if isinstance(table.cells, Tensor) and not table.names:
        require_finite(table.cells, table.title)
    elif not (isinstance(table.cells, Tensor) and table.cells.detach().sum().isfinite()):
        for index in range(table.width):
            if isinstance(column := table.column(index), Tensor) and not column.isnan().all():
                require_finite(column, table.place(index))
    table, ends = table.text_as_missing(), []
    for chunk in row_chunks(table.rows, table.width, table.take(slice(1)).numbers().device):
        lows = highs = table.take(chunk).numbers().detach().double()
        if batch.weights is not None:
            unused = batch.weights[chunk, None].to(lows.device) == 0
            lows, highs = lows.masked_fill(unused, torch.inf), highs.masked_fill(unused, -torch.inf)
        ends.append(torch.stack([lows.amin(0), highs.amax(0)]))
    lows, highs = torch.stack(ends).cpu().unbind(1)
    low, high = lows.amin(0), highs.amax(0)
    return torch.stack([low.masked_fill(low.isnan(), torch.inf), high.masked_fill(high.isnan(), -torch.inf)])
