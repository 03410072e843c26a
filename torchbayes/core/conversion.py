"""Matrices, lists of rows and data frames -> tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.arrays import as_array, as_numbers, exceeds_int64, from_array, is_scipy_sparse
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, as_level, code_objects
from torchbayes.core.settings import listing
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Column, Table, decoded_numbers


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
    return column if any(is_code) else decoded_numbers(column)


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
