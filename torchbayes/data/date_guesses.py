"""Whether a column holds dates, and how they are written."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from torchbayes.data.cells import CellError, Column
from torchbayes.data.dates import OFFSET, ORDERS, SPELLINGS, Dates, matches, possible_orders
from torchbayes.data.labels import Labels
from torchbayes.data.notes import notes_on, quoted
from torchbayes.data.surveyed import AS_WRITTEN, Format, Surveyed

ASK_THE_ORDER = "Set data.dayfirst or data.yearfirst to true or false."


@dataclass(frozen=True)
class Refused:
    what: str

    def read(self, column: Column) -> Any:
        if len(filled := column.texts.drop_null()):
            raise CellError(filled[0].as_py(), self.what)
        return Labels().read(column)


def as_times(seen: Surveyed) -> Format | None:
    if not any(map(pa.types.is_timestamp, seen.census.types)):
        return None
    if any(getattr(kind, "tz", None) not in (None, "UTC") for kind in seen.census.types):
        seen.tell("Put times in UTC", "")
    return Dates(seen.missing)


def as_dates(seen: Surveyed) -> Format | None:
    """If the order of their parts is in doubt, they stay text."""
    dated = seen.cells[:200].str.contains(r"\d\d").mean() > 0.5
    spelling = next((name for name in SPELLINGS if dated and matches(seen.cells[:200], name).mean() > 0.5), None)
    if spelling is None:
        return None
    fits = matches(seen.cells, spelling).to_numpy()
    cells = seen.cells[fits]
    if not seen.are_rare(~fits):
        seen.tell(
            "Kept dates as text, since some cells are none", "data.missing skips them.", seen.cells[~fits][:1].tolist()
        )
        return None
    if spelling in ORDERS:
        if len(orders := _orders(seen, cells)) > 1:
            seen.options["doubt"] = " or ".join(ORDERS[order] for order in orders)
            seen.tell(f"Kept as text dates that could be {seen.options['doubt']}", ASK_THE_ORDER, cells[:1].tolist())
            return None
        spelling = seen.options["order"] = orders[0]
    dates = SPELLINGS[spelling][1](cells[:1000].reset_index(drop=True))
    if dates.notna().mean() <= 0.5 or (spelling == "month and year" and _may_be_days(dates)):
        return None
    if cells.str.contains(rf":\d\d(?:\.\d+)?{OFFSET}$").any():
        seen.tell("Put times in UTC", AS_WRITTEN)
    if not cells[:1].str.contains(r"\d{4}").all() and dates.notna().iloc[0]:
        place = f"{quoted(cells.iloc[0])} is {dates.iloc[0]:%Y-%m-%d} in column {quoted(seen.name)}"
        seen.notes += notes_on([place], "Read years of two digits", ASK_THE_ORDER if spelling in ORDERS else AS_WRITTEN)
    return Dates(seen.missing, spelling)


def as_clear_dates(seen: Surveyed) -> Format | None:
    """For those who compute with dates, a doubt is an error."""
    dates = as_dates(seen)
    return Refused(f"could be {seen.options['doubt']}. {ASK_THE_ORDER}") if "doubt" in seen.options else dates


def _may_be_days(dates: "pd.Series[Any]") -> bool:
    """Apr-21 is a month of 2021, unless the column could be some weeks of days."""
    days = dates.dt.year % 100
    return bool(
        days.between(1, 31).all() and (days.nunique() >= 28 or dates.dt.month.nunique() < min(days.nunique(), 3))
    )


def _orders(seen: Surveyed, cells: "pd.Series[str]") -> list[str]:
    dayfirst, yearfirst = seen.reading.dayfirst, seen.reading.yearfirst
    if yearfirst and not cells[:1].str.contains(r"\d{4}").all():
        return ["ymd"]
    if dayfirst is not None:
        return ["dmy" if dayfirst else "mdy"]
    orders = [order for order in possible_orders(cells) if order != "ymd" or yearfirst is None] or ["dmy", "mdy"]
    if len(orders) > 1 and (learnt := seen.learnt.get("order")) in orders:
        seen.tell(f"Read dates {ORDERS[learnt]}, as in training", "data.dayfirst says otherwise.")
        return [learnt]
    return orders
