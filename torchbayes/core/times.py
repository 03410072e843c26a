"""Which column of a table is its time, and which rows belong to each of its series."""

import re
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations, takewhile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.arrays import from_array
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded
from torchbayes.core.settings import listing
from torchbayes.core.table import Column, Table
from torchbayes.core.zones import as_days, to_local, to_utc, to_whole_milliseconds

DAYS = {"hour": 1 / 24, "day": 1.0, "week": 7.0, "month": 365.2425 / 12, "quarter": 365.2425 / 4, "year": 365.2425}
# The parts of a date that may each have a column beside the year, and the values that they take.
PART_RANGES = {"quarter": (1, 4), "month": (1, 12), "week": (1, 53), "day": (1, 31), "hour": (0, 24), "minute": (0, 59)}
DATE_NAMES = {"date", "datetime", "day", "ds", "month", "timestamp", "week"}
TIME_NAMES = DATE_NAMES | {"epoch", "index", "t", "time", "times", "ts", "unix", "year"}

# A column names the series of a long table only if each has about this many rows.
FEWEST_ROWS_OF_A_SERIES = 5


# Seconds since 1970 from 1990 to 2040. Other counts of this size seldom rise in every row.
EPOCH_SECONDS = (6.3e8, 2.2e9)
SERIAL_DAYS = (18_264, 73_051)  # as spreadsheets count them, from 1950 to 2100
DIGITS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class Time(NamedTuple):
    columns: tuple[int, ...]  # that tell it
    times: Tensor | None  # (rows,) float64: days since 1970, or numbers. None if the column only labels the rows
    zone: str | None = ""  # None for numbers. If dates have one, the days are UTC's
    note: str = ""


def is_named_like_a_time(name: object, words: set[str] = TIME_NAMES) -> bool:
    return not words.isdisjoint(re.findall("[a-z]+", str(name).lower())[:1])


def dates_in(table: Table, columns: Sequence[int]) -> Time | None:
    """The first of these columns whose type is dates."""
    found = (Time((at,), table.host_numbers(at), table.dates[at]) for at in columns if at in table.dates)
    return next(found, None)


def time_in(
    table: Table, columns: Sequence[int], given: int | None = None, sample: Tensor | None = None
) -> Time | None:
    """Among these columns: dates however they are written, or else numbers, or else labels.

    `given` is a column that is known to tell it. `sample` has the rows of one series, if the table holds several.
    """

    def first(read: Callable[[Table, int], Time | None]) -> Time | None:
        candidates = [given] if given is not None else columns if len(columns) > 1 else []
        return next(filter(None, (read(table, at) for at in candidates)), None)

    def from_numbers(table: Table, at: int) -> Time | None:
        column, name = table.column(at), table.names[at] if table.names else ""
        if isinstance(column, Coded):
            is_unique = len(column.codes[rows].unique()) == len(column.codes[rows])
            is_label = (is_unique or is_named_like_a_time(name)) and is_text(column)
            note = f'"{name}" only labels the rows, which are taken as evenly spaced and in order.'
            return Time((at,), None, None, note) if is_label or at == given else None
        numbers = table.host_numbers(at)
        known = numbers[rows][~numbers[rows].isnan()]
        is_one_way = len(known.diff().sign().unique()) == 1 or (known.diff() >= 0).all() or (known.diff() <= 0).all()
        is_named = is_named_like_a_time(name) and (is_one_way or (sample is not None and (known % 1 == 0).all()))
        is_first = at == columns[0] and is_one_way
        counted = _from_count(numbers, name) if len(known) and table.width > 1 and (is_named or is_first) else None
        is_time = len(known) and (is_named or (is_first and (known.diff().abs() == 1).all()))
        return Time((at,), *counted) if counted else Time((at,), numbers, None) if is_time or at == given else None

    rows = slice(None) if sample is None else sample
    if dates := dates_in(table, columns if given is None else [given]) or first(_from_text) or first(_from_digits):
        return _with_time_of_day(table, columns, dates)
    parts = _from_parts(table, columns)
    return parts if parts and given in (None, *parts.columns) else first(from_numbers)


