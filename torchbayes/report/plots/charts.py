"""Lines and bars."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from torchbayes.report.plots.canvas import BLUE, GREY, ORANGE, host, plain


def lines(axes: Axes, x: Any, named: Mapping[str, Any], *, log: str = "", marker: str = "") -> None:
    """One line for each name; `log` holds "x", "y" or both. A line named "" stays out of the legend."""
    for name, values in named.items():
        axes.plot(host(x), host(values), marker=marker, markersize=4, linewidth=1.5, label=plain(name))
    axes.set(xscale="log" if "x" in log else "linear", yscale="log" if "y" in log else "linear")
    if "x" not in log and (host(x) % 1 == 0).all():
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def vertical_lines(axes: Axes, named: Mapping[str, float]) -> None:
    """A vertical line at each named place."""
    for (name, x), style in zip(named.items(), cycle(["--", ":", "-."]), strict=False):
        axes.axvline(x, color=GREY, linestyle=style, linewidth=1.2, label=plain(name))


def bars(axes: Axes, names: Sequence[object], values: Any, form: str = "{:.3g}") -> None:
    """Horizontal bars from the top down, each with its value; those below 0 in another colour."""
    widths = np.nan_to_num(host(values))
    drawn = axes.barh(range(len(names)), widths, color=[ORANGE if width < 0 else BLUE for width in widths])
    axes.bar_label(drawn, fmt=form, padding=3, fontsize="small")
    axes.set_yticks(range(len(names)), [plain(name) for name in names], fontsize="small")
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.margins(x=0.14)


def confusion_matrix(axes: Axes, counts: Any, labels: Sequence[object]) -> None:
    """Rows are the true classes; each is shaded by its own shares."""
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=9 if len(labels) < 8 else 6)
    names = [plain(label, 16) for label in labels]
    axes.set_xticks(range(len(names)), names, fontsize="small")
    if len(names) * max(map(len, names)) > 36:
        axes.set_xticklabels(names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names, fontsize="small")
    axes.set(xlabel="predicted", ylabel="actual")
