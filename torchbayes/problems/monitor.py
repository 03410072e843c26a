"""problem=monitor: is anything new in a series that grows."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, positive_number, rounded, whole_number
from torchbayes.data.series import FileSeries, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.monitor_state import Memory, read_memories, write_memories
from torchbayes.problems.series import ManySeries, channels_of, together, with_reading_notes
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.report.views.changes import ChangesView
from torchbayes.series import find_changepoints
from torchbayes.series.calendar import Calendar
from torchbayes.series.holidays import checked_holidays
from torchbayes.series.monitoring import odd_values, probable_changes, unreported

FILE, MOST_TOLD = "news.csv", 5
CHANGE, ODD_VALUE = "change", "odd value"


def run(
    data: DataSource, workspace: Workspace, state: str | None, odds: float, news_status: int, period: Any
) -> Result:
    if state is None:
        raise InputError(
            "Name the file that keeps what has been told: problem.state=seen.json. The first run makes it."
        )
    if whole_number("problem.news_status", news_status, 0, 125) in (1, 2):
        raise InputError("problem.news_status cannot be 1 or 2, which mean errors. Try 3.")
    file, odds = Path(str(state)).expanduser(), positive_number("problem.odds", odds)
    memories, holidays = read_memories(file), checked_holidays(data.holidays)
    if memories and ("" in memories) == bool(data.by):
        raise InputError(
            f"{file} (problem.state) is of a run {'without' if data.by else 'with'} data.by. Name another file."
        )

    def solve(series: FileSeries) -> Result:
        X = channels_of(series, workspace.device)
        view = ChangesView(find_changepoints(X, series.clock, period, series.covariates, series.exposure, holidays))
        news, memory = news_in(view, memories.get(series.name), file, odds)
        numbers = {"rows_read": len(series.channels), "news": len(news), "memory": memory} | {
            key: news[news.kind == kind].drop(columns="kind").to_dict("records")
            for key, kind in (("changes", CHANGE), ("odd_values", ODD_VALUE))
        }
        more = f" There are {len(news) - MOST_TOLD:,} more in {FILE}." if len(news) > MOST_TOLD else ""
        answer = " ".join(news.news[-MOST_TOLD:]) + more or "Nothing new."
        first_run = "This is its first run, so any lasting change in the past counts as news."
        notes = [] if series.name in memories else [first_run]
        return Result("", answer, numbers, [] if data.by else [view.picture()], notes, {FILE: news})

    if data.by:
        many = ManySeries(data, solve, workspace.ranks, "check")
        remembered = {name: one.numbers.pop("memory") for name, one in many.solved.items()}
        told = {name: f"{name}: {one.answer}" for name, one in many.solved.items() if one.numbers["news"]}
        result = together(many.results, many.notes, first=list(told))
        result.numbers["news"] = sum(one.numbers["news"] for one in many.solved.values())
        answer = f"News in {len(told):,} of {len(remembered):,} series. {' '.join(list(told.values())[:MOST_TOLD])}"
        result.answer = answer if told else "Nothing new."
    else:
        result = with_reading_notes(solve(series := read_series(data)), series)
        remembered = {"": result.numbers.pop("memory")}
    return replace(
        result,
        title=f"News in {data.file.name}",
        afterwards=partial(write_memories, file, memories | remembered),
        exit_status=news_status if result.numbers["news"] else 0,
    )


def news_in(view: ChangesView, memory: Memory | None, file: Path, odds: float) -> tuple[pd.DataFrame, Memory]:
    """The news, and the memory to keep afterwards. The first run looks for an odd value in the last row alone."""
    found, axis, instants = view.found, view.axis, view.axis.clock.instants
    rows = int((~view.values.isnan().all(1)).nonzero()[-1]) + 1
    left = (found.parts["pulses"] + found.parts["noise"])[:rows]
    columns, latest = [axis.name, *view.names], float(instants[rows - 1])
    if memory and memory.columns != columns:
        known = listing(filter(None, memory.columns))
        raise InputError(f"{file} (problem.state) is of a series with the columns {known}. Name another file.")
    if memory and memory.latest > latest:
        raise InputError(
            f"{file} (problem.state) has seen later rows than this series has. "
            "It is of another series, or the data was cut short."
        )
    first_new = rows - 1 if memory is None else int(torch.searchsorted(instants, memory.latest, right=True))
    longest, told = Calendar.of(axis.clock, None).longest_pulse(rows, found.periods), memory.told if memory else []
    new = unreported(found, probable_changes(found, left, longest, odds), instants, told)
    news = [(CHANGE, found.changepoints[change], f"A lasting change: {view.sentence(change)}.") for change in new]
    for row, channel in odd_values(found, left, first_new):
        value = float(view.values[row, channel])
        seen, expected = f"{rounded(value)} {axis.when(row)}", rounded(value - float(left[row, channel]))
        news.append((ODD_VALUE, row, f"An odd value: {view.names[channel]} was {seen}, where {expected} was expected."))
    table = [(kind, row, axis.labels[row], sentence) for kind, row, sentence in news]
    return pd.DataFrame(table, columns=["kind", "row", "at", "news"]), Memory(columns, latest, [*told, *new.values()])
