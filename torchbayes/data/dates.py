"""Text -> dates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from torchbayes.data.cells import CellError, Column
from torchbayes.data.numbers import ADVICE, bare

TIME = r"(?:,?[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[APap][Mm])?)?"
OFFSET = r"(?:Z|[+-]\d\d:?\d\d)"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
YEAR_FIRST = r"\d{4}[/.-]\d\d?[/.-]\d\d?"
WITH_A_MONTH = rf"\d\d?\.?[ /-]?{MONTH}[ /-]?(?:\d\d)?\d\d|{MONTH} \d\d?,? \d{{4}}|(?:{MONTH},?[ -]|\d\d/)\d{{4}}"
THREE_NUMBERS = r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)" + TIME
ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

Parser = Callable[["pd.Series[str]"], "pd.Series[Any]"]


def _in_format(form: str, suffix: str = "") -> Parser:
    return lambda cells: pd.to_datetime(cells + suffix, format=form, utc=True, errors="coerce").dt.tz_localize(None)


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
    "iso": (rf"\d{{4}}-\d\d(?:-\d\d)?{TIME}{OFFSET}?", _in_format("ISO8601")),
    "unmistakable": (rf"{WEEKDAY}(?:{YEAR_FIRST}|{WITH_A_MONTH}){TIME}", _in_format("mixed")),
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


@dataclass(frozen=True)
class Dates:
    missing: tuple[str, ...] = ()
    spelling: str = "iso"

    def read(self, column: Column) -> Any:
        if pa.types.is_timestamp(column.values.type):  # Arrow counts from UTC, whatever the zone
            return column.values.cast(pa.timestamp(column.values.type.unit))
        return column.each_distinct(self._parsed)

    def _parsed(self, cells: "pd.Series[str]") -> Any:
        filled = cells.str.strip()[bare(cells, "").notna() & ~cells.str.strip().isin(self.missing)]
        dates = SPELLINGS[self.spelling][1](filled[matches(filled, self.spelling)])
        if (bad := dates.reindex(filled.index).isna()).any():
            raise CellError(cells[bad.index[bad]].iloc[0], f"is no date like the others. {ADVICE}")
        return pa.array(dates.reindex(cells.index)).cast(pa.timestamp("ns" if dates.dt.nanosecond.any() else "us"))
