"""Large delimited files at the speed of Arrow's parser. The top of the file, read the careful way, says how."""

import re
from mmap import mmap

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from torchbayes.data.columns import ALWAYS_MISSING, decimal_marks
from torchbayes.data.options import LONGEST_CELL, Reading

LARGE = 1_000_000  # bytes
TOP_LINES = 400


def top_of(raw: bytes | mmap) -> bytes | None:
    """The first lines of a large file whose rows Arrow could take as they are."""
    if len(raw) <= LARGE or raw.find(b"\0") >= 0:
        return None
    top = b"\n".join(raw[:LARGE].split(b"\n")[:-1][:TOP_LINES])
    irregular_end = re.search(rb'(?i)\n"?(total|grand total|sum|gesamt|#)[^\n]*\s*\Z', raw[-LARGE // 10 :])
    return top if top.count(b"\n") > 1 and top.count(b'"') % 2 == 0 and not irregular_end else None


def rest_by_arrow(
    raw: bytes | mmap, grid: pd.DataFrame, kept: pd.DataFrame, reading: Reading, verbatim: bool
) -> pd.DataFrame | None:
    """All rows of the columns `kept`, which are the top `grid` below its header; None unless each line is one row."""
    delimiter, first_line, names = grid.attrs["delimiter"], int(kept.index[0]), [str(column) for column in grid.columns]
    if delimiter == " " or (delimiter == "\t" and raw.find(b'"') >= 0):
        return None
    texts = dict.fromkeys(names, pa.large_string())
    numbers = {}
    if not (verbatim or reading.missing or reading.categories or "," in decimal_marks(kept, reading)):
        filled = {str(name): column[~column.isin(ALWAYS_MISSING)] for name, column in kept.items()}
        # Whole numbers go by way of float64 too, so only those short enough to stay exact.
        numbers = {
            name: pa.float64()
            for name, cells in filled.items()
            if len(cells) and cells.str.fullmatch(r"-?\d{1,12}(\.\d*)?([eE][+-]?\d+)?").all()
        }
    for types in [texts | numbers, texts][not numbers :]:
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(raw)),
                pyarrow.csv.ReadOptions(column_names=names, skip_rows=first_line - 1, block_size=2 * LONGEST_CELL),
                pyarrow.csv.ParseOptions(delimiter=delimiter),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=ALWAYS_MISSING),
            )
            break
        except pa.ArrowException:
            continue
    else:
        return None
    end = len(raw) - len(raw[-1000:]) + len(raw[-1000:].rstrip())
    if first_line + len(table) - 2 != _count_lines(raw, end):
        return None
    frame = table.to_pandas(split_blocks=True).set_axis(grid.columns, axis=1)
    frame.index = pd.RangeIndex(first_line, first_line + len(frame), name="line")
    suspect = frame[_blank(frame[0]) | (frame[0].dtype.kind != "f" and frame[0].str.startswith("#"))]
    if any(not _blank(frame[column]).all() for column in grid.columns.difference(kept.columns) if column):
        return None
    skipped = suspect.index[suspect.iloc[:, 1:].apply(_blank).all(axis=1)] if len(suspect) else []
    return (frame.drop(index=skipped) if len(skipped) else frame)[kept.columns]


def _blank(column: "pd.Series[str]") -> "pd.Series[bool]":
    return column.isna() if column.dtype.kind == "f" else column == ""


def _count_lines(raw: bytes | mmap, end: int) -> int:
    """Line feeds before `end`; NumPy counts them several times faster than `bytes.count`."""
    data = np.frombuffer(raw, np.uint8, end)
    return sum(int(np.count_nonzero(data[start : start + LARGE] == ord("\n"))) for start in range(0, end, LARGE))
