"""problem=segment: changepoints in a user's series, or speaker turns in a recording."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from torchbayes.changepoint import ChangepointScorer, Segmentation, covering, f1_score
from torchbayes.changepoint.scorer import METHODS
from torchbayes.core.arrays import as_vector
from torchbayes.core.errors import InputError
from torchbayes.core.settings import one_of, positive_number
from torchbayes.data.formats.audio import is_audio
from torchbayes.data.series import Series, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.builder import Builder
from torchbayes.problems.series.arguments import arguments_of
from torchbayes.problems.series.changes import Changes, changes_grid, changes_picture, listed
from torchbayes.problems.series.details import details
from torchbayes.problems.series.many_series import segment_files, segment_groups
from torchbayes.problems.series.recording import segment_recording, true_turns
from torchbayes.problems.workspace import Workspace
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import lines, vertical_lines
from torchbayes.report.result import Picture, Result
from torchbayes.series import SeriesModel
from torchbayes.speech import Turn
from torchbayes.speech.turns import changes_of, checked_speakers

# The score against the number of changes costs rows^2 for each number, so only short series get it.
CURVE_ROWS, CURVE_CHANGES = 5_000, 30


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
    search = Search(model, method, n_changepoints, window, automatic, checked_speakers("problem.speakers", speakers))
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
        return segment_groups(data, search.in_brief, search.picture, workspace.ranks)
    if data.file.is_dir():
        return segment_files(data, search.of_file_in_brief, workspace.ranks)

    if is_audio(data.file):
        turns = true_turns(truth, data.file)
        marked = None if truth is None else changes_of(turns) if turns else as_vector(truth, "problem.truth").tolist()
        result = search.of_recording(data, marked or [], turns)
        found, usual_margin = result.numbers["seconds"], 0.5
    else:
        series = read_series(data)
        marked = None if truth is None else [series.row_of(each, "problem.truth") for each in truth]
        result = search.in_full(series)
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
class Search:
    """The run's settings, for one series after another."""

    model: Builder[ChangepointScorer]
    method: str
    n_changepoints: int | None
    window: int | None
    automatic: SeriesModel
    speakers: int | None

    def by_scorer(self, X: Any) -> Segmentation:
        return self.model().segment(X, self.method, self.n_changepoints, window=self.window)

    def changes(self, series: Series) -> Changes:
        if self.method != "auto":
            return Changes(series, self.by_scorer(_frame(series)))
        self.automatic.fit(*arguments_of(series, self.model.device))
        return Changes(series, self.automatic.changes, self.automatic.parts)

    def picture(self, series: Series) -> Picture:
        return changes_picture(self.changes(series))

    def of_file_in_brief(self, data: DataSource) -> Result:
        return self.of_recording(data) if is_audio(data.file) else self.in_brief(read_series(data))

    def of_recording(self, data: DataSource, marked: Sequence[float] = (), truth: list[Turn] | None = None) -> Result:
        scorer = None if self.method == "auto" else self.by_scorer
        result = segment_recording(data.file, self.model.device, self.speakers, scorer, marked, truth)
        result.numbers["method"] = self.method
        return result

    def in_brief(self, series: Series) -> Result:
        return self._result(self.changes(series))

    def in_full(self, series: Series) -> Result:
        changes = self.changes(series)
        result = self._result(changes)
        count = len(changes.found.changepoints)
        result.body = [
            changes_picture(changes),
            listed(f"Segments. Each stops before its stop row; slopes are per {changes.time.unit}", changes.segments),
        ]
        if count:
            leading = ["row"] if series.times is None else ["row", "at"]
            result.body.insert(1, changes_grid("Changes", changes.table.drop_duplicates("row"), leading))
        if changes.parts:
            body, files = details(changes)
            result.body[-1:-1] = body
            result.csv_files |= files
        if len(changes.missing):
            result.body.append(listed(f"Stretches with no value, in {changes.time.unit}s", changes.missing))
        if "scores_by_count" in result.numbers:
            result.body.append(_scores_by_count(result.numbers["scores_by_count"], count))
        return result

    def _result(self, changes: Changes) -> Result:
        numbers = changes.numbers() | {"method": self.method}
        count = len(changes.found.changepoints)
        if self.method == "exact" and len(changes.series.channels) <= CURVE_ROWS and count <= CURVE_CHANGES:
            with suppress(InputError):  # too many channels for it
                numbers["scores_by_count"] = self.model().scores_by_count(_frame(changes.series), count + 5)
        files = {"segments.csv": changes.segments, "changes.csv": changes.table}
        files |= {"pulses.csv": changes.pulses} if changes.parts else {}
        return Result("", changes.headline(), numbers, notes=changes.notes(), csv_files=dict(files))


def _frame(series: Series) -> pd.DataFrame:
    """The channels by name, and the dates."""
    is_dated = series.clock is not None and series.clock.dtype.kind == "M"
    return pd.concat([series.channels.astype(float), series.clock if is_dated else None], axis=1)


def _scores_by_count(scores: torch.Tensor, found: int) -> Picture:
    figure, (axes,) = panels(height=2.8)
    lines(axes, range(len(scores)), {"": scores}, marker="o")
    vertical_lines(axes, {"found": found})
    name_axes(axes, "number of changes", "best score")
    return Picture("scores_by_count", "The best score with each number of changes.", figure)
