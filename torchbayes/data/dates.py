"""Text -> dates and durations, and whether a column holds them."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from torchbayes.core.spellings import (
    CLOCK,
    ORDERS,
    SPELLINGS,
    are_dates,
    century_start,
    in_century,
    matches,
    possible_orders,
    spelling_of,
    zone_of,
)
from torchbayes.data.cells import CellError, Column
from torchbayes.data.census import AS_WRITTEN, Format, Surveyed
from torchbayes.data.labels import Labels
from torchbayes.data.numbers import ADVICE, bare
from torchbayes.data.options import notes_on, quoted

DURATION = r"(?:-?\d+ days?,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?|-?\d+ days?)"

ASK_THE_ORDER = "Set data.dayfirst or data.yearfirst to true or false."


@dataclass(frozen=True)
class Dates:
    missing: tuple[str, ...] = ()
    spelling: str = "iso"
    zone: str = ""
    century: int | None = None  # the first year that two digits can stand for

    def read(self, column: Column) -> Any:
        times = column.values if pa.types.is_timestamp(column.values.type) else column.each_distinct(self._parsed)
        return times.cast(pa.timestamp(times.type.unit, self.zone or None))  # Arrow counts from UTC, whatever the zone

    def _parsed(self, cells: "pd.Series[str]") -> Any:
        filled = cells.str.strip()[bare(cells, "").notna() & ~cells.str.strip().isin(self.missing)]
        dates = SPELLINGS[self.spelling][1](filled[matches(filled, self.spelling)])
        if (bad := dates.reindex(filled.index).isna()).any():
            raise CellError(cells[bad.index[bad]].iloc[0], f"is no date like the others. {ADVICE}")
        dates = dates if self.century is None else in_century(dates, filled, self.century)
        return pa.array(dates.reindex(cells.index)).cast(pa.timestamp("ns" if dates.dt.nanosecond.any() else "us"))


@dataclass(frozen=True)
class Durations:
    """In days."""

    missing: tuple[str, ...] = ()

    def read(self, column: Column) -> Any:
        return column.each_distinct(self._parsed)

    def _parsed(self, cells: "pd.Series[str]") -> Any:
        filled = cells.str.strip().where(bare(cells, "").notna() & ~cells.str.strip().isin(self.missing))
        if (bad := filled.notna() & ~filled.str.fullmatch(DURATION)).any():
            raise CellError(cells[bad].iloc[0], f"is no duration like the others. {ADVICE}")
        return pa.array(pd.to_timedelta(filled) / pd.Timedelta(days=1))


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
    zones = {getattr(kind, "tz", None) or "" for kind in seen.census.types}
    if len(zones) > 1:
        seen.tell("Put times in UTC", "")
    return Dates(seen.missing, zone=zones.pop() if len(zones) == 1 else "UTC")


def as_durations(seen: Surveyed) -> Format | None:
    """Text like "3 days" alone may be a label, so some cell must have its hours."""
    is_declared = any(map(pa.types.is_duration, seen.census.types))
    if not (is_declared or seen.cells[:200].str.contains("days?,? .*:").any()):
        return None
    if not seen.are_rare(~seen.cells.str.fullmatch(DURATION).to_numpy()):
        return None
    seen.tell("Took durations in days", AS_WRITTEN)
    return Durations(seen.missing)


def as_dates(seen: Surveyed) -> Format | None:
    """If the order of their parts is in doubt, they stay text."""
    if (spelling := spelling_of(seen.cells)) is None:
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
    if not are_dates(SPELLINGS[spelling][1](cells[:1000].reset_index(drop=True)), spelling):
        return None
    found = Dates(seen.missing, spelling, _zone(seen, cells) if spelling == "iso" else "")
    short = cells[~cells.str.contains(r"\d{4}").to_numpy()]
    days = short.str.replace(f"{CLOCK}$", "", regex=True).drop_duplicates().reset_index(drop=True)
    if len(days) and len(dates := SPELLINGS[spelling][1](days).dropna()):
        seen.options["century"] = seen.learnt.get("century", str(century_start(dates.dt.year)))
        found = replace(found, century=int(seen.options["century"]))
        cell = days[dates.index[0]]
        date = found.read(Column(pa.array([cell])))[0].as_py()
        place = f"{quoted(cell)} is {date:%Y-%m-%d} in column {quoted(seen.name)}"
        seen.notes += notes_on([place], "Read years of two digits", ASK_THE_ORDER if spelling in ORDERS else AS_WRITTEN)
    return found


def _zone(seen: Surveyed, cells: "pd.Series[str]") -> str:
    zone = zone_of(cells)
    if "/" in zone:
        seen.tell(f"Took times to be in a zone like {zone}, which has their offsets", AS_WRITTEN, warns=False)
    elif zone == "UTC" and not cells.str.contains(r"(?:Z|UTC|GMT|[+-]00(?::?00)?)$").all():
        seen.tell("Put times in UTC", AS_WRITTEN)
    return zone


def as_clear_dates(seen: Surveyed) -> Format | None:
    """As `as_dates`, for a column that a model computes with: there a doubt about the order is an error."""
    dates = as_dates(seen)
    return Refused(f"could be {seen.options['doubt']}. {ASK_THE_ORDER}") if "doubt" in seen.options else dates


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
