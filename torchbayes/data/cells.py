"""Rows as their file holds them, before each column is given a type."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbayes.data.options import Note, notes_on, quoted

ALWAYS_MISSING = ["", "?", "#N/A", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>"]
EXACT_BELOW = 2**53  # float64 holds every whole number below this
ROW_LABELS = ""  # the name of a column that only numbers or names the rows


class Declared(Enum):
    """What the file says of a column, beyond its Arrow type."""

    NOTHING = auto()  # text may be numbers or dates
    DECIMALS = auto()  # nothing, but the text was so plainly numbers that it was parsed at once
    TEXT = auto()  # it is text, but was typed by hand
    EXACT = auto()  # each value is what it is
    PER_CENT = auto()  # fractions that a workbook shows as per cents


class CellError(Exception):
    """A cell's text, and what is wrong with it. Whoever holds the rows names the place."""


@dataclass
class Column:
    values: Any  # an Arrow array, null where a cell is empty
    declared: Declared = Declared.NOTHING
    heading: str = ""  # as written

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.values.type) or pa.types.is_large_string(self.values.type)

    @property
    def texts(self) -> Any:
        if self.is_text:
            return self.values
        if pa.types.is_integer(self.values.type) or pa.types.is_floating(self.values.type):
            return pc.if_else(pc.is_null(self.values, nan_is_null=True), None, self.values).cast(pa.string())
        return pa.array(self.values.to_pandas().astype(str))

    @cached_property
    def plain(self) -> Any:
        """As int64 or float64, if Arrow's own cast reads every cell and loses no digit or leading zero. Else None."""
        numbers = self.values
        if self.is_text:
            numbers = _cast(self.values)
            if numbers is None:
                numbers = _cast(pc.if_else(pc.is_in(self.values, pa.array([*ALWAYS_MISSING, "NA"])), None, self.values))
        if numbers is None or not (pa.types.is_integer(numbers.type) or pa.types.is_floating(numbers.type)):
            return None
        array = np.asarray(numbers)
        if ((array >= EXACT_BELOW) | (array <= -EXACT_BELOW)).any():
            return None
        return numbers.cast(pa.int64() if pa.types.is_integer(numbers.type) else pa.float64())

    def each_distinct(self, read: Callable[["pd.Series[str]"], Any]) -> Any:
        """`read` gets each different text once, in the order of the file, and gives an Arrow array."""
        texts = self.texts
        distinct = pc.unique(texts).drop_null()
        return read(pd.Series(distinct, dtype=str)).take(pc.index_in(texts, distinct))


def _cast(texts: Any) -> Any:
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            texts[:50].cast(kind)  # Arrow goes on after a cell that fails, and slowly
            numbers = texts.cast(kind)
            zeros = texts.filter(pc.starts_with(texts, "0")) if kind == pa.int64() else texts[:0]
            return None if pc.any(pc.not_equal(zeros, "0")).as_py() else numbers
    return None


@dataclass
class Cells:
    columns: dict[str, Column]
    places: "pd.Index[Any]"  # named "line", "row" or "file", or two of these
    notes: list[Note] = field(default_factory=list)  # a file's come with its last rows

    @classmethod
    def of(cls, columns: Sequence[Column], places: "pd.Index[Any]", *, has_row_labels: bool = False) -> "Cells":
        """The row labels, if any, are the first column."""
        named = columns[1:] if has_row_labels else columns
        names = distinct_names(column.heading for column in named)
        renamed = (name for name, column in zip(names, named, strict=True) if name.startswith(f"{column.heading} ("))
        notes = notes_on(map(quoted, renamed), "Numbered the names that repeat", warns=False)
        if has_row_labels:
            notes.append(Note("Left out the unnamed first column, which labels the rows", "data.tidy=false keeps it."))
            names = [ROW_LABELS, *names]
        return cls(dict(zip(names, columns, strict=True)), places, notes)

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Any) -> "Cells":
        """A copy of a slice, or of the rows at these positions."""
        rows = np.arange(len(self))[rows]
        columns = {name: replace(column, values=column.values.take(rows)) for name, column in self.columns.items()}
        places = self.places[rows]
        return Cells(columns, places.remove_unused_levels() if isinstance(places, pd.MultiIndex) else places)

    def as_written(self) -> pd.DataFrame:
        table = pa.table(
            [column.values for column in self.columns.values()], [column.heading for column in self.columns.values()]
        )
        nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # or a gap would round them
        return table.to_pandas(types_mapper=nullable.get).set_axis(self.places)


def distinct_names(given: Iterable[object]) -> list[str]:
    """A repeated name becomes "name (2)", and an empty one its position."""
    seen: Counter[str] = Counter()
    names = []
    for position, raw in enumerate(given):
        name = base = " ".join(str(raw).split()) or str(position)
        while seen[name]:
            seen[base] += 1
            name = f"{base} ({seen[base]})"
        seen[name] += 1
        names.append(name)
    return names
