"""Which columns of a table are its time, and what time they tell."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.arrays import from_array
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded
from torchbayes.core.table import Column, Table

DAYS = {"hour": 1 / 24, "day": 1.0, "week": 7.0, "month": 365.2425 / 12, "quarter": 365.2425 / 4, "year": 365.2425}
# The parts of a date that may each have a column beside the year, and the values that they take.
PART_RANGES = {"quarter": (1, 4), "month": (1, 12), "week": (1, 53), "day": (1, 31), "hour": (0, 24), "minute": (0, 59)}
SHORT_NAMES = {"yr": "year", "qtr": "quarter", "mon": "month", "mo": "month", "wk": "week", "hr": "hour"}
TIME_NAMES = {"date", "datetime", "day", "epoch", "index", "month", "t", "time", "times", "timestamp", "ts", "unix"}
TIME_NAMES |= {"week", "year"}
MONTHS = {name: n for n, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
# Seconds since 1970 from 1990 to 2040. Other counts of this size seldom rise in every row.
EPOCH_SECONDS = (6.3e8, 2.2e9)


@dataclass(frozen=True)
class Time:
    columns: tuple[int, ...]  # that tell it
    days: Tensor  # (rows,) float64, since 1970
    zone: str = ""  # if there is one, the days are UTC's


def is_named_like_a_time(name: object) -> bool:
    return not TIME_NAMES.isdisjoint(re.findall("[a-z]+", str(name).lower())[:1])


def dates_in(table: Table, column: int | None = None) -> Time | None:
    """A column of dates: the first, unless `column` is one."""
    if not table.dates:
        return None
    column = column if column is not None and column in table.dates else min(table.dates)
    return Time((column,), table.numbers([column])[:, 0], table.dates[column])


def time_in(table: Table, column: int | None = None) -> Time | None:
    """Dates with any time of day beside them, a date's parts in columns of their own, or seconds since 1970."""
    dates = dates_in(table, column)
    return _with_time_of_day(table, dates) if dates else _from_parts(table) or _from_epoch(table)


def _with_time_of_day(table: Table, dates: Time) -> Time:
    if (dates.days % 1 > 0).any():
        return dates
    for index, name in enumerate(table.names or []):
        column = table.column(index)
        if isinstance(column, Coded):
            hours = _by_level(column, _hours)
        else:
            hours = _whole_numbers(column, 0, 24) if name.strip().lower() in ("hour", "hr") else None
        if hours is not None:
            return Time((*dates.columns, index), dates.days + hours.to(dates.days) / 24, dates.zone)
    return dates


def _hours(text: str) -> float | None:
    found = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", text.lower())
    if not found:
        return None
    hour = int(found[1]) % 12 + 12 * (found[4] == "p") if found[4] else int(found[1])
    return hour + int(found[2]) / 60 + float(found[3] or 0) / 3_600


def _by_level(column: Coded, read: Callable[[str], float | None]) -> Tensor | None:
    """The number of each row (n,), if all levels have one."""
    numbers = list(takewhile(lambda number: number is not None, (read(str(level)) for level in column.levels)))
    if len(numbers) < len(column.levels):
        return None
    return torch.tensor(numbers, dtype=torch.float64, device=column.codes.device)[column.codes]


def _whole_numbers(column: Column | None, least: float, most: float) -> Tensor | None:
    if not isinstance(column, Tensor) or not ((column >= least) & (column <= most) & (column % 1 == 0)).all():
        return None
    return column.long().cpu()


def _from_parts(table: Table) -> Time | None:
    folded = [name.strip().lower() for name in table.names or []]
    named = {SHORT_NAMES.get(name, name): index for index, name in enumerate(folded)}
    parts = {}
    for part, (least, most) in {"year": (1, 9999), **PART_RANGES}.items():
        column = table.column(named[part]) if part in named else None
        if part == "month" and isinstance(column, Coded):
            column = _by_level(column, lambda name: MONTHS.get(name[:3].lower()))
        if (values := _whole_numbers(column, least, most)) is not None:
            parts[part] = values
    if "year" not in parts or parts.keys().isdisjoint(["quarter", "month", "week"]):
        return None
    by_week = "week" in parts and not {"month", "day"} <= parts.keys()
    months = 12 * (parts["year"] - 1970)
    if not by_week:
        months += parts["month"] - 1 if "month" in parts else 3 * (parts["quarter"] - 1)
    days = from_array(months.numpy().astype("datetime64[M]").astype("datetime64[D]").astype(np.float64))
    if by_week:  # from the Monday of the week that holds 4 January, as in ISO 8601
        days += 3 - (days + 6) % 7 + 7 * (parts["week"] - 1)
    days += parts.get("day", 1) - 1
    days += (parts.get("hour", 0) * 60 + parts.get("minute", 0) + torch.zeros_like(days)) / (24 * 60)
    return Time(tuple(named[part] for part in parts), days)


def _from_epoch(table: Table) -> Time | None:
    for index, name in enumerate(table.names or []):
        column = table.column(index)
        if not isinstance(column, Tensor) or table.width == 1:
            continue
        steps = column.diff()
        if not (is_named_like_a_time(name) or (index == 0 and ((steps > 0).all() or (steps < 0).all()))):
            continue
        for in_a_second in (1, 1e3, 1e6, 1e9):
            seconds = column.double() / in_a_second
            if ((seconds > EPOCH_SECONDS[0]) & (seconds < EPOCH_SECONDS[1])).all():
                return Time((index,), seconds / 86_400)
    return None


def first_row_from(times: Any, when: Any, setting: str) -> int:
    """Among pandas's rising dates, or None if there are none. `when` is a date, or text in ISO 8601."""
    import pandas as pd

    if times is None:
        raise InputError(f'{setting} has "{when}", but the series has no dates. Give a row, counted from 0.')
    try:
        date = pd.to_datetime(when, format="ISO8601") if isinstance(when, str) else pd.Timestamp(when)
    except (TypeError, ValueError):
        date = pd.NaT
    if pd.isna(date):
        raise InputError(f'{setting} has "{when}", which is no row and no date such as 2024-03-31.')
    times = pd.DatetimeIndex(times)
    is_reached = times >= date if times.tz and date.tz else times.tz_localize(None) >= date.tz_localize(None)
    if is_reached[0] or not is_reached[-1]:
        raise InputError(f'{setting} has "{when}", which is not within {times[0]} to {times[-1]}.')
    return int(is_reached.argmax())
