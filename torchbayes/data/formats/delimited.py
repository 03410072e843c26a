"""A file of delimited text -> chunks of cells, a block at a time by Arrow's parser.

We cut the blocks ourselves: Arrow's block reader gives no line numbers, and takes a quote that is never closed for one
long cell. Python's slower parser takes ragged rows, and files in which spaces separate cells or stand before a quote.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.data.cells import Cells, Column, Declared
from torchbayes.data.census import are_decimals
from torchbayes.data.files import TextFile
from torchbayes.data.formats.header import Row, find_header, is_ragged_comment, top_rows
from torchbayes.data.formats.rows import DataRows, grid_of
from torchbayes.data.numbers import looks_numeric
from torchbayes.data.options import Note, Reading, notes_on, require_shape

SAMPLE_ROWS, LONGEST_CELL = 200, 1_000_000
QUOTED = r'^"((?:[^"]|"")*)"$'

QUICK_BYTES = 2_000_000  # a smaller file gains nothing by a look at its first rows
MOST_THREADS = 4  # more would only wait for the rest of the work
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    width: int  # cells in a row
    quotes: bool = True  # whether a quote can hold delimiters and line ends
    is_padded: bool = False  # with a space after each delimiter
    is_spaced: bool = False  # in a way that Arrow cannot follow: in runs, or before a quote

    def rows(self, file: Path, lines: Iterable[str], first_line: int = 1) -> Iterator[Row]:
        """By Python's parser, which takes the rows that Arrow's does not."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True)
        line = first_line
        try:
            for cells in reader:
                yield line, cells if self.quotes else [_unquoted(cell) for cell in cells]
                line = first_line + reader.line_num
        except csv.Error as error:
            raise too_long(file, line) from error


