"""What a series has that has not been told yet, in words."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.problems.series.changes import Changes
from torchbayes.problems.series.memory import Memory
from torchbayes.report.result import rounded
from torchbayes.series.calendar import Calendar
from torchbayes.series.monitoring import odd_values, probable_changes, unreported


class News(NamedTuple):
    kind: str  # "change" or "odd value"
    row: int
    at: object
    news: str


def news_in(changes: Changes, memory: Memory | None, file: Path, odds: float) -> tuple[list[News], Memory]:
    """The news, and the memory to keep afterwards. The first run looks for an odd value in the last row alone."""
    series, found, clock = changes.series, changes.found, changes.time.clock
    rows, instants = series.rows_to_last_value, clock.instants
    left = (changes.parts["pulses"] + changes.parts["noise"])[:rows]
    now = Memory([series.time_name or "", *changes.names], float(instants[rows - 1]), [])
    if memory:
        _require_the_same_series(memory, now, file)
    first_new = rows - 1 if memory is None else int(torch.searchsorted(instants, memory.latest, right=True))
    longest, told = Calendar.of(clock, None).longest_pulse(rows, found.periods), memory.told if memory else []
    new = unreported(found, probable_changes(found, left, longest, odds), instants, told)
    news = [_of_change(changes, at) for at in new]
    news += [_of_odd_value(changes, row, channel, left) for row, channel in odd_values(found, left, first_new)]
    return news, now._replace(told=[*told, *new.values()])


def _require_the_same_series(memory: Memory, now: Memory, file: Path) -> None:
    if memory.columns != now.columns:
        columns = listing(filter(None, memory.columns))
        raise InputError(f"{file} (problem.state) is of a series with the columns {columns}. Name another file.")
    if memory.latest > now.latest:
        raise InputError(
            f"{file} (problem.state) has seen later rows than this series has. "
            "It is of another series, or the data was cut short."
        )


def _of_change(changes: Changes, at: int) -> News:
    row = changes.found.changepoints[at]
    return News("change", row, changes.time.label(row), f"A lasting change: {changes.sentence(at)}.")


def _of_odd_value(changes: Changes, row: int, channel: int, left: Tensor) -> News:
    value = float(changes.series.rates.iloc[:, channel].iloc[row])
    seen, expected = f"{rounded(value)} {changes.time.when(row)}", rounded(value - float(left[row, channel]))
    sentence = f"An odd value: {changes.names[channel]} was {seen}, where {expected} was expected."
    return News("odd value", row, changes.time.label(row), sentence)
