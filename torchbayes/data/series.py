"""A file, or a log of events, as the table of one series or of several."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.core.conversion import as_regressors
from torchbayes.core.errors import InputError
from torchbayes.core.roles import is_named_like_an_identifier
from torchbayes.core.settings import listing, one_of
from torchbayes.core.table import Table
from torchbayes.core.times import DAYS, require_one_series, rows_of_each, time_in
from torchbayes.core.zones import as_datetimes
from torchbayes.data.files import place
from torchbayes.data.guesses import LABEL, MEASUREMENT, VERBATIM
from torchbayes.data.reader import Reader
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Survey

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


@dataclass(frozen=True)
class FileTable(Table):
    """It names a cell by its line, and a setting as the command line has it."""

    lines: Any = None  # pandas' index

    @classmethod
    def of(cls, frame: pd.DataFrame, file: Path) -> "FileTable":
        return cls(**vars(as_regressors(frame, str(file))), lines=frame.index)

    def place(self, column: int, row: int | None = None) -> str:
        where = self.title if row is None else place(Path(self.title), self.lines, row)
        return f'{where}, column "{(self.names or [])[column]}"'

    def argument(self, name: str) -> str:
        return f"{'data' if name in DataSource.__dataclass_fields__ else 'problem'}.{name}"

    def setting(self, name: str, value: object) -> str:
        return f"data.{name}={','.join(value) if isinstance(value, list) else str(value).lower()}"


def read_series(data: DataSource, device: torch.device) -> tuple[dict[str, Any], list[str]]:
    """The arguments that every question about a series takes, and notes on the file."""

    def as_file_table(frame: pd.DataFrame) -> FileTable:
        return replace(FileTable.of(frame, data.file), device=device)

    survey = Survey(Reader(data.file, data))
    names, keys = survey.names, data.named(survey.names, "by")
    time, target, exposure = (
        [] if (name := getattr(data, role)) is None else [data.column(names, role, name)]
        for role in ("time", "target", "exposure")
    )
    covariates = [name for name in data.named(names, "covariates") if name not in target]
    kept = data.kept(names, [*time, *keys, *target, *covariates, *exposure])
    schema = survey.schema(
        dict.fromkeys(names, VERBATIM) | dict.fromkeys(kept, MEASUREMENT) | dict.fromkeys(keys, LABEL)
    )
    frame, notes = schema.collected().drop(columns=list({*data.named(names, "ignore")} - {*kept})), schema.lines()
    table, columns = as_file_table(frame), list(frame.columns)
    free = [at for at, name in enumerate(columns) if name in kept and name not in {*keys, *covariates, *exposure}]
    sample = max(rows_of_each(table, [*map(columns.index, keys)]).values(), key=len) if keys else None
    when = time_in(table, free, columns.index(time[0]) if time else None, sample)
    of_time = [columns[at] for at in when.columns] if when else []
    if (
        not when
        and not data.keeps_gaps
        and not keys
        and frame.index.name == "line"
        and (np.diff(frame.index) > 1).any()
    ):
        return read_series(replace(data, keeps_gaps=True), device)  # only a row's place tells its time
    if {*target} & {*of_time, *keys}:
        raise InputError(f'{data.file}: "{target[0]}" tells the time or names the series, so it cannot be data.target.')
    if target or data.columns is not None:
        chosen = target or [columns[at] for at in free if columns[at] not in of_time and at not in table.dates]
        data.require_numbers(frame[chosen], or_missing=True, advice="Correct it, or list the column in data.ignore.")
    kept = [name for name in kept if not target or name in {*target, *of_time, *keys, *covariates, *exposure}]
    if data.every is not None:
        if not when or when.times is None or when.zone is None:
            raise InputError(f"data.every needs a column of dates, and found none in {data.file}. Set data.time.")
        dates = pd.Series(as_datetimes(when.times), frame.index, name=" and ".join(of_time)).dt.round("ms")
        dates = dates.dt.tz_localize("UTC").dt.tz_convert(when.zone) if when.zone else dates
        frame, of_time = (
            totals_by_period(data, frame[kept].drop(columns=of_time), dates, keys, notes),
            [str(dates.name)],
        )
    elif when and when.zone is not None and all(frame[name].dtype.kind not in "iuf" for name in {*kept} - {*of_time}):
        raise InputError(f"{data.file} has no column of numbers. To count a log of events, set data.every=day.")
    elif not keys:
        require_one_series(table, range(table.width), when)
    X = as_file_table(frame if data.every else frame[kept])
    roles = {"time": of_time[0] if of_time else None, "covariates": covariates, "exposure": exposure, "by": keys}
    return {"X": X, **roles, "holidays": data.holidays, "absent": data.absent}, notes
