"""What a guess at a column's type is given, and what it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import pandas as pd

from torchbayes.data.cells import Column
from torchbayes.data.census import Census
from torchbayes.data.notes import Note, notes_on, quoted
from torchbayes.data.numbers import bare, looks_numeric
from torchbayes.data.options import Reading, as_names

AS_WRITTEN = "data.categories keeps a column as written."
AS_NUMBERS = "data.numbers reads a column as numbers or dates."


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
