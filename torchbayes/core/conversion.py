"""Matrices, lists of rows, dicts and data frames -> tables, and class labels of any type -> codes."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.arrays import (
    SparseRows,
    as_array,
    as_numbers,
    exceeds_int64,
    from_array,
    is_scipy_sparse,
    require_same_rows,
)
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, Level, as_level, code_objects, ordered
from torchbayes.core.notes import tell
from torchbayes.core.settings import listing
from torchbayes.core.table import Column, Table, decoded_numbers
from torchbayes.core.zones import IN_UTC, as_days, typed_times, zone_name


def is_frame(values: object) -> bool:
    return hasattr(values, "columns")


def name_of(values: object) -> str:
    """That of a frame's column or index, or else ""."""
    name = None if isinstance(values, Tensor) else getattr(values, "name", None)
    return "" if name is None else str(name)


def as_table(values: Any, title: str = "X") -> Table:
    """Any table with at least one cell. A one-dimensional input is one column."""
    if isinstance(values, Table):
        return values
    if is_frame(values):
        return _from_frame(values, title)
    if isinstance(values, Mapping) and not is_scipy_sparse(values):  # one of its formats is a dict
        return _from_dict(values, title)
    if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
        return _from_dicts(values, title)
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
    return _of_columns([_column(each, title, f"{title}, column {i}") for i, each in enumerate(cells.T)], None, title)


def as_regressors(values: Any, title: str = "X") -> Table:
    """As `as_table`, but rows may have no columns: the intercept alone is a model too."""
    shape: Sequence[int] = getattr(values, "shape", ())
    if len(shape) == 2 and not is_tracing() and shape[1] == 0 and shape[0]:
        return Table(torch.empty(shape[0], 0, dtype=torch.float64, device="cpu"), title=title)
    return as_table(values, title)


def _require_cells(shape: Sequence[int], title: str) -> None:
    if not is_tracing() and 0 in shape:
        raise InputError(f"{title} is empty: it has no {'columns' if shape[0] else 'rows'}.")


def _of_columns(typed: list[tuple[Column, str | None]], names: list[str] | None, title: str) -> Table:
    dates = {index: zone for index, (_, zone) in enumerate(typed) if zone is not None}
    return Table([column for column, _ in typed], names, title, dates)


def _column(cells: NDArray[Any], title: str, place: str, zone: str = "") -> tuple[Column, str | None]:
    """The column and, if it holds dates, their zone."""
    if cells.dtype == object:
        cells, zone = typed_times(cells, place)
    if cells.dtype.kind in "Mm":
        return as_days(cells), zone if cells.dtype.kind == "M" else None
    if cells.dtype.kind in "biuf" and not exceeds_int64(cells):
        return from_array(cells), None
    if cells.dtype.kind == "c":
        return as_numbers(cells, title), None
    try:
        coded = code_objects(cells.astype(str) if cells.dtype.kind == "S" else cells)
    except TypeError as error:
        raise InputError(f"{title} has a cell that is neither a number nor text ({error}).") from error
    return _text_or_numbers(coded), None


def _text_or_numbers(column: Coded) -> Column:
    """As numbers, unless it has text, or whole numbers too long for a tensor to hold exactly."""
    longest = 2**53 if None in column.levels else 2**63 - 1
    is_code = (isinstance(level, str) or (isinstance(level, int) and abs(level) > longest) for level in column.levels)
    return column if any(is_code) else decoded_numbers(column)


def _from_dict(values: Mapping[Any, Any], title: str) -> Table:
    """One row; or whole columns, if every value is one."""
    if not values or not all(isinstance(each, list | tuple) or np.ndim(each) for each in values.values()):
        return _from_dicts([values], title)
    if len(sizes := {len(each) for each in values.values()}) > 1:
        raise InputError(f"The columns of {title} differ in length, from {min(sizes)} to {max(sizes)}.")
    return _of_cells({name: list(cells) for name, cells in values.items()}, title)


def _from_dicts(rows: Sequence[Any], title: str) -> Table:
    if (odd := next((at for at, row in enumerate(rows) if not isinstance(row, Mapping)), None)) is not None:
        raise InputError(f"{title}, row {odd} is a {type(rows[odd]).__name__}, and the first row is a dict.")
    names = dict.fromkeys(name for row in rows for name in row)
    if (short := next((at for at, row in enumerate(rows) if len(row) < len(names)), None)) is not None:
        absent = listing(name for name in names if name not in rows[short])
        tell(f"{title}, row {short} lacks {absent}. Took a key that only some rows have for a missing cell.")
    return _of_cells({name: [row.get(name) for row in rows] for name in names}, title)


def _of_cells(columns: Mapping[Any, list[Any]], title: str) -> Table:
    _require_cells((len(next(iter(columns.values()), [0])), len(columns)), title)
    names = _distinct_names(columns, title)
    return _of_columns([_of_list(*each, title) for each in zip(columns.values(), names, strict=True)], names, title)


def _of_list(cells: list[Any], name: str, title: str) -> tuple[Column, str | None]:
    """As `_column`. It is quick if all cells are floats, ints or text, as those of a row in service are."""
    types = set(map(type, cells))
    if types == {float} or (types == {int} and max(map(abs, cells)) < 2**63):
        return torch.from_numpy(np.array(cells)), None
    if types == {str}:
        return code_objects(cells), None
    return _column(np.fromiter(cells, object, len(cells)), title, f'{title}, column "{name}"')


def _distinct_names(columns: Iterable[Any], title: str) -> list[str]:
    names = list(map(str, columns))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"{title} has more than one column named {listing(repeated)}.")
    return names


