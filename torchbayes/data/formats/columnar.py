"""Files whose columns have types: Parquet, Arrow and Stata's."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet

from torchbayes.data.cells import Cells, Column, Declared
from torchbayes.data.files import COMPRESSED, contents
from torchbayes.data.formats.rows import MOST_CHUNK_ROWS, as_text
from torchbayes.data.options import Reading, notes_on, quoted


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
        # With a buffer, no row group is held whole. Spark's times in nanoseconds would wrap around after 2262.
        return pyarrow.parquet.ParquetFile(
            source, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )


def declared_orders(file: Path) -> dict[str, list[Any]]:
    """The levels of each ordered categorical, if this is one file of Parquet or Feather."""
    kind = {".parquet": "parquet", ".feather": "feather", ".arrow": "feather"}.get(file.suffix.lower())
    if kind and file.is_file():
        with suppress(pa.ArrowInvalid):  # a stream of Arrow's is no dataset
            source = pyarrow.dataset.dataset(file, format=kind)
            table = source.to_table([field.name for field in source.schema if getattr(field.type, "ordered", False)])
            return {name: table[name].combine_chunks().dictionary.to_pylist() for name in table.column_names}
    return {}


def read_feather(file: Path, reading: Reading) -> Cells:
    source = contents(file)
    is_file = source.read(4) in (b"ARRO", b"FEA1")
    source.seek(0)
    return arrow_cells(pyarrow.feather.read_table(source) if is_file else pa.ipc.open_stream(source).read_all())


def arrow_cells(table: Any, start: int = 0) -> Cells:
    """The index that pandas saved comes first, and is left out only if it is unnamed and counts the rows."""
    table.validate(full=True)  # Arrow takes a file's buffers on trust
    places = pd.RangeIndex(start, start + len(table), name="row")
    columns = [_declared(values, field) for field, values in zip(table.schema, table.columns, strict=True)]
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


def _period_starts(values: Any, field: Any) -> Any:
    """pandas stores periods as their numbers. Arrow knows that type only once pandas has written one."""
    tags = field.metadata or {}
    if tags.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(tags[b"ARROW:extension:metadata"])["freq"]
    elif getattr(field.type, "extension_name", "") == "pandas.period":
        frequency = field.type.freq
    else:
        return values
    ordinals = values.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())


def _declared(values: Any, field: Any) -> Column:
    name, values = field.name, _period_starts(values, field)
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


def read_stata(file: Path, reading: Reading) -> Cells:
    """A column becomes its labels only if each of its values has one."""
    reader: Any
    with pd.read_stata(contents(file), iterator=True, convert_categoricals=False) as reader:
        table, label_sets = reader.read(), reader.value_labels()
        set_names = reader._lbllist  # pandas has no public way from a column to its set
    partly, merged = [], []
    for name, set_name in zip(table.columns, set_names, strict=True):
        labels: dict[Any, str] = label_sets.get(set_name, {})
        used = [labels.get(value) for value in table[name].dropna().unique()] if labels else []
        if any(used) and None in used:
            partly.append(f"column {quoted(name)}")
        elif any(used):
            table[name] = table[name].map(labels)
            merged += [f"column {quoted(name)}"] if len(set(used)) < len(used) else []
    cells = arrow_cells(pa.table(table.replace("", None)))  # in Stata, empty text is missing
    cells.notes += notes_on(partly, "Kept the numbers, since only some values have a label")
    cells.notes += notes_on(merged, "Merged values that have the same label")
    return cells
