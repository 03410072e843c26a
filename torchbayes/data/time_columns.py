"""Which columns of a typed table are its time."""

import calendar
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.core.conversion import as_table
from torchbayes.core.settings import listing
from torchbayes.core.times import is_named_like_a_time, time_in

TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[APap][Mm])?"
MONTHS = {name[:3].lower(): number for number, name in enumerate(calendar.month_name) if name}

# The columns that tell it, and the dates.
Found = tuple[list[str], "pd.Series[Any]"]


def with_one_time(table: pd.DataFrame, given: str | None) -> tuple[pd.DataFrame, str | None, list[str]]:
    """The table with its dates in one column, that column's name or else the `given` one, and notes."""
    found = _from_dates(table, given) or _from_numbers(table)
    if found is None or (given is not None and given not in found[0]) or len(found[0]) == table.shape[1]:
        return table, given, []
    parts, dates = found
    if len(parts) == 1 and table[parts[0]].dtype.kind == "M":
        return table, parts[0], []
    name = " and ".join(parts)
    table = table.drop(columns=parts)
    table[name] = dates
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


def _from_dates(table: pd.DataFrame, given: str | None) -> Found | None:
    """A column of dates, with the time of day if that stands beside it."""
    names = [name for name in table.columns if table[name].dtype.kind == "M"]
    if not names:
        return None
    date = given if given is not None and given in names else names[0]
    dates = table[date]
    if not dates.equals(dates.dt.normalize()):
        return [date], dates
    for name, column in table.items():
        if (since_midnight := _time_of_day(column)) is not None:
            return [date, str(name)], dates + since_midnight
    return [date], dates


def _time_of_day(column: "pd.Series[Any]") -> "pd.Series[Any] | None":
    if is_numeric_dtype(column):
        is_hour = str(column.name).strip().lower() in ("hour", "hr") and column.isin(range(25)).all()
        return pd.to_timedelta(column, unit="h") if is_hour else None
    if column.dtype.kind == "M" or not column.astype(str).str.fullmatch(TIME_OF_DAY).all():
        return None
    spellings = column.astype(str).drop_duplicates()
    times = pd.to_datetime("1970-01-01 " + spellings, format="mixed", errors="coerce") - pd.Timestamp("1970-01-01")
    return None if times.isna().any() else column.astype(str).map(times.set_axis(spellings))


def _from_numbers(table: pd.DataFrame) -> Found | None:
    numbers = table.select_dtypes("number").astype(float)
    for name in table.columns.difference(numbers.columns):
        if name.strip().lower() == "month":
            numbers[name] = table[name].astype(str).str[:3].str.lower().map(MONTHS).astype(float)
    found = time_in(as_table(numbers)) if numbers.size else None
    if found is None:
        return None
    milliseconds = pd.Series((found.days.numpy() * 86_400_000).round(), table.index)
    return [numbers.columns[index] for index in found.columns], pd.to_datetime(milliseconds, unit="ms")