def _from_frame(values: Any, title: str) -> Table:
    import narwhals  # only those who pass a frame wait for it

    is_arrow = hasattr(type(values), "column_names")  # there, `columns` are the data
    if _is_pandas(values):
        return _from_pandas(values, _distinct_names(values.columns.tolist(), title), title)
    names = _distinct_names(values.column_names if is_arrow else values.columns, title)
    try:
        frame = narwhals.from_native(values, eager_only=True)
    except TypeError as error:
        raise InputError(f"{title} is a {type(values).__name__}, not a data frame held in memory.") from error
    _require_cells(frame.shape, title)
    return _of_columns([_from_series(series, title, "") for series in frame.iter_columns()], names, title)


def _is_pandas(values: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, pandas.DataFrame)


def _from_pandas(frame: Any, names: list[str], title: str) -> Table:
    """Columns of the usual types bypass narwhals, whose overhead exceeds the time of a prediction."""
    import narwhals
    import pandas as pd

    _require_cells(frame.shape, title)
    types = frame.dtypes.tolist()
    if len(set(types)) == 1 and isinstance(only := types[0], np.dtype) and only.kind in "biuf" and only != np.uint64:
        return Table(as_numbers(frame.to_numpy(), title), names, title)
    # Of a few rows, all cells at once are quicker to get than any one column.
    cells = frame.to_numpy(object).T if len(frame) <= 20 else None

    def typed(at: int, dtype: Any) -> tuple[Column, str | None]:
        is_text, is_plain = isinstance(dtype, pd.StringDtype), isinstance(dtype, np.dtype) and dtype.kind in "biufMm"
        if cells is not None and is_text:
            return _text_or_numbers(code_objects(cells[at])), None
        if cells is not None and is_plain and dtype.kind not in "Mm":
            return _column(cells[at].astype(dtype), title, title)
        series = frame.iloc[:, at]
        zone = frame.attrs.get(IN_UTC, {}).get(series.name, "")
        if is_text:
            codes, labels = series.factorize(use_na_sentinel=False)  # with no Python object for each cell
            return _text_or_numbers(Coded(list(map(as_level, labels.to_numpy())), from_array(codes))), None
        if is_plain:
            return _column(series.to_numpy(), title, title, zone)
        return _from_series(narwhals.from_native(series, series_only=True), title, zone)

    return _of_columns([typed(*each) for each in enumerate(types)], names, title)


def _from_series(series: Any, title: str, zone: str) -> tuple[Column, str | None]:
    import narwhals

    if series.dtype in (narwhals.Categorical, narwhals.Enum):
        # Arrow's own conversion to NumPy gives a null the value of some level.
        coded = code_objects(series.to_list() if series.null_count() else series.to_numpy())
        native = series.to_native()
        native = native.to_pandas() if series.implementation.is_pyarrow() and native.type.ordered else native
        kind = native.dtype if hasattr(native, "iloc") else series.dtype
        order = list(getattr(kind, "categories", ()))
        # pandas sorts the levels of a categorical that was given no order.
        is_given = getattr(kind, "ordered", True) or order != ordered(order)
        return Coded(coded.levels, coded.codes, order if is_given else ()), None
    if series.dtype == narwhals.Datetime and series.dtype.time_zone:
        zone = zone_name(series.to_native().dt.tz) if series.implementation.is_pandas() else series.dtype.time_zone
    if series.dtype in (narwhals.Int128, narwhals.UInt128):  # which NumPy lacks
        return _of_list(series.to_list(), series.name, title)
    array = (series.cast(narwhals.Datetime) if series.dtype == narwhals.Date else series).to_numpy()
    if series.dtype.is_integer() and array.dtype.kind == "f" and (np.abs(array) >= 2**53).any():
        array = np.array(series.to_list(), object)  # the gaps have made NumPy round them
    return _column(array, title, f'{title}, column "{series.name}"', zone)


def as_labels(y: Any, rows: int) -> Coded:
    """One label for each of `rows` rows, none of them missing."""
    table = as_table(y, "y")
    if table.width != 1:
        raise InputError(f"y must have one label per row, but it has {table.width} columns.")
    require_same_rows(rows, table.rows)
    table.require_no_infinity()
    labels = table.coded(0)
    if None in labels.levels:
        row = int((labels.codes == labels.levels.index(None)).nonzero()[0])
        raise InputError(f"y, row {row}: the label is missing (NaN or empty). Correct it or drop the row.")
    return labels


def known_labels(y: Any, rows: int, classes: Sequence[Level]) -> Tensor:
    """Each label's position in `classes`: (rows,). Any other label is an error."""
    labels = as_labels(y, rows)
    codes = labels.positions_in(classes)
    if (codes < 0).any():
        row = int((codes < 0).nonzero()[0])
        label = labels.levels[int(labels.codes[row])]
        raise InputError(f'y, row {row}: "{label}" is not among the fitted classes, {listing(classes)}.')
    return codes


def require_few_classes(classes: Sequence[Level], most: int) -> None:
    if len(classes) > most:
        raise InputError(
            f"y has {len(classes):,} different labels, and the most is {most:,}. Is it a number to predict?"
        )


def require_two_classes(classes: Sequence[Level]) -> None:
    if len(classes) < 2:
        raise InputError(f"y has only one class, {listing(classes)}. A classifier needs at least two.")


def log_odds(logs: Tensor) -> Tensor:
    """Log probabilities -> each class's log odds against the rest, within what float64 tells apart: (n, classes)."""
    logs = logs.clamp(-36, -2.4e-16)
    return logs - (-logs.expm1()).log()
