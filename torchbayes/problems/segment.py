"""problem=segment: changepoints in a user's series, or speaker turns in a recording."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torchbayes.changepoint import ChangepointScorer, Segmentation, covering, f1_score
from torchbayes.changepoint.scorer import METHODS
from torchbayes.core.arrays import as_vector
from torchbayes.core.errors import InputError
from torchbayes.core.jobs import shared_out
from torchbayes.core.notes import collected_notes
from torchbayes.core.ranks import ALONE
from torchbayes.core.series import Series
from torchbayes.core.settings import counted, one_of, positive_number
from torchbayes.data.files import format_of, visible_files
from torchbayes.data.formats.audio import is_audio
from torchbayes.data.reader import READ_WHOLE
from torchbayes.data.source import DataSource
from torchbayes.problems.recording import segment_recording, true_turns
from torchbayes.problems.series import answered, of_file
from torchbayes.problems.workspace import Builder, Workspace
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import lines, vertical_lines
from torchbayes.report.result import Picture, Result
from torchbayes.report.views.changes import ChangesView
from torchbayes.report.views.many import ManyChangesView
from torchbayes.series import Answers
from torchbayes.series.inputs import SeriesTable
from torchbayes.series.many import Outcomes, asked
from torchbayes.series.structure.model import changes_in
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
    search = SearchSettings(
        model, method, n_changepoints, window, period, checked_speakers("problem.speakers", speakers)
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
    title = f"Changes in {data.file.name}"
    if data.by:
        many, notes = answered(search.of_table, data, workspace)
        return of_file(ManyChangesView(many).result(), title, notes)
    if data.file.is_dir():
        return replace(_of_folder(data, search, workspace), title=title)

    if is_audio(data.file):
        turns = true_turns(truth, data.file)
        marked = None if truth is None else changes_of(turns) if turns else as_vector(truth, "problem.truth").tolist()
        result = search.of_recording(data, marked or [], turns)
        found, usual_margin = result.numbers["seconds"], 0.5
    else:
        changes, notes = answered(search.of_table, data, workspace)
        view = ChangesView(changes)
        marked = None if truth is None else [_row_of(view, each) for each in truth]
        result = of_file(search.in_full(view), title, notes)
        found, usual_margin = result.numbers["changepoints"], 5
    result.title = title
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
    period: Any
    speakers: int | None

    def by_scorer(self, X: Any) -> Segmentation:
        return self.model().segment(X, self.method, self.n_changepoints, window=self.window)

    def of_table(self, group: Any, **arguments: Any) -> Any:
        question = changes_in if self.method == "auto" else self.by_scorer
        return asked(question, partial(SeriesTable, **arguments, period=self.period), "many:ManyChangesView", group)

    def of_recording(self, data: DataSource, marked: Sequence[float] = (), truth: list[Turn] | None = None) -> Result:
        scorer = None if self.method == "auto" else self.by_scorer
        result = segment_recording(data.file, self.model.device, self.speakers, scorer, marked, truth)
        result.numbers["method"] = self.method
        return result

    def in_full(self, view: ChangesView) -> Result:
        result, count = view.result(), len(view.found.changepoints)
        result.numbers["method"] = self.method
        result.notes += _rate_hint(view) if self.method == "auto" else []
        if self.method == "exact" and len(view.values) <= CURVE_ROWS and count <= CURVE_CHANGES:
            with suppress(InputError):  # too many channels for it
                scores = self.model().scores_by_count(Series.of(view.found.history, self.model.device), count + 5)
                figure, (axes,) = panels(height=2.8)
                lines(axes, range(len(scores)), {"": scores}, marker="o")
                vertical_lines(axes, {"found": count})
                name_axes(axes, "number of changes", "best score")
                result.numbers["scores_by_count"] = scores
                result.body.append(Picture("scores_by_count", "The best score with each number of changes.", figure))
        return result


def _row_of(view: ChangesView, when: float | str) -> float:
    """A number is a row already."""
    is_date = isinstance(when, str)
    return view.axis.clock.row_at(when, "problem.truth") if is_date else float(as_vector([when], "problem.truth")[0])


def _rate_hint(view: ChangesView) -> list[str]:
    """Suggest data.exposure, if there are two channels of counts and one never exceeds the other."""
    values = view.values
    if values.shape[1] != 2 or not ((values % 1 == 0) & (values >= 0)).all():
        return []
    part, whole = values.sum(0).argsort().tolist()
    hint = f'For the rate of "{view.names[part]}" among "{view.names[whole]}", set data.exposure={view.names[whole]}.'
    return [hint] if (values[:, part] <= values[:, whole]).all() else []


class FolderView(ManyChangesView):
    """It has only each file's result in brief."""

    label, most_drawn = "file", 0

    def in_brief(self) -> Outcomes:
        return dict(self.many), {}


def _of_folder(data: DataSource, search: SearchSettings, workspace: Workspace) -> Result:
    every = visible_files(data.file)
    files = [file for file in every if is_audio(file) or format_of(file) in (".csv", ".tsv", ".parquet", *READ_WHOLE)]
    if not files:
        raise InputError(f"{data.file} is a folder, so it should hold a table or a recording for each series.")
    alone = replace(workspace, ranks=ALONE)

    def in_brief(source: DataSource) -> Result:
        if is_audio(source.file):
            with collected_notes() as warnings:
                return replace(search.of_recording(source), body=[], warnings=warnings)
        found, notes = answered(search.of_table, source, alone)
        return of_file(ChangesView(found).brief(), "", notes)

    sources = {file.relative_to(data.file).as_posix(): replace(data, path=str(file)) for file in files}
    briefs, failed = shared_out(in_brief, sources, workspace.ranks, on_cpu=workspace.device.type == "cpu")
    passed_over = f" Passed over {counted(len(every) - len(files), 'other file')}." if len(every) > len(files) else ""
    note = f"Read {counted(len(files), 'file')}, each as one series.{passed_over} For figures, run on one file."
    result = FolderView(Answers(briefs, failed, [], [note], "")).result()
    turns = "".join(brief.text_files.get("turns.rttm", "") for brief in briefs.values())
    return replace(result, text_files={"turns.rttm": turns} if turns else {})
