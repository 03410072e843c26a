"""Delimited text, parsed by Arrow a block at a time."""

import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchbayes.core.errors import InputError
from torchbayes.data.cells import Cells, Column
from torchbayes.data.dialect import QUOTED, find_dialect, too_long
from torchbayes.data.header import Row, find_header, is_ragged_comment, top_rows
from torchbayes.data.notes import Note, notes_on
from torchbayes.data.options import Reading, require_shape
from torchbayes.data.rows import DataRows, grid_of
from torchbayes.data.text import LONGEST_LINE, TextFile


class DelimitedFile:
    def __init__(self, file: Path, reading: Reading) -> None:
        self.file, self.text = file, TextFile(file, reading)
        top = re.sub(r'\A"?(?i:sep)=.*', "", next(self.text.blocks(), ""))  # Excel's own hint
        self.dialect = dialect = find_dialect(file, top)
        self.rows = 1 + top.count("\n") * self.text.size // max(len(top.encode(self.text.encoding, "replace")), 1)
        require_shape(file, 1, dialect.width)
        first = list(islice(dialect.rows(file, io.StringIO(top)), top_rows(dialect.width)))
        self.header = find_header(file, first, dialect.width, reading)
        self._data = DataRows(self._grids, self.header, reading)
        self.names = list(self._cells(grid_of([], dialect.width)).columns)
        self._joined: dict[int, None] = {}

    def chunks(self, size: int) -> Iterator[Cells]:
        for grid, notes in self._data.chunks(size):
            cells = self._cells(grid)
            yield replace(cells, notes=[] if notes is None else self._notes() + notes + cells.notes)

    def _notes(self) -> list[Note]:
        lines = (f"line {line}" for line in self._joined)
        what, advice = "A quoted cell holds what look like whole rows", "If they are rows, remove the stray quote."
        return self.text.notes + notes_on(lines, what, advice)

    def _cells(self, grid: Any) -> Cells:
        columns = [Column(grid[position], heading=name) for position, name in self.header.names.items()]
        lines = pd.Index(grid["line"].to_numpy(), name="line")
        return Cells.of(columns, lines, has_row_labels=self.header.has_row_labels)

    def _grids(self) -> Iterator[Any]:
        """The text is given one more line, a blank one. If that is no row, a quote was left open."""
        grids = self._by_python() if self.dialect.is_spaced else self._by_arrow()
        grid = next(grids)
        for following in grids:
            yield grid
            grid = following
        if any(cells[-1].is_valid for cells in grid.columns[:-1]):
            raise self._open_quote(grid["line"][-1].as_py())
        yield grid[:-1]

    def _blocks(self) -> Iterator[str]:
        """From the first line of data to the last that is not empty, and then one that is."""
        skipped, waiting = self.header.first_line - 1, ""
        for block in self.text.blocks():
            *above, block = block.split("\n", skipped)
            skipped -= len(above)
            if body := "" if skipped else block.rstrip("\n"):
                yield waiting + body + "\n"
                waiting = block[len(body) + 1 :]
            elif not skipped:
                waiting += block
        yield "\n"

    def _by_python(self) -> Iterator[Any]:
        lines = chain.from_iterable(map(io.StringIO, self._blocks()))
        rows = map(self._fitted, self.dialect.rows(self.file, lines, self.header.first_line))
        while some := list(islice(rows, 50 * top_rows(self.dialect.width))):
            yield grid_of(some, self.dialect.width)

    def _by_arrow(self) -> Iterator[Any]:
        """Arrow hands back the rows that have too few or too many cells, and numbers them if it has one thread."""
        names, ragged = [str(position) for position in range(self.dialect.width)], deque[Any]()
        done, line = 0, self.header.first_line

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        options = (
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=4 * LONGEST_LINE),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char='"' if self.dialect.quotes else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        try:
            for batch in pyarrow.csv.open_csv(_Utf8Stream(self._blocks()), *options):
                among = list[Any]()
                while ragged and ragged[0].number <= done + len(batch) + len(among):
                    among.append(ragged.popleft())
                is_ragged = np.zeros(len(batch) + len(among), bool)
                is_ragged[[row.number - done - 1 for row in among]] = True
                spans = np.ones(len(is_ragged), np.int64)
                spans[is_ragged] += np.array([row.text.count("\n") for row in among], np.int64)
                breaks, is_joined = self._line_breaks(batch)
                spans[~is_ragged] += breaks
                lines = line + spans.cumsum() - spans
                done, line = done + len(spans), line + int(spans.sum())
                self._joined |= dict.fromkeys(lines[~is_ragged][is_joined].tolist())
                grid = pa.table([*map(self._plain, batch.columns), lines[~is_ragged]], [*names, "line"])
                if among:
                    starts = zip(among, lines[is_ragged].tolist(), strict=True)
                    rows = [self._fitted(self._split(row.text, start)) for row, start in starts]
                    grid = pa.concat_tables([grid, grid_of(rows, len(names))]).sort_by("line")
                if len(grid):
                    yield grid
        except pa.ArrowInvalid as error:  # a row that spans more than two blocks
            raise too_long(self.file, line) from error
        if ragged:
            raise self._open_quote(line + len(ragged) - 1)

    def _line_breaks(self, batch: Any) -> tuple[Any, Any]:
        """Within the cells of each row, and whether such a cell has just the delimiters of that many rows."""
        breaks, is_joined = np.zeros(len(batch), np.int64), np.zeros(len(batch), bool)
        for cells in batch.columns:
            if cells.buffers()[2] and np.frombuffer(cells.buffers()[2], np.uint8).min(initial=255) <= ord("\n"):
                own, delimiters = (
                    pc.count_substring(cells, mark).fill_null(0).to_numpy() for mark in ("\n", self.dialect.delimiter)
                )
                breaks += own
                is_joined |= (delimiters > 1) & (delimiters == own * (self.dialect.width - 1))
        return breaks, is_joined

    def _plain(self, cells: Any) -> Any:
        """Without what only the dialect put there."""
        if self.dialect.is_padded:
            return pc.utf8_ltrim(cells, " ")
        if self.dialect.quotes or not pc.any(pc.starts_with(cells, '"')).as_py():
            return cells
        inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
        return pc.if_else(pc.match_substring_regex(cells, QUOTED), inner, cells)

    def _split(self, text: str, line: int) -> Row:
        return next(self.dialect.rows(self.file, [text], line))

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


class _Utf8Stream(io.RawIOBase):
    """Gives Arrow a block for each read."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return next(self._blocks, "").encode(errors="replace")
