"""Formats that say what their values are: Parquet, Feather, Stata and JSON."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from torchbayes.core.errors import InputError
from torchbayes.data.cells import EXACT_BELOW, Cells, Column, Declared
from torchbayes.data.files import COMPRESSED
from torchbayes.data.formats.rows import MOST_CHUNK_ROWS
from torchbayes.data.formats.text import TextFile
from torchbayes.data.formats.unpacking import contents, inner_format
from torchbayes.data.numbers import bare, certain_marks
from torchbayes.data.options import Reading, require_shape


class ParquetFile:
    delimiter = ""

    def __init__(self, file: Path) -> None:
        self.file = file
        with self._opened() as source:
            metadata = source.metadata
            self.names = list(arrow_cells(source.schema_arrow.empty_table()).columns)
        stored = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        self.rows = metadata.num_rows
        self.size = max(stored, 8 * metadata.num_rows * metadata.num_columns, 1)

    def chunks(self, size: int, numeric: Collection[str]) -> Iterator[Cells]:
        step = min(max(size * self.rows // self.size, 1), MOST_CHUNK_ROWS)
        start = 0
        with self._opened() as source:
            for batch in source.iter_batches(step):
                cells = arrow_cells(pa.table(batch).replace_schema_metadata(source.schema_arrow.metadata), start)
                start += len(cells)
                yield cells if start == self.rows else Cells(cells.columns, cells.places)

    def _opened(self) -> Any:
        source = contents(self.file) if self.file.suffix.lower() in COMPRESSED else self.file
        # With a buffer, no row group is held whole.
        return pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)


def read_feather(file: Path, reading: Reading) -> Cells:
    return arrow_cells(pyarrow.feather.read_table(contents(file)))


def read_stata(file: Path, reading: Reading) -> Cells:
    table = pd.read_stata(contents(file))
    labelled = dict.fromkeys(table.select_dtypes("category"), str)
    return arrow_cells(pa.table(table.astype(labelled).replace("", None)))  # in Stata, empty text is missing


def arrow_cells(table: Any, start: int = 0) -> Cells:
    """The index that pandas saved comes first, and is left out only if it is unnamed and counts the rows."""
    table.validate(full=True)  # Arrow takes a file's buffers on trust
    places = pd.RangeIndex(start, start + len(table), name="row")
    columns = [_declared(values, name) for name, values in zip(table.column_names, table.columns, strict=True)]
    indexes = []
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"]:  # a range, of which only the ends are stored
            indexes.append(
                Column(pa.array(index["start"] + index["step"] * places), Declared.EXACT, str(index["name"]))
            )
        indexes += [column for column in columns if column.heading == index]
    columns = indexes + [column for column in columns if not any(column is index for index in indexes)]
    has_row_labels = (
        len(indexes) == 1 and columns[0].heading == "__index_level_0__" and pa.types.is_integer(columns[0].values.type)
    )
    for column in indexes:
        column.heading = re.sub(r"^__index_level_\d+__$", "" if has_row_labels else "index", column.heading)
    return Cells.of(columns, places, has_row_labels=has_row_labels)


def _declared(values: Any, name: str) -> Column:
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_date(kind):
        kind = pa.timestamp("us")
    elif pa.types.is_decimal(kind) and not kind.scale:
        return Column(values.cast(pa.string()), heading=name)  # which may be too long for float64
    elif pa.types.is_decimal(kind):
        values, kind = values.cast(pa.string()), pa.float64()
    elif pa.types.is_string_view(kind) or pa.types.is_null(kind):
        kind = pa.string()
    elif not (pa.types.is_primitive(kind) or kind in (pa.string(), pa.large_string())) or pa.types.is_time(kind):
        values = pa.array([as_text(value) or None for value in values.to_pylist()], pa.string())
        kind = pa.string()
    return Column(values.cast(kind), Declared.EXACT, name)


def read_json(file: Path, reading: Reading) -> Cells:
    """An array of rows or an object of columns; or JSON Lines, an object on each line."""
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
    table = pd.DataFrame(rows, dtype=object)
    columns = [column_of(values.tolist(), str(name), Declared.NOTHING, reading) for name, values in table.items()]
    cells = Cells.of(columns, pd.RangeIndex(len(table), name="row") if places is None else places)
    cells.notes += source.notes
    return cells


def _record(file: Path, line: int, content: str) -> dict[str, Any]:
    try:
        return {**json.loads(content)}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file}, line {line}: not one JSON object, as each line of JSON Lines must be.") from error


def column_of(values: Sequence[Any], heading: str, of_text: Declared, reading: Reading) -> Column:
    """From cells that each have a type. Among text, a number is written so that it can be read only one way."""
    values = [None if value == "" or value != value else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return Column(pa.array(values), Declared.EXACT, heading)
    if float in kinds and kinds <= {int, float}:
        return Column(pa.array(np.array(values, float), from_pandas=True), heading=heading)
    texts = [as_text(value) or None for value in values]
    if float in kinds:
        shown = certain_marks(bare(pd.Series([value for value in values if isinstance(value, str)], dtype=str)))
        mark = reading.decimal_mark or ("," if shown == {","} else ".")
        for row in (row for row, value in enumerate(values) if isinstance(value, float)):
            texts[row] = re.sub(r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\g<1>0", as_text(values[row])).replace(".", mark)
    return Column(pa.array(texts, pa.large_string()), of_text if kinds == {str} else Declared.NOTHING, heading)


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_BELOW:
        return str(int(value))
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)
