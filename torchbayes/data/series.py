"""A table as a series: channels of numbers, and perhaps a time. In long format, it is several."""

from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.core.arrays import as_vector
from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.core.times import first_row_from, is_named_like_a_time, time_in
from torchbayes.data.events import Periods
from torchbayes.data.guesses import LABEL, MEASUREMENT, VERBATIM
from torchbayes.data.options import as_names
from torchbayes.data.reader import Reader
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Survey

# A column names the series of a long table only if each has about this many rows.
FEWEST_ROWS_OF_A_SERIES = 5


@dataclass(frozen=True)
class FileSeries:
    channels: pd.DataFrame
    time_name: str | None
    labels: list[str] | None  # the times, if they cannot be computed with
    notes: list[str]
    clock: "pd.Series[Any] | None" = None  # or else the times, as dates or numbers
    covariates: pd.DataFrame | None = None
    exposure: "pd.Series[Any] | None" = None
    name: str = ""  # among those of data.by

    @property
    def rows_to_last_value(self) -> int:
        return int(self.channels.notna().any(axis=1).cumsum().argmax()) + 1

    def row_of(self, when: object, setting: str) -> float:
        """A number is a row already. For a date in ISO 8601, it is the first row from then on."""
        if not isinstance(when, str):
            return float(as_vector([when], setting)[0])
        has_dates = self.clock is not None and self.clock.dtype.kind == "M"
        return float(first_row_from(self.clock if has_dates else None, when, setting))


def read_series(data: DataSource) -> FileSeries:
    """In the order of its time, whatever the order of the file's rows."""
    table, others, time, notes = _typed(data, [])
    if data.every is not None:
        table = _with_target_only(data, others, table, time)
        periods = Periods.of(data, table, time, notes)
        return _with_roles(data, others, replace(_of_events(periods, table), notes=notes))
    _require_one_series(data, others, table, time)
    time = time or time_column(table)
    if time is None and not data.keeps_gaps and table.index.name == "line" and (np.diff(table.index) > 1).any():
        return read_series(replace(data, keeps_gaps=True))  # only a row's place tells its time
    table = _with_target_only(data, others, table, time)
    series = _in_order(_channels(data, table, time, notes), None if time is None else table[time])
    return _with_roles(data, others, replace(series, notes=notes + series.notes))


def read_each_series(data: DataSource) -> tuple[dict[str, FileSeries], list[str]]:
    """By the values of the columns `data.by`, and notes on the whole file."""
    table, others, time, notes = _typed(data, as_names(data.by or ()))
    keys = data.named(list(others.columns), "by")
    if unnamed := int(table[keys].isna().any(axis=1).sum()):
        notes.append(f"Left out {unnamed:,} rows with no {listing(keys)}.")
    groups = table.groupby(keys, sort=False).indices
    if not groups:
        raise InputError(f"{data.file} has no value in {listing(keys)} (data.by).")
    table = table.drop(columns=keys)
    time = time or time_column(table.iloc[max(groups.values(), key=len)]) or _named_time(table)
    table = _with_target_only(data, others, table, time)
    named = {", ".join(map(str, key)) if isinstance(key, tuple) else str(key): rows for key, rows in groups.items()}
    if data.every is not None:
        periods = Periods.of(data, table, time, notes)
        each = {name: _of_events(periods, table.iloc[rows]) for name, rows in named.items()}
    else:
        channels = _channels(data, table, time, notes)
        each = {
            name: _in_order(channels.iloc[rows], None if time is None else table[time].iloc[rows])
            for name, rows in named.items()
        }
    return {name: _with_roles(data, others, replace(series, name=name)) for name, series in each.items()}, notes


def _conditions(data: DataSource, names: list[str]) -> tuple[list[str], list[str]]:
    """The columns of data.covariates, and that of data.exposure if it is set."""
    exposure = [] if data.exposure is None else [data.column(names, "exposure", data.exposure)]
    return data.named(names, "covariates"), exposure


