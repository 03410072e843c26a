"""A log with a row for each event, as a series with a row for each period."""

from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.roles import is_named_like_an_identifier
from torchbayes.core.settings import listing, one_of
from torchbayes.core.times import DAYS
from torchbayes.data.source import DataSource

FREQUENCIES = {"hour": "h", "day": "D", "week": "W-SUN", "month": "M"}
MOST_PERIODS = 5_000_000


def totals_by_period(
    data: DataSource, log: pd.DataFrame, times: "pd.Series[Any]", keys: list[str], notes: list[str]
) -> pd.DataFrame:
    """A row for each period of the whole log and each value of the `keys`. Its time is the period's start."""
    every, others = one_of("data.every", data.every, list(FREQUENCIES)), log.drop(columns=keys)
    if undated := int(times.isna().sum()):
        notes.append(f'Left out {undated:,} rows with no "{times.name}".')
    count, amounts = [], list(others.columns)
    if data.target is None:
        count = [next(name for name in ("events", *(f"{each} (events)" for each in log)) if name not in log)]
        numbers = others.select_dtypes("number").dropna(axis=1, how="all")
        amounts = [name for name in numbers.columns if not is_named_like_an_identifier(name)]
    did = " and ".join(["counted the rows"] * len(count) + [f"summed {listing(amounts)}"] * bool(amounts))
    hint = " To sum only one column, set data.target." if count and amounts else ""
    notes.append(f"{did[0].upper()}{did[1:]} by {every}, in {len(log):,} rows. An empty {every} counts as 0.{hint}")
    if unused := [name for name in others if name not in amounts]:
        notes.append(f"Left out {listing(unused)}: text, identifiers or empty.")
    if gaps := int(others[amounts].isna().sum().sum()):
        notes.append(f"Took {gaps:,} missing amounts for 0.")
    edges, log = _edges(data, times.dropna(), every, notes), log[times.notna()].assign(**dict.fromkeys(count, 1))
    starts = edges[
        edges.searchsorted(times.dropna(), "right") - 1
    ]  # the last edge, which is no period, for any outside
    totals = log[[*count, *amounts]].groupby([*(log[key] for key in keys), starts.rename(times.name)]).sum()
    periods = edges[:-1].to_frame(index=False, name=times.name)
    rows = log[keys].drop_duplicates().merge(periods, how="cross") if keys else periods
    return rows.join(totals, on=list(rows.columns)).fillna(dict.fromkeys(totals, 0)).rename_axis("period")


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
