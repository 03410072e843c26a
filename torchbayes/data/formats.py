"""Tables that are not delimited text. Each reader refuses too large a file before it loads it."""

import csv
import datetime
import json
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.delimited import as_grid
from torchbayes.data.matrices import chosen_table
from torchbayes.data.options import Reading, folded, require_bytes, require_shape
from torchbayes.data.text import read_text


def read_workbook(file: Path, reading: Reading) -> pd.DataFrame:
    """One sheet as a grid of text, like a delimited file's. Formulas give their saved values."""
    from python_calamine import CalamineWorkbook

    _require_small_archive(file)
    book = CalamineWorkbook.from_path(file)
    if reading.sheet is None:
        names = [name for name in book.sheet_names if book.get_sheet_by_name(name).height]
        if len(names) > 1:
            raise InputError(f"{file} has data in the sheets {listing(names)}. Choose one with data.sheet.")
    else:
        names = [name for name in book.sheet_names if folded(name) == folded(reading.sheet)]
        names = names or [name for position, name in enumerate(book.sheet_names) if str(position) == str(reading.sheet)]
        if not names:
            raise InputError(
                f'{file} has no sheet "{reading.sheet}" (data.sheet). Its sheets are {listing(book.sheet_names)}.'
            )
    if not names or (sheet := book.get_sheet_by_name(names[0])).start is None:
        raise InputError(f"{file} is empty.")
    require_shape(file, sheet.height, sheet.width)
    rows = enumerate(sheet.to_python(), (sheet.start or (0, 0))[0] + 1)
    return as_grid(file, ((line, [_as_text(cell) for cell in row]) for line, row in rows), sheet.width)


def _as_text(cell: Any) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, datetime.date):
        return cell.isoformat()
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else str(cell)


def read_parquet(file: Path, reading: Reading) -> pd.DataFrame:
    require_bytes(file, parquet_bytes(file))
    with pyarrow.parquet.ParquetFile(file) as source:
        require_shape(file, source.metadata.num_rows, source.metadata.num_columns)
        return arrow_cells(source.read()).rename_axis("row")


def parquet_bytes(file: Path) -> int:
    """About how much memory its rows take."""
    metadata = pyarrow.parquet.read_metadata(file)
    stored = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    return max(stored, 8 * metadata.num_rows * metadata.num_columns, 1)


def arrow_cells(table: Any) -> pd.DataFrame:
    """Numbers and times as they are, and all else as text."""

    def cells(column: Any) -> "pd.Series[Any]":
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_boolean(column.type):
            column = pc.if_else(column, "True", "False")
        values = column.to_pandas(date_as_object=False)
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            return values.fillna("")
        return values if values.dtype.kind in "iufM" else values.astype(object).map(_as_text).astype(str)

    kept = [index for index, name in enumerate(table.column_names) if not re.fullmatch(r"__index_level_\d+__", name)]
    frame = pd.DataFrame({index: cells(table.column(index)) for index in kept}, copy=False)
    return frame.set_axis([table.column_names[index] for index in kept], axis=1)


def read_json_lines(file: Path, reading: Reading) -> pd.DataFrame:
    records = {}
    for line, content in enumerate(read_text(file).split("\n"), 1):
        if content.strip():
            try:
                records[line] = {key: _as_text(cell) for key, cell in json.loads(content).items()}
            except (ValueError, AttributeError, RecursionError) as error:
                raise InputError(
                    f"{file}, line {line}: not one JSON object, as each line of JSON Lines must be."
                ) from error
    require_shape(file, len(records), len(set().union(*records.values())))
    return pd.DataFrame(list(records.values()), index=pd.Index(list(records), name="line"), dtype=str).fillna("")


def read_arff(file: Path, reading: Reading) -> pd.DataFrame:
    """Weka's format, dense or sparse. SciPy's reader takes neither text attributes nor sparse rows."""
    attributes: list[tuple[str, str]] = []
    rows: dict[int, list[str]] = {}
    for line, content in enumerate(map(str.strip, read_text(file).split("\n")), 1):
        if declared := re.match(r"""(?i)@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(?:\{([^,}]*))?""", content):
            attributes.append((declared[1].strip("'\""), "0" if declared[2] is None else declared[2].strip(" '\"")))
            require_shape(file, len(rows), len(attributes))
        elif content.startswith("{"):
            given = dict(re.findall(r"""(\d+)\s+('[^']*'|"[^"]*"|[^,}]+)""", content))
            rows[line] = [given.get(str(index), default).strip(" '\"") for index, (_, default) in enumerate(attributes)]
        elif content and content[0] not in "%@":
            quote = '"' if re.search(r'(^|,)\s*"', content) and not re.search(r"(^|,)\s*'", content) else "'"
            rows[line] = next(csv.reader([content], quotechar=quote, escapechar="\\", skipinitialspace=True))
            if len(rows[line]) != len(attributes):
                raise InputError(
                    f"{file}, line {line}: {len(rows[line])} cells, but {len(attributes)} attributes are declared."
                )
    return pd.DataFrame(
        list(rows.values()), pd.Index(list(rows), name="line"), [name for name, _ in attributes], dtype=str
    )


def read_numpy(file: Path, reading: Reading) -> pd.DataFrame:
    """Arrays of Python objects are refused, since loading them runs code."""
    _require_small_archive(file)
    loaded = np.load(file, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return chosen_table(file, {file.stem: loaded}, None)
    with loaded:
        return chosen_table(file, dict(loaded), reading.variable)


def _require_small_archive(file: Path) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            require_bytes(file, sum(member.file_size for member in archive.infolist()))
