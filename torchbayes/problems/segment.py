"""problem=segment: changepoints in a user's series or recording."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from torchbayes.changepoint import ChangepointScorer, Segmentation
from torchbayes.data.audio import is_audio, read_audio
from torchbayes.data.series import read_series
from torchbayes.data.source import DataSource
from torchbayes.plots.canvas import panels
from torchbayes.plots.series import label_rows, recording, segmented_series
from torchbayes.report.result import Grid, Picture, Result, counted
from torchbayes.speech import cepstra

MOST_NAMED = 8
MOST_LISTED = 100


def run(
    data: DataSource,
    model: Callable[..., ChangepointScorer],
    method: str,
    n_changepoints: int | None,
    window: int | None,
) -> Result:
    search = partial(model().segment, method=method, n_changepoints=n_changepoints, window=window)
    if is_audio(data.file):
        samples, rate = read_audio(data.file)
        frames = cepstra(samples.to(model().device), rate)
        found = search(frames.values)
        seconds = [round(frames.seconds(frame), 3) for frame in found.changepoints]
        figure, (axes,) = panels()
        recording(axes, samples, rate, seconds)
        segments = pd.DataFrame({"start_seconds": [0, *seconds], "stop_seconds": [*seconds, len(samples) / rate]})
        result = _result(data, found, [f"{time:.2f} s" for time in seconds], segments)
        result.numbers["seconds"] = seconds
    else:
        series = read_series(data)
        found = search(series.channels)
        figure, grid = segmented_series(series.channels, list(series.channels.columns), found)
        label_rows(grid[-1], series.times, series.time_name)
        means = pd.DataFrame([series.channels.iloc[start:stop].mean() for start, stop in found.segments])
        result = _result(data, found, [series.label(row) for row in found.changepoints], means.add_prefix("mean of "))
    result.body.insert(0, Picture("segments", "The data, with a vertical line at each change.", figure))
    return result


def _result(data: DataSource, found: Segmentation, places: list[str], details: pd.DataFrame) -> Result:
    segments = pd.concat([pd.DataFrame(found.segments, columns=["start", "stop"]), details], axis=1)
    more = f" and {len(places) - MOST_NAMED:,} more" if len(places) > MOST_NAMED else ""
    where = f"Found {counted(len(places), 'change')}, at {', '.join(places[:MOST_NAMED])}{more}."
    rows = found.segments[-1][1]
    return Result(
        f"Changes in {data.file.name}",
        where if places else "Found no change.",
        {"rows_read": rows, "changepoints": found.changepoints, "score": found.score},
        [
            Grid(
                "Segments; each stops before its stop row",
                list(segments.columns),
                list(segments.head(MOST_LISTED).itertuples(index=False)),
            )
        ],
        [f"Read {rows:,} rows."],
        {"segments.csv": segments},
    )
