"""The top of a sheet or of delimited text -> the names of its columns, and where its rows begin."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.data.cells import ALWAYS_MISSING
from torchbayes.data.files import NoRowsError
from torchbayes.data.numbers import looks_numeric
from torchbayes.data.options import Note, Reading, notes_on

Row = tuple[int, list[str]]  # a line's number, and its cells
KEEP = "data.tidy=false keeps all rows."
LIKE_A_DATE = r"[-\d.,]*\d[-/.:,\dT ]*Z?"


@dataclass(frozen=True)
class Header:
    names: dict[int, str]  # of the columns that hold data, by position
    first_line: int  # of the data
    needed: int  # cells in a row; the others may be left off
    repeats: list[list[str]]  # rows that are a header wherever they stand
    comment: str | None  # how a comment begins, in a row with no other cell
    is_double_spaced: bool
    has_row_labels: bool
    notes: list[Note]


def top_rows(width: int) -> int:
    """How many `find_header` should see."""
    return min(max(10_000 // width, 20), 5_000)


def is_ragged_comment(cells: list[str], width: int) -> bool:
    return len(cells) != width and "".join(cells[:1]).lstrip().startswith("#")


def find_header(file: Path, top: list[Row], width: int, reading: Reading) -> Header:
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in top if "".join(cells).strip()]
    comment = _comment_mark(rows, width) if reading.tidy else None
    if not (body := _below_title(rows, width, comment) if reading.tidy else rows):
        raise NoRowsError(f"{file} is empty.")
    notes = notes_on((f"line {line}" for line, _ in rows if line < body[0][0]), "Left out a title", KEEP, warns=False)
    grid = np.array([(cells + [""] * width)[:width] for _, cells in body], object)
    if len(body[0][1]) == width - 1 and len(grid) > 1 and (grid[1:, -1] != "").all():
        grid[0] = np.roll(grid[0], 1)  # R writes no name above its row names
    cells = pd.Series(grid.ravel(), dtype=str)
    numeric = (looks_numeric(cells) | cells.str.fullmatch(LIKE_A_DATE)).to_numpy().reshape(grid.shape)
    filled = ~cells.isin([*ALWAYS_MISSING, "NA"]).to_numpy().reshape(grid.shape)
    of_numbers = numeric[1:].sum(0) > filled[1:].sum(0) / 2
    words = of_numbers & filled & ~numeric
    is_repeat = np.r_[False, (grid[1:] == grid[0]).all(1)]
    may_repeat = words[0].any() or (width > 1 and (reading.header or is_repeat.mean() < 0.1))
    single = ~(is_repeat & bool(may_repeat))
    depth = int(_has_header(grid[single], numeric[single], words[0], of_numbers))
    if reading.header is not None:
        depth = int(reading.header)
    elif not (depth and words[0].any()):
        taken, other = ("names", "false") if depth else ("data", "true")
        notes.append(Note(f"Took line {body[0][0]} for {taken}", f"data.header={other} says otherwise.", warns=False))
    names = grid[0].tolist() if depth else [""] * width
    while reading.tidy and 0 < depth < min(3, len(grid) - 1) and _is_heading(grid, depth, words, numeric, of_numbers):
        names, note = _with_lower_row(names, grid[depth].tolist(), body[depth - 1][0], body[depth][0])
        depth, notes = depth + 1, [*notes, note]

    used = np.flatnonzero((grid != "").any(0)).tolist() or [0]
    used = used if depth else list(range(used[0], used[-1] + 1))
    labels = pd.Series(grid[single][depth:, used[0]], dtype=str)
    is_unnamed = bool(depth and reading.tidy) and names[used[0]] in ("", "Unnamed: 0") and len(used) > 1
    lines = [line for line, _ in top] + [top[-1][0] + 1]
    return Header(
        {position: names[position] for position in used},
        next(line for line in lines if line > body[depth - 1][0]) if depth else body[0][0],
        max((position + 1 for position, name in enumerate(names if depth else grid[0]) if name), default=1),
        grid[:depth].tolist() if may_repeat and reading.tidy else [],
        comment,
        len(rows) > 2 and all(below[0] > above[0] + 1 for above, below in pairwise(rows[1:])),
        is_unnamed and labels.is_unique and not labels[:1].str.contains(r"\d[-/]\d").all(),
        notes,
    )


def _comment_mark(rows: list[Row], width: int) -> str | None:
    """How a comment begins. None in a single column of text, where a line that begins with # is data."""
    if width > 1:
        return "# "
    cells = pd.Series([cells[0] for _, cells in rows if not cells[0].startswith("#")], dtype=str)
    return "#" if looks_numeric(cells).sum() > len(cells) / 2 else None


