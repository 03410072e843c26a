"""A log with a row for each event, as a series with a row for each period."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, one_of
from torchbayes.core.times import DAYS
from torchbayes.data.grouping import is_named_like_an_identifier
from torchbayes.data.source import DataSource

FREQUENCIES = {"hour": "h", "day": "D", "week": "W-SUN", "month": "M"}
MOST_PERIODS = 5_000_000


@dataclass(frozen=True)
class Periods:
    """Those of a whole log, so that all its series have the same."""

    edges: pd.DatetimeIndex  # each one's start, and the last one's end
    time: str
    count: str | None  # the name of the channel that counts the rows
    amounts: list[str]  # the columns that are summed

    @classmethod
    def of(cls, data: DataSource, table: pd.DataFrame, time: str | None, notes: list[str]) -> "Periods":
        every = one_of("data.every", data.every, list(FREQUENCIES))
        if time is None or table[time].dtype.kind != "M" or table[time].isna().all():
            raise InputError(f"data.every needs a column of dates, and found none in {data.file}. Set data.time.")
        if undated := int(table[time].isna().sum()):
            notes.append(f'Left out {undated:,} rows with no "{time}".')
        others = table.drop(columns=time)
        if data.target is not None:
            data.require_numbers(others, or_missing=True)
            count, amounts = None, list(others.columns)
        else:
            count = next(name for name in ("events", *(f"{own} (events)" for own in table)) if name not in table)
            numbers = others.select_dtypes("number").dropna(axis=1, how="all")
            amounts = [name for name in numbers.columns if not is_named_like_an_identifier(name)]
        did = "Counted the rows"
        if amounts:
            did = f"{did} and summed {listing(amounts)}" if count else f"Summed {listing(amounts)}"
        hint = " To sum only one column, set data.target." if count and amounts else ""
        notes.append(f"{did} by {every}, in {len(table):,} rows. An empty {every} counts as 0.{hint}")
        if unused := [name for name in others if name not in amounts]:
            notes.append(f"Left out {listing(unused)}: text, identifiers or empty.")
        if gaps := int(others[amounts].isna().sum().sum()):
            notes.append(f"Took {gaps:,} missing amounts for 0.")
        return cls(_edges(data, table[time].dropna(), every, notes), time, count, amounts)

    def totals(self, table: pd.DataFrame) -> pd.DataFrame:
        """With each period's start as the time."""
        events = table[self.amounts].assign(**{self.count: 1} if self.count else {})
        is_dated = table[self.time].notna()
        periods = self.edges.searchsorted(table[self.time][is_dated], side="right") - 1
        totals = events[is_dated].groupby(periods).sum().reindex(range(len(self.edges) - 1), fill_value=0)
        return totals[[*filter(None, [self.count]), *self.amounts]].assign(**{self.time: self.edges[:-1]})


def _edges(data: DataSource, times: "pd.Series[Any]", every: str, notes: list[str]) -> pd.DatetimeIndex:
    """In local time. A period at either end that the log covers only in part would pass for a fall."""
    first, last = times.min(), times.max()
    if (last - first) / pd.Timedelta(days=DAYS[every]) > MOST_PERIODS:
        raise InputError(
            f'{data.file}: "{times.name}" runs from {first} to {last}, which is more than {MOST_PERIODS:,} {every}s. '
            "Correct those dates, or set a longer data.every."
        )
    local = times.dt.tz_localize(None)
    only_days = bool((local == local.dt.normalize()).all())
    if only_days and every == "hour":
        raise InputError(f'{data.file}: "{times.name}" has no times of day, so data.every cannot be hour.')
    precision = pd.Timedelta(days=int(only_days))  # a date stands for its whole day
    starts = pd.period_range(
        local.min(), local.max() + pd.Timedelta(days=2 * DAYS[every]), freq=FREQUENCIES[every]
    ).start_time
    # A day begins as the clocks jump, if they skip its midnight. An hour that they repeat is two hours.
    edges = starts.tz_localize(times.dt.tz, ambiguous=np.ones(len(starts), bool), nonexistent="shift_forward")
    edges = (pd.date_range(edges[0], edges[-1], freq="h") if every == "hour" else edges).as_unit(times.dt.unit)
    edges = edges[: int(edges.searchsorted(last, side="right")) + 1]
    # An end is partial if it is emptier than any stretch within the log.
    lull = times.sort_values().diff().max() - precision
    clock_change = precision / 24
    starts_late, ends_early = first - edges[0] > lull + clock_change, edges[-1] - last > lull + precision + clock_change
    whole = edges[int(starts_late) : len(edges) - int(ends_early)]
    if len(whole) < 2:
        raise InputError(f"{data.file} covers no whole {every}. Set a shorter data.every.")
    if ends := [end for end, is_partial in (("first", starts_late), ("last", ends_early)) if is_partial]:
        notes.append(f"Left out the {' and the '.join(ends)} {every}, which the log covers only in part.")
    return whole
