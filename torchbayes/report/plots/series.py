"""Series and recordings with their changes, along times as the user would write them."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.changepoint import Segmentation
from torchbayes.core.answers import History
from torchbayes.core.arrays import from_array
from torchbayes.core.clock import Clock
from torchbayes.core.times import DAYS
from torchbayes.report.plots.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PALETTE,
    date_ticks,
    host,
    name_axes,
    panels,
    plain,
)
from torchbayes.speech import Turn

MOST_PANELS = 6
MOST_CHANGES = 100  # more lines than this would hide the series
COLUMNS_OF_PIXELS = 2_000


class TimeAxis:
    """The times of a series' rows, as the user would write them."""

    def __init__(self, history: History) -> None:
        self.name, self._labels, self._notes = history["time_name"], history["labels"], history["notes"]
        times = None if history["times"] is None else history["times"].cpu().numpy().tobytes()
        self.clock, self.times = _clock_and_times(times, history["zone"], len(history["values"]))
        self.index = self.times if self._labels is None else pd.Index(self._labels)

    @property
    def unit(self) -> str:
        """Of periods and slopes."""
        if (step := self.clock.days) is None:
            return "row" if self.clock.times is None else "time unit"
        return next((name for name, days in DAYS.items() if abs(step / days - 1) < 0.05), "step")

    @cached_property
    def labels(self) -> list[Any]:
        """As the local clocks show them, with offsets only if those repeat an hour. Without times, the rows."""
        local = self.index.tz_localize(None) if isinstance(self.index, pd.DatetimeIndex) else self.index
        shown = local if local.nunique() == self.index.nunique() else self.index
        return (shown.astype(str) if self.name else shown).tolist()

    def row(self, row: int) -> str:
        return f"{self.name} {self.index[row]} (row {row})" if self.name else f"row {row}"

    def when(self, row: int) -> str:
        return f"at {self.row(row)}" if self.clock.days is None else f"{self.at(self.times[row])} (row {row})"

    def at(self, time: object) -> str:
        """Of a date or a number, which need not be a row's."""
        if not isinstance(time, pd.Timestamp):
            return f"at {'row' if self.clock.times is None else self.name} {time:.10g}"
        date, days = time.tz_localize(None), self.clock.days or 1.0
        if days > 27:
            return f"in {date.year}" if days > 360 else f"in {date:%B %Y}"
        day = f"on {date.day} {date:%B %Y}"
        return f"{day} at {date.round('s').time()}" if days < 1 else day

    def notes(self, periods: Sequence[float]) -> list[str]:
        """On how the series was read, and on its seasons."""
        lengths = " and ".join(f"{period:.5g}" for period in periods)
        return self._notes + ([f"Allowed for a season of {lengths} {self.unit}s."] if periods else [])

    @cached_property
    def places(self) -> NDArray[np.float64]:
        return places_of(self.times)

    def label(self, axes: Axes) -> None:
        """Name and tick a figure's axis of time. Call it after drawing."""
        axes.set_xlabel(plain(self.name or "row"))
        if self.clock.days is not None:
            date_ticks(axes.xaxis)
        elif labels := self._labels:
            axes.xaxis.set_major_locator(MaxNLocator(4 if len(str(labels[0])) > 10 else 8, integer=True))
            axes.xaxis.set_major_formatter(lambda row, _: plain(labels[int(row)]) if 0 <= row < len(labels) else "")


@lru_cache(8)
def _clock_and_times(times: bytes | None, zone: str | None, rows: int) -> tuple[Clock, "pd.Index[Any]"]:
    """Or the rows' numbers. The series of one table mostly have the same."""
    cpu = torch.device("cpu")
    clock = Clock.of_rows(rows, cpu) if times is None else Clock.found(from_array(np.frombuffer(times)), zone, "time")
    return clock, as_index(clock.shown(clock.instants))


def as_index(times: Any) -> "pd.Index[Any]":
    """A clock counts in floats, and years are whole."""
    index = pd.Index(times)
    return index.astype(np.int64) if index.dtype.kind == "f" and (index == index.astype(np.int64)).all() else index


def places_of(times: "pd.Index[Any]") -> NDArray[np.float64]:
    """Along a figure's axis: (rows,)."""
    return host(date2num(times.tz_localize(None)) if isinstance(times, pd.DatetimeIndex) else times)  # type: ignore[no-untyped-call]


def trace(axes: Axes, values: Any, per_unit: float = 1.0, colour: str = GREY, at: Any = None) -> None:
    """Against the rows over `per_unit`, or else `at`. A long series is drawn as its envelope, which hides no spike."""
    series = np.asarray(values.cpu() if isinstance(values, Tensor) else values)  # no copy: it may be an hour of sound
    if len(series) <= 2 * COLUMNS_OF_PIXELS:
        places = np.arange(len(series)) / per_unit if at is None else at
        heights = host(series)
        present = np.isfinite(heights)
        alone = present & ~np.r_[False, present[:-1]] & ~np.r_[present[1:], False]
        axes.plot(places, heights, color=colour, linewidth=0.8)
        axes.plot(places[alone], heights[alone], ".", color=colour, markersize=2)  # which no line would show
        return
    starts = np.linspace(0, len(series), COLUMNS_OF_PIXELS, endpoint=False).astype(int)
    low = np.fmin.reduceat(series, starts)
    high = np.fmax.reduceat(series, starts)
    axes.fill_between(
        starts / per_unit if at is None else at[starts], host(low), host(high), color=colour, linewidth=0.6
    )


