"""Delimited text -> cells of text, each row with its line in the file."""

import csv
import gzip
import io
import zlib
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from torchbayes.core.errors import InputError
from torchbayes.data.text import decoded

# In order of trust: a file that splits evenly on both semicolons and commas has decimal commas.
DELIMITERS = ("\t", ";", "|", ",", " ")
SAMPLE_ROWS = 200
LONGEST_CELL = 10_000_000


@dataclass(frozen=True)
class Cells:
    rows: list[list[str]]  # all of one length
    lines: list[int]
    delimiter: str


def read_cells(file: Path) -> Cells:
    """The file's rows, without blank ones and without a title or comments above the table."""
    text = _text(file)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    if text[:4].lower() == "sep=":  # Excel's own hint
        text = text[text.find("\n") :]
    delimiter, width = _delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=delimiter != "\t")
    rows: list[list[str]] = []
    lines: list[int] = []
    last = 0
    try:
        for raw in reader:
            row, line, last = [cell.strip() for cell in raw], last + 1, reader.line_num
            filled = sum(map(bool, row))
            is_title = not rows and filled == 1 and (len(row) != width or width > 2) and bool(row[0])
            if (
                not filled
                or is_title
                or (row[0].startswith("#") and (len(row) != width or width == 1) and row[0] != "#N/A")
            ):
                continue
            if (len(row) < width and rows and any(rows[0][len(row) :])) or any(row[width:]):
                raise InputError(f"{file}, line {line}: {len(row)} cells, where the other rows have {width}.")
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in row):
                raise InputError(f"{file}, line {line}: a double quote opens here and runs into the next rows.")
            rows.append(row[:width] + [""] * (width - len(row)))
            lines.append(line)
    except csv.Error as error:
        raise InputError(f"{file}, line {last + 1}: {error}. Look for a stray double quote.") from error
    if not rows:
        raise InputError(f"{file} is empty.")
    return Cells(rows, lines, delimiter)


def _text(file: Path) -> str:
    raw = file.read_bytes()
    if raw.startswith(b"\x1f\x8b"):
        try:
            raw = gzip.decompress(raw)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{file} is a damaged gzip file: {error}") from error
    text = decoded(raw)
    if "\0" in text:
        raise InputError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _delimiter(text: str) -> tuple[str, int]:
    """The delimiter that cuts most of the first rows into the same number of cells, and that number."""
    sample = list(islice((line for line in io.StringIO(text) if line.strip()), SAMPLE_ROWS))
    best, best_share = (",", 1), 0.5
    for delimiter in DELIMITERS:
        try:
            rows = list(csv.reader(sample, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        for width, count in Counter(map(len, rows)).most_common(1):
            share = count / len(rows)
            # A space is common inside cells, so it counts only if nothing else does and every row agrees.
            if width > 1 and share > best_share and (delimiter != " " or (best[1] == 1 and share == 1)):
                best, best_share = (delimiter, width), min(share + 0.1, 1)
    return best
