"""Inclusion probabilities, an experiment's arms, survival, the best models, and coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from torchbayes.core.bounds import TINY
from torchbayes.report.plots.canvas import BLUE, GREY, PALETTE, SKY, host, name_axes, name_rows, panels, plain

ROW_HEIGHT = 0.28  # inches


def inclusion_figure(names: Sequence[str], inclusion: Sequence[float], spans: Sequence[tuple[float, float]]) -> Figure:
    figure, (axes,) = panels(height=0.9 + ROW_HEIGHT * len(names))
    axes.barh(range(len(names)), inclusion, color=SKY)
    axes.hlines(range(len(names)), *host(spans).T, color="black", linewidth=1.2)
    axes.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
    axes.set_xlim(0, 1)
    name_rows(axes, names)
    name_axes(axes, "probability of inclusion")
    return figure


def arms_figure(names: Sequence[object], effects: Sequence[Sequence[float]], label: str) -> Figure:
    """`effects` are a middle and two ends for each arm."""
    figure, (axes,) = panels(height=1.1 + 1.5 * ROW_HEIGHT * len(names))
    middle, low, high = host(effects).T
    axes.hlines(range(len(names)), low, high, color=BLUE, linewidth=2)
    axes.plot(middle, range(len(names)), "o", color=BLUE)
    axes.axvline(0, color=GREY, linewidth=0.8)
    name_rows(axes, names)
    axes.set_xlabel(plain(label, 80))
    return figure


def survival_figure(curves: Mapping[str, tuple[Sequence[float], Sequence[float]]], time: str) -> Figure:
    figure, (axes,) = panels()
    for name, (times, shares) in list(curves.items())[: len(PALETTE)]:
        axes.step(times, shares, where="post", label=plain(name))
    axes.set(xlim=0, ylim=(0, 1.02))
    name_axes(axes, time, "share without the event")
    return figure


def models_figure(
    labels: Sequence[str], columns: Sequence[str], has: Sequence[Sequence[bool]], probabilities: Sequence[float]
) -> Figure:
    figure, (grid, bars) = panels(2, height=1.6 + ROW_HEIGHT * len(labels), sharey=True, width_ratios=[3, 1])
    edges = np.arange(len(columns) + 1) - 0.5, np.arange(len(labels) + 1) - 0.5
    grid.pcolormesh(*edges, host(has), cmap="Blues", vmin=-0.1, vmax=1.35, edgecolors="white", linewidth=1.5)
    grid.set_xticks(range(len(columns)), [plain(name, 20) for name in columns], fontsize="small")
    grid.tick_params("x", labelrotation=90 if len(columns) * max(map(len, columns)) > 60 else 0)
    name_rows(grid, labels)
    bars.barh(range(len(labels)), probabilities, color=BLUE)
    name_axes(bars, "probability")
    return figure


def coefficients_figure(
    names: Sequence[str], values: Sequence[Sequence[float]], steps: Sequence[float], label: str, *, is_ratio: bool
) -> Figure:
    """`values` are a middle and two ends over all models, and then if included. Each is drawn for its step."""
    figure, (axes,) = panels(height=1.3 + 1.3 * ROW_HEIGHT * len(names))
    scaled = host(np.log(host(values).clip(TINY)) if is_ratio else values) * host(steps)[:, None]
    scaled = np.exp(scaled.clip(-30, 30)) if is_ratio else scaled
    rows = np.arange(len(names))
    for first, shift, colour, name in ((0, -0.15, BLUE, "over all models"), (3, 0.15, GREY, "over those that have it")):
        middle, low, high = scaled[:, first : first + 3].T
        axes.hlines(rows + shift, low, high, color=colour, linewidth=1.5)
        axes.plot(middle, rows + shift, "o", color=colour, markersize=4, label=name)
    axes.axvline(float(is_ratio), color=GREY, linewidth=0.6)
    if is_ratio:
        axes.set_xscale("log")
        if np.nanmax(scaled) < 1e3 * np.nanmin(scaled):
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("{x:g}" if np.nanmax(scaled) < 4 * np.nanmin(scaled) else "")
    name_rows(axes, names)
    name_axes(axes, label, legend=False)
    figure.legend(loc="outside upper right", ncols=2, fontsize="small", frameon=False)
    return figure
