"""problem=monitor: is anything new in a series that grows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.settings import positive_number, whole_number
from torchbayes.data.series import Series, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.series.arguments import arguments_of
from torchbayes.problems.series.changes import Changes, changes_picture
from torchbayes.problems.series.groups import for_each_series, together
from torchbayes.problems.series.memory import Memory, read_memories, write_memories
from torchbayes.problems.series.news import News, news_in
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.series import SeriesModel

FILE, MOST_TOLD = "news.csv", 5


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
    job = Job(SeriesModel(period, data.holidays).to(workspace.device), memories, file, odds, not data.by)
    if data.by:
        _, results, notes = for_each_series(data, job.solve, workspace.ranks, "check")
        remembered = {name: one.numbers.pop("memory") for name, one in results.items() if one.numbers}
        result = together(dict(sorted(results.items(), key=lambda pair: not pair[1].numbers.get("news"))), notes, FILE)
        news = [f"{name}: {one.answer}" for name, one in results.items() if one.numbers.get("news")]
        result.numbers["news"] = sum(own["news"] for own in result.numbers["series"].values())
        told = f"News in {len(news):,} of {len(remembered):,} series. {' '.join(news[:MOST_TOLD])}"
        result.answer = told if news else "Nothing new."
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
    odds: float
    draws: bool

    def solve(self, series: Series) -> Result:
        self.model.fit(*arguments_of(series, self.model.device))
        changes = Changes(series, self.model.changes, self.model.parts)
        news, memory = news_in(changes, self.memories.get(series.name), self.file, self.odds)
        table = pd.DataFrame(news, columns=list(News._fields))
        numbers = {"rows_read": len(series.channels), "news": len(news), "memory": memory}
        numbers |= {
            key: table[table.kind == kind].drop(columns="kind").to_dict("records")
            for key, kind in (("changes", "change"), ("odd_values", "odd value"))
        }
        more = f" There are {len(news) - MOST_TOLD:,} more in {FILE}." if len(news) > MOST_TOLD else ""
        answer = " ".join(table.news[-MOST_TOLD:]) + more if news else "Nothing new."
        notes = changes.time.reading_notes()
        if series.name not in self.memories:
            notes.append("This is its first run, so any lasting change in the past counts as news.")
        return Result("", answer, numbers, [changes_picture(changes)] if self.draws else [], notes, {FILE: table})
