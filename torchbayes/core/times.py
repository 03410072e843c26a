"""Which columns of a table are its time, and what time they tell."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.arrays import from_array
from torchbayes.core.table import Table

DAYS = {"hour": 1 / 24, "day": 1.0, "week": 7.0, "month": 365.2425 / 12, "quarter": 365.2425 / 4, "year": 365.2425}
# The parts of a date that may each have a column beside the year, and the values that they take.
PARTS = {"quarter": (1, 4), "month": (1, 12), "week": (1, 53), "day": (1, 31), "hour": (0, 24), "minute": (0, 59)}
SHORT_NAMES = {"yr": "year", "qtr": "quarter", "mon": "month", "mo": "month", "wk": "week", "hr": "hour"}
TIME_NAMES = {"date", "datetime", "day", "epoch", "index", "month", "t", "time", "times", "timestamp", "ts", "unix"}
TIME_NAMES |= {"week", "year"}
# Seconds since 1970 from 1990 to 2040. Other counts of this size seldom rise in every row.
EPOCH_SECONDS = (6.3e8, 2.2e9)


@dataclass(frozen=True)
class Time:
    columns: tuple[int, ...]
    days: Tensor  # (rows,) float64, since 1970


def is_named_like_a_time(name: object) -> bool:
    return not TIME_NAMES.isdisjoint(re.findall("[a-z]+", str(name).lower())[:1])


def dates_in(table: Table) -> Time | None:
    """The first column of dates is the time, and the others are no channels either."""
    return Time(tuple(table.dates), table.numbers([min(table.dates)])[:, 0]) if table.dates else None


def time_in(table: Table) -> Time | None:
    """A column of dates, the parts of a date in columns of their own, or a count of seconds since 1970."""
    return dates_in(table) or _from_parts(table) or _from_epoch(table)


def _whole_numbers(table: Table, index: int, least: float, most: float) -> Tensor | None:
    column = table.column(index)
    if not isinstance(column, Tensor) or not ((column >= least) & (column <= most) & (column % 1 == 0)).all():
        return None
    return column.long().cpu()


def _from_parts(table: Table) -> Time | None:
    folded = [name.strip().lower() for name in table.names or []]
    named = {SHORT_NAMES.get(name, name): index for index, name in enumerate(folded)}
    parts = {}
    for part, (least, most) in {"year": (1, 9999), **PARTS}.items():
        if part in named and (values := _whole_numbers(table, named[part], least, most)) is not None:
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
