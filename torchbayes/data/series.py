"""A table as a series: channels of numbers, and perhaps a column that labels the rows."""

import re
from dataclasses import dataclass

import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.source import DataSource

TIME_NAMES = {"date", "datetime", "day", "index", "month", "t", "time", "times", "timestamp", "week", "year"}


@dataclass(frozen=True)
class Series:
    channels: pd.DataFrame
    time_name: str | None
    times: list[str] | None
    notes: list[str]

    def label(self, row: int) -> str:
        return f"row {row}" if self.times is None else f"{self.time_name} {self.times[row]} (row {row})"


def read_series(data: DataSource) -> Series:
    """In the order of its time, whatever the order of the file's rows."""
    cells = data.cells()
    notes = list(cells.attrs.get("notes", []))
    time = None if data.time is None else data.column(cells, "data.time", data.time)
    table = data.typed(cells, data.kept(cells, [time] if time else []))
    time = time or _time_column(table)
    channels = table if time is None else table.drop(columns=time)
    words = [name for name in channels.columns if channels[name].dtype.kind not in "iuf"]
    remarks = [name for name in words if not channels[name].astype(str).str.match(r"[-+.]?\d").any()]
    if remarks and data.columns is None:
        channels = channels.drop(columns=remarks)
        notes.append(f"Left out the text in {listing(remarks)}.")
    if channels.empty:
        raise InputError(f"{data.file} has no column of numbers to search.")
    data.require_numbers(channels, or_missing=True, advice="Correct it, or list the column in data.ignore.")
    if time is None:
        return Series(channels, None, None, notes)
    times = table[time]
    if times.dtype.kind in "iufM" and times.notna().all() and not times.is_monotonic_increasing:
        times = times[::-1] if times.is_monotonic_decreasing else times.sort_values(kind="stable")
        notes.append(f'The rows were put in the order of "{time}", and are numbered in that order.')
    return Series(channels.loc[times.index], time, times.astype(str).fillna("").tolist(), notes)


def _time_column(table: pd.DataFrame) -> str | None:
    """The first column that is dates or unrepeated text, counts the rows, or is named like a time and runs one way."""
    for name, column in table.items() if table.shape[1] > 1 else ():
        named = not TIME_NAMES.isdisjoint(re.findall("[a-z]+", str(name).lower())[:1])
        if is_numeric_dtype(column):
            counts_rows = name == table.columns[0] and (column.diff().iloc[1:] == 1).all()
            if counts_rows or (named and (column.is_monotonic_increasing or column.is_monotonic_decreasing)):
                return str(name)
        elif column.is_unique or column.dtype.kind == "M" or named:
            return str(name)
    return None
