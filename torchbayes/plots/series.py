"""Series and recordings with their changes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from torchbayes.changepoint import Segmentation
from torchbayes.plots.canvas import BLUE, GREEN, GREY, ORANGE, host, name_axes, panels, plain

MOST_CHANNELS = 6
COLUMNS_OF_PIXELS = 2_000


def trace(axes: Axes, values: Any, per_unit: float = 1.0, colour: str = GREY) -> None:
    """A long series is drawn as its envelope, which looks the same and hides no spike."""
    series = host(values)
    if len(series) <= 2 * COLUMNS_OF_PIXELS:
        axes.plot(np.arange(len(series)) / per_unit, series, color=colour, linewidth=0.8)
        return
    starts = np.linspace(0, len(series), COLUMNS_OF_PIXELS, endpoint=False).astype(int)
    low, high = np.fmin.reduceat(series, starts), np.fmax.reduceat(series, starts)
    axes.fill_between(starts / per_unit, low, high, color=colour, linewidth=0.6)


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
    """The first few channels of (N, d), each with its segments' means."""
    figure, grid = panels(1, min(len(names), MOST_CHANNELS), 3.0 if len(names) == 1 else 1.7, sharex=True)
    starts, stops = np.array(found.segments).T
    for axes, name, channel in zip(grid, names, host(values).T, strict=False):
        trace(axes, channel)
        axes.hlines(np.add.reduceat(channel, starts) / (stops - starts), starts - 0.5, stops - 0.5, BLUE, linewidth=2)
        changes(axes, starts[1:] - 0.5)
        name_axes(axes, y=name)
    return figure, grid


def recording(axes: Axes, samples: Any, rate: float, found: Sequence[float], truth: Sequence[float] = ()) -> None:
    trace(axes, samples, rate, "#aaaaaa")
    changes(axes, found, "found")
    changes(axes, truth, "true change", GREEN, "--")
    name_axes(axes, "seconds", "amplitude")
