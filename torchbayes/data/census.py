"""What one pass over a column finds out, in bounded memory, and so what a guess at its type is given."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbayes.core.sampling import sample_rows
from torchbayes.data.cells import Column, Declared
from torchbayes.data.numbers import bare, looks_numeric
from torchbayes.data.options import Note, Reading, as_names, notes_on, quoted

# Texts are counted until there are more different ones than this, or they are longer in all.
MOST_COUNTED, MOST_CHARACTERS = 100_000, 10_000_000
# Plain numbers are counted only until there are this many, since more would tell nothing.
ENOUGH_NUMBERS = 20
GLIMPSE = 100  # cells that stand for a chunk
CERTAIN_POINT = r"^-?(0\.\d+|\d*\.(\d\d?|\d{4,})|\d{4,}\.\d+)$"  # unlike that of 1.234
AS_WRITTEN = "data.categories keeps a column as written."
AS_NUMBERS = "data.numbers reads a column as numbers or dates."


@dataclass
class Census:
    is_exact: bool = False  # whether even numbers are all counted, since they may be labels
    counts: Counter[str] = field(default_factory=Counter)
    uncounted: int = 0  # plain numbers, or times that the file declares
    gaps: int = 0
    is_cut: bool = False  # there are more texts than `counts` has
    is_plain: bool = True  # all are numbers that can be read only one way
    has_point: bool = False
    lacks_text: bool = False  # some of it was handed on only as numbers
    types: set[Any] = field(default_factory=set)  # Arrow's, of the chunks that have values
    declared: Declared = Declared.NOTHING

    def add(self, column: Column) -> Column:
        """Count one chunk of the column. Returns it, as numbers if its text need not be kept."""
        values = column.values
        self.gaps += values.null_count
        if values.null_count == len(values):
            return column
        was_text = column.declared == Declared.DECIMALS
        self.types.add(pa.string() if column.is_text or was_text else values.type)
        self.declared = Declared.NOTHING if was_text else column.declared
        self.lacks_text |= was_text
        is_plain = self._is_plain(column)
        self.is_plain &= is_plain
        if self.is_exact or not (is_plain or pa.types.is_timestamp(values.type)):
            self._count(column.texts)
            return column
        if is_plain and len(self.counts) <= ENOUGH_NUMBERS:
            self._count(Column(values[:GLIMPSE]).texts)
            if len(self.counts) <= ENOUGH_NUMBERS or len(values) <= GLIMPSE:
                self._count(Column(values[GLIMPSE:]).texts)
                return column
            start = GLIMPSE
        else:
            start = 0
        read = (column.plain if is_plain else values)[start:]
        self.uncounted += len(read) - read.null_count
        if read.null_count > values[start:].null_count:  # cells like NA
            self._count(values[start:].filter(read.is_null()))
        self.lacks_text |= column.is_text
        return replace(column, values=column.plain) if column.is_text else column

    def merge(self, other: "Census") -> "Census":
        self.counts.update(other.counts)
        self.uncounted = self.uncounted + other.uncounted
        self.gaps = self.gaps + other.gaps
        self.is_cut |= other.is_cut or len(self.counts) > MOST_COUNTED
        self.is_plain = self.is_plain and other.is_plain
        self.has_point = self.has_point or other.has_point
        self.declared = other.declared if other.types else self.declared
        self.lacks_text |= other.lacks_text
        self.types |= other.types
        return self

    def _is_plain(self, column: Column) -> bool:
        if (column.is_text and column.declared in (Declared.TEXT, Declared.EXACT)) or column.plain is None:
            return False
        if pa.types.is_integer(column.plain.type):
            return True
        if not self.has_point:
            found = pc.match_substring_regex(Column(column.values[: 10 * GLIMPSE]).texts, CERTAIN_POINT)
            self.has_point = not column.is_text or bool(pc.any(found).as_py())
        return self.has_point

    def _count(self, texts: Any) -> None:
        found = _sample(texts, GLIMPSE if self.is_cut else len(texts)).drop_null().value_counts()
        found = _sample(found, MOST_COUNTED + 1)
        self.counts.update(dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True)))
        self.is_cut = self.is_cut or len(self.counts) > MOST_COUNTED or sum(map(len, self.counts)) > MOST_CHARACTERS


def _sample(values: Any, most: int) -> Any:
    return values.take(sample_rows(len(values), most).numpy()) if len(values) > most else values


def are_decimals(texts: Any) -> bool:
    """Whether these first cells of a column are many different numbers that can be read only one way."""
    census = Census()
    census.add(Column(texts))
    return census.is_plain and census.has_point and len(census.counts) > ENOUGH_NUMBERS and "NA" not in census.counts


class Format(Protocol):
    def read(self, column: Column) -> Any:
        """An Arrow array. A cell that does not fit is a `CellError`."""


@dataclass
class Surveyed:
    name: str
    census: Census
    reading: Reading
    file_marks: Callable[[], set[str]]  # the decimal marks that the file may use
    learnt: Mapping[str, str]  # the parse options of this column in a model's training file
    options: dict[str, str] = field(default_factory=dict)  # parse options: decimal mark, unit, order of a date's parts
    notes: list[Note] = field(default_factory=list)

    @property
    def missing(self) -> tuple[str, ...]:
        return tuple(as_names(self.reading.missing))

    @cached_property
    def cells(self) -> "pd.Series[str]":
        """Each different one, without those that are missing among numbers. The index has their counts."""
        cells = pd.Series(list(self.census.counts), list(self.census.counts.values()), dtype=str).str.strip()
        return cells[bare(cells).notna().to_numpy() & ~cells.isin(self.missing).to_numpy()]

    @cached_property
    def is_number(self) -> Any:
        return looks_numeric(self.cells).to_numpy()

    def are_rare(self, strays: Any) -> bool:
        rows = sum(self.cells.index) + self.census.uncounted
        return sum(self.cells.index[strays]) <= (max(1, rows // 200) if rows >= 8 else 0)

    def tell(self, what: str, advice: str, cells: Sequence[str] = ("",), *, warns: bool = True) -> None:
        column = f"column {quoted(self.name)}"
        places = (f"{quoted(cell)} in {column}" if cell else column for cell in cells)
        self.notes += notes_on(places, what, advice, warns=warns)


Guess = Callable[[Surveyed], Format | None]