def is_text(column: Column) -> bool:
    """If most of its cells are numbers, its words are mistakes."""
    if isinstance(column, Tensor):
        return False
    counts = dict(zip(column.levels, column.codes.bincount(minlength=len(column.levels)).tolist(), strict=True))
    numbers = (
        count
        for cell, count in counts.items()
        if re.fullmatch(r"[-+(]?[$€£]?[\d.,]+([eE][-+]?\d+)?[%)]?", str(cell).strip())
    )
    return 2 * sum(numbers) <= len(column.codes) - counts.get(None, 0)


def _from_text(table: Table, at: int) -> Time | None:
    """A cell that is no date like the others has no time."""
    if not isinstance(column := table.column(at), Coded):
        return None
    from torchbayes.core.spellings import read_dates

    readings, zone = read_dates(column.levels)
    if len(readings) > 1:
        raise InputError(
            f'{table.place(at)}: "{next(filter(None, column.levels))}" could be {" or ".join(readings)}. '
            f"Read the file with {table.setting('dayfirst', True)}, or false; or likewise with yearfirst."
        )
    for order, dates in readings.items():
        note = f"Read the dates {order}, since only then are they evenly spaced." if order else ""
        return Time((at,), as_days(dates)[column.codes], zone, note)
    return None


def _from_digits(table: Table, at: int) -> Time | None:
    """As in 20240331 or 202403; or in 202413, which is a week."""
    column, name = table.column(at), table.names[at] if table.names else ""
    if not isinstance(column, Tensor) or not re.fullmatch(r"(1[89]|20)(\d\d){2,6}", f"{float(column[0]):.15g}"):
        return None
    import pandas as pd

    numbers, codes = table.host_numbers(at).nan_to_num(0).unique(return_inverse=True)
    cells = pd.Index([f"{number:.15g}" for number in numbers.tolist()])
    width = len(f"{float(column[0]):.15g}")
    forms = [(DIGITS[width], ""), ("%G%V%u", "1")][:: -1 if is_named_like_a_time(name, {"week"}) else 1]
    for form, suffix in forms if width == 6 else [(DIGITS[width], "")]:
        dates = pd.to_datetime(cells.where(cells.str.len() == width) + suffix, format=form, errors="coerce")
        # Amounts of this size may happen to spell dates, but not most of so many.
        is_named, count = is_named_like_a_time(name) or table.width == 1, int((numbers != 0).sum())
        if len(dates.dropna()) >= max(count - is_named * (count > 20), 1 if is_named else 10):
            note = f"Took {table.place(at).rpartition(', ')[2]} for dates: {cells[-1]} is {dates[-1]:%Y-%m-%d}."
            return Time((at,), as_days(dates.to_numpy())[codes], "", note) if pd.notna(dates[-1]) else None
    return None


def _from_count(numbers: Tensor, name: str) -> tuple[Tensor, str, str] | None:
    """The days, the zone and a note, if these (n,) count seconds or finer from 1970, or days as spreadsheets do."""
    least, most = (float(each) for each in numbers[~numbers.isnan()].aminmax())
    for in_a_second in (1, 1e3, 1e6, 1e9):
        if EPOCH_SECONDS[0] < least / in_a_second and most / in_a_second < EPOCH_SECONDS[1]:
            return numbers / in_a_second / 86_400, "", f'Took "{name}" for the time, counted from 1970.'
    if is_named_like_a_time(name, DATE_NAMES) and SERIAL_DAYS[0] <= least and most <= SERIAL_DAYS[1]:
        days = ((numbers - 25_569) * 86_400).round() / 86_400
        return days, "", f'Took "{name}" for a spreadsheet\'s serial dates, in which 45292 is 2024-01-01.'
    return None


