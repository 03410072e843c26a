"""How delimited text separates and quotes its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from torchbayes.core.errors import InputError
from torchbayes.data.formats.header import Row

# In order of trust: a file that splits evenly on both semicolons and commas has decimal commas.
DELIMITERS = ("\t", ";", "|", ",", " ")
SAMPLE_ROWS, LONGEST_CELL = 200, 1_000_000
QUOTED = r'^"((?:[^"]|"")*)"$'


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
    for delimiter in DELIMITERS:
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