def _below_title(rows: list[Row], width: int, comment: str | None) -> list[Row]:
    """Without comments. Above the table, a line that fills one cell, or is too short for a header, is a title."""
    marks = ("```", comment) if comment else ("```",)
    rows = [row for row in rows if not is_ragged_comment(row[1], width)]
    rows = [(line, cells) for line, cells in rows if any(cells[1:]) or not cells[0].startswith(marks)]
    reaches = Counter(max(index for index, cell in enumerate(cells) if cell) + 1 for _, cells in rows)
    usual = max(reaches, key=lambda reach: reaches[reach], default=0)
    for index, (_, cells) in enumerate(rows):
        is_alone = usual > 1 and not any(cells[1:]) and not re.fullmatch(r"[-+.,\d]+", cells[0])
        if not (is_alone or (cells[0] and len(cells) < usual - 1) or (usual == 1 and cells[0].startswith("# "))):
            return rows[index:]
    return rows[-1:]


def _has_header(
    grid: NDArray[np.object_], numeric: NDArray[np.bool_], words: NDArray[np.bool_], of_numbers: NDArray[np.bool_]
) -> bool:
    """A header is words above numbers or dates or, where all is text, words that their columns do not repeat."""
    repeated = (grid[1:] == grid[0]).any(0)
    if (words & ~repeated).any() or len(grid) == 1:
        return not numeric[0].all()
    counted = [str(position) for position in range(grid.shape[1])]
    first = grid[0].tolist()
    if len(counted) > 2 and counted in (first, [*first[1:], counted[-1]]) and not repeated.all():
        return True  # as pandas writes a table whose columns have no names
    has_levels = ~of_numbers & (np.array([len(set(column)) for column in grid[1:].T]) <= (len(grid) - 1) / 2)
    return not repeated[has_levels].any() if has_levels.any() else not of_numbers.any()


def _is_heading(
    grid: NDArray[np.object_],
    row: int,
    words: NDArray[np.bool_],
    numeric: NDArray[np.bool_],
    of_numbers: NDArray[np.bool_],
) -> bool:
    """Whether a row below the first has words above numbers too. A lone word may be a mistake, so it needs more."""
    others = grid[(grid != grid[row]).any(1)][row:]
    if not words[row].any() or numeric[row, of_numbers].any() or (others == grid[row])[:, words[row]].any():
        return False
    is_bare = grid.shape[1] > 1 and not any(grid[row, ~of_numbers])
    return (
        words[row].sum() > 1 or is_bare or "" in grid[0, 1:] or any(cell[0] in "([" for cell in grid[row, words[row]])
    )


def _with_lower_row(upper: list[str], lower: list[str], upper_line: int, lower_line: int) -> tuple[list[str], Note]:
    """The names from two header rows. If the upper names every column, the lower has units; if not, it has groups."""
    named = [name for name, below in zip(upper, lower, strict=True) if name or below]
    if all(named[1:]) and len(set(named)) == len(named):
        return upper, Note(f"Left out line {lower_line}, a row of units", KEEP)
    groups = pd.Series(upper).replace("", None).ffill().fillna("")
    counts = Counter(lower)
    names = [
        (f"{group} {name}".strip() if counts[name] > 1 else name) if name else above
        for group, above, name in zip(groups, upper, lower, strict=True)
    ]
    return names, Note(f"Took the names from line {lower_line}, below the groups in line {upper_line}", KEEP)