def _with_time_of_day(table: Table, columns: Sequence[int], dates: Time) -> Time:
    assert dates.times is not None
    local = to_whole_milliseconds(to_local(dates.times, dates.zone)) if dates.zone else dates.times
    for at in columns if table.names and not (local % 1 > 0).any() else []:
        column, name = table.column(at), (table.names or [])[at]
        if isinstance(column, Coded):
            hours = _by_level(column, _hours)
        else:
            hours = _whole_numbers(column, 0, 24) if name.strip().lower() in ("hour", "hr") else None
        if hours is not None:
            local, note = local + hours.to(local) / 24, f'{dates.note} Took "{name}" for the time of day.'.strip()
            return Time((*dates.columns, at), to_utc(local, dates.zone) if dates.zone else local, dates.zone, note)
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


def _from_parts(table: Table, columns: Sequence[int]) -> Time | None:
    folded = [name.strip().lower() for name in table.names or []]
    in_full = {"yr": "year", "qtr": "quarter", "mon": "month", "mo": "month", "wk": "week", "hr": "hour"}
    month_numbers = {name: n for n, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
    named = {in_full.get(name, name): index for index, name in enumerate(folded) if index in columns}
    parts = {}
    for part, (least, most) in {"year": (1, 9999), **PART_RANGES}.items():
        column = table.column(named[part]) if part in named else None
        if part == "month" and isinstance(column, Coded):
            column = _by_level(column, lambda name: month_numbers.get(name[:3].lower()))
        if (values := _whole_numbers(column, least, most)) is not None:
            parts[part] = values
    if "year" not in parts or len(parts) == len(columns) or parts.keys().isdisjoint(["quarter", "month", "week"]):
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
    used = tuple(named[part] for part in parts)
    return Time(used, days, "", f"Took {listing((table.names or [])[at] for at in used)} for the time.")


def rows_of_each(table: Table, keys: Sequence[int]) -> dict[Hashable, Tensor]:
    """By the value of one key, or a tuple of several, in the order of their first rows. A missing value is None."""
    groups, coded = _codes(table, keys), [table.coded(key) for key in keys]
    each = sorted(groups.argsort(stable=True).split(groups.bincount().tolist()), key=lambda rows: int(rows[0]))
    names = [tuple(column.levels[int(column.codes[rows[0]])] for column in coded) for rows in each]
    return {name[0] if len(keys) == 1 else name: rows for name, rows in zip(names, each, strict=True)}


def require_one_series(table: Table, columns: Sequence[int], time: Time | None) -> None:
    """If the times repeat, and one or two of these columns tell why, say so."""
    time = time or time_in(table, columns, sample=torch.arange(table.rows, device="cpu"))
    if time is None or _codes(table, time.columns).max() >= table.rows * 2 / 3:
        return
    names, most = table.names or [], table.rows / FEWEST_ROWS_OF_A_SERIES
    others = [at for at in columns if at not in time.columns and not is_named_like_a_time(names[at])]
    sizes = {at: (isinstance(table.column(at), Tensor), len(table.coded(at).levels)) for at in others}
    keys = sorted((at for at in others if 1 < sizes[at][1] <= most), key=sizes.__getitem__)[:4]
    for chosen in [*combinations(keys, 1), *combinations(keys, 2)]:
        if (
            _codes(table, chosen).max() < most
            and _codes(table, [*chosen, *time.columns]).max() >= 0.99 * table.rows - 1
        ):
            by = [names[at] for at in chosen]
            raise InputError(
                f"{table.place(time.columns[0])}: the times repeat, once for each {' and '.join(by)}. Ask of each "
                f"series with {table.setting('by', by)}, or leave out {' and '.join(by)} to take all rows as one."
            )


def _codes(table: Table, columns: Sequence[int]) -> Tensor:
    """From 0, and the same for rows that agree in these columns: (rows,)."""
    codes = torch.zeros(table.rows, dtype=torch.int64, device="cpu")
    for column in map(table.coded, columns):
        codes = (codes * len(column.levels) + column.codes.cpu()).unique(return_inverse=True)[1]
    return codes
