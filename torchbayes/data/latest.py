"""data.split=last: which rows are the latest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.core.validation import LaterRows
from torchbayes.data.cells import Cells
from torchbayes.data.guesses import NUMBER
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Schema


class Latest:
    """By a column of times, or else the file's order. Rows of one time stay together."""

    def __init__(self, data: DataSource, schema: Schema, target: str, time: str | None) -> None:
        survey = schema.survey
        self.time = time
        self._schema = survey.schema({self.time: NUMBER} if self.time else {})
        ranks = survey.reader.ranks
        own, start = [np.zeros(0)], sum(survey.rows[: ranks.index])
        for cells in survey.chunks("Ordering"):
            targets = schema.table([cells], [target])[target]
            own.append(self._times(cells, start)[(targets.notna() & (targets != "")).to_numpy()])
            start += len(cells)
        times = np.concatenate(ranks.gather(np.concatenate(own)))
        self._undated = int(np.isnan(times).sum())
        self._first = LaterRows(times).first_of_the_last(data.test_share)
        if np.isinf(self._first):
            what = f'different values of "{self.time}"' if self.time else "rows"
            raise InputError(f"{data.file} has too few {what} to test on the latest (data.split=last).")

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
        return as_table(self._schema.table([cells])).host_numbers(0).numpy() if len(cells) else np.zeros(0)
