"""One view of any input: rows of columns that may have names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.arrays import SparseRows, from_array, require_finite
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, Level, code_numbers
from torchbayes.core.settings import listing

# Numbers, with NaN for a missing cell, or anything else as codes.
Column = Tensor | Coded


@dataclass(frozen=True)
class Table:
    """Holds a numeric matrix whole, so that it is never copied, and anything else column by column."""

    cells: Tensor | SparseRows | list[Column]  # (rows, width), or `width` columns of (rows,)
    names: list[str] | None = None
    title: str = "X"
    # The columns that were dates and now count days, each with its time zone or "". With a zone, the days are UTC's.
    dates: Mapping[int, str] = field(default_factory=dict)
    row_shape: tuple[int, ...] = ()  # if each row was an image or a sequence, before it was flattened
    is_checked: bool = False  # whether it already has a model's columns, conformed and without an infinity
    device: torch.device = torch.device("cpu")  # noqa: RUF009 - on which its series are asked about

    @property
    def rows(self) -> int:
        if not isinstance(self.cells, list):
            return self.cells.shape[0]
        first = self.cells[0]
        return (first.codes if isinstance(first, Coded) else first).shape[0]

    @property
    def width(self) -> int:
        return len(self.cells) if isinstance(self.cells, list) else self.cells.shape[1]

    def take(self, rows: slice | Tensor) -> "Table":
        def taken(column: Column) -> Column:
            values = column.codes if isinstance(column, Coded) else column
            values = values[rows if isinstance(rows, slice) else rows.to(values.device)]
            if not isinstance(column, Coded):
                return values
            kept, codes = values.unique(return_inverse=True)
            return Coded([column.levels[code] for code in kept.tolist()], codes, column.order)

        if isinstance(self.cells, list):
            return replace(self, cells=[taken(column) for column in self.cells])
        return replace(self, cells=cast(Tensor, taken(self.numbers())))

    def part(self, rows: slice) -> "Table":
        """As `take`, but all the rows are the table itself."""
        return self if (rows.start, rows.stop) == (0, self.rows) else self.take(rows)

    def only(self, columns: Sequence[int]) -> "Table":
        if list(columns) == list(range(self.width)):
            return self
        return replace(
            self,
            cells=self.numbers(columns) if isinstance(self.cells, Tensor) else [self.column(each) for each in columns],
            names=[self.names[each] for each in columns] if self.names else None,
            dates={position: self.dates[each] for position, each in enumerate(columns) if each in self.dates},
        )

    def with_cells(self, changed: Mapping[int, Column]) -> "Table":
        """With other cells in the columns at these positions."""
        numbers = [cells for cells in changed.values() if isinstance(cells, Tensor)]
        if isinstance(self.cells, Tensor) and self.cells.is_floating_point() and len(numbers) == len(changed):
            matrix = self.cells.clone()  # a wide table is much quicker as one
            matrix[:, list(changed)] = torch.stack(numbers, dim=1).to(matrix)
            return replace(self, cells=matrix)
        return replace(self, cells=[changed.get(index, self.column(index)) for index in range(self.width)])

    def head(self, rows: int) -> "Table":
        """A copy of the first rows, on the CPU."""

        def copied(values: Tensor) -> Tensor:
            return values.detach().to("cpu", copy=True)

        if isinstance(self.cells, SparseRows):
            part = self.cells.part(slice(0, rows), torch.device("cpu"))
            return replace(self, cells=replace(part, columns=copied(part.columns), values=copied(part.values)))
        cells = self.take(slice(0, rows)).cells
        if isinstance(cells, list):
            return replace(self, cells=[copied(column) if isinstance(column, Tensor) else column for column in cells])
        return replace(self, cells=copied(cast(Tensor, cells)))

    def dense(self) -> "Table":
        return replace(self, cells=self.cells.dense()) if isinstance(self.cells, SparseRows) else self

    def text_as_missing(self) -> "Table":
        if not isinstance(self.cells, list):
            return self
        missing = torch.full((1,), torch.nan, device="cpu").expand(self.rows)
        return replace(self, cells=[missing if isinstance(column, Coded) else column for column in self.cells])

    def place(self, column: int, row: int | None = None) -> str:
        name = f'"{self.names[column]}"' if self.names else column
        return f"{self.title}, " + ("" if row is None else f"row {row}, ") + f"column {name}"

    def setting(self, name: str, value: object) -> str:
        """As whoever gave this table would write it, for a message."""
        return f"{name}={value!r}"

    def argument(self, name: str) -> str:
        """Likewise, the name alone."""
        return f"{name}="

    def column(self, index: int) -> Column:
        return self.cells[index] if isinstance(self.cells, list) else self.numbers()[:, index]

    def coded(self, index: int) -> Coded:
        column = self.column(index)
        return column if isinstance(column, Coded) else code_numbers(column.detach())

    def numbers(self, columns: Sequence[int] | None = None) -> Tensor:
        """These columns, or all: (rows, columns). Text among them is an error."""
        if not isinstance(self.cells, list):
            matrix = self.cells if isinstance(self.cells, Tensor) else self.cells.dense()
            return matrix if columns is None or list(columns) == list(range(self.width)) else matrix[:, list(columns)]
        columns = range(self.width) if columns is None else columns
        # An ensemble's members ask one table for the same numbers.
        stacked = vars(self).setdefault("_stacked", {}) if self.is_checked and not is_tracing() else {}
        if (key := tuple(columns)) not in stacked:
            numeric = (
                each if isinstance(each := self.cells[at], Tensor) else self._numeric(at, each) for at in columns
            )
            stacked[key] = torch.stack([each if each.dtype is torch.float64 else each.double() for each in numeric], 1)
        return stacked[key]

    def host_numbers(self, column: int) -> Tensor:
        """One column as float64 on the CPU: (rows,)."""
        return self.numbers([column])[:, 0].detach().to("cpu", torch.float64)

    def is_missing(self, column: int) -> Tensor:
        """(rows,) bool, on the column's own device."""
        cells = self.column(column)
        if isinstance(cells, Tensor):
            return cells.isnan()
        return cells.codes.new_tensor([level is None for level in cells.levels], dtype=torch.bool)[cells.codes]

    def finite_numbers(self) -> Tensor:
        numbers = self.numbers()
        require_finite(numbers, self.title, self.names)
        return numbers

    def require_no_infinity(self) -> None:
        if isinstance(self.cells, Tensor):
            require_finite(self.cells, self.title, self.names, or_nan=True)
            return
        if isinstance(self.cells, SparseRows):
            values = self.cells.values
            if values.is_floating_point() and not values.sum().isfinite() and not values.isfinite().all():
                row, index = self.cells.locate(int((~values.isfinite()).nonzero()[0]))
                raise InputError(f"{self.place(index, row)}: a sparse matrix cannot hold NaN or an infinite value.")
            return
        for index, column in enumerate(self.cells):
            if isinstance(column, Tensor):
                require_finite(column, self.place(index), or_nan=True)

    def _numeric(self, index: int, column: Coded) -> Tensor:
        is_text = np.array([isinstance(level, str) for level in column.levels])
        if not is_text.any():
            return decoded_numbers(column)
        row = int(is_text[column.codes.numpy()].argmax())
        raise InputError(f'{self.place(index, row)}: "{column.levels[int(column.codes[row])]}" is not a number.')

    def like(self, names: list[str] | None, width: int) -> "Table":
        """The columns that a model was fitted on: by name if both sides have names, else by position."""
        if names and self.names and names != self.names:
            position = {name: index for index, name in enumerate(self.names)}
            if absent := [name for name in names if name not in position]:
                raise InputError(f"{self.title} lacks columns that the model was fitted on: {listing(absent)}.")
            return self.only([position[name] for name in names])
        if self.width != width:
            raise InputError(f"{self.title} has {self.width} columns, but the model was fitted on {width}.")
        return self


