"""problem=segment: changepoints in a user's series, or speaker turns in a recording."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from torchbayes.changepoint import ChangepointScorer, Segmentation, covering, f1_score
from torchbayes.changepoint.scorer import METHODS
from torchbayes.core.arrays import as_vector
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.series import Series
from torchbayes.core.settings import counted, one_of, positive_number
from torchbayes.data.files import format_of, visible_files
from torchbayes.data.formats.audio import is_audio
from torchbayes.data.reader import READ_WHOLE
from torchbayes.data.series import FileSeries, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.recording import segment_recording, true_turns
from torchbayes.problems.series import ManySeries, channels_of, shared_out, stacked, together, with_reading_notes
from torchbayes.problems.workspace import Builder, Workspace
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import lines, vertical_lines
from torchbayes.report.result import Picture, Result
from torchbayes.report.views.changes import COLUMNS, ChangesView, changes_grid
from torchbayes.series import SeriesModel
from torchbayes.speech import Turn
from torchbayes.speech.turns import changes_of, checked_speakers

# The score against the number of changes costs rows^2 for each number, so only short series get it.
CURVE_ROWS, CURVE_CHANGES = 5_000, 30
TABLES = (".csv", ".tsv", ".parquet", *READ_WHOLE)


def run(
    data: DataSource,
    model: Builder[ChangepointScorer],
    workspace: Workspace,
    method: str,
    n_changepoints: int | None,
    window: int | None,
    truth: Sequence[float | str] | str | None,
    margin: float | None,
    period: Any = "auto",
    speakers: int | None = None,
) -> Result:
    one_of("problem.method", method, ["auto", *METHODS])
    if method == "auto" and (model.settings or n_changepoints is not None or window is not None):
        method = "exact" if window is None else "window"
    if method != "auto" and period not in ("auto", None):
        raise InputError(
            "problem.period is for the automatic search: the scorer, which other settings ask for, has no season."
        )
    if (method != "auto" or is_audio(data.file)) and (
        data.covariates or (data.exposure, data.holidays) != (None, None)
    ):
        raise InputError("data.covariates, data.exposure and data.holidays are for the automatic search of a table.")
    automatic = SeriesModel(period, data.holidays).to(model.device)
    search = SearchSettings(
        model, method, n_changepoints, window, automatic, checked_speakers("problem.speakers", speakers)
    )
    if not is_audio(data.file) and not data.file.is_dir() and speakers is not None:
        raise InputError(f"problem.speakers is for a recording, and {data.file} is a table.")
    if not is_audio(data.file) and isinstance(truth, str | int | float):
        raise InputError(
            f"problem.truth takes an RTTM file for one recording. For {data.file}, list rows or dates: [28,60]."
        )
    if truth is not None and (data.file.is_dir() or data.by):
        raise InputError(
            f"problem.truth is for one series, and {data.file} is {'a table' if data.by else 'a folder'} of them."
        )
    if data.by:
        many = ManySeries(data, search.in_brief, workspace.ranks, "search")
        result = _ranked(data, many.results, many.notes, "series")
        result.body[1:1] = many.pictures(result.numbers["ranking"], search.view)
        return result
    if data.file.is_dir():
        return _of_folder(data, search, workspace.ranks)

    if is_audio(data.file):
        turns = true_turns(truth, data.file)
        marked = None if truth is None else changes_of(turns) if turns else as_vector(truth, "problem.truth").tolist()
        result = search.of_recording(data, marked or [], turns)
        found, usual_margin = result.numbers["seconds"], 0.5
    else:
        series = read_series(data)
        marked = None if truth is None else [series.row_of(each, "problem.truth") for each in truth]
        result = with_reading_notes(search.in_full(series), series)
        found, usual_margin = result.numbers["changepoints"], 5
    result.title = f"Changes in {data.file.name}"
    result.model = None if method == "auto" else model()
    if marked is not None:
        within = usual_margin if margin is None else positive_number("problem.margin", margin, or_zero=True)
        result.numbers["f1"] = f1_score(found, marked, within, count_start=not is_audio(data.file))
        result.answer += f" Against the true changes, F1 is {result.numbers['f1']:.2f}."
        if not is_audio(data.file):
            result.numbers["covering"] = covering(found, marked, result.numbers["rows_read"])
    return result


@dataclass(frozen=True)
class SearchSettings:
    """The run's settings, for one series after another."""

    model: Builder[ChangepointScorer]
    method: str
    n_changepoints: int | None
    window: int | None
    automatic: SeriesModel
    speakers: int | None

    def by_scorer(self, X: Any) -> Segmentation:
        return self.model().segment(X, self.method, self.n_changepoints, window=self.window)

    def view(self, series: FileSeries) -> ChangesView:
        X = channels_of(series, self.model.device)
        if self.method == "auto":
            return ChangesView(self.automatic.fit(X, series.clock, series.covariates, series.exposure).changes)
        timed = X if series.clock is None else replace(X, times=Clock.given(series.clock, len(X), X.values.device))
        found = self.by_scorer(_for_scorer(timed))
        found.history = timed.history()
        return ChangesView(found)

    def of_recording(self, data: DataSource, marked: Sequence[float] = (), truth: list[Turn] | None = None) -> Result:
        scorer = None if self.method == "auto" else self.by_scorer
        result = segment_recording(data.file, self.model.device, self.speakers, scorer, marked, truth)
        result.numbers["method"] = self.method
        return result

    def in_brief(self, series: FileSeries) -> Result:
        return self._result(series, ChangesView.brief)

    def in_full(self, series: FileSeries) -> Result:
        result = self._result(series, ChangesView.result)
        if (scores := result.numbers.get("scores_by_count")) is not None:
            figure, (axes,) = panels(height=2.8)
            lines(axes, range(len(scores)), {"": scores}, marker="o")
            vertical_lines(axes, {"found": len(result.numbers["changepoints"])})
            name_axes(axes, "number of changes", "best score")
            result.body.append(Picture("scores_by_count", "The best score with each number of changes.", figure))
        return result

    def _result(self, series: FileSeries, shown: Callable[[ChangesView], Result]) -> Result:
        view = self.view(series)
        result, count = shown(view), len(view.found.changepoints)
        result.numbers["method"] = self.method
        result.notes += _rate_hint(series) if self.method == "auto" else []
        if self.method == "exact" and len(series.channels) <= CURVE_ROWS and count <= CURVE_CHANGES:
            with suppress(InputError):  # too many channels for it
                X = _for_scorer(Series.of(view.found.history, self.model.device))
                result.numbers["scores_by_count"] = self.model().scores_by_count(X, count + 5)
        return result


