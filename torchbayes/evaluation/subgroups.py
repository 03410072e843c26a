"""The rows that share a level of one column, or a range of it, and are missed most."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

RANGES, FEW_VALUES, LEAST_ROWS, MOST_SPOTS = 5, 8, 10, 5
CLEAR, WORSE = 4.0, 1.25  # standard errors, and times the usual miss


def cell_text(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, pd.Timestamp):
        value = value.tz_localize(None)
        return str(value.date() if value == value.normalize() else value.floor("s"))
    if np.asarray(value).dtype.kind not in "iuf":
        return str(value)[:60]
    if value % 1 == 0 and abs(value) < 1e15:
        return f"{int(value):,}" if abs(value) >= 10_000 else str(int(value))  # a year has no comma
    return f"{value:,.1f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def weak_spots(X: pd.DataFrame, misses: NDArray[np.float64], columns: Iterable[str]) -> pd.DataFrame:
    """For each column, its worst level or range, if that is clearly worse than all rows (n,) are."""
    spots = []
    for name in columns if len(X) else ():
        is_ranged = X[name].dtype.kind in "iufM" and X[name].nunique() > FEW_VALUES
        keys = np.ceil(X[name].rank(pct=True) * RANGES) if is_ranged else X[name]
        codes = pd.Series(keys).factorize(use_na_sentinel=False)[0]
        sizes = np.bincount(codes)
        means = np.bincount(codes, misses) / sizes
        is_clear = (sizes >= LEAST_ROWS) & ((means - misses.mean()) * sizes**0.5 > CLEAR * misses.std())
        if means[worst := (means * is_clear).argmax()] * is_clear[worst] > WORSE * misses.mean():
            cells = X[name][codes == worst]
            ends = map(cell_text, (cells.min(), cells.max()) if is_ranged else cells[:1])
            spots.append((name, " to ".join(dict.fromkeys(ends)), sizes[worst], means[worst]))
    return pd.DataFrame(
        sorted(spots, key=lambda spot: -spot[-1])[:MOST_SPOTS], columns=["column", "where", "rows", "miss"]
    )
