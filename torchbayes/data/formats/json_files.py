"""JSON and JSON Lines."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.data.cells import Cells, Declared
from torchbayes.data.files import TextFile, inner_format
from torchbayes.data.formats.rows import column_of
from torchbayes.data.options import Note, Reading, require_shape


def read_json(file: Path, reading: Reading) -> Cells:
    """An array of rows, or an object of columns or of rows; or JSON Lines, an object on each line."""
    source = TextFile(file, reading)
    text = "".join(source.blocks())
    has_objects_on_lines = re.match(r"\s*\{.*\}\s*\n\s*\{", text)
    if has_objects_on_lines or (inner_format(file) != ".json" and text.lstrip()[:1] != "["):
        records = {
            line: _record(file, line, content) for line, content in enumerate(text.split("\n"), 1) if content.strip()
        }
        rows = list(records.values())
        places = pd.Index(list(records), int, name="line")
    else:
        rows, places = json.loads(text), None
    if isinstance(rows, list):
        require_shape(file, len(rows), len({key for row in rows if isinstance(row, dict) for key in row}))
    table, notes = _oriented(rows)
    columns = [column_of(values.tolist(), str(name), Declared.NOTHING, reading) for name, values in table.items()]
    cells = Cells.of(columns, pd.RangeIndex(len(table), name="row") if places is None else places)
    cells.notes += source.notes + notes
    return cells


def _oriented(rows: Any) -> tuple[pd.DataFrame, list[Note]]:
    """An object of objects may hold columns or rows. Rows are numbered, or else mix the types that columns keep."""
    if isinstance(rows, dict) and rows.keys() - {"index"} == {"columns", "data"} and isinstance(rows["data"], list):
        return pd.DataFrame(rows["data"], columns=rows["columns"], dtype=object), []  # pandas' "split"
    if isinstance(rows, dict) and rows.keys() == {"schema", "data"} and isinstance(rows["data"], list):
        rows = rows["data"]  # pandas' "table"
    table = pd.DataFrame(rows, dtype=object)
    if not (isinstance(rows, dict) and all(isinstance(each, dict) for each in rows.values())):
        return table, []
    outer, inner = (all(key.isdecimal() for key in keys) for keys in (table.columns, table.index))
    is_text = table.map(lambda cell: isinstance(cell, str), na_action="ignore")
    mixed_columns, mixed_rows = ((is_text.nunique(axis) > 1).any() for axis in (0, 1))
    if not inner and (outer or (mixed_columns and not mixed_rows)):
        return table.T, [Note("Took each outer object for a row, and left out its key", warns=not outer)]
    return table, [] if inner or mixed_rows else [Note("Took each outer object for a column, though it may be a row")]


def _record(file: Path, line: int, content: str) -> dict[str, Any]:
    try:
        return {**json.loads(content)}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file}, line {line}: not one JSON object, as each line of JSON Lines must be.") from error
