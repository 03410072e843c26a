"""Delimited text -> a grid of text cells, indexed by their lines in the file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.data.files import NoRowsError
from torchbayes.data.options import LONGEST_CELL, MOST_COLUMNS, require_shape

# In order of trust: a file that splits evenly on both semicolons and commas has decimal commas.
DELIMITERS = ("\t", ";", "|", ",", " ")
SAMPLE_ROWS, SAMPLE_CHARACTERS = 200, 4_000_000

Row = tuple[int, list[str]]


def read_grid(file: Path, text: str) -> pd.DataFrame:
    """The header, if there is one, is the first row. Blank rows, comments and a title are left out."""
    if text[:4].lower() == "sep=":  # Excel's own hint
        text = text[text.find("\n") :]
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    delimiter, width = _delimiter(text[:SAMPLE_CHARACTERS])
    require_shape(file, text.count("\n"), width)
    grid = as_grid(file, _rows(file, text, delimiter, width), width)
    grid.attrs["delimiter"] = delimiter
    return grid


def read_rows(file: Path, text: str, delimiter: str, width: int, needed: int, first_line: int) -> pd.DataFrame:
    """Rows from the middle of a file, each of which must have the `needed` cells."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    rows = _filled(_rows(file, text, delimiter, width, first_line), width)
    return _grid([_of_width(file, row, width, needed) for row in rows], width)


def as_grid(file: Path, rows: Iterable[Row], width: int) -> pd.DataFrame:
    filled = _filled(rows, width)
    if not (head := _below_title(list(islice(filled, SAMPLE_ROWS)))):
        raise NoRowsError(f"{file} is empty.")
    line, first = head[0]
    if len(first) < width:  # R writes no name above its row names; some tools, no trailing separator
        first = ["", *first] if len(head) > 1 and all(other[-1] for _, other in head[1:]) else [*first, ""]
    needed = max(i for i, cell in enumerate(first) if cell) + 1
    return _grid([_of_width(file, row, width, needed) for row in chain([(line, first)], head[1:], filled)], width)


def _grid(rows: list[Row], width: int) -> pd.DataFrame:
    lines = pd.Index([line for line, _ in rows], dtype="int64", name="line")
    return pd.DataFrame([row for _, row in rows], lines, range(width), dtype=str)


def _filled(rows: Iterable[Row], width: int) -> Iterator[Row]:
    """Stripped, and without blank rows and comments."""
    for line, raw in rows:
        row = [cell.strip() for cell in raw]
        alone = not any(row[1:])
        if not any(row) or (alone and row[0].startswith("```")):
            continue
        if not (row[0].startswith("#") and row[0] != "#N/A" and (alone or len(row) != width)):
            yield line, row


def _below_title(head: list[Row]) -> list[Row]:
    """Above the table, a line that fills one cell, or is too short for a header, is a title."""
    for usual, _ in Counter(max(i for i, cell in enumerate(row) if cell) + 1 for _, row in head).most_common(1):
        while len(head) > 1 and usual > 1 and (top := head[0][1])[0] and (not any(top[1:]) or len(top) < usual - 1):
            head.pop(0)
    return head


def _of_width(file: Path, numbered: Row, width: int, needed: int) -> Row:
    line, row = numbered
    if len(row) < needed or any(row[width:]):
        raise InputError(f"{file}, line {line}: {len(row)} cells, where the other rows have {width}.")
    return line, row[:width] + [""] * (width - len(row))


def _rows(file: Path, text: str, delimiter: str, width: int, first_line: int = 1) -> Iterator[Row]:
    if delimiter == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text).replace("\t", " ")
    if delimiter == "\t" and '"' in text and _one_row_a_line(text, width):
        for line, content in enumerate(text.split("\n"), first_line):
            yield line, [_unquoted(cell) for cell in content.split("\t")]
        return
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), first_line
    try:
        for row in reader:
            following = first_line + reader.line_num
            if following > line + 1 and any(_is_glued(cell, delimiter, width) for cell in row):
                raise InputError(f"{file}, line {line}: a double quote opens here and runs on into the next rows.")
            yield line, row
            line = following
    except csv.Error as error:
        raise InputError(
            f"{file}, line {line}: a cell of more than {LONGEST_CELL:,} characters, or a stray double quote."
        ) from error


def _is_glued(cell: str, delimiter: str, width: int) -> bool:
    """Whether the lines inside a quoted cell look like whole rows."""
    inner = cell.split("\n")[1:]
    return (
        width > 1
        and bool(inner)
        and cell.endswith("\n")
        and all(line.count(delimiter) == width - 1 for line in inner[:-1])
        and len(inner) > 1
    )


def _one_row_a_line(text: str, width: int) -> bool:
    """If so, no quote in tab-separated text can be meant to join lines."""
    tabs = [line.count("\t") + 1 for line in text.split("\n") if line.strip()]
    return width in tabs and set(tabs[tabs.index(width) :]) == {width}


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]++|"")*+"', cell) else cell


def _delimiter(text: str) -> tuple[str, int]:
    """The delimiter that cuts most of the first rows into the same number of cells, and that number."""
    lines = list(
        islice((line for line in io.StringIO(text) if line.strip() and not line.startswith("# ")), 5 * SAMPLE_ROWS)
    )
    best, best_share = (",", 1), 0.5
    for delimiter in DELIMITERS:
        sample = [" ".join(line.split()) for line in lines] if delimiter == " " else lines
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        try:
            widths = [
                len(row)
                for row in islice(
                    csv.reader(sample, delimiter=delimiter, quoting=quoting, skipinitialspace=True), SAMPLE_ROWS
                )
            ]
        except csv.Error:
            widths = [line.count(delimiter) + 1 for line in sample[:1] if line.count(delimiter) > MOST_COLUMNS]
        counts = Counter(width for width in widths if width > 1)
        if counts:
            width = max(counts, key=lambda width: (counts[width], width))
            # Lines before the first full one may be a title, so they count neither way.
            start = min(next(i for i, each in enumerate(widths) if each >= width), len(widths) // 2, 5)
            share = counts[width] / (len(widths) - start) - 0.15 * (start > 0)
            # A space is common inside cells, so it counts only if nothing else does and the rows agree.
            if share > best_share and (delimiter != " " or (best[1] == 1 and share > 0.8)):
                best, best_share = (delimiter, width), share + 0.1 * (share < 1)
    if (
        best == (",", 2)
        and "," not in lines[0]
        and all(re.fullmatch(r"[+-]?\d+(,\d+)?", line.strip()) for line in lines[1:])
    ):
        return ";", 1  # one column, with decimal commas
    return best