def _for_scorer(series: Series) -> Series:
    """It follows dates, and takes rows with any other time as evenly spaced."""
    return replace(series, times=None) if series.clock.days is None else series


def _rate_hint(series: FileSeries) -> list[str]:
    """Suggest data.exposure, if there are two channels of counts and one never exceeds the other."""
    channels = series.channels
    if channels.shape[1] != 2 or not ((channels % 1 == 0) & (channels >= 0)).all(axis=None):
        return []
    part, whole = channels.sum().sort_values().index
    is_part = series.exposure is None and (channels[part] <= channels[whole]).all()
    return [f'For the rate of "{part}" among "{whole}", set data.exposure={whole}.'] if is_part else []


def _of_folder(data: DataSource, search: SearchSettings, ranks: Ranks) -> Result:
    every = visible_files(data.file)
    files = [file for file in every if is_audio(file) or format_of(file) in TABLES]
    if not files:
        raise InputError(f"{data.file} is a folder, so it should hold a table or a recording for each series.")

    def of_file(file: Path) -> Result:
        source = replace(data, path=str(file))
        try:
            if is_audio(file):
                return search.of_recording(source)
            return with_reading_notes(search.in_brief(series := read_series(source)), series)
        except InputError as error:
            raise InputError(str(error) if str(file) in str(error) else f"{file}: {error}") from error

    results = shared_out({file.relative_to(data.file).as_posix(): partial(of_file, file) for file in files}, ranks)
    passed_over = f" Passed over {counted(len(every) - len(files), 'other file')}." if len(every) > len(files) else ""
    note = f"Read {counted(len(files), 'file')}, each as one series.{passed_over} For figures, run on one file."
    turns = "".join(one.text_files.get("turns.rttm", "") for one in results.values())
    return replace(_ranked(data, results, [note], "file"), text_files={"turns.rttm": turns} if turns else {})


def _ranked(data: DataSource, results: dict[str, Result], notes: list[str], label: str) -> Result:
    """By the per cent that a change surely exceeds, the near end of its interval; then by its Bayes factor."""
    changes = stacked(results, label).get(ChangesView.file, pd.DataFrame(columns=[label, *COLUMNS]))
    ends = changes[["per cent from", "per cent to"]].astype(float)
    sure = ends.abs().min(axis=1).where(ends.prod(axis=1, skipna=False) > 0, 0)
    changes = changes.assign(sure=sure).sort_values(["sure", "log Bayes factor"], ascending=False).drop(columns="sure")
    foremost = changes.drop_duplicates(label)
    ranking = foremost[label].tolist()
    result = together(results, notes, label, first=ranking)
    changepoints = {name: numbers["changepoints"] for name, numbers in result.numbers["series"].items()}
    count, changed = sum(map(len, changepoints.values())), sum(map(bool, changepoints.values()))
    result.answer = f"Found {counted(count, 'change')} in {changed:,} of {len(changepoints):,} series."
    result.numbers |= {"changepoints": changepoints, "ranking": ranking}
    result.csv_files[ChangesView.file] = changes
    if ranking:
        result.answer += f" First, {ranking[0]}: {results[ranking[0]].answer}"
        result.body.insert(0, changes_grid("The series by their largest sure change", foremost, [label, "at"]))
    return replace(result, title=f"Changes in {data.file.name}")
