"""Any supported file -> one typed table."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.data import formats
from torchbayes.data.columns import decimal_marks, typed
from torchbayes.data.corpus import read_corpus
from torchbayes.data.delimited import read_grid
from torchbayes.data.files import NoRowsError, PathLike, existing_file, format_of, parsing
from torchbayes.data.header import below_header, distinct_names
from torchbayes.data.layout import TOP_BYTES, Layout
from torchbayes.data.matlab import read_matlab
from torchbayes.data.options import Reading, require_bytes, require_shape
from torchbayes.data.records import blocks, count_lines, is_seekable
from torchbayes.data.shards import as_shard, shard_files
from torchbayes.data.text import as_text, read_bytes

Reader = Callable[[Path, Reading], pd.DataFrame]
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
NAMED: dict[str, Reader] = {
    ".parquet": formats.read_parquet,
    ".jsonl": formats.read_json_lines,
    ".ndjson": formats.read_json_lines,
    ".arff": formats.read_arff,
    ".npy": formats.read_numpy,
    ".npz": formats.read_numpy,
    ".mat": read_matlab,
}
USUAL_COMPRESSION = 4


def read_table(
    path: PathLike,
    *,
    header: bool | None = None,
    sheet: str | int | None = None,
    variable: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> pd.DataFrame:
    """A file, or a folder of shards or of texts by class, as a table of numbers, dates and text. None tells by looking.

    Args:
        header: whether the first row names the columns. Without one they are named "0", "1", ...
        sheet: of a workbook, by name or position.
        variable: the matrix to take from a file that holds several.
        decimal: "point" or "comma".
        dayfirst: whether 01/02/2024 is in February. If nothing shows it, such a column stays text.
        missing: further spellings of a missing cell.
        categories: columns to keep as text.
    """
    file, reading = (
        existing_file(path, or_folder=True),
        Reading(header, sheet, variable, decimal, dayfirst, missing, categories),
    )
    return typed_table(read_cells(file, reading), file, reading).reset_index(drop=True)


def read_cells(file: Path, reading: Reading, *, verbatim: bool = False) -> pd.DataFrame:
    """Named columns, indexed by "line", "row" or "file", or by two of these. `attrs["notes"]` says what was left out.

    They are yet to be typed, though plain numbers may be parsed already unless `verbatim` is set.
    """
    if file.is_dir() and (files := shard_files(file)):
        return _shards(file, files, reading)
    with parsing(file):
        if file.is_dir():
            table = read_corpus(file)
        elif format_of(file) in NAMED:
            table = NAMED[format_of(file)](file, reading)
        elif format_of(file) in WORKBOOKS:
            table = _named(*below_header(formats.read_workbook(file, reading), reading.header))
        else:
            table = _delimited(file, reading, verbatim)
    if table.empty:
        raise NoRowsError(f"{file} has a header but no rows." if table.shape[1] else f"{file} is empty.")
    return table.set_axis(distinct_names(table.columns), axis=1)


def typed_table(cells: pd.DataFrame, file: Path, reading: Reading) -> pd.DataFrame:
    marks = decimal_marks(cells, reading)
    return pd.DataFrame({name: typed(column, file, marks, reading) for name, column in cells.items()}, copy=False)


def stacked(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One below another. Where a column is all gaps in one part, or text in only some, the others set its type."""
    parts = [part for part in parts if len(part)] or parts[:1]
    table = pd.concat(parts)
    for name in table.columns[table.dtypes == object]:  # noqa: E721
        filled = pd.concat([part[name] for part in parts if part[name].notna().any()] or [parts[0][name]])
        table[name] = table[name].astype(str if filled.dtype == object else filled.dtype)
    table.attrs = parts[0].attrs | {"notes": [note for part in parts for note in part.attrs.get("notes", [])]}
    return table


def streamed_bytes(path: Path) -> int | None:
    """About how large the table is, or None if it can only be read whole."""
    if path.is_dir():
        return sum(streamed_bytes(file) or 0 for file in files) if (files := shard_files(path)) else None
    if format_of(path) == ".parquet":
        with parsing(path):
            return formats.parquet_bytes(path)
    if format_of(path) in (*NAMED, *WORKBOOKS):
        return None
    return path.stat().st_size * (1 if is_seekable(path) else USUAL_COMPRESSION)


def _shards(folder: Path, files: list[Path], reading: Reading) -> pd.DataFrame:
    require_bytes(folder, streamed_bytes(folder) or 0)
    parts: list[pd.DataFrame] = []
    for file in files:
        with suppress(NoRowsError):
            cells = read_cells(file, reading, verbatim=True)
            parts.append(as_shard(cells, folder, file, list(parts[0].columns) if parts else None))
    if not parts:
        raise InputError(f"{folder} has no rows.")
    return stacked(parts)


def _delimited(file: Path, reading: Reading, verbatim: bool) -> pd.DataFrame:
    raw = read_bytes(file)
    if len(raw) > TOP_BYTES:
        with suppress(InputError):  # the careful way then names the fault, or finds that there is none
            top = b"".join(islice(blocks(file, TOP_BYTES), 1))
            layout = Layout.of(file, top, reading)
            require_shape(file, len(raw) * count_lines(top, layout.line_end) // len(top), layout.width)
            grid = layout.by_arrow(raw, layout.offset, layout.first_line, () if verbatim else layout.numeric)
            if grid is not None and not layout.stray_cell(grid):
                return layout.named(grid, last=True)
    return _named(*below_header(read_grid(file, as_text(file, raw[:])), reading.header))


def _named(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return table.set_axis(names, axis=1)
