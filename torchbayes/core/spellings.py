"""The ways in which dates are written. This imports pandas, so it is loaded only when text is read."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
from numpy.typing import NDArray

CLOCK = r"(?:,?[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[APap][Mm])?)"
# As ISO 8601, PostgreSQL (+00), BigQuery (UTC) and Go (+0900 JST) write it.
OFFSET = r"(?:Z| ?UTC| ?GMT| ?[+-]\d\d(?::?\d\d)?(?: [A-Z]{3,4})?)"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
YEAR_FIRST = r"\d{4}[/.-]\d\d?[/.-]\d\d?"
WITH_A_MONTH = rf"\d\d?\.?[ /-]?{MONTH}[ /-]?(?:\d\d)?\d\d|{MONTH} \d\d?,? \d{{4}}|(?:{MONTH},?[ -]|\d\d/)\d{{4}}"
THREE_NUMBERS = r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)" + f"{CLOCK}?"
ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

MOST_CLOCK_CHANGES = 100

Parser = Callable[["pd.Series[str]"], "pd.Series[Any]"]


def _in_format(form: str, suffix: str = "") -> Parser:
    return lambda cells: pd.to_datetime(cells + suffix, format=form, utc=True, errors="coerce").dt.tz_localize(None)


def _iso(cells: "pd.Series[str]") -> "pd.Series[Any]":
    return _in_format("ISO8601")(_without_zone_names(cells))


def _without_zone_names(cells: "pd.Series[str]") -> "pd.Series[str]":
    named = cells.str.replace(r"([+-]\d\d(?::?\d\d)?) [A-Z]{3,4}$", r"\1", regex=True)
    return named.str.replace(r" ?(?:UTC|GMT|Z)$", "+00", regex=True)


def _quarters(cells: "pd.Series[str]") -> "pd.Series[Any]":
    year, quarter = (cells.str.extract(pattern)[0].astype(float) for pattern in (r"(\d{4})", r"[Qq](\d)"))
    return pd.to_datetime(pd.DataFrame({"year": year, "month": 3 * quarter - 2, "day": 1}), errors="coerce")


def _in_order(order: str) -> Parser:
    def parse(cells: "pd.Series[str]") -> "pd.Series[Any]":
        month = cells.str.extract(THREE_NUMBERS)[order.index("m")].astype(float)
        dates = pd.to_datetime(
            cells, format="mixed", dayfirst=order == "dmy", yearfirst=order == "ymd", errors="coerce"
        )
        return dates.where(dates.dt.month == month)  # pandas takes the order only as a hint

    return parse


# Each way to write a date: the pattern that its cells match, and what reads them.
SPELLINGS: dict[str, tuple[str, Parser]] = {
    "iso": (rf"\d{{4}}-\d\d(?:-\d\d)?(?:{CLOCK}{OFFSET}?|Z|[+-]\d\d:?\d\d)?", _iso),
    "unmistakable": (rf"{WEEKDAY}(?:{YEAR_FIRST}|{WITH_A_MONTH}){CLOCK}?", _in_format("mixed")),
    "quarter": (r"\d{4}[ /-]?[Qq][1-4]|[Qq][1-4][ /-]\d{4}", _quarters),
    "numbered month": (r"\d{4}M\d\d", _in_format("%YM%m")),
    "week": (r"\d{4}-W\d\d", _in_format("%G-W%V-%u", "-1")),
    "month and year": (r"[A-Z][a-z]{2}-\d\d", _in_format("%b-%y")),
    **{order: (THREE_NUMBERS, _in_order(order)) for order in ORDERS},
}


def matches(cells: "pd.Series[str]", spelling: str) -> "pd.Series[bool]":
    return cells.str.fullmatch(f"(?:{SPELLINGS[spelling][0]})")


def possible_orders(cells: "pd.Series[str]") -> list[str]:
    """Of dates that are three numbers. The year may come first if that is the only way, or packs them closest."""
    first, second, third = (part.astype(int) for _, part in cells.str.extract(THREE_NUMBERS).items())
    orders = [order for order, month in (("dmy", second), ("mdy", first)) if month.max() <= 12]
    if first.equals(second) or not orders:
        orders = ["dmy" if (second > 12).sum() <= (first > 12).sum() else "mdy"]
    if not (third.between(1, 31).all() and second.max() <= 12):
        return orders
    if (first.between(1, 31).mean() < 0.9) or "dmy" not in orders:
        return ["ymd"]
    return [*orders, "ymd"] if first.max() - first.min() < third.max() - third.min() else orders


def zone_of(cells: "pd.Series[str]") -> str:
    """Of dates in ISO 8601: "" without offsets, their one offset, a zone whose clocks change as theirs do, or UTC."""
    if not cells.str.contains(rf"{CLOCK}{OFFSET}$").any():
        return ""
    parts = _without_zone_names(cells).str.extract(rf"{CLOCK} ?([+-])(\d\d):?(\d\d)?$").fillna("00")
    minutes: pd.Series[int] = (60 * parts[1].astype(int) + parts[2].astype(int)) * np.where(parts[0] == "-", -1, 1)
    if minutes.nunique() == 1:
        return f"{parts[0].iloc[0]}{parts[1].iloc[0]}:{parts[2].iloc[0]}" if minutes.iloc[0] else "UTC"
    offsets = minutes.set_axis(pd.DatetimeIndex(_iso(cells), tz="UTC")).sort_index()
    offsets = offsets[offsets.index.notna()]
    # A zone must agree on both sides of each change of the offset.
    changes = offsets[(offsets.diff() != 0) | (offsets.diff(-1) != 0)][:MOST_CLOCK_CHANGES]
    times = list(zip(pd.DatetimeIndex(changes.index).floor("s").to_pydatetime(), changes.tolist(), strict=True))
    zones = map(ZoneInfo, sorted(name for name in available_timezones() if "/" in name))
    fitting = [
        zone for zone in zones if all(at.astimezone(zone).utcoffset() == timedelta(minutes=n) for at, n in times)
    ]
    # Zones that have agreed so far may part, so it is one of the majority in the year that follows.
    later = {
        zone: tuple((times[-1][0] + timedelta(weeks=n)).astimezone(zone).utcoffset() for n in range(53))
        for zone in fitting
    }
    return str(max(fitting, key=lambda zone: [*later.values()].count(later[zone]), default="UTC"))


def century_start(years: "pd.Series[int]") -> int:
    """The first of the hundred years that two digits stand for: those in which these lie closest together.

    The middle of their run is then from 1950 to 2049.
    """
    digits = np.unique(years % 100)
    gaps = np.diff(digits, append=digits[0] + 100)
    start = digits[gaps.argmax()] + gaps.max() // 2
    middle = 1950 + (start + 50 - 1950) % 100
    return int(middle - 50)


def in_century(dates: "pd.Series[Any]", cells: "pd.Series[str]", start: int) -> "pd.Series[Any]":
    """Move the dates whose cells have a year of two digits into the hundred years from `start`."""
    centuries = (dates.dt.year - start) // 100 * ~cells.str.contains(r"\d{4}")
    for moved in set(centuries.dropna()) - {0}:
        dates = dates.mask(centuries == moved, dates - pd.DateOffset(years=100 * int(moved)))
    return dates


def spelling_of(cells: "pd.Series[str]") -> str | None:
    """The first that most of the first cells have."""
    is_dated = cells[:200].str.contains(r"\d\d").mean() > 0.5
    return next((name for name in SPELLINGS if is_dated and matches(cells[:200], name).mean() > 0.5), None)


def are_dates(dates: "pd.Series[Any]", spelling: str) -> bool:
    """Whether most cells could be read. Apr-21 is a month of 2021, unless the column could be some weeks of days."""
    days = dates.dt.year % 100
    may_be_days = days.between(1, 31).all() and (
        days.nunique() >= 28 or dates.dt.month.nunique() < min(days.nunique(), 3)
    )
    return bool(dates.notna().mean() > 0.5 and not (spelling == "month and year" and may_be_days))


def read_dates(texts: Sequence[Any]) -> tuple[dict[str, NDArray[np.datetime64]], str]:
    """The ways to read some distinct texts as dates, with NaT for any that is none; and their zone.

    If the order of the parts is in doubt, each way is under that order's name, and one that is evenly spaced wins.
    """
    cells = pd.Series(texts, dtype="str").str.strip()
    if (spelling := spelling_of(cells.dropna())) is None:
        return {}, ""
    fitting, readings = cells[matches(cells, spelling)], {}
    orders = possible_orders(fitting) if spelling in ORDERS else [spelling]
    for order in orders:
        if are_dates(dates := SPELLINGS[order][1](fitting), order):
            dates = in_century(dates, fitting, century_start(dates.dropna().dt.year.astype(int)))
            readings[ORDERS[order] if len(orders) > 1 else ""] = dates.reindex(cells.index).to_numpy()
    gaps = {order: np.diff(np.unique(dates[~np.isnat(dates)])) for order, dates in readings.items()}
    # The usual gap makes up most of the time, even between business days. In a wrong order, gaps are short and long.
    usual = {order: each[np.abs(each / np.median(each) - 1) < 0.15] for order, each in gaps.items() if len(each)}
    shares = {
        order: min(each.sum() / gaps[order].sum(), len(each) / len(gaps[order]) - 0.2) for order, each in usual.items()
    }
    even = [order for order, share in shares.items() if share > max(0.45, max(shares.values()) - 0.2)]
    zone = zone_of(fitting) if spelling == "iso" else ""
    return {even[0]: readings[even[0]]} if len(even) == 1 else readings, zone
