"""The rows below a header without those that are not data, and cells that each have a type, as in a workbook."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet

from torchbayes.data.cells import EXACT_BELOW, Column, Declared
from torchbayes.data.formats.header import KEEP, Header, Row
from torchbayes.data.numbers import bare, certain_marks, either_way, looks_numeric
from torchbayes.data.options import Note, Reading, merged, notes_on

TOTAL = r"(?i:totals?|grand total|sum|gesamt|summe):?"
MOST_CHUNK_ROWS = 500_000  # each row costs some memory, however short it is


def column_of(values: Sequence[Any], heading: str, of_text: Declared, reading: Reading) -> Column:
    """From cells that each have a type. Among text, a number is written so that it can be read only one way."""
    values = [None if value == "" or value != value else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return Column(pa.array(values), Declared.EXACT, heading)
    if kinds == {timedelta}:
        return Column(pa.array(values), heading=heading)
    if float in kinds and kinds <= {int, float}:
        return Column(pa.array(np.array(values, float), from_pandas=True), heading=heading)
    texts = [as_text(value) or None for value in values]
    if float in kinds:
        shown = certain_marks(bare(pd.Series([value for value in values if isinstance(value, str)], dtype=str)))
        mark = reading.decimal_mark or ("," if shown == {","} else ".")
        for row in (row for row, value in enumerate(values) if isinstance(value, float)):
            texts[row] = re.sub(r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\g<1>0", as_text(values[row])).replace(".", mark)
    return Column(pa.array(texts, pa.large_string()), of_text if kinds == {str} else Declared.NOTHING, heading)


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_BELOW:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def grid_of(rows: list[Row], width: int) -> Any:
    cells = {str(index): pa.array([row[index] or None for _, row in rows], pa.string()) for index in range(width)}
    return pa.table(cells | {"line": pa.array([line for line, _ in rows], pa.int64())})


class DataRows:
    def __init__(self, grids: Callable[[], Iterable[Any]], header: Header, reading: Reading) -> None:
        self.grids, self.header, self.tidy = grids, header, reading.tidy
        has_gaps = (reading.keeps_gaps or len(header.names) == 1) and not header.is_double_spaced
        self.keeps_gaps = has_gaps or not reading.tidy

    def chunks(self, size: int) -> Iterator[tuple[Any, list[Note] | None]]:
        """Grids of about `size` bytes. Only the last, which may be empty, comes with notes: those on all."""
        notes, rest = self.header.notes, None
        for grid in self.grids():
            grid, left_out = self._cleaned(grid)
            if rest is not None and rest.schema != grid.schema:
                yield rest, None
                rest = None
            notes = merged(notes + left_out)
            rest = grid if rest is None else pa.concat_tables([rest, grid])
            step = min(max(size * len(rest) // max(rest.nbytes, 1), 1), MOST_CHUNK_ROWS)
            while len(rest) > step:
                yield rest[:step], None
                rest = rest[step:]
        if rest is None:
            rest = grid_of([], max(self.header.names) + 1)
        if len(rest) and self.tidy and self._is_totals(rest[-1:].to_pylist()[0]):
            notes = notes + _on_lines(rest["line"][-1:], "Left out a row of totals", KEEP)
            rest = rest[:-1]
        yield rest, notes

    def _cleaned(self, grid: Any) -> tuple[Any, list[Note]]:
        blank = [""] * (grid.num_columns - 1)
        alone = _equal_rows(grid, blank, start=1)
        first = _trimmed(grid["0"].take(alone))
        found = {"a repeated header": [row for cells in self.header.repeats for row in _equal_rows(grid, cells)]}
        if self.tidy:
            pattern = f"^(```|{self.header.comment})" if self.header.comment else "^```"
            is_comment = pc.and_(pc.match_substring_regex(first, pattern), pc.not_equal(first, "#N/A"))
            found["a comment"] = alone[np.asarray(is_comment)].tolist()
        gaps = alone[np.asarray(pc.equal(first, ""))].tolist()
        notes = list[Note]()
        if self.keeps_gaps:
            notes += _on_lines(_lines(grid, gaps), "Took a blank row for missing values", warns=False)
        else:
            found["a blank row"] = gaps
        for what, rows in found.items():
            notes += _on_lines(_lines(grid, rows), f"Left out {what}", KEEP)
        if dropped := [row for rows in found.values() for row in rows]:
            grid = grid.take(np.setdiff1d(np.arange(len(grid)), dropped))
        for position in sorted(set(range(len(blank))) - set(self.header.names)):
            stray = grid["line"].filter(pc.not_equal(_trimmed(grid[position]), ""))
            notes += _on_lines(stray, "Left out a cell whose column has no name and is empty at the top", "Name it.")
        return grid, notes

    def _is_totals(self, last: dict[str, Any]) -> bool:
        """Whether the last row is totals: it alone is labelled so, or its numbers are the sums of those above."""
        cells = pd.Series(last, dtype=str)[list(map(str, self.header.names))].fillna("").str.strip()
        numbers, label = cells[looks_numeric(cells)], cells.iloc[0]
        is_named = len(cells) > 1 and bool(re.fullmatch(TOTAL, label))
        is_unlabelled = 0 < len(numbers) == (cells != "").sum() < len(cells)
        mentions_totals = cells.str.match(rf"(?:\w+ )?{TOTAL}(?: |$)").any()
        if not (is_unlabelled or mentions_totals):
            return False  # and the file is spared another pass
        sums = np.zeros((2, len(numbers)))
        terms = np.zeros(len(numbers))
        has_namesake = False
        for grid in self.grids():
            above = grid.filter(pc.less(grid["line"], last["line"]))
            has_namesake |= bool(pc.any(pc.equal(_trimmed(above[cells.index[0]]), label)).as_py())
            for index, name in enumerate(numbers.index):
                values = either_way(_trimmed(above[name]).to_pandas())
                sums[:, index] += np.nansum(values, 1)
                terms[index] += (np.abs(values) > 0).any(0).sum()
        adds_up = (np.isclose(sums, either_way(numbers), rtol=1e-4, atol=0) & (sums != 0) & (terms > 2)).any(0)
        return (is_named and not has_namesake) or bool(adds_up.sum() > (0 if mentions_totals else len(numbers) / 2))


def _trimmed(cells: Any) -> Any:
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def _equal_rows(grid: Any, cells: list[str], start: int = 0) -> Any:
    """The rows that have these cells from column `start` on. Each column is tried only on the rows that are left."""
    rows = np.arange(len(grid))
    for position in range(start, len(cells)):
        column = grid[position] if position == start else grid[position].take(rows)
        if column.type == pa.string():
            rows = rows[np.asarray(pc.equal(_trimmed(column), cells[position]))]
        else:
            rows = rows[np.asarray(column.is_null()) & (cells[position] == "")]
        if not len(rows):
            break
    return rows


def _lines(grid: Any, rows: list[int]) -> Any:
    return grid["line"].take(pa.array(rows, pa.int64()))


def _on_lines(lines: Any, what: str, advice: str = "", *, warns: bool = True) -> list[Note]:
    return notes_on((f"line {line}" for line in lines.to_pylist()), what, advice, warns=warns)
