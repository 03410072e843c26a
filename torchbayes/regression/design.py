"""A user's inputs -> the design matrix Phi, a chunk of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchbayes.core.arrays import as_numbers, require_finite
from torchbayes.core.chunks import chunk_rows, row_chunks
from torchbayes.core.encoder import Encoder
from torchbayes.core.errors import InputError, warn
from torchbayes.core.state import Stateful
from torchbayes.core.table import Table
from torchbayes.regression.bases import MOST_FUNCTIONS, Basis, RBFBasis

# A row extrapolates if it lies beyond the training range by more than this share of it.
LEEWAY = 0.05
FIRST_ROWS = 1_024


class Design(Stateful):
    """The basis functions of the numeric columns, then an indicator for each level of the others."""

    _described_by = ("row_shape",)
    mapped: Tensor  # (2, d) the values that go to -1 and 1
    seen: Tensor  # (2, d) the least and greatest training values

    def __init__(self, basis: nn.Module, skipped_levels: int) -> None:
        super().__init__(mapped=torch.float64, seen=torch.float64)
        self.basis, self.encoder, self.skipped_levels = basis, Encoder("x"), skipped_levels
        self.row_shape: list[int] = []  # where rows are images or sequences, for a user's module

    def table(self, x: Any, *, learn: bool = False) -> Table:
        shaped = getattr(x, "ndim", 0) > 2 and not isinstance(self.basis, Basis)
        if learn:
            self.row_shape = list(x.shape[1:]) if shaped else []
        return self.encoder.table(as_numbers(x, "x").flatten(1) if shaped else x, learn=learn)

    def range_of(self, table: Table, weights: Tensor | None) -> Tensor:
        """Of the rows that count: (2, d)."""
        ends = []
        for chunk in row_chunks(table.rows, table.width, self.device):
            numbers = self.encoder.numbers(table.take(chunk)).detach()
            numbers = numbers if weights is None else numbers[weights[chunk].to(self.device) > 0]
            ends += [numbers.amin(0), numbers.amax(0)] if len(numbers) else []
        return torch.stack([torch.stack(ends).amin(0), torch.stack(ends).amax(0)])

    def start(self, seen: Tensor, input_range: Any, rows: int) -> None:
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
            what = "has only one row" if rows == 1 else "is constant"
            raise InputError(f"x {what}, so there is no curve to fit. It needs at least two different values.")
        if isinstance(self.basis, Basis):
            self._require_room(self.basis.count(seen.shape[1]) + len(self.encoder.level_names()))

    def extend(self, seen: Tensor) -> None:
        self.seen = torch.stack([self.seen[0].minimum(seen[0]), self.seen[1].maximum(seen[1])])

    def join(self, other: "Design") -> None:
        """Take in another's training range, if both make the same Phi of the same row."""
        ours, theirs = self.basis.state_dict(), other.basis.state_dict()
        alike = repr(self.basis) == repr(other.basis) and self.skipped_levels == other.skipped_levels
        if not (alike and all(torch.equal(ours[name].cpu(), theirs[name].cpu()) for name in ours)):
            raise InputError("The two models have different bases.")
        if not self.encoder.width:
            self.load_state_dict(other.state_dict())
        if not torch.equal(self.encoder.get_extra_state(), other.encoder.get_extra_state()):
            raise InputError("The two models were fitted on different columns, or on different levels of one.")
        if isinstance(self.basis, Basis) and not torch.equal(self.mapped, other.mapped.to(self.mapped)):
            raise InputError(
                "The two models map different ranges of x to [-1, 1], so their basis functions differ. "
                "Give both the same input_range."
            )
        self.extend(other.seen.to(self.seen))

    def warn_of_extrapolation(self, table: Table) -> None:
        low, high = self.seen
        beyond = 0
        for chunk in row_chunks(table.rows, table.width, self.device):
            numbers = self.encoder.numbers(table.take(chunk))
            outside = (numbers - (low + high) / 2).abs() > (0.5 + LEEWAY) * (high - low)
            if outside.any() and not beyond:
                row, index = outside.nonzero()[0].tolist()
                first = (
                    f"{table.place(self.encoder.numeric[index], chunk.start + row)}: {numbers[row, index]:g} "
                    f"is outside {low[index]:g} to {high[index]:g}"
                )
            beyond += int(outside.any(1).sum())
        if beyond:
            warn(
                f"Extrapolating for {beyond:,} of {table.rows:,} rows, where the error bars "
                f"hold only if the basis does. {first}."
            )

    def chunks(self, table: Table) -> Iterator[tuple[slice, Tensor]]:
        """Rows of Phi: (rows, functions). The first chunk tells how wide they are."""
        start, size = 0, FIRST_ROWS
        while start < table.rows:
            chunk = slice(start, min(start + size, table.rows))
            design = self(table.take(chunk))
            self._require_room(design.shape[1])
            require_finite(design, f"The basis of x from row {start} on")
            yield chunk, design
            start, size = chunk.stop, chunk_rows(design.shape[1], self.device, least=8 * design.shape[1])

    def scaled(self, table: Table) -> Tensor:
        """The numeric columns, mapped to [-1, 1]; one that was constant is 0: (n, d)."""
        low, high = self.mapped
        return (2 * (self.encoder.numbers(table) - low) - (high - low)) / (high - low).where(high > low, torch.inf)

    def forward(self, table: Table) -> Tensor:
        if isinstance(self.basis, Basis):
            scaled, names = self.scaled(table), self.encoder.names
            if names and isinstance(self.basis, RBFBasis):  # its centres must not depend on the columns' order
                scaled = scaled[:, np.argsort([names[column].casefold() for column in self.encoder.numeric]).tolist()]
            design = self.basis(scaled)
        else:
            numbers = self.encoder.numbers(table)
            dtype = next(self.basis.parameters(), numbers).dtype
            features = self.basis(numbers.to(dtype).reshape(table.rows, *self.row_shape or [-1]))
            design = pad(features.double().reshape(table.rows, -1), (1, 0), value=1.0)
        if not self.encoder.categorical:
            return design
        return torch.cat([design, self.encoder.indicators(table, self.skipped_levels)], dim=1)

    def _require_room(self, functions: int) -> None:
        if functions > MOST_FUNCTIONS:
            raise InputError(
                f"{type(self.basis).__name__} of these {self.encoder.width} columns "
                f"would have {functions:,} functions, "
                f"and the most is {MOST_FUNCTIONS:,}. Use a smaller basis, or fewer columns."
            )