def _with_roles(data: DataSource, every: pd.DataFrame, series: FileSeries) -> FileSeries:
    """With the covariates and the exposure apart from the channels."""
    covariates, exposure = _conditions(data, list(every.columns))
    if not (names := [*covariates, *exposure]):
        return series
    if lost := [name for name in names if name not in series.channels]:
        raise InputError(f"{data.file}: {listing(lost)} must hold numbers, to be data.covariates or data.exposure.")
    channels = series.channels.drop(columns=names)
    if channels.empty:
        raise InputError(f"{data.file} has no column of numbers apart from data.covariates and data.exposure.")
    given = series.channels[channels.notna().any(axis=1)]
    data.require_numbers(given[list(dict.fromkeys(names))], advice="Fill it in, or drop the row.")
    for name in exposure:
        data.require_usable(
            given[name][(given[name] != 0) | (given[channels.columns].abs() > 0).any(axis=1)], "exposure"
        )
    exposures = series.channels[exposure[0]] if exposure else None
    return replace(
        series, channels=channels, covariates=series.channels[covariates] if covariates else None, exposure=exposures
    )


def _with_target_only(data: DataSource, every: pd.DataFrame, table: pd.DataFrame, time: str | None) -> pd.DataFrame:
    """Beside the time, the covariates and the exposure, if data.target is set."""
    if data.target is None:
        return table
    target = data.column(list(every.columns), "target", data.target)
    if target == time or target not in table:
        raise InputError(f'{data.file}: "{target}" tells the time or names the series, so it cannot be data.target.')
    kept = (target, time, *chain(*_conditions(data, list(every.columns))))
    return table[[name for name in table.columns if name in kept]]


def _of_events(periods: Periods, table: pd.DataFrame) -> FileSeries:
    totals = periods.totals(table)
    return _in_order(totals.drop(columns=periods.time), totals[periods.time])


def _typed(data: DataSource, by: list[str]) -> tuple[pd.DataFrame, pd.DataFrame, str | None, list[str]]:
    """The columns that are kept; all columns; the time if it is given or beyond doubt; and notes."""
    survey = Survey(Reader(data.file, data))
    keys = [data.column(survey.names, "by", name) for name in by]
    given = [] if data.time is None else [data.column(survey.names, "time", data.time)]
    target = [] if data.target is None else [data.column(survey.names, "target", data.target)]
    kept = data.kept(survey.names, [*given, *keys, *target, *chain(*_conditions(data, survey.names))])
    guesses = dict.fromkeys(survey.names, VERBATIM) | dict.fromkeys(kept, MEASUREMENT) | dict.fromkeys(keys, LABEL)
    schema = survey.schema(guesses)
    every = schema.collected()
    joined, time, notes = with_one_time(every[kept].drop(columns=keys), given[0] if given else None)
    if time is None and joined.shape[1] == 1 and joined.dtypes.iloc[0].kind == "M":  # a log of nothing but its times
        time = str(joined.columns[0])
    return pd.concat([joined, every[keys]], axis=1), every, time, schema.lines() + notes


def _named_time(table: pd.DataFrame) -> str | None:
    """A column that is named like a time and holds only whole numbers or text, though it may not run one way."""
    if table.shape[1] < 2:
        return None
    for name, column in table.items():
        if is_named_like_a_time(name) and (column.dtype.kind != "f" or (column % 1 == 0).all()):
            return str(name)
    return None


def _require_one_series(data: DataSource, cells: pd.DataFrame, table: pd.DataFrame, time: str | None) -> None:
    time = time or _named_time(table)
    if time is None or table[time].duplicated().mean() < 1 / 3:
        return
    ignored = {*data.named(list(cells.columns), "ignore"), time}
    others = [name for name in cells.columns if name not in ignored and not is_named_like_a_time(name)]
    keys = sorted(
        (name for name in others if 1 < cells[name].nunique() <= len(cells) / FEWEST_ROWS_OF_A_SERIES),
        key=lambda name: (cells[name].dtype.kind in "iuf", cells[name].nunique()),
    )[:4]
    for chosen in [*combinations(keys, 1), *combinations(keys, 2)]:
        by = cells[list(chosen)]
        is_few = len(by.drop_duplicates()) <= len(cells) / FEWEST_ROWS_OF_A_SERIES
        if is_few and pd.concat([by, table[time]], axis=1).duplicated().mean() < 0.01:
            raise InputError(
                f'{data.file}: the times in "{time}" repeat, once for each {" and ".join(chosen)}. Search each series '
                f"with data.by={','.join(chosen)}, or take all rows as one with data.ignore={','.join(chosen)}."
            )


