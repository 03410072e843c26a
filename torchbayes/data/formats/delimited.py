"""A file of delimited text -> chunks of cells."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from torchbayes.core.errors import InputError
from torchbayes.data.cells import Cells, Column, Declared
from torchbayes.data.census import are_decimals
from torchbayes.data.formats.blocks import ParsedRows, parse_block
from torchbayes.data.formats.dialect import LONGEST_CELL, find_dialect, lines_of, too_long
from torchbayes.data.formats.header import Row, find_header, is_ragged_comment, top_rows
from torchbayes.data.formats.rows import DataRows, grid_of
from torchbayes.data.formats.text import TextFile
from torchbayes.data.formats.threads import ahead
from torchbayes.data.notes import Note, notes_on
from torchbayes.data.numbers import looks_numeric
from torchbayes.data.options import Reading, require_shape

QUICK_BYTES = 2_000_000  # a smaller file gains nothing by a look at its first rows
MOST_THREADS = 4  # more would only wait for the rest of the work


class DelimitedFile:
    def __init__(self, file: Path, reading: Reading) -> None:
        self.file, self.text = file, TextFile(file, reading)
        top = re.sub(r'\A"?(?i:sep)=.*', "", next(self.text.blocks(), ""))  # Excel's own hint
        self.dialect = dialect = find_dialect(file, top)
        self.delimiter = dialect.delimiter
        self.rows = 1 + top.count("\n") * self.text.size // max(len(top.encode(self.text.encoding, "replace")), 1)
        require_shape(file, 1, dialect.width)
        first = list(islice(dialect.rows(file, lines_of(top)), top_rows(dialect.width)))
        self.header = find_header(file, first, dialect.width, reading)
        self._reading = reading
        below = [row for row in first[:-1] if row[0] >= self.header.first_line]
        self._top = grid_of([row for row in below if len(row[1]) == dialect.width], dialect.width)
        self.names = list(self._cells(grid_of([], dialect.width)).columns)
        self._joined: dict[int, None] = {}

    def chunks(self, size: int, numeric: Collection[str]) -> Iterator[Cells]:
        grids = self._by_python if self.dialect.is_spaced else partial(self._by_arrow, self._decimals(numeric))
        for grid, notes in DataRows(grids, self.header, self._reading).chunks(size):
            cells = self._cells(grid)
            yield replace(cells, notes=[] if notes is None else self._notes() + notes + cells.notes)

    def _decimals(self, numeric: Collection[str]) -> set[int]:
        """The columns to parse straight to floats, which saves a third of the time. None if a header looks numeric."""
        positions = [position for name, position in zip(self.names, self.header.names, strict=True) if name in numeric]
        if self.text.size < QUICK_BYTES or looks_numeric(pd.Series([*chain(*self.header.repeats)], dtype=str)).any():
            return set()
        return {position for position in positions if are_decimals(self._top[position])}

    def _notes(self) -> list[Note]:
        lines = (f"line {line}" for line in self._joined)
        what, advice = "A quoted cell holds what look like whole rows", "If they are rows, remove the stray quote."
        return self.text.notes + notes_on(lines, what, advice)

    def _cells(self, grid: Any) -> Cells:
        columns = [
            Column(grid[position], Declared.NOTHING if grid[position].type == pa.string() else Declared.DECIMALS, name)
            for position, name in self.header.names.items()
        ]
        lines = pd.Index(grid["line"].to_numpy(), name="line")
        return Cells.of(columns, lines, has_row_labels=self.header.has_row_labels)

    def _blocks(self) -> Iterator[str]:
        """Blocks of text, from the first line of data to the last that is not empty. A blank line is added to each."""
        skipped, waiting = self.header.first_line - 1, ""
        for block in self.text.blocks():
            *above, block = block.split("\n", skipped)
            skipped -= len(above)
            if skipped:
                continue
            if body := block.rstrip("\n"):
                yield f"{waiting}{body}\n\n"
                waiting = block[len(body) + 1 :]
            else:
                waiting += block

    def _by_python(self) -> Iterator[Any]:
        lines = chain.from_iterable(lines_of(text[:-1]) for text in self._blocks())
        rows = pairwise(self.dialect.rows(self.file, chain(lines, ["\n"]), self.header.first_line))
        last: Row = (0, [])
        while some := list(islice(rows, 50 * top_rows(self.dialect.width))):
            yield grid_of([self._fitted(row) for row, _ in some], self.dialect.width)
            last = some[-1][1]
        if last[1]:
            raise self._open_quote(last[0])

    def _by_arrow(self, decimals: set[int]) -> Iterator[Any]:
        """Several blocks at once. A block may end inside a quoted cell; join it to the next block."""
        parse = partial(parse_block, self.dialect, decimals)
        line = self.header.first_line
        unfinished = ""
        for text, block in ahead(parse, self._blocks(), min(pa.cpu_count(), MOST_THREADS)):
            if unfinished:
                text = unfinished + text
                block = parse(text)
            yield self._without_last_row(block, line)
            unfinished = "" if block.ends_blank else text.split("\n", block.last_line)[-1][:-1]
            line += block.last_line
            if len(unfinished) > 4 * LONGEST_CELL:
                raise too_long(self.file, line)
        if unfinished:
            raise self._open_quote(line)

    def _without_last_row(self, block: ParsedRows, line: int) -> Any:
        last, width = block.last_line, self.dialect.width
        self._joined |= dict.fromkeys((line + block.lines[block.is_joined & (block.lines < last)]).tolist())
        grid = pa.table([*block.columns, line + block.lines], [*map(str, range(width)), "line"])
        grid = grid[: block.lines.searchsorted(last)]
        ragged = (self.dialect.rows(self.file, [text], line + at) for at, text in block.ragged.items() if at < last)
        rows = [self._fitted(next(one)) for one in ragged]
        return pa.concat_tables([grid, grid_of(rows, width)]).sort_by("line") if rows else grid

    def _fitted(self, row: Row) -> Row:
        """With as many cells as the others, if all that it lacks or adds is empty."""
        (line, cells), width = row, self.dialect.width
        if self.header.comment and is_ragged_comment(cells, width):
            cells = ["# comment"]
        elif "".join(cells[width:]).strip() or (len(cells) < self.header.needed and "".join(cells).strip(" \t`")):
            if any("\n" in cell for cell in cells):
                raise self._open_quote(line)
            raise InputError(f"{self.file}, line {line}: {len(cells)} cells, where the other rows have {width}.")
        return line, (cells + [""] * width)[:width]

    def _open_quote(self, line: int) -> InputError:
        return InputError(f"{self.file}, line {line}: a double quote opens here and runs on into the next rows.")
