"""Groups of rows that share a level of one column, or a range of it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.report.result import shown

RANGES, FEW_VALUES, LEAST_GROUP_SIZE = 5, 8, 10


def cell_text(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, pd.Timestamp):
        value = value.tz_localize(None)
        return str(value.date() if value == value.normalize() else value.floor("s"))
    if np.asarray(value).dtype.kind in "iuf" and value % 1 == 0 and abs(value) < 1e15:
        return f"{int(value):,}" if abs(value) >= 10_000 else str(int(value))  # a year has no comma
    return shown(value)[:60]


def subgroups(column: "pd.Series[Any]", terms: NDArray[Any]) -> pd.DataFrame:
    """For each group of enough rows, by name: the means of the terms (n, k), and how many "rows" it has."""
    is_ranged = column.dtype.kind in "iufM" and column.nunique() > FEW_VALUES
    keys = np.ceil(column.rank(pct=True) * RANGES) if is_ranged else column
    codes = pd.Series(keys).factorize(use_na_sentinel=False)[0]
    means = pd.DataFrame(terms).groupby(codes).mean()
    cells = column.groupby(codes)
    found = means.assign(rows=cells.size())[cells.size() >= LEAST_GROUP_SIZE]
    ends = (cells.min(), cells.max()) if is_ranged else (cells.first(), cells.first())
    names = (dict.fromkeys(cell_text(end[code]) for end in ends) for code in found.index)
    return found.set_axis([" to ".join(name) for name in names])
