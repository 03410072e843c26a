"""data.split=last: which rows are the latest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.data.cells import Cells
from torchbayes.data.dates import Dates
from torchbayes.data.guesses import NUMBER
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Schema


class Latest:
    """By `data.time`, or the first column of dates, or else the file's order. Rows of one time stay together."""

    def __init__(self, data: DataSource, schema: Schema, target: str) -> None:
        survey = schema.survey
        dated = [name for name, own in schema.formats.items() if isinstance(own, Dates)]
        self.time = next(iter(dated), None) if data.time is None else data.column(survey.names, "time", data.time)
        self._schema = survey.schema({self.time: NUMBER} if self.time else {})
        ranks = survey.reader.ranks
        own, start = [np.zeros(0)], sum(survey.rows[: ranks.index])
        for cells in survey.chunks("Ordering"):
            targets = schema.table([cells], [target])[target]
            own.append(self._times(cells, start)[(targets.notna() & (targets != "")).to_numpy()])
            start += len(cells)
        times = np.sort(np.concatenate(ranks.gather(np.concatenate(own))))
        self._undated = int(np.isnan(times).sum())
        times = times[~np.isnan(times)]
        later = times[times > times[0]] if len(times) else times
        if not len(later):
            what = f'different values of "{self.time}"' if self.time else "rows"
            raise InputError(f"{data.file} has too few {what} to test on the latest (data.split=last).")
        self._first = later[-min(max(int(len(times) * data.test_share), 1), len(later))]

    def __str__(self) -> str:
        if not self.time:
            return "the last in the file (data.time names a column to order them by)"
        undated = f"; {self._undated:,} without one are trained on" if self._undated else ""
        return f'the latest by "{self.time}" (data.time names another){undated}'

    def are_tested(self, cells: Cells, start: int) -> NDArray[np.bool_]:
        """`start` counts the file's rows before these."""
        return self._times(cells, start) >= self._first

    def _times(self, cells: Cells, start: int) -> NDArray[Any]:
        if not self.time:
            return np.arange(start, start + len(cells), dtype=float)
        return as_table(self._schema.table([cells])).numbers()[:, 0].double().numpy() if len(cells) else np.zeros(0)
