"""A grid of text -> the names of its columns, and the rows and columns that hold data."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from torchbayes.data.columns import ALWAYS_MISSING, looks_numeric
from torchbayes.data.options import folded

TOTALS = ("total", "totals", "grand total", "sum", "gesamt", "summe")
HEADER_SAMPLE = 10_000


def distinct_names(given: Iterable[object]) -> list[str]:
    """A repeated name becomes "name (2)", and an empty one its position."""
    seen: Counter[str] = Counter()
    names = []
    for position, raw in enumerate(given):
        name = base = " ".join(str(raw).split()) or str(position)
        while seen[name]:
            seen[base] += 1
            name = f"{base} ({seen[base]})"
        seen[name] += 1
        names.append(name)
    return names


def without_totals(grid: pd.DataFrame, labels: Iterable[str] = ()) -> pd.DataFrame:
    """Without a last row of totals, unless its first cell is a label: one that is above it, or among `labels`."""
    first = str(grid.iloc[-1, 0])
    if folded(first).rstrip(":") not in TOTALS or first in labels or (grid.iloc[:, 0] == first).sum() > 1:
        return grid
    rows = grid.iloc[:-1]
    rows.attrs["notes"] = [f"Left out line {grid.index[-1]}, a row of totals."]
    return rows


def below_header(grid: pd.DataFrame, header: bool | None) -> tuple[pd.DataFrame, list[str]]:
    """The rows and columns that hold data, and the columns' names."""
    grid = grid[[column for column in grid.columns if grid[column].iloc[0] or (grid[column] != "").any()]]
    if len(grid) > 2:
        below = without_totals(grid.iloc[1:])
        grid = grid.iloc[: len(below) + 1]
        grid.attrs = below.attrs
    if header is None:
        header = _has_header(grid.head(max(HEADER_SAMPLE * 10 // grid.shape[1], 20)).head(HEADER_SAMPLE))
    if not header:
        return grid, [str(position) for position in range(grid.shape[1])]
    table, names = grid.iloc[1:], grid.iloc[0].tolist()
    has_row_labels = names[0] in ("", "Unnamed: 0") and len(names) > 1 and table.iloc[:, 0].is_unique
    is_time = has_row_labels and table.iloc[:1, 0].str.contains(r"\d[-/]\d").all()
    return (table.iloc[:, 1:], names[1:]) if has_row_labels and not is_time else (table, names)


def _has_header(sample: pd.DataFrame) -> bool:
    """A header is text above numbers or dates or, where all is text, words that their columns do not repeat."""
    cells = pd.Series(sample.to_numpy().ravel(), dtype=str).str.strip()
    numeric = (
        (looks_numeric(cells) | cells.str.fullmatch(r"[$€£¥]?[-\d.,]*\d[-/.:,\dT ]*[%€Z]?"))
        .to_numpy()
        .reshape(sample.shape)
    )
    filled = ~cells.isin([*ALWAYS_MISSING, "NA"]).to_numpy().reshape(sample.shape)
    of_numbers = numeric[1:].sum(0) > filled[1:].sum(0) / 2
    repeated = (sample.iloc[1:] == sample.iloc[0]).any().to_numpy()
    if (of_numbers & ~numeric[0] & filled[0] & ~repeated).any() or len(sample) == 1:
        return not numeric[0].all()
    counted = [str(position) for position in range(sample.shape[1])]
    if (
        len(counted) > 2
        and counted in (sample.iloc[0].tolist(), [*sample.iloc[0].tolist()[1:], counted[-1]])
        and not repeated.all()
    ):
        return True  # as pandas writes a table whose columns have no names
    has_levels = ~of_numbers & (sample.iloc[1:].nunique().to_numpy() <= (len(sample) - 1) / 2)
    return not repeated[has_levels].any() if has_levels.any() else not of_numbers.any()
