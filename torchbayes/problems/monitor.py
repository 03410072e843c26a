"""problem=monitor: is anything new in a series that grows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, whole_number
from torchbayes.data.series import Series, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.series.arguments import arguments_of
from torchbayes.problems.series.changes import Changes, changes_picture
from torchbayes.problems.series.groups import for_each_series, together
from torchbayes.problems.series.memory import Memory, read_memories, write_memories
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result, rounded
from torchbayes.series import SeriesModel
from torchbayes.series.calendar import Calendar
from torchbayes.series.monitoring import odd_pulses, probable_changes, untold

FILE, MOST_TOLD = "news.csv", 5


def run(data: DataSource, workspace: Workspace, state: str | None, news_status: int, period: Any) -> Result:
    if state is None:
        raise InputError(
            "Name the file that keeps what has been told: problem.state=seen.json. The first run makes it."
        )
    if whole_number("problem.news_status", news_status, 0, 125) in (1, 2):
        raise InputError("problem.news_status cannot be 1 or 2, which mean errors. Try 3.")
    file = Path(str(state)).expanduser()
    memories = read_memories(file)
    if memories and ("" in memories) == bool(data.by):
        raise InputError(
            f"{file} (problem.state) is of a run {'without' if data.by else 'with'} data.by. Name another file."
        )
    job = Job(SeriesModel(period, data.holidays).to(workspace.device), memories, file, not data.by)
    if data.by:
        _, results, notes = for_each_series(data, job.solve, workspace.ranks, "check")
        remembered = {name: one.numbers.pop("memory") for name, one in results.items() if one.numbers}
        result = together(dict(sorted(results.items(), key=lambda pair: not pair[1].numbers.get("news"))), notes, FILE)
        news = [f"{name}: {one.answer}" for name, one in results.items() if one.numbers.get("news")]
        result.numbers["news"] = sum(own["news"] for own in result.numbers["series"].values())
        result.answer = (
            f"News in {len(news):,} of {len(remembered):,} series. {' '.join(news[:MOST_TOLD])}"
            if news
            else "Nothing new."
        )
    else:
        result = job.solve(read_series(data))
        remembered = {"": result.numbers.pop("memory")}
    result.title = f"News in {data.file.name}"
    result.afterwards = partial(write_memories, file, memories | remembered)
    result.exit_status = news_status if result.numbers["news"] else 0
    return result


@dataclass(frozen=True)
class Job:
    model: SeriesModel
    memories: dict[str, Memory]
    file: Path
    draws: bool

    def solve(self, series: Series) -> Result:
        self.model.fit(*arguments_of(series, self.model.device))
        changes = Changes(series, self.model.changes, self.model.parts)
        news, memory = news_in(changes, self.memories.get(series.name), self.file)
        table = pd.DataFrame(news, columns=["kind", "row", "at", "news"])
        numbers = {"rows_read": len(series.channels), "news": len(news), "memory": memory}
        numbers |= {
            key: table[table.kind == kind].drop(columns="kind").to_dict("records")
            for key, kind in (("changes", "change"), ("odd_values", "odd value"))
        }
        more = f" There are {len(news) - MOST_TOLD:,} more in {FILE}." * (len(news) > MOST_TOLD)
        answer = " ".join(table.news[-MOST_TOLD:]) + more if news else "Nothing new."
        notes = changes.time.reading_notes() + ["This is its first run, so all lasting changes are news."] * (
            series.name not in self.memories
        )
        return Result("", answer, numbers, [changes_picture(changes)] if self.draws else [], notes, {FILE: table})


def news_in(changes: Changes, memory: Memory | None, file: Path) -> tuple[list[tuple[str, int, object, str]], Memory]:
    """Each piece's kind, row, time and sentence; and the memory that then holds."""
    series, found, clock = changes.series, changes.found, changes.time.clock
    left, instants = (changes.parts["pulses"] + changes.parts["noise"]), clock.instants
    last = int(series.channels.notna().any(axis=1).cumsum().argmax())
    now = Memory([series.time_name or "", *changes.names], float(instants[last]), [])
    if memory and memory.columns != now.columns:
        raise InputError(
            f"{file} (problem.state) is of a series with the columns {listing(filter(None, memory.columns))}. Name another file."
        )
    if memory and memory.latest > now.latest:
        raise InputError(
            f"{file} (problem.state) has seen later rows than this series has. It is of another, or the data was cut short."
        )
    first_new = last if memory is None else int(torch.searchsorted(instants, memory.latest, right=True))
    longest = Calendar.of(clock, None).longest_pulse(last + 1, found.periods)
    told = [] if memory is None else memory.told
    new = untold(found, probable_changes(found, left[: last + 1], longest), instants, told)
    news = [
        ("change", row := found.changepoints[at], changes.time.label(row), f"A lasting change: {changes.sentence(at)}.")
        for at in new
    ]
    for at in odd_pulses(found, left, first_new):
        pulse = found.pulses[at]
        start, channel = max(pulse["start"], first_new), pulse["channel"]
        row = start + int(left[start : pulse["stop"], channel].abs().nan_to_num(0).argmax())
        value = float(series.rates.iloc[:, channel].iloc[row])
        sentence = f"{changes.names[channel]} was {rounded(value)} {changes.time.when(row)}, where {rounded(value - float(left[row, channel]))} was expected"
        news.append(("odd value", row, changes.time.label(row), f"An odd value: {sentence}."))
    return news, now._replace(told=[*told, *new.values()])
