"""A series beside what its past foretold."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchbayes.report.plots.canvas import BLUE, GREY, host, name_axes, panels
from torchbayes.report.plots.series import MOST_PANELS, changes, label_time, places_of, trace

FEWEST_PAST, PAST_FOR_A_ROW = 100, 5  # rows that are drawn


def forecast_figure(past: pd.DataFrame, clock: Any, table: pd.DataFrame, time_name: str | None) -> Figure:
    """`table` has each channel's time, mean, low and high."""
    each = list(table.groupby("channel", sort=False))[:MOST_PANELS]
    figure, grid = panels(1, len(each), 3.0 if len(each) == 1 else 2.0, sharex=True)
    for index, (axes, (name, own)) in enumerate(zip(grid, each, strict=True)):
        shown = slice(-max(FEWEST_PAST, PAST_FOR_A_ROW * len(own)), None)
        trace(axes, past.iloc[shown, index].to_numpy(float), at=places_of(clock, len(past))[shown])
        _band(axes, places_of(own.time, len(own)), own["mean"], own.low, own.high)
        name_axes(axes, y=name)
    label_time(grid[-1], clock, None, None if clock is None else time_name)
    return figure


def effect_figure(
    values: Any, clock: Any, table: pd.DataFrame, labels: Sequence[str] | None, time_name: str | None
) -> Figure:
    """`table` has the last rows of the `values` (N,), with their counterfactuals and effects."""
    figure, (top, middle, bottom) = panels(1, 3, 1.9, sharex=True, height_ratios=[2, 1, 1])
    at, shown = places_of(clock, len(values)), slice(-len(table) - max(FEWEST_PAST, 2 * len(table)), None)
    after = at[-len(table) :]
    trace(top, values.to_numpy(float)[shown], at=at[shown])
    for axes, name in ((top, "counterfactual"), (middle, "effect"), (bottom, "total")):
        _band(axes, after, table[name], table[f"{name} from"], table[f"{name} to"], name * (axes is top))
    for axes, name in ((top, values.name), (middle, "effect"), (bottom, "running total")):
        changes(axes, [(at[-len(table) - 1] + after[0]) / 2])
        name_axes(axes, y=name)
    for axes in (middle, bottom):
        axes.axhline(0, color=GREY, linewidth=0.8)
    label_time(bottom, clock, labels, time_name)
    return figure


def _band(axes: Axes, at: Any, middle: Any, low: Any, high: Any, name: str = "") -> None:
    axes.plot(at, host(middle), color=BLUE, linewidth=1.5, marker="." if len(at) < 4 else "", label=name)
    axes.fill_between(at, host(low), host(high), color=BLUE, alpha=0.2, linewidth=2 * (len(at) == 1))
