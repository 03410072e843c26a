"""One block of delimited text -> its rows, by Arrow's parser."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from torchbayes.data.formats.dialect import QUOTED, Dialect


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
            own = pc.count_substring(cells, "\n").fill_null(0).to_numpy()
            delimiters = pc.count_substring(cells, dialect.delimiter).fill_null(0).to_numpy()
            breaks += own
            is_joined |= (delimiters > 1) & (delimiters == own * (dialect.width - 1))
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
