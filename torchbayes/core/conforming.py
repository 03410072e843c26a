"""New rows, with their cells written as those that a model learnt from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from torch import Tensor

from torchbayes.core.arrays import SparseRows
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError
from torchbayes.core.levels import MOST_LEVELS, Coded, Level, as_known, levels_by_number, ordered, spelled_number
from torchbayes.core.notes import Topic, TopicalNote, tell
from torchbayes.core.roles import InputColumn, Kind
from torchbayes.core.settings import counted, listing
from torchbayes.core.table import Column, Table, decoded_numbers
from torchbayes.core.zones import as_days, to_local, to_utc, typed_times

Zones = Sequence[Sequence[Any]]  # (column, zone) of each column of dates, as JSON keeps them


def conformed(table: Table, levels: Mapping[int, Sequence[Level]], zones: Zones = ()) -> Table:
    """The table with each cell spelt as in training: 1 and "1" are one level, and times are on the model's clock.

    `levels` has those of each column of categories, and none for a column to leave alone. The others hold numbers.
    """
    if is_tracing() or not (
        isinstance(table.cells, list) or (any(levels.values()) and isinstance(table.cells, Tensor))
    ):
        return table
    table = _with_dates_read(table, [index for index, _ in zones if index not in levels])
    given = [table.column(index) for index in range(table.width)]
    columns = [_among(table, i, each, levels[i]) if i in levels else _as_numbers(each) for i, each in enumerate(given)]
    dates = {index: zone for index, zone in table.dates.items() if isinstance(columns[index], Tensor)}
    for index, zone in zones:
        if index in dates and bool(zone) != bool(dates[index]):
            columns[index] = _on_clock(table, index, zone)
            dates[index] = zone
    is_same = all(ours is theirs for ours, theirs in zip(columns, given, strict=True))
    return table if is_same else replace(table, cells=columns, dates=dates)


def as_in_training(table: Table, columns: Collection[InputColumn]) -> Table:
    """Conformed rows to predict, with stray spaces and case mended. It tells of new levels and of empty rows."""
    if is_tracing() or table.is_checked or isinstance(table.cells, SparseRows):
        return table
    for index, column in enumerate(columns if isinstance(table.cells, list) else ()):
        cells = table.column(index)
        if column.kind is Kind.CATEGORY and isinstance(cells, Coded) and not column.known.issuperset(cells.levels):
            texts = ({each for each in levels if isinstance(each, str)} for levels in (cells.levels, column.levels))
            meant: dict[Any, str] = as_known(*texts)
            cells = Coded([meant.get(level, level) for level in cells.levels], cells.codes)
            table = table.with_cells({index: cells})
            # Among hundreds of levels, a new one is ordinary.
            if len(column.levels) <= MOST_LEVELS and (new := ordered(set(cells.levels) - column.known)):
                note = f"{table.place(index)} has values that training never saw, and that count as unknown"
                tell(TopicalNote.on(Topic.NEW_ROWS, f"{note}: {listing(new, 5)}."))
    is_empty = None
    for index in (at for at, column in enumerate(columns) if column.kind not in (Kind.UNUSED, Kind.GROUP)):
        is_empty = table.is_missing(index).cpu() & (True if is_empty is None else is_empty)
        if not is_empty.any():
            return table
    if is_empty is not None:
        tell(empty_rows(int(is_empty.sum()), f"{table.title}, row {int(is_empty.byte().argmax())}"))
    return table


def empty_rows(count: int, first: str) -> str:
    note = f"The prediction for {counted(count, 'row')} with no value at all is only a typical one. See {first}."
    return TopicalNote.on(Topic.NEW_ROWS, note)


def _with_dates_read(table: Table, dates: Sequence[int]) -> Table:
    """JSON has no dates, so a row may spell them in ISO 8601."""
    for index in dates:
        column = table.column(index)
        if isinstance(column, Coded) and all(isinstance(level, str | None) for level in column.levels):
            try:
                cells = np.array([level and datetime.fromisoformat(str(level)) for level in column.levels], object)
            except ValueError as error:
                raise InputError(f"{table.place(index)} must hold dates, such as 2024-03-31 ({error}).") from None
            times, zone = typed_times(cells, table.place(index))
            if times.dtype.kind == "M":
                table = table.with_cells({index: as_days(times)[column.codes]})
                table = replace(table, dates={**table.dates, index: zone})
    return table


def _as_numbers(column: Column) -> Column:
    """Text that spells no number stays, for the model to name or to take as unseen."""
    if isinstance(column, Tensor):
        return column
    numbers = [spelled_number(level) if isinstance(level, str) else None for level in column.levels]
    if all(number is None for number in numbers):
        return column
    levels = [level if number is None else number for level, number in zip(column.levels, numbers, strict=True)]
    coded = Coded(levels, column.codes)
    return coded if any(isinstance(level, str) for level in levels) else decoded_numbers(coded)


def _among(table: Table, index: int, column: Column, known: Sequence[Level]) -> Column:
    if not known:
        return column
    if not isinstance(known[-1], str):  # levels are ordered, with text last
        return _as_numbers(column)
    if isinstance(column, Coded) and all(isinstance(level, str | None) for level in column.levels):
        return column
    meant = _levels_by_day(known) if index in table.dates else levels_by_number(known)
    coded = table.coded(index)
    return Coded([level if level is None else meant.get(level, level) for level in coded.levels], coded.codes)


def _levels_by_day(known: Sequence[Level]) -> dict[Level, Level]:
    """The level that each day since 1970 stands for, in a model that learnt its dates as text."""
    import pandas as pd

    times = pd.to_datetime(list(map(str, known)), format="mixed", errors="coerce", utc=True).tz_convert(None)
    return dict(zip(as_days(times.to_numpy()).tolist(), known, strict=True))


def _on_clock(table: Table, index: int, zone: str) -> Tensor:
    days, given = table.numbers([index])[:, 0], table.dates[index]
    if zone:
        tell(f"{table.place(index)}: took times without a zone as local in {zone}, the zone of the training rows.")
        return to_utc(days, zone)
    tell(f"{table.place(index)}: took times as the clocks of {given} show them, since the training rows had no zone.")
    return to_local(days, given)
