"""problem=segment on a folder of files or a table in long format."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.data.files import format_of, visible_files
from torchbayes.data.formats.audio import is_audio
from torchbayes.data.reader import READ_WHOLE
from torchbayes.data.series import Series
from torchbayes.data.source import DataSource
from torchbayes.problems.series.changes import COLUMNS, changes_grid
from torchbayes.problems.series.groups import MOST_DRAWN, MOST_LISTED, for_each_series, shared_out, stacked
from torchbayes.report.result import Grid, Picture, Result, counted

TABLES = (".csv", ".tsv", ".parquet", *READ_WHOLE)


def segment_files(data: DataSource, search: Callable[[DataSource], Result], ranks: Ranks) -> Result:
    folder, every = data.file, visible_files(data.file)
    files = [file for file in every if is_audio(file) or format_of(file) in TABLES]
    if not files:
        raise InputError(f"{folder} is a folder, so it should hold a table or a recording for each series.")

    def of_file(file: Path) -> Result:
        try:
            return search(replace(data, path=str(file)))
        except InputError as error:
            raise InputError(str(error) if str(file) in str(error) else f"{file}: {error}") from error

    results = shared_out({file.relative_to(folder).as_posix(): partial(of_file, file) for file in files}, ranks)
    result = _together(folder.name, "file", results)
    passed_over = f" Passed over {counted(len(every) - len(files), 'other file')}." if len(every) > len(files) else ""
    result.notes = [
        f"Read {counted(len(files), 'file')}, each as one series.{passed_over} For figures, run on one file."
    ]
    if turns := "".join(one.text_files.get("turns.rttm", "") for one in results.values()):
        result.text_files = {"turns.rttm": turns}
    return result


def segment_groups(
    data: DataSource, search: Callable[[Series], Result], draw: Callable[[Series], Picture], ranks: Ranks
) -> Result:
    each, results, notes = for_each_series(data, search, ranks, "search")
    result = _together(data.file.name, "series", results)
    result.notes = notes
    for place, name in enumerate(result.numbers["ranking"][:MOST_DRAWN] if ranks.index == 0 else [], 1):
        result.body.insert(
            place, replace(draw(each[name]), name=f"series_{place}", caption=f"{name}: {results[name].answer}")
        )
    return result


def _together(title: str, label: str, results: dict[str, Result]) -> Result:
    searched = {name: one for name, one in results.items() if one.numbers}
    changepoints = {name: one.numbers["changepoints"] for name, one in searched.items()}
    changes = _ranked(stacked(searched, "changes.csv", label, COLUMNS))
    foremost = changes.drop_duplicates(label)
    ranking = foremost[label].tolist()
    count = sum(map(len, changepoints.values()))
    changed = sum(map(bool, changepoints.values()))
    answer = f"Found {counted(count, 'change')} in {changed:,} of {len(searched):,} series."
    each = [
        [name, results[name].answer, " ".join(results[name].all_notes)] for name in dict.fromkeys([*ranking, *results])
    ]
    caption = "Each series" + (f" (the first {MOST_LISTED})" if len(each) > MOST_LISTED else "")
    result = Result(
        f"Changes in {title}",
        answer + (f" First, {ranking[0]}: {results[ranking[0]].answer}" if ranking else ""),
        {
            "rows_read": sum(one.numbers["rows_read"] for one in searched.values()),
            "changepoints": changepoints,
            "ranking": ranking,
            "series": {name: one.numbers for name, one in searched.items()},
        },
        [Grid(caption, [label, "result", "notes"], each[:MOST_LISTED])],
        csv_files={"segments.csv": stacked(searched, "segments.csv", label), "changes.csv": changes},
    )
    if len(pulses := stacked(searched, "pulses.csv", label)):
        result.csv_files["pulses.csv"] = pulses
    if ranking:
        result.body.insert(0, changes_grid("The series by their largest sure change", foremost, [label, "at"]))
    return result


def _ranked(changes: pd.DataFrame) -> pd.DataFrame:
    """By the per cent that a change surely exceeds, the near end of its interval; then by its Bayes factor."""
    ends = changes[["per cent from", "per cent to"]].astype(float)
    sure = ends.abs().min(axis=1).where(ends.prod(axis=1, skipna=False) > 0, 0)
    return changes.assign(sure=sure).sort_values(["sure", "log Bayes factor"], ascending=False).drop(columns="sure")
