"""Cells of text -> dates."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from torchbayes.core.errors import InputError

TIME = r"(?:[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[APap][Mm])?)?"
ISO = r"\d{4}-\d\d(?:-\d\d)?" + TIME + r"(?:Z|[+-]\d\d:?\d\d)?"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
UNMISTAKABLE = rf"(?:\d{{4}}[/.]\d\d?[/.]\d\d?|(?:\d\d?[ -])?{MONTH}[ -]\d{{4}}|{MONTH} \d\d?,? \d{{4}}){TIME}"
DAY_AND_MONTH = r"(\d\d?)[/.-](\d\d?)[/.-](?:\d{4}|\d\d)" + TIME


Fault = Callable[["pd.Series[bool]", str], Exception]  # names the first of the marked cells, and what is wrong


def as_dates(cells: "pd.Series[str]", dayfirst: bool | None, fault: Fault) -> "pd.Series[pd.Timestamp] | None":
    """None if the cells are not dates, or if nothing tells their days from their months."""
    if _all_match(cells, ISO):
        dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
    elif _all_match(cells, UNMISTAKABLE):
        dates = pd.to_datetime(cells, format="mixed", errors="coerce")
    elif could_be_dates(cells):
        parts = cells.str.extract(DAY_AND_MONTH).astype(int)
        dayfirst = day_comes_first(cells) if dayfirst is None else dayfirst
        if dayfirst is None and not parts[0].equals(parts[1]):
            return None
        dayfirst = bool(dayfirst)
        dates = pd.to_datetime(cells, format="mixed", dayfirst=dayfirst, errors="coerce").mask(
            parts[int(dayfirst)] > 12
        )
    else:
        return None
    if dates.isna().any() and dates.notna().mean() > 0.5:
        raise fault(dates.isna(), "is no date like the others. Correct it, or list the column in data.categories.")
    return None if dates.isna().any() else dates


def day_comes_first(cells: "pd.Series[str]") -> bool | None:
    """None if no cell shows it."""
    first, second = cells.str.extract(f"^{DAY_AND_MONTH}$").astype(float).max() > 12
    return bool(first) if first or second else None


def looks_like_dates(cells: "pd.Series[str]") -> "pd.Series[bool]":
    return cells.str.fullmatch(f"(?:{ISO}|{UNMISTAKABLE}|{DAY_AND_MONTH})")


def could_be_dates(cells: "pd.Series[str]") -> bool:
    return _all_match(cells, DAY_AND_MONTH)


def _all_match(cells: "pd.Series[str]", pattern: str) -> bool:
    return bool(len(cells) and cells.iloc[:1].str.fullmatch(pattern).all() and cells.str.fullmatch(pattern).all())


def require_clear_dates(column: "pd.Series[Any]", file: Path) -> None:
    """For those who compute with dates: a column that stayed text because its order is in doubt is an error."""
    if column.dtype.kind not in "iufM" and could_be_dates(column.dropna()):
        raise InputError(
            f'{file}, column "{column.name}": "{column.dropna().iloc[0]}" could be day and month, or month and day. '
            "Set data.dayfirst=true or false."
        )
