"""A problem on each series of a long table. The ranks share the series out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.progress import tracked
from torchbayes.core.ranks import Ranks
from torchbayes.core.settings import listing
from torchbayes.data.series import Series, read_each_series
from torchbayes.data.source import DataSource
from torchbayes.report.result import Grid, Picture, Result

MOST_LISTED = 200
MOST_DRAWN = 3


def for_each_series(
    data: DataSource, solve: Callable[[Series], Result], ranks: Ranks, verb: str
) -> tuple[dict[str, Series], dict[str, Result], list[str]]:
    """The series, their results, and notes. One that fails, such as a shop that has just opened, has no numbers."""
    each, notes = read_each_series(data)

    def of_series(series: Series) -> Result:
        try:
            return solve(series)
        except InputError as error:
            return Result("", f"Could not {verb} it: {error}")

    results = shared_out({name: partial(of_series, series) for name, series in each.items()}, ranks)
    if failed := [name for name, one in results.items() if not one.numbers]:
        first = f'Could not {verb} "{failed[0]}": {results[failed[0]].answer.partition(": ")[2]}'
        if len(failed) == len(results):
            raise InputError(f"{data.file}: no series of data.by will do. {first}")
        notes.append(first + (f" Nor {listing(failed[1:])}." if len(failed) > 1 else ""))
    if warned := [name for name, one in results.items() if one.warnings]:
        tell(f"The report has warnings for {listing(warned)}.")
    rows = sum(len(one.channels) for one in each.values())
    return each, results, [f"Read {rows:,} rows as {len(each):,} series.", *notes]


def shared_out(jobs: Mapping[str, Callable[[], Result]], ranks: Ranks) -> dict[str, Result]:
    """Run the jobs, shared among the ranks. Each result keeps its warnings, but no figure and no tensor."""
    own = []
    for job in tracked(list(jobs.values())[ranks.share(len(jobs))], "Each series"):
        with collected_notes() as caught:
            result = job()
        numbers = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in result.numbers.items()}
        own.append(replace(result, numbers=numbers, body=[], model=None, warnings=result.warnings + caught))
    return dict(zip(jobs, chain.from_iterable(ranks.gather(own)), strict=True))


def stacked(results: dict[str, Result], file: str, label: str, columns: Sequence[str] = ()) -> pd.DataFrame:
    """One CSV file of all results, each row with its series' name. If there is no row, it has these `columns`."""
    tables = {
        name: table
        for name, one in results.items()
        if isinstance(table := one.csv_files.get(file), pd.DataFrame) and len(table)
    }
    if not tables:
        return pd.DataFrame(columns=[label, *columns])
    return pd.concat(tables, names=[label, None]).reset_index(label)


def together(results: dict[str, Result], notes: list[str], file: str) -> Result:
    """One result for all series. The caller sets its title and its answer."""
    solved = {name: one for name, one in results.items() if one.numbers}
    rows = [[name, one.answer, " ".join(one.all_notes)] for name, one in results.items()][:MOST_LISTED]
    grid = Grid(
        f"Each series (the first {MOST_LISTED})" if len(results) > MOST_LISTED else "Each series",
        ["series", "result", "notes"],
        rows,
    )
    numbers = {
        "rows_read": sum(one.numbers["rows_read"] for one in solved.values()),
        "series": {name: one.numbers for name, one in solved.items()},
    }
    return Result("", "", numbers, [grid], notes, {file: stacked(solved, file, "series")})


def pictures_of_first(
    each: dict[str, Series], results: dict[str, Result], draw: Callable[[Series, Result], Picture]
) -> list[Picture]:
    names = [name for name, one in results.items() if one.numbers][:MOST_DRAWN]
    return [
        replace(draw(each[name], results[name]), name=f"series_{place}", caption=f"{name}: {results[name].answer}")
        for place, name in enumerate(names, 1)
    ]
