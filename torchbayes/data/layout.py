"""Long delimited text at the speed of Arrow's parser. The top of the file, read the careful way, says how."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from mmap import mmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from torchbayes.core.errors import InputError
from torchbayes.data.columns import ALWAYS_MISSING, decimal_marks
from torchbayes.data.delimited import read_grid, read_rows
from torchbayes.data.files import NoRowsError
from torchbayes.data.header import below_header, without_totals
from torchbayes.data.options import LONGEST_CELL, Reading
from torchbayes.data.records import count_lines, line_end, line_ends
from torchbayes.data.text import as_text

TOP_BYTES, TOP_ROWS = 1_000_000, 400
# Whole numbers go by way of float64 too, so only those short enough to stay exact.
PLAIN_NUMBER = r"-?\d{1,12}(\.\d*)?([eE][+-]?\d+)?"


@dataclass(frozen=True)
class Layout:
    file: Path
    delimiter: str
    line_end: bytes
    width: int  # cells in a row
    needed: int  # of them; the others may be left off
    names: dict[int, str]  # of the columns that hold data, by position
    empty: list[int]  # columns that have neither a name nor a value at the top
    numeric: list[int]  # columns of plain numbers at the top
    labels: frozenset[str]  # the first column's cells at the top
    first_line: int  # of the data
    offset: int  # in bytes

    @classmethod
    def of(cls, file: Path, top: bytes, reading: Reading) -> "Layout":
        """`top` is the start of the file, with a few whole rows or more."""
        end = line_end(top)
        ends, of_rows = line_ends(top, end)
        if len(ends := ends[of_rows] if of_rows[:TOP_ROWS].sum() > 2 else ends) > TOP_ROWS:
            top = top[: ends[TOP_ROWS] + 1]
        grid = read_grid(file, as_text(file, top))
        kept, names = below_header(grid, reading.header)
        if kept.empty:
            raise NoRowsError(f"{file} has a header but no rows.")
        numeric: list[Any] = []
        if not (reading.missing or reading.categories or "," in decimal_marks(kept, reading)):
            cells = pd.Series(kept.to_numpy().ravel(), dtype=str)
            gaps, plain = (
                each.to_numpy().reshape(kept.shape)
                for each in (cells.isin(ALWAYS_MISSING), cells.str.fullmatch(PLAIN_NUMBER))
            )
            numeric = kept.columns[np.flatnonzero(plain.any(0) & (gaps | plain).all(0))].tolist()
        first_line = int(kept.index[0])
        return cls(
            file,
            grid.attrs["delimiter"],
            end,
            grid.shape[1],
            int(np.flatnonzero(grid.iloc[0] != "")[-1]) + 1,
            dict(zip(map(int, kept.columns), names, strict=True)),
            np.flatnonzero((grid == "").all()).tolist(),
            numeric,
            frozenset(kept.iloc[:, 0]),
            first_line,
            max((found.end() for found in islice(re.finditer(rb"\r\n?|\n", top), first_line - 1)), default=0),
        )

    def cells(self, raw: bytes, first_line: int, numeric: Collection[int], *, last: bool) -> pd.DataFrame:
        """Any run of whole rows. Only columns in `numeric` may come back as numbers."""
        grid = self.by_arrow(raw, 0, first_line, numeric)
        if grid is None:
            text = as_text(self.file, raw, first_line)
            if (plain := text.encode()) != raw:
                grid = self.by_arrow(plain, 0, first_line, numeric, b"\n")
            if grid is None:
                grid = read_rows(self.file, text, self.delimiter, self.width, self.needed, first_line)
        if stray := self.stray_cell(grid):
            raise InputError(
                f"{self.file}, line {stray[0]}: cell {stray[1] + 1} has a value, but its column has no name and is "
                "empty at the top of the file. Give the file a header that names it."
            )
        return self.named(grid, last=last)

    def named(self, grid: pd.DataFrame, *, last: bool) -> pd.DataFrame:
        table = grid[list(self.names)]
        table = without_totals(table, self.labels) if last and len(table) else table
        table.attrs["delimiter"] = self.delimiter
        return table.set_axis(list(self.names.values()), axis=1)

    def stray_cell(self, grid: pd.DataFrame) -> tuple[int, int] | None:
        """The line and column of a value in a column that the top showed to be empty."""
        filled = ((~_blank(grid[column]), column) for column in self.empty)
        return next(((int(cells.index[cells][0]), column) for cells, column in filled if cells.any()), None)

    def by_arrow(
        self, raw: bytes | mmap, offset: int, first_line: int, numeric: Collection[int], end: bytes | None = None
    ) -> pd.DataFrame | None:
        """All cells from `offset` on, indexed by line; None if Arrow would not read them as the careful way does."""
        quoted = raw.find(b'"', offset) >= 0
        if self.delimiter == " " or raw.find(b"\0") >= 0 or raw[-1:] == b"\x1a":
            return None
        spaced = quoted and raw.find(b" ", offset) >= 0 and raw.find(f'{self.delimiter} "'.encode(), offset) >= 0
        if spaced or (quoted and self.delimiter == "\t"):
            return None
        body = memoryview(raw)[offset:]
        texts = {str(position): pa.large_string() for position in range(self.width)}
        numbers = {str(position): pa.float64() for position in self.numeric if position in numeric}
        lines = count_lines(body, end := end or self.line_end)
        # Allowing for cells of several lines halves the speed, so it is tried second.
        for types, joined in product([texts | numbers, texts][not numbers :], [False, True][: 1 + quoted]):
            with suppress(pa.ArrowException):
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(pa.py_buffer(body)),
                    pyarrow.csv.ReadOptions(column_names=list(texts), block_size=2 * LONGEST_CELL),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.delimiter, newlines_in_values=joined, ignore_empty_lines=False
                    ),
                    pyarrow.csv.ConvertOptions(column_types=types, null_values=ALWAYS_MISSING),
                )
                if len(table) == lines or joined or not quoted:
                    break
        else:
            return None
        if (starts := _first_lines(body, end, lines, len(table))) is None:
            return None
        grid = table.to_pandas(split_blocks=True).set_axis(range(self.width), axis=1)
        grid.index = (starts + first_line).rename("line")
        skipped = np.flatnonzero(_blank(grid[0]) | (grid[0].dtype.kind != "f" and grid[0].str.startswith("#")))
        for column in range(1, self.width):
            if not len(skipped := skipped[_blank(grid[column].iloc[skipped])]):
                break
        return grid.drop(index=grid.index[skipped]) if len(skipped) else grid


def _first_lines(body: memoryview, end: bytes, lines: int, rows: int) -> "pd.Index[int] | None":
    """The line on which each row begins, from 0; None if that cannot be told, or a quote is never closed."""
    if lines == rows:
        return pd.RangeIndex(rows)
    of_rows = line_ends(body, end)[1]
    starts = np.r_[0, np.flatnonzero(of_rows) + 1]
    starts = starts[starts < lines]
    return pd.Index(starts, dtype=int) if len(starts) == rows and of_rows[-1:].all() else None


def _blank(column: "pd.Series[str]") -> "pd.Series[bool]":
    return column.isna() if column.dtype.kind == "f" else column == ""