def lines_of(text: str) -> Iterator[str]:
    """Unlike `splitlines`, at line feeds only and as they are asked for."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def too_long(file: Path, line: int) -> InputError:
    return InputError(f"{file}, line {line}: a cell of more than {LONGEST_CELL:,} characters, or a stray double quote.")


def find_dialect(file: Path, top: str) -> Dialect:
    filled = (line for line in lines_of(top) if line.strip() and not line.startswith("# "))
    lines = list(islice(filled, 5 * SAMPLE_ROWS))
    delimiter, width = _delimiter(file, lines)
    if delimiter == "\t":
        # In such text a quote is often a mere character. It is more if rows span lines, or all quotes pair off.
        widths = [line.count("\t") + 1 for line in lines]
        opened = re.findall(r'(?m)(?:^|(?<=\t))"[^\t\n]*', "".join(lines))
        pair_off = bool(opened) and all(re.fullmatch(QUOTED, cell) for cell in opened)
        return Dialect("\t", width, quotes=pair_off or set(dropwhile(width.__ne__, widths)) != {width})
    unquoted = re.sub(rf'(?m)(?:^|(?<=[{delimiter}]))"(?:[^"]++|"")*+"', "x", "".join(lines))
    is_padded = width > 1 and not re.search(rf"[{delimiter}][^ \n]", unquoted)
    is_spaced = delimiter == " " or bool(re.search(rf'[{delimiter}] +"', unquoted))
    return Dialect(delimiter, width, is_padded=is_padded, is_spaced=is_spaced)


def _delimiter(file: Path, lines: list[str]) -> tuple[str, int]:
    """The delimiter that cuts most of the first rows into the same number of cells, and that number."""
    best, best_share = (",", 1), 0.5
    # In order of trust: a file that splits evenly on both semicolons and commas has decimal commas.
    for delimiter in ("\t", ";", "|", ",", " "):
        widths = []
        try:
            for _, cells in islice(Dialect(delimiter, 0, quotes=delimiter != "\t").rows(file, lines), SAMPLE_ROWS):
                widths.append(len(cells))
        except InputError:  # a long cell, for which another delimiter may be to blame
            pass
        if counts := Counter(width for width in widths if width > 1):
            width = max(counts, key=lambda width: (counts[width], width))
            # Lines before the first full one may be a title, so they count neither way.
            start = min(next(index for index, each in enumerate(widths) if each >= width), len(widths) // 2, 5)
            share = counts[width] / (len(widths) - start) - 0.15 * (start > 0)
            # A space is common inside cells, so it counts only if nothing else does and the rows agree.
            if share > best_share and (delimiter != " " or (best[1] == 1 and share > 0.8 and _is_aligned(lines))):
                best = delimiter, width
                best_share = share + 0.1 * (share < 1)
    has_decimal_commas = all(re.fullmatch(r"[+-]?\d+(,\d+)?", line.strip()) for line in lines[1:])
    return (";", 1) if best == (",", 2) and "," not in lines[0] and has_decimal_commas else best


def _is_aligned(lines: list[str]) -> bool:
    """Whether spaces separate columns. They do not in one column of dates with times, or of phrases."""
    if re.fullmatch(r"[\d/.-]+ \d\d?:[\d:.+]+( [AP]M)?", lines[-1].strip()):
        return lines[0].lower().split() == ["date", "time"]
    return len(lines[0].split()) > 1 or all(re.fullmatch(r"[-+\d.,eE\s]+", line) for line in lines[-2:])


def _unquoted(cell: str) -> str:
    return whole[1].replace('""', '"') if (whole := re.fullmatch(QUOTED, cell)) else cell


class ParsedRows(NamedTuple):
    """Its lines are counted from 0."""

    columns: list[Any]  # of the rows that have as many cells as they should
    lines: NDArray[np.int64]  # on which those begin
    is_joined: NDArray[np.bool_]  # whether a quoted cell of theirs holds what look like whole rows
    ragged: dict[int, str]  # the other rows, by line

    @property
    def last_line(self) -> int:
        """On which the last row begins."""
        return int(max([*self.lines[-1:], *self.ragged]))

    @property
    def ends_blank(self) -> bool:
        return self.last_line not in self.ragged and not any(cells[-1].is_valid for cells in self.columns)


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


def parse_block(dialect: Dialect, decimals: Collection[int], text: str) -> ParsedRows:
    """All columns are text, but for `decimals` if they hold only numbers and no row is ragged."""
    source = pa.py_buffer(text.encode(errors="replace"))
    table = None
    ragged = list[Any]()
    with suppress(pa.ArrowInvalid):
        table, ragged = _parsed(dialect, source, decimals)
    if table is None or (ragged and decimals):
        table, ragged = _parsed(dialect, source, ())
    is_ragged = np.zeros(len(table) + len(ragged), bool)
    is_ragged[[row.number - 1 for row in ragged]] = True
    breaks, is_joined = _line_breaks(dialect, table)
    spans = np.ones(len(is_ragged), np.int64)
    spans[is_ragged] += np.array([row.text.count("\n") for row in ragged], np.int64)
    spans[~is_ragged] += breaks
    lines = spans.cumsum() - spans
    by_line = dict(zip(lines[is_ragged].tolist(), (row.text for row in ragged), strict=True))
    return ParsedRows([_plain(dialect, cells) for cells in table.columns], lines[~is_ragged], is_joined, by_line)


def _parsed(dialect: Dialect, source: Any, decimals: Collection[int]) -> tuple[Any, list[Any]]:
    """Arrow hands back the rows that have too few or too many cells, and numbers them if it has one thread."""
    types = {str(position): pa.float64() if position in decimals else pa.string() for position in range(dialect.width)}
    ragged = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        source,
        pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False, block_size=source.size),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char='"' if dialect.quotes else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False),
    )
    return table, ragged


def _line_breaks(dialect: Dialect, table: Any) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Within the cells of each row, and whether such a cell has just the delimiters of that many rows."""
    breaks = np.zeros(len(table), np.int64)
    is_joined = np.zeros(len(table), bool)
    for cells in (cells for cells in table.columns if cells.type == pa.string()):
        characters = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in cells.chunks)
        if any(some.min(initial=255) <= ord("\n") for some in characters):  # far quicker than counting
            newlines = pc.count_substring(cells, "\n").fill_null(0).to_numpy()
            delimiters = pc.count_substring(cells, dialect.delimiter).fill_null(0).to_numpy()
            breaks += newlines
            is_joined |= (delimiters > 1) & (delimiters == newlines * (dialect.width - 1))
    return breaks, is_joined


def _plain(dialect: Dialect, cells: Any) -> Any:
    """Without what only the dialect put there."""
    if cells.type != pa.string():
        return cells
    if dialect.is_padded:
        return pc.utf8_ltrim(cells, " ")
    if dialect.quotes or not pc.any(pc.starts_with(cells, '"')).as_py():
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, QUOTED), inner, cells)


def ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order. Unlike a pool's `map`, it takes only a few items at a time."""
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[tuple[Item, Future[Result]]] = deque()
        for item in items:
            waiting.append((item, pool.submit(work, item)))
            if len(waiting) > threads:
                first, future = waiting.popleft()
                yield first, future.result()
        for item, future in waiting:
            yield item, future.result()
