"""problem=monitor: is anything new in a series that grows."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchbayes.changepoint import Segmentation
from torchbayes.core.errors import InputError
from torchbayes.core.jobs import shared_out
from torchbayes.core.ranks import ALONE
from torchbayes.core.settings import listing, positive_number, rounded, whole_number
from torchbayes.data.source import DataSource
from torchbayes.problems.monitor_state import Memory, read_memories, write_memories
from torchbayes.problems.series import answered, of_file
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Item, Result
from torchbayes.report.views.changes import ChangesView
from torchbayes.report.views.many import ManyView, text_of
from torchbayes.series import Answers, find_changepoints
from torchbayes.series.calendar import Calendar
from torchbayes.series.many import Outcomes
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
    memories = read_memories(file)
    if memories and ("" in memories) == bool(data.by):
        raise InputError(
            f"{file} (problem.state) is of a run {'without' if data.by else 'with'} data.by. Name another file."
        )

    def check(name: str, found: Segmentation) -> Result:
        view = ChangesView(found)
        news, remembered[name] = news_in(view, memories.get(name), file, odds)
        numbers = {"rows_read": len(view.values), "news": len(news)} | {
            key: news[news.kind == kind].drop(columns="kind").to_dict("records")
            for key, kind in (("changes", CHANGE), ("odd_values", ODD_VALUE))
        }
        more = f" There are {len(news) - MOST_TOLD:,} more in {FILE}." if len(news) > MOST_TOLD else ""
        answer = " ".join(news.news[-MOST_TOLD:]) + more or "Nothing new."
        first_run = (
            [] if name in memories else ["This is its first run, so any lasting change in the past counts as news."]
        )
        body: list[Item] = [] if data.by else [view.picture()]
        return Result(
            "", answer, numbers, body, view.axis.notes([]) + first_run, {FILE: news}, warnings=[*found.warnings]
        )

    remembered, (found, notes) = dict(memories), answered(partial(find_changepoints, period=period), data, workspace)
    result = ManyNewsView(found, check).result() if data.by else check("", found)
    return replace(
        of_file(result, f"News in {data.file.name}", notes),
        afterwards=partial(write_memories, file, remembered),
        exit_status=news_status if result.numbers["news"] else 0,
    )


class ManyNewsView(ManyView):
    title, file, view_of, verb = "News", FILE, ChangesView, "check"

    def __init__(self, many: Answers, check: Callable[[str, Segmentation], Result]) -> None:
        super().__init__(many)
        self.check = check

    def in_brief(self) -> Outcomes:
        return shared_out(
            lambda name: self.check(text_of(name), self.many[name]),
            {name: name for name in self.many},
            ALONE,
            on_cpu=False,
        )

    def attention(self, name: Hashable) -> tuple[float, ...]:
        return (count,) if (count := self.briefs[name].numbers["news"]) else ()

    def headline(self) -> str:
        return f"News in {len(self.ranking):,} of {len(self.briefs):,} series." if self.ranking else "Nothing new."

    def numbers(self) -> dict[str, Any]:
        return super().numbers() | {"news": sum(brief.numbers["news"] for brief in self.briefs.values())}


def news_in(view: ChangesView, memory: Memory | None, file: Path, odds: float) -> tuple[pd.DataFrame, Memory]:
    """The news, and the memory to keep afterwards. The first run looks for an odd value in the last row alone."""
    found, axis, instants = view.found, view.axis, view.axis.clock.instants
    rows = int((~view.values.isnan().all(1)).nonzero()[-1]) + 1
    left = (found.parts["pulses"] + found.parts["noise"])[:rows]
    columns, latest = [axis.name, *view.names], float(instants[rows - 1])
    if memory and memory.columns != columns:
        known = listing(filter(None, memory.columns))
        raise InputError(f"{file} (problem.state) is of a series with the columns {known}. Name another file.")
    if (memory := memory and memory.in_days(axis.clock)) and memory.latest > latest:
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
