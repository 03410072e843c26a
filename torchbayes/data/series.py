"""A file as the table of one series, or of several."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.core.conversion import as_regressors
from torchbayes.core.errors import InputError
from torchbayes.core.long_tables import require_one_series, rows_of_each
from torchbayes.core.table import Table
from torchbayes.core.times import time_in
from torchbayes.core.zones import as_datetimes
from torchbayes.data.events import totals_by_period
from torchbayes.data.files import place
from torchbayes.data.guesses import LABEL, MEASUREMENT, VERBATIM
from torchbayes.data.reader import Reader
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Survey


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
