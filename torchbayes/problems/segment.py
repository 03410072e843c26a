"""problem=segment: changepoints in a user's series, or speaker turns in a recording."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.changepoint import ChangepointScorer, Segmentation, covering, f1_score, find_changepoints
from torchbayes.changepoint.scorer import METHODS
from torchbayes.core.arrays import as_vector
from torchbayes.core.errors import InputError
from torchbayes.core.settings import one_of, positive_number
from torchbayes.data.audio import is_audio, read_audio
from torchbayes.data.series import Series, read_series
from torchbayes.data.source import DataSource
from torchbayes.plots.canvas import name_axes, panels
from torchbayes.plots.charts import lines, marks
from torchbayes.plots.series import label_rows, recording, segmented_series, speaker_bands
from torchbayes.problems.builder import Builder
from torchbayes.problems.many_series import segment_each
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Grid, Picture, Result, counted
from torchbayes.speech import Turn, cepstra
from torchbayes.speech.labels import audacity_labels, rttm
from torchbayes.speech.turns import speaker_turns, speech_frames

MOST_NAMED = 6
MOST_LISTED = 100
# The score against the number of changes costs rows^2 for each number, so only short series get it.
CURVE_ROWS, CURVE_CHANGES = 5_000, 30

Search = Callable[[Any], Segmentation]


def run(
    data: DataSource,
    model: Builder[ChangepointScorer],
    workspace: Workspace,
    method: str,
    n_changepoints: int | None,
    window: int | None,
    truth: Sequence[float] | None,
    margin: float | None,
) -> Result:
    one_of("problem.method", method, ["auto", *METHODS])
    if data.file.is_dir():
        if truth is not None:
            raise InputError(f"problem.truth is for one series, and {data.file} is a folder of them.")
        each = partial(
            run,
            model=model,
            workspace=workspace,
            method=method,
            n_changepoints=n_changepoints,
            window=window,
            truth=None,
            margin=None,
        )
        return segment_each(data, each, workspace.ranks)
    if method == "auto" and (model.settings or n_changepoints is not None or window is not None):
        method = "exact" if window is None else "window"
    search = (
        None
        if method == "auto"
        else partial(model().segment, method=method, n_changepoints=n_changepoints, window=window)
    )
    marked = None if truth is None else as_vector(truth, "problem.truth").tolist()
    if is_audio(data.file):
        result = _recording(data, model.device, search, marked or [])
        found, usual_margin = result.numbers["seconds"], 0.5
    else:
        series = read_series(data)
        values = torch.tensor(series.channels.to_numpy(float), device=model.device)
        result = _series(data, series, (search or find_changepoints)(values))
        found, usual_margin = result.numbers["changepoints"], 5
        if method == "exact" and len(values) <= CURVE_ROWS and len(found) <= CURVE_CHANGES:
            _add_scores_by_count(result, model().scores_by_count(values, len(found) + 5), len(found))
    result.numbers["method"], result.model = method, None if search is None else model()
    if marked is not None:
        within = usual_margin if margin is None else positive_number("problem.margin", margin, or_zero=True)
        result.numbers["f1"] = f1_score(found, marked, within, count_start=not is_audio(data.file))
        result.answer += f" Against the true changes, F1 is {result.numbers['f1']:.2f}."
        if not is_audio(data.file):
            result.numbers["covering"] = covering(found, marked, result.numbers["rows_read"])
    return result


def _series(data: DataSource, series: Series, found: Segmentation) -> Result:
    names, rows = list(series.channels.columns), len(series.channels)
    figure, grid = segmented_series(series.channels, names, found)
    label_rows(grid[-1], series.times, series.time_name)
    segments = pd.DataFrame(found.segments, columns=["start", "stop"])
    time = (lambda row: row) if series.times is None else series.times.__getitem__
    if series.times is not None:
        segments["from"], segments["to"] = segments.start.map(time), (segments.stop - 1).map(time)
    for what, values in (("mean", found.means), ("spread", found.spreads), ("slope", found.slopes)):
        described = pd.DataFrame(values.cpu().numpy(), columns=[f"{what} of {name}" for name in names])
        segments = pd.concat([segments, described], axis=1)
    changes = [
        [row, time(row), time(first), time(last)]
        for row, (first, last) in zip(found.changepoints, found.intervals, strict=True)
    ]
    left_out = f" Passed over {found.rows_left_out:,} with a missing value." if found.rows_left_out else ""
    labelled = f', labelled by "{series.time_name}"' if series.times else ""
    result = Result(
        f"Changes in {data.file.name}",
        _found([series.label(row) for row in found.changepoints]),
        {
            "rows_read": rows,
            "rows_left_out": found.rows_left_out,
            "changepoints": found.changepoints,
            "intervals": found.intervals,
            "score": found.score,
        },
        [
            Picture(
                "segments",
                "Each segment's line, each change with its 95% interval, and the probability of a change "
                "at each row, given the changes on either side.",
                figure,
            ),
            _listed("Segments. Each stops before its stop row; slopes are per row", segments),
        ],
        [f"Read {rows:,} rows of {counted(len(names), 'channel')}{labelled}.{left_out}", *series.notes],
        {"segments.csv": segments},
    )
    if series.times is not None:
        result.numbers["times"] = [change[1] for change in changes]
    if changes:
        table = pd.DataFrame(changes, columns=["row", "at", "95% interval from", "to"])
        result.body.insert(1, _listed("Changes", table if series.times else table.drop(columns="at")))
    return result


def _add_scores_by_count(result: Result, scores: torch.Tensor, found: int) -> None:
    figure, (axes,) = panels(height=2.8)
    lines(axes, range(len(scores)), {"": scores}, marker="o")
    marks(axes, {"found": found})
    name_axes(axes, "number of changes", "best score")
    result.numbers["scores_by_count"] = scores
    result.body.append(Picture("scores_by_count", "The best score with each number of changes.", figure))


def _recording(data: DataSource, device: torch.device, search: Search | None, truth: list[float]) -> Result:
    samples, rate = read_audio(data.file)
    duration = len(samples) / rate
    if search is None:
        frames = speech_frames(samples, rate, device)
        turns = speaker_turns(frames)
    else:  # plain segments of all frames, which nothing groups into speakers
        frames = cepstra(samples.to(device), rate)
        bounds = [0, *(round(frames.seconds(frame), 3) for frame in search(frames.values).changepoints), duration]
        turns = [Turn(bounds[index], bounds[index + 1], index) for index in range(len(bounds) - 1)]
    seconds = [turn.start for turn in turns[1:]]
    figure, (axes,) = panels()
    recording(axes, samples, rate, seconds, truth)
    segments = pd.DataFrame(turns, columns=["start_seconds", "stop_seconds", "speaker"])
    places = [f"{time:.2f} s" for time in seconds]
    result = Result(
        f"Changes in {data.file.name}",
        _found(places),
        {
            "rows_read": len(frames.values),
            "changepoints": np.round((np.array(seconds) - frames.seconds(0)) / frames.hop).astype(int),
            "seconds": seconds,
        },
        notes=[f"Read {duration:,.1f} s of sound at {rate:,} Hz."],
    )
    if search is None:
        speaker_bands(axes, turns)
        speakers = result.numbers["speakers"] = segments.speaker.nunique()
        result.answer = f"Heard {counted(speakers, 'speaker')}. {_found(places)}" if turns else "Heard no speech."
        result.text_files = {"turns.rttm": rttm(turns, data.file.stem), "labels.txt": audacity_labels(turns)}
    else:
        segments = segments.drop(columns="speaker")
    result.body = [
        Picture("segments", "The recording, with a line at each change.", figure),
        _listed("Segments", segments),
    ]
    result.csv_files = {"segments.csv": segments}
    return result


def _found(places: list[str]) -> str:
    more = f" and {len(places) - MOST_NAMED:,} more" if len(places) > MOST_NAMED else ""
    return (
        f"Found {counted(len(places), 'change')}, at {', '.join(places[:MOST_NAMED])}{more}."
        if places
        else "Found no change."
    )


def _listed(caption: str, table: pd.DataFrame) -> Grid:
    part = f" (the first {MOST_LISTED} of {len(table):,})" if len(table) > MOST_LISTED else ""
    return Grid(caption + part, list(table.columns), list(table.head(MOST_LISTED).itertuples(index=False)))
