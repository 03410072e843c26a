"""A table as a series: channels of numbers, and perhaps a column that labels the rows."""

import re
from dataclasses import dataclass

import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.core.errors import InputError
from torchbayes.data.source import DataSource

TIME_NAMES = {"date", "datetime", "day", "index", "month", "t", "time", "timestamp", "times", "week", "year"}


@dataclass(frozen=True)
class Series:
    channels: pd.DataFrame
    time_name: str | None
    times: list[str] | None

    def label(self, row: int) -> str:
        return f"row {row}" if self.times is None else f"{self.time_name} {self.times[row]} (row {row})"


def read_series(data: DataSource) -> Series:
    table = data.table()
    time = _time_column(table) if data.time is None else data.column(table, "data.time", data.time)
    channels = table if time is None else table.drop(columns=time)
    if channels.empty:
        raise InputError(f'{data.file} has no column of numbers besides the time, "{time}".')
    data.require_numbers(channels, or_missing=True)
    return Series(channels, time, None if time is None else table[time].astype(str).fillna("").tolist())


def _named_like_time(name: object) -> bool:
    return not TIME_NAMES.isdisjoint(re.findall("[a-z]+", str(name).lower())[:1])


def _time_column(table: pd.DataFrame) -> str | None:
    """The first column that is dates or unrepeated text, counts the rows, or is named like a time and never falls."""
    for name, column in table.items() if table.shape[1] > 1 else ():
        if is_numeric_dtype(column):
            counts_rows = name == table.columns[0] and (column.diff().iloc[1:] == 1).all()
            if counts_rows or (_named_like_time(name) and column.is_monotonic_increasing):
                return str(name)
        elif column.is_unique or column.dtype.kind == "M" or _named_like_time(name):
            return str(name)
    return None
