"""Cells of text -> dates."""

import pandas as pd

TIME = r"(?:[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[APap][Mm])?)?"
ISO = r"\d{4}-\d\d(?:-\d\d)?" + TIME + r"(?:Z|[+-]\d\d:?\d\d)?"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
UNMISTAKABLE = rf"(?:\d{{4}}[/.]\d\d?[/.]\d\d?|(?:\d\d?[ -])?{MONTH}[ -]\d{{4}}|{MONTH} \d\d?,? \d{{4}}){TIME}"
DAY_AND_MONTH = r"(\d\d?)[/.-](\d\d?)[/.-](?:\d{4}|\d\d)" + TIME


def as_dates(cells: "pd.Series[str]", dayfirst: bool | None) -> "pd.Series[pd.Timestamp] | None":
    """None if the cells are not dates, or if nothing tells their days from their months."""
    try:
        if _all_match(cells, ISO):
            return pd.to_datetime(cells, format="ISO8601", utc=True).dt.tz_localize(None)
        if _all_match(cells, UNMISTAKABLE):
            return pd.to_datetime(cells, format="mixed")
        if could_be_dates(cells):
            first, second = cells.str.extract(DAY_AND_MONTH).astype(int).max() > 12
            if first != second or (dayfirst is not None and not first):
                return pd.to_datetime(cells, format="mixed", dayfirst=bool(first or (dayfirst and not second)))
    except ValueError:  # shaped like dates, but one is no day of the calendar
        pass
    return None


def could_be_dates(cells: "pd.Series[str]") -> bool:
    return _all_match(cells, DAY_AND_MONTH)


def _all_match(cells: "pd.Series[str]", pattern: str) -> bool:
    return bool(len(cells) and cells.iloc[:1].str.fullmatch(pattern).all() and cells.str.fullmatch(pattern).all())
