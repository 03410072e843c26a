"""What the problems on series share: a file's series as the library takes it, and a question of each of many."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd
import torch

from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.progress import tracked
from torchbayes.core.ranks import Ranks
from torchbayes.core.series import Series
from torchbayes.core.settings import listing
from torchbayes.data.series import FileSeries, read_each_series
from torchbayes.data.source import DataSource
from torchbayes.report.result import Picture, Result, listed, with_dates_as_text
from torchbayes.report.views.base import View

MOST_DRAWN = 3  # of many series


def channels_of(series: FileSeries, device: torch.device) -> Series:
    """Named and labelled, but without their time."""
    values = torch.tensor(series.channels.to_numpy(float), device=device)
    clock = replace(Clock.of_rows(len(values), device), name=series.time_name or "")
    return Series(values, list(map(str, series.channels)), clock, series.labels)


def with_reading_notes(result: Result, series: FileSeries) -> Result:
    rows, width = series.channels.shape
    read = f"Read {rows:,} rows" + (f" of {width:,} channels" if width > 1 else "")
    timed = f', with "{series.time_name}" as the time' if series.time_name else ""
    overrule = (
        ["problem.period overrules the season, and null allows for none."] if result.numbers.get("periods") else []
    )
    return replace(result, notes=[f"{read}{timed}.", *series.notes, *result.notes, *overrule])


class ManySeries:
    """The answers for each series of a long table. One that fails, such as a shop just opened, has no numbers."""

    def __init__(self, data: DataSource, solve: Callable[[FileSeries], Result], ranks: Ranks, verb: str) -> None:
        def of_series(series: FileSeries) -> Result:
            try:
                return with_reading_notes(solve(series), series)
            except InputError as error:
                return Result("", str(error))

        self.ranks = ranks
        self.series, notes = read_each_series(data)
        self.results = shared_out({name: partial(of_series, series) for name, series in self.series.items()}, ranks)
        self.solved = {name: result for name, result in self.results.items() if result.numbers}
        rows = sum(len(series.channels) for series in self.series.values())
        self.notes = [f"Read {rows:,} rows as {len(self.series):,} series.", *notes]
        if failed := [name for name in self.results if name not in self.solved]:
            first = f'Could not {verb} "{failed[0]}": {self.results[failed[0]].answer}'
            if not self.solved:
                raise InputError(f"{data.file}: no series of data.by will do. {first}")
            self.notes.append(first + (f" Nor {listing(failed[1:])}." if failed[1:] else ""))
        if warned := [name for name, result in self.results.items() if result.warnings]:
            tell(f"The report has warnings for {listing(warned)}.")

    def pictures(self, names: Sequence[str], ask: Callable[[FileSeries], View]) -> list[Picture]:
        """Of the first few, which are asked again, since another rank may have had them."""
        with collected_notes():
            return [
                Picture(
                    f"series_{place}", f"{name}: {self.results[name].answer}", ask(self.series[name]).picture().figure
                )
                for place, name in enumerate(names[:MOST_DRAWN] if self.ranks.index == 0 else [], 1)
            ]


def shared_out(jobs: Mapping[str, Callable[[], Result]], ranks: Ranks) -> dict[str, Result]:
    """Run the jobs, shared among the ranks. Each result keeps its warnings, but no figure and no tensor."""
    results = []
    for job in tracked(list(jobs.values())[ranks.share(len(jobs))], "Each series"):
        with collected_notes() as caught:
            result = job()
        numbers = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in result.numbers.items()}
        results.append(replace(result, numbers=numbers, body=[], warnings=result.warnings + caught))
    return dict(zip(jobs, chain.from_iterable(ranks.gather(results)), strict=True))


def stacked(results: Mapping[str, Result], label: str) -> dict[str, Any]:
    """Each CSV file of all the results, in which a row begins with its series' name."""
    files = dict[str, dict[str, Any]]()
    for name, result in results.items():
        for file, table in result.csv_files.items():
            files.setdefault(file, {})[name] = with_dates_as_text(table)  # type: ignore[arg-type]
    return {file: pd.concat(tables, names=[label, None]).reset_index(label) for file, tables in files.items()}


def together(
    results: Mapping[str, Result], notes: list[str], label: str = "series", first: Sequence[str] = ()
) -> Result:
    """One result for all, which lists some `first`. The caller sets its title and its answer."""
    solved = {name: result.numbers for name, result in results.items() if result.numbers}
    rows = [
        [name, results[name].answer, " ".join(results[name].all_notes)] for name in dict.fromkeys([*first, *results])
    ]
    numbers = {"rows_read": sum(numbers["rows_read"] for numbers in solved.values()), "series": solved}
    grid = listed("Each series", pd.DataFrame(rows, columns=[label, "result", "notes"]))
    return Result("", "", numbers, [grid], notes, stacked(results, label))
