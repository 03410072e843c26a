"""The types that a stream's first rows show, held to in all its other rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.data.columns import DATE, NUMBER, TEXT, decimal_marks, kind_of, plain_texts, typed
from torchbayes.data.dates import day_comes_first
from torchbayes.data.options import Reading


@dataclass(frozen=True)
class Schema:
    file: Path
    reading: Reading
    marks: set[str]  # the decimal marks that the file may use
    kinds: dict[str, str | None]  # None for a column that has been empty so far
    dayfirst: dict[str, bool | None] = field(default_factory=dict)  # of each column of dates

    @classmethod
    def of(cls, head: pd.DataFrame, file: Path, reading: Reading) -> "Schema":
        unknown = cls(file, reading, decimal_marks(head, reading), dict.fromkeys(head.columns))
        return unknown.shown(head[name] for name in head.columns)

    def shown(self, examples: Iterable["pd.Series[Any]"]) -> "Schema":
        """With the types that these cells of some columns show."""
        kinds, dayfirst = dict(self.kinds), dict(self.dayfirst)
        for cells in examples:
            name = str(cells.name)
            kinds[name] = kind_of(typed(cells, self.file, self.marks, self.reading))
            if kinds[name] == DATE and cells.dtype.kind != "M" and self.reading.dayfirst is None:
                dayfirst[name] = day_comes_first(plain_texts(cells, self.reading).dropna())
        return replace(self, kinds=kinds, dayfirst=dayfirst)

    def of_kind(self, kind: str | None) -> list[str]:
        return [name for name, own in self.kinds.items() if own == kind]

    def typed(self, cells: pd.DataFrame) -> pd.DataFrame:
        # Numbers that are parsed already are checked as one matrix, since pandas takes its time over each column.
        parsed = set() if self.reading.missing else set(cells.columns[cells.dtypes == np.float64])
        plain = [name for name in self.of_kind(NUMBER) if name in parsed]
        if np.isinf(matrix := cells[plain].to_numpy(np.float64)).any():
            plain, matrix = [], matrix[:, :0]
        done = set(plain)
        others = {name: self._column(cells[name], name) for name in self.kinds if name not in done}
        parts = pd.DataFrame(matrix, cells.index, plain, copy=False), pd.DataFrame(others, cells.index, copy=False)
        return pd.concat(parts, axis=1)[list(self.kinds)]

    def _column(self, cells: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
        if (kind := self.kinds[name]) == TEXT:
            return plain_texts(cells, self.reading)
        reading = replace(self.reading, dayfirst=self.dayfirst[name]) if name in self.dayfirst else self.reading
        return typed(cells, self.file, self.marks, reading, kind)
