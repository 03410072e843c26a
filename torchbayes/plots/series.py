"""Series and recordings with their changes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from torch import Tensor

from torchbayes.changepoint import Segmentation
from torchbayes.plots.canvas import BLUE, GREEN, GREY, ORANGE, PALETTE, host, name_axes, panels, plain
from torchbayes.speech import Turn

MOST_CHANNELS = 6
MOST_CHANGES = 100  # more lines than this would hide the series
COLUMNS_OF_PIXELS = 2_000


def trace(axes: Axes, values: Any, per_unit: float = 1.0, colour: str = GREY) -> None:
    """A long series is drawn as its envelope, which looks the same and hides no spike."""
    series = np.asarray(values.cpu() if isinstance(values, Tensor) else values)  # no copy: it may be an hour of sound
    if len(series) <= 2 * COLUMNS_OF_PIXELS:
        axes.plot(np.arange(len(series)) / per_unit, host(series), color=colour, linewidth=0.8)
        return
    starts = np.linspace(0, len(series), COLUMNS_OF_PIXELS, endpoint=False).astype(int)
    low, high = np.fmin.reduceat(series, starts), np.fmax.reduceat(series, starts)
    axes.fill_between(starts / per_unit, host(low), host(high), color=colour, linewidth=0.6)


def changes(
    axes: Axes, places: Sequence[float], name: str = "", colour: str = ORANGE, style: Literal["-", "--"] = "-"
) -> None:
    if len(places):
        axes.vlines(places, 0, 1, colour, style, label=plain(name), transform=axes.get_xaxis_transform(), linewidth=1.3)


def label_rows(axes: Axes, times: Sequence[str] | None, name: str | None) -> None:
    """Tick the rows with the user's own times."""
    axes.set_xlabel(plain(name or "row"))
    if times:
        axes.xaxis.set_major_locator(MaxNLocator(4 if len(times[0]) > 10 else 8, integer=True))
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda row, _: plain(times[int(row)]) if 0 <= row < len(times) else "")
        )


def segmented_series(values: Any, names: Sequence[str], found: Segmentation) -> tuple[Figure, list[Axes]]:
    """The first few channels of (N, d) with their segments' lines, and below them the probability of a change."""
    shown = min(len(names), MOST_CHANNELS)
    heights = [3.0 if shown == 1 else 1.7] * shown + [1.0]
    figure, grid = panels(1, shown + 1, sum(heights) / len(heights), sharex=True, height_ratios=heights)
    series, ends = host(values), np.array(found.segments) - [0, 1]
    for index, axes in enumerate(grid[:-1]):
        channel = series[:, index]
        trace(axes, channel)
        present = np.isfinite(channel)
        with np.errstate(invalid="ignore"):
            middles = np.add.reduceat(np.arange(len(channel)) * present, ends[:, 0]) / np.add.reduceat(
                present * 1, ends[:, 0]
            )
        fitted = host(found.means)[:, index, None] + host(found.slopes)[:, index, None] * (ends - middles[:, None])
        axes.add_collection(LineCollection(list(np.stack([ends, fitted], axis=-1)), colors=BLUE, linewidths=1.8))
        if len(found.changepoints) <= MOST_CHANGES:
            changes(axes, [row - 0.5 for row in found.changepoints])
            spans = [(first - 1, last - first + 1) for first, last in found.intervals]
            axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color=ORANGE, alpha=0.15, linewidth=0)
        name_axes(axes, y=names[index])
    trace(grid[-1], found.probabilities, colour=ORANGE)
    grid[-1].set(ylabel="P(change)", ylim=(-0.03, 1.03))
    return figure, grid


def speaker_bands(axes: Axes, turns: Sequence[Turn]) -> None:
    """A coloured strip along the top for each speaker's turns."""
    for speaker in sorted({turn.speaker for turn in turns}):
        spans = [(turn.start, turn.stop - turn.start) for turn in turns if turn.speaker == speaker]
        name = f"speaker {speaker}" if speaker < len(PALETTE) else ""
        axes.broken_barh(
            spans, (0.96, 0.04), transform=axes.get_xaxis_transform(), color=PALETTE[speaker % len(PALETTE)], label=name
        )
    if turns:
        axes.legend(fontsize="small", frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))


def recording(axes: Axes, samples: Any, rate: float, found: Sequence[float], truth: Sequence[float] = ()) -> None:
    trace(axes, samples, rate, "#aaaaaa")
    changes(axes, found, "found")
    changes(axes, truth, "true change", GREEN, "--")
    name_axes(axes, "seconds", "amplitude")
