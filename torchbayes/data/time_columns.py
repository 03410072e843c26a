"""Which columns of a typed table are its time."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.core.conversion import as_table
from torchbayes.core.settings import listing
from torchbayes.core.times import is_named_like_a_time, time_in


def with_one_time(table: pd.DataFrame, given: str | None) -> tuple[pd.DataFrame, str | None, list[str]]:
    """The table with its dates in one column, that column's name or else the `given` one, and notes."""
    names = list(table.columns)
    time = time_in(as_table(table), names.index(given) if given in names else None) if table.size else None
    parts = [names[index] for index in time.columns] if time else []
    if time is None or (given is not None and given not in parts) or len(parts) == table.shape[1]:
        return table, given, []
    if len(parts) == 1 and table[parts[0]].dtype.kind == "M":
        return table, parts[0], []
    name = " and ".join(parts)
    table = table.drop(columns=parts)
    table[name] = pd.to_datetime((time.days.numpy() * 86_400_000).round(), unit="ms")
    return table, name, [f"Took {listing(parts)} for the time{', counted from 1970' if len(parts) == 1 else ''}."]


def time_column(table: pd.DataFrame) -> str | None:
    """The first column that is unrepeated text, counts the rows, or is named like a time and runs one way."""
    if table.shape[1] < 2:
        return None
    for name, column in table.items():
        named = is_named_like_a_time(name)
        if is_numeric_dtype(column):
            counts_rows = name == table.columns[0] and (column.diff().iloc[1:] == 1).all()
            if counts_rows or (named and (column.is_monotonic_increasing or column.is_monotonic_decreasing)):
                return str(name)
        elif column.is_unique or named:
            return str(name)
    return None