def decoded_numbers(column: Coded) -> Tensor:
    values = np.array([np.nan if level is None else level for level in column.levels])
    return from_array(values.astype(np.float64) if values.dtype == object else values)[column.codes]


def joined(tables: Sequence[Table]) -> Table:
    """The rows of all the tables, in new memory. A column that is text in any of them is text in the whole."""
    tables = [table for table in tables if table.rows] or tables[:1]
    first = tables[0]
    if len(matrices := [table.cells for table in tables if isinstance(table.cells, Tensor)]) == len(tables):
        return replace(first, cells=_joined_numbers(matrices))
    if len(parts := [table.cells for table in tables if isinstance(table.cells, SparseRows)]) == len(tables):
        offsets = pad(torch.cat([part.offsets.diff() for part in parts]).cumsum(0), (1, 0))
        columns = torch.cat([part.columns for part in parts])
        values = _joined_numbers([part.values for part in parts])
        return replace(first, cells=SparseRows(offsets, columns, values, first.width))
    tables = [table.dense() for table in tables]
    return replace(first, cells=[_joined_column(tables, index) for index in range(first.width)])


def _joined_numbers(parts: list[Tensor]) -> Tensor:
    # Torch would join int64 and float32 as float32, which loses digits.
    return torch.cat(parts if len({part.dtype for part in parts}) == 1 else [part.double() for part in parts])


def _joined_column(tables: Sequence[Table], index: int) -> Column:
    numbers = [column for table in tables if isinstance(column := table.column(index), Tensor)]
    if len(numbers) == len(tables):
        return _joined_numbers(numbers)
    known: dict[Level | None, int] = {}
    codes = [
        part.codes.new_tensor([known.setdefault(level, len(known)) for level in part.levels])[part.codes].cpu()
        for part in (table.coded(index) for table in tables)
    ]
    return Coded(list(known), torch.cat(codes))
