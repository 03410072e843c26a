"""One view of matrices, lists of rows and data frames: rows of columns that may have names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.arrays import as_array, as_numbers, exceeds_int64, from_array, is_scipy_sparse, require_finite
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, as_level, code_numbers, code_objects
from torchbayes.core.settings import listing
from torchbayes.core.sparse import SparseRows

# Numbers, with NaN for a missing cell, or anything else as codes.
Column = Tensor | Coded


@dataclass(frozen=True)
class Table:
    """Holds a numeric matrix whole, so that it is never copied, and anything else column by column."""

    cells: Tensor | SparseRows | list[Column]  # (rows, width), or `width` columns of (rows,)
    names: list[str] | None = None
    title: str = "X"
    dates: tuple[int, ...] = ()  # the columns that were dates, and now count days
    row_shape: tuple[int, ...] = ()  # if each row was an image or a sequence, before it was flattened

    @property
    def rows(self) -> int:
        if not isinstance(self.cells, list):
            return self.cells.shape[0]
        first = self.cells[0]
        return len(first.codes if isinstance(first, Coded) else first)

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
            return Coded([column.levels[code] for code in kept.tolist()], codes)

        if isinstance(self.cells, list):
            return replace(self, cells=[taken(column) for column in self.cells])
        return replace(self, cells=cast(Tensor, taken(self.numbers())))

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
        return torch.stack([self._numeric(index).double() for index in columns], dim=1)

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

    def _numeric(self, index: int) -> Tensor:
        column = self.column(index)
        if isinstance(column, Tensor):
            return column
        is_text = np.array([isinstance(level, str) for level in column.levels])
        if not is_text.any():
            return _as_numbers(column)
        row = int(is_text[column.codes.numpy()].argmax())
        raise InputError(f'{self.place(index, row)}: "{column.levels[int(column.codes[row])]}" is not a number.')

    def like(self, names: list[str] | None, width: int) -> "Table":
        """The columns that a model was fitted on: by name if both sides have names, else by position."""
        if names and self.names and names != self.names:
            position = {name: index for index, name in enumerate(self.names)}
            if absent := [name for name in names if name not in position]:
                raise InputError(f"{self.title} lacks columns that the model was fitted on: {listing(absent)}.")
            return Table([self.column(position[name]) for name in names], names, self.title)
        if self.width != width:
            raise InputError(f"{self.title} has {self.width} columns, but the model was fitted on {width}.")
        return self


def is_frame(values: object) -> bool:
    return hasattr(values, "columns")


def as_table(values: Any, title: str = "X") -> Table:
    """Any table with at least one cell. A one-dimensional input is one column."""
    if isinstance(values, Table):
        return values
    if is_frame(values):
        return _from_frame(values, title)
    if len(getattr(values, "shape", ())) == 2 and (
        is_scipy_sparse(values) or getattr(values, "layout", torch.strided) != torch.strided
    ):
        _require_cells(values.shape, title)
        return Table(SparseRows.of(values, title), title=title)
    holds_tensors = isinstance(values, list | tuple) and values and isinstance(values[0], Tensor)
    if isinstance(values, Tensor) or holds_tensors or is_scipy_sparse(values):
        cells: Any = as_numbers(values, title)
    else:
        cells = as_array(values, title)
    if cells.ndim == 1:
        cells = cells[:, None]
    if cells.ndim != 2:
        raise InputError(f"{title} must be rows of columns, but its shape is {tuple(cells.shape)}.")
    _require_cells(cells.shape, title)
    if isinstance(cells, Tensor) or (cells.dtype.kind in "biufc" and not exceeds_int64(cells)):
        return Table(as_numbers(cells, title), title=title)
    dates = tuple(range(cells.shape[1])) if cells.dtype.kind == "M" else ()
    return Table([_from_objects(column, title) for column in cells.T], title=title, dates=dates)


def _require_cells(shape: Sequence[int], title: str) -> None:
    if not is_tracing() and 0 in shape:
        raise InputError(f"{title} is empty: it has no {'columns' if shape[0] else 'rows'}.")


def _from_objects(cells: Any, title: str) -> Column:
    if cells.dtype.kind in "Mm":  # a date is its days since 1970, and a duration its days
        return from_array((cells - np.zeros((), cells.dtype)) / np.timedelta64(1, "D"))
    try:
        coded = code_objects(cells.astype(str) if cells.dtype.kind == "S" else cells)
    except TypeError as error:
        raise InputError(f"{title} has a cell that is neither a number nor text ({error}).") from error
    return _text_or_numbers(coded)


def _text_or_numbers(column: Coded) -> Column:
    """Whole numbers that no tensor would hold exactly are codes."""
    longest = 2**53 if None in column.levels else 2**63 - 1
    is_code = (isinstance(level, str) or (isinstance(level, int) and abs(level) > longest) for level in column.levels)
    return column if any(is_code) else _as_numbers(column)


def _as_numbers(column: Coded) -> Tensor:
    values = np.array([np.nan if level is None else level for level in column.levels])
    return from_array(values.astype(np.float64) if values.dtype == object else values)[column.codes]


def _from_frame(values: Any, title: str) -> Table:
    import narwhals  # only those who pass a frame wait for it

    is_arrow = hasattr(type(values), "column_names")  # there, `columns` are the data
    names = [str(name) for name in (values.column_names if is_arrow else values.columns)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{title} has more than one column named {listing(repeated)}.")
    try:
        frame = narwhals.from_native(values, eager_only=True)
    except TypeError as error:
        raise InputError(f"{title} is a {type(values).__name__}, not a data frame held in memory.") from error
    _require_cells(frame.shape, title)
    types = set(values.dtypes) if frame.implementation.is_pandas() else set()
    if len(types) == 1 and isinstance(only := types.pop(), np.dtype) and only.kind in "biuf" and only != np.uint64:
        return Table(as_numbers(values.to_numpy(), title), names, title)
    columns: list[Column] = []
    for series in frame.iter_columns():
        if series.dtype == narwhals.String and frame.implementation.is_pandas() and series.to_native().dtype != object:
            codes, labels = series.to_native().factorize(use_na_sentinel=False)  # with no Python object for each cell
            columns.append(_text_or_numbers(Coded(list(map(as_level, labels.to_numpy())), from_array(codes))))
            continue
        array = (series.cast(narwhals.Datetime) if series.dtype == narwhals.Date else series).to_numpy()
        numeric = array.dtype.kind in "biufc" and not exceeds_int64(array)
        if series.dtype.is_integer() and array.dtype.kind == "f" and (np.abs(array) >= 2**53).any():
            array, numeric = np.array(series.to_list(), object), False  # the gaps have made NumPy round them
        if series.dtype in (narwhals.Categorical, narwhals.Enum):
            columns.append(code_objects(array))
        else:
            columns.append(as_numbers(array, title) if numeric else _from_objects(array, title))
    dates = (index for index, dtype in enumerate(frame.schema.dtypes()) if dtype in (narwhals.Date, narwhals.Datetime))
    return Table(columns, names, title, tuple(dates))