def _channels(data: DataSource, table: pd.DataFrame, time: str | None, notes: list[str]) -> pd.DataFrame:
    channels = table if time is None else table.drop(columns=time)
    words = [name for name in channels.columns if channels[name].dtype.kind not in "iuf"]
    remarks = [name for name in words if not channels[name].astype(str).str.match(r"[-+.]?\d").any()]
    if remarks and data.columns is None:
        channels = channels.drop(columns=remarks)
        notes.append(f"Left out the text in {listing(remarks)}.")
    if dates := [name for name in words if name in channels and channels[name].dtype.kind == "M"]:
        channels = channels.drop(columns=dates)
        notes.append(f"Left out the dates in {listing(dates)}. To make them the time, set data.time.")
    if channels.empty:
        log = " To count a log of events, set data.every=day." if time and table[time].dtype.kind == "M" else ""
        raise InputError(f"{data.file} has no column of numbers to search.{log}")
    data.require_numbers(channels, or_missing=True, advice="Correct it, or list the column in data.ignore.")
    return channels


def _in_order(channels: pd.DataFrame, times: "pd.Series[Any] | None") -> FileSeries:
    if times is None:
        return FileSeries(channels, None, None, [])
    name, notes = str(times.name), []
    is_clock = times.dtype.kind in "iufM" and bool(times.notna().all())
    if is_clock and not times.is_monotonic_increasing:
        times = times[::-1] if times.is_monotonic_decreasing else times.sort_values(kind="stable")
        notes.append(f'The rows were put in the order of "{name}", and are numbered in that order.')
    if is_clock and (repeats := int(times.duplicated().sum())):
        notes.append(f'"{name}" repeats an earlier row\'s in {repeats:,} rows. All were kept.')
    if is_clock and times.iloc[0] != times.iloc[-1]:
        return FileSeries(channels.loc[times.index], name, None, notes, times)
    notes.append(f'"{name}" only labels the rows, which are taken as evenly spaced and in order.')
    return FileSeries(channels.loc[times.index], name, times.astype(str).fillna("").tolist(), notes)


def with_one_time(table: pd.DataFrame, given: str | None) -> tuple[pd.DataFrame, str | None, list[str]]:
    """The table with its dates in one column, that column's name or else the `given` one, and notes."""
    names = list(table.columns)
    time = time_in(as_table(table), names.index(given) if given in names else None) if table.size else None
    parts = [names[index] for index in time.columns] if time else []
    if time is None or (given is not None and given not in parts) or len(parts) == table.shape[1]:
        return table, given, []
    if len(parts) == 1 and table[parts[0]].dtype.kind == "M":
        return table, parts[0], []
    name = " and ".join(parts)
    table = table.drop(columns=parts)
    table[name] = pd.to_datetime((time.days.numpy() * 86_400_000).round(), unit="ms")
    return table, name, [f"Took {listing(parts)} for the time{', counted from 1970' if len(parts) == 1 else ''}."]


def time_column(table: pd.DataFrame) -> str | None:
    """The first column that is unrepeated text, counts the rows, or is named like a time and runs one way."""
    if table.shape[1] < 2:
        return None
    for name, column in table.items():
        named = is_named_like_a_time(name)
        if is_numeric_dtype(column):
            counts_rows = name == table.columns[0] and (column.diff().iloc[1:] == 1).all()
            if counts_rows or (named and (column.is_monotonic_increasing or column.is_monotonic_decreasing)):
                return str(name)
        elif column.is_unique or named:
            return str(name)
    return None