def changes(
    axes: Axes, places: Sequence[float], name: str = "", colour: str = ORANGE, style: Literal["-", "--"] = "-"
) -> None:
    if len(places):
        axes.vlines(places, 0, 1, colour, style, label=plain(name), transform=axes.get_xaxis_transform(), linewidth=1.3)


def segmented_series(found: Segmentation, axis: TimeAxis) -> Figure:
    """The first few channels, each also without its season if it has one, and where the changes may be."""
    series, adjusted, fitted, at = host(found.history["values"]), host(found.adjusted), host(found.fitted), axis.places
    before = np.r_[at[0], (at[1:] + at[:-1]) / 2]  # a change is drawn between its row and the one before
    views: list[tuple[int, str, Any, Any]] = []
    for index, name in enumerate(found.history["names"]):
        if len(views) >= MOST_PANELS:
            break
        if np.allclose(series[:, index], adjusted[:, index], rtol=1e-9, atol=0, equal_nan=True):
            views.append((index, name, series[:, index], fitted[:, index]))
        else:
            views += [(index, name, series[:, index], None), (index, "adjusted", adjusted[:, index], fitted[:, index])]
    inches = {1: 3.0, 2: 2.2}.get(len(views), 1.7)
    heights = [inches] * len(views) + [1.0]
    figure, grid = panels(1, len(heights), sum(heights) / len(heights), sharex=True, height_ratios=heights)
    for axes, (index, name, channel, line) in zip(grid, views, strict=False):
        trace(axes, channel, at=at)
        if line is not None:
            _segment_lines(axes, at, line, found.segments)
            edges = np.r_[before, at[-1]]
            pulses = [pulse for pulse in found.pulses if pulse["channel"] == index][:MOST_CHANGES]
            spans = [(edges[pulse["start"]], edges[pulse["stop"]] - edges[pulse["start"]]) for pulse in pulses]
            axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color=GREEN, alpha=0.2, linewidth=0.5)
        if len(found.changepoints) <= MOST_CHANGES:
            changes(axes, before[found.changepoints].tolist())
            spans = [(at[first - 1], at[last] - at[first - 1]) for first, last in found.intervals]
            axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color=ORANGE, alpha=0.15, linewidth=0)
            spans = [(at[row], at[end] - at[row]) for row, end in zip(found.changepoints, found.ends, strict=False)]
            axes.broken_barh(spans, (0.97, 0.03), transform=axes.get_xaxis_transform(), color=ORANGE, linewidth=0)
        name_axes(axes, y=name)
    trace(grid[-1], found.probabilities, colour=ORANGE, at=before)
    grid[-1].set(ylabel="P(change)", ylim=(-0.03, 1.03))
    axis.label(grid[-1])
    return figure


def parts_of_series(parts: Mapping[str, Any], axis: TimeAxis) -> Figure:
    """Each (N,) in a panel."""
    figure, grid = panels(1, len(parts), 1.25, sharex=True)
    for axes, (name, part) in zip(grid, parts.items(), strict=True):
        trace(axes, part, colour=GREY if name == "noise" else BLUE, at=axis.places)
        name_axes(axes, y=name)
    axis.label(grid[-1])
    return figure


def _segment_lines(axes: Axes, at: Any, fitted: Any, segments: Sequence[tuple[int, int]]) -> None:
    """By as many points as the figure can show."""
    curves = []
    for start, stop in segments:
        rows = start + np.flatnonzero(np.isfinite(fitted[start:stop]))
        if len(rows):
            rows = rows[np.linspace(0, len(rows) - 1, 2 + COLUMNS_OF_PIXELS * len(rows) // len(at)).round().astype(int)]
            curves.append(np.c_[at[rows], fitted[rows]])
    axes.add_collection(LineCollection(curves, colors=BLUE, linewidths=1.8))


def speaker_bands(axes: Axes, turns: Sequence[Turn], *, are_true: bool = False) -> None:
    """A coloured strip for each speaker's turns, along the top; or, of true ones, in a row each along the bottom."""
    for speaker in sorted({turn.speaker for turn in turns}):
        spans = [(turn.start, turn.stop - turn.start) for turn in turns if turn.speaker == speaker]
        name = f"speaker {speaker}" if speaker < len(PALETTE) and not are_true else ""
        height = (0.025 * speaker, 0.02) if are_true else (0.96, 0.04)
        axes.broken_barh(
            spans, height, transform=axes.get_xaxis_transform(), color=PALETTE[speaker % len(PALETTE)], label=name
        )
    if turns and not are_true:
        axes.legend(fontsize="small", frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))


def recording(axes: Axes, samples: Any, rate: float, found: Sequence[float], truth: Sequence[float] = ()) -> None:
    trace(axes, samples, rate, "#aaaaaa")
    changes(axes, found, "found")
    changes(axes, truth, "true change", GREEN, "--")
    name_axes(axes, "seconds", "amplitude")
