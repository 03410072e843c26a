"""The figures of an evaluation."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from torchbayes.evaluation.scoring import cell_text
from torchbayes.report.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    date_ticks,
    name_axes,
    name_rows,
    plain,
    small_panel,
)
from torchbayes.report.plots.charts import bars, confusion_matrix, lines, points

LEAST_DRAWN_ROWS = 5
MOST_CLASSES = 15


def thresholds_figure(table: pd.DataFrame, positive: object) -> Figure:
    figure, axes = small_panel()
    lines(
        axes,
        table.threshold,
        {"found (recall)": table.recall, "right when flagged (precision)": table.precision},
        marker="o",
    )
    name_axes(axes, f'threshold for "{positive}"')
    _in_per_cent(axes)
    return figure


def calibration_figure(by_class: dict[Any, dict[str, list[float]]]) -> Figure:
    figure, axes = small_panel()
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle="--", label="calibrated")
    for label, ranges in list(by_class.items())[: 1 if len(by_class) == 2 else len(PALETTE)]:
        table = pd.DataFrame(ranges)
        shown = table[table.rows >= min(LEAST_DRAWN_ROWS, table.rows.max())]
        errors = 2 * np.sqrt(shown.claimed * (1 - shown.claimed) / shown.rows)
        axes.errorbar(
            shown.claimed, shown.observed, errors, marker="o", markersize=4, elinewidth=0.6, label=plain(label, 20)
        )
    name_axes(axes, "probability given", "share that came true")
    _in_per_cent(axes)
    return figure


def confusion_figure(counts: Any, classes: list[Any]) -> Figure:
    """Of the commonest classes."""
    drawn = np.sort(np.argsort(-counts.sum(1), kind="stable")[:MOST_CLASSES])
    figure, axes = small_panel(3.2 if len(drawn) < 5 else 4.2)
    confusion_matrix(axes, counts[np.ix_(drawn, drawn)].round().astype(int), [classes[index] for index in drawn])
    return figure


def scatter_figure(sample: pd.DataFrame, target: str) -> Figure:
    """The rows that their intervals miss are in another colour."""
    figure, axes = small_panel(3.8)
    outside = (sample.actual < sample.get("lower_95", -np.inf)) | (sample.actual > sample.get("upper_95", np.inf))
    points(axes, sample.predicted[~outside], sample.actual[~outside], color=BLUE, s=8, alpha=0.6)
    if outside.any():
        points(axes, sample.predicted[outside], sample.actual[outside], "outside its 95% interval", color=ORANGE, s=8)
    axes.axline((sample.predicted.mean(),) * 2, slope=1, color=GREY, linewidth=1)
    axes.locator_params(nbins=5)
    name_axes(axes, "predicted", target)
    return figure


def coverage_figure(coverage: dict[float, float]) -> Figure:
    figure, axes = small_panel(3.8)
    axes.plot([0.4, 1], [0.4, 1], color=GREY, linewidth=1, linestyle="--", label="calibrated")
    lines(axes, list(coverage), {"this model": list(coverage.values())}, marker="o")
    name_axes(axes, "level of the interval", "share of test rows inside")
    return figure


def effect_figure(means: pd.DataFrame, what: str, *, of_classes: bool) -> Figure:
    """A line for each output over a column's numbers or dates, or dots for its levels."""
    at, is_ordered = means.index, means.index.dtype.kind in "iufM"
    figure, axes = small_panel(2.8 if is_ordered else max(1.3 + 0.2 * len(at), 2.0))
    for output in sorted(means.columns, key=str):
        places = (at, means[output], "o-") if is_ordered else (means[output], range(len(at)), "o")
        axes.plot(*places, markersize=3 if is_ordered else 6, label=plain(output, 30))
    name_axes(axes, *((at.name, what) if is_ordered else (what, at.name)), legend=False)
    if at.dtype.kind == "M":
        date_ticks(axes.xaxis)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=at.dtype.kind in "iu"))
    if not is_ordered:
        name_rows(axes, list(map(cell_text, at)), 20)
        axes.grid(axis="y", color=BLUE, alpha=0.15)
    if means.shape[1] > 1:  # inside, its dots would pass for data
        axes.legend(fontsize="small", frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    if of_classes:
        (axes.yaxis if is_ordered else axes.xaxis).set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    return figure


def drift_figure(drift: pd.DataFrame) -> Figure:
    figure, axes = small_panel(1.0 + 0.24 * len(drift))
    bars(axes, [str(name)[:20] for name in drift.index], drift.moved, "{:.0%}")
    axes.plot(drift.limit, range(len(drift)), "|", color=ORANGE, markersize=12)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    name_axes(axes, "share of the rows that has moved")
    return figure


def _in_per_cent(axes: Axes) -> None:
    axes.set_ylim(-0.03, 1.03)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.linspace(0, 1, 6))
        axis.set_major_formatter(PercentFormatter(1))
