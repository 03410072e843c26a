"""A regression's terms: curves and levels with their bands, and pairs as maps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from torchbayes.core.bounds import Z_95
from torchbayes.regression.effects import Effect
from torchbayes.report.plots.canvas import BLUE, GREY, date_ticks, host, name_axes, panels, plain

ACROSS, MOST_LEVELS, LONGEST_LEVEL = 3, 14, 18

Array = NDArray[Any]


@dataclass(frozen=True)
class Scale:
    """How a share of the linear predictor is shown."""

    label: str
    of: Callable[[Array], Array]


def effects_figure(effects: Mapping[str, Effect], scale: Scale) -> Figure:
    """A panel for each effect of one input."""
    figure, grid = _panels(len(effects))
    for axes, (name, effect) in zip(grid, effects.items(), strict=True):
        draw = _levels if effect.at[0].dtype == object else _curve
        draw(axes, name, effect, scale)
    return figure


def pairs_figure(effects: Mapping[str, Effect], scale: Scale) -> Figure:
    """A panel for each effect of two inputs."""
    figure, grid = _panels(len(effects), across=2)
    for axes, effect in zip(grid, effects.values(), strict=True):
        values = host(effect.values)
        # Levels go up the side, where their names have room.
        across, up = (1, 0) if effect.at[0].dtype == object and effect.at[1].dtype != object else (0, 1)
        places = [np.arange(len(at)) if at.dtype == object else at for at in effect.at]
        reach = np.abs(values).max()
        shading = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "shading": "nearest"}
        mesh = axes.pcolormesh(places[across], places[up], values.transpose(up, across), **shading)
        bar = figure.colorbar(mesh, format=lambda value, _: _three_digits(float(scale.of(np.array(value)))))
        bar.set_label(plain(scale.label))
        for axis, side, turn in ((axes.xaxis, across, 45), (axes.yaxis, up, 0)):
            if effect.at[side].dtype == object:
                axis.set_ticks(places[side], _names(effect.at[side]), fontsize="small", rotation=turn, ha="right")
            elif effect.at[side].dtype.kind == "M":
                date_ticks(axis)
        name_axes(axes, effect.inputs[across], effect.inputs[up])
    return figure


def _panels(count: int, across: int = ACROSS) -> tuple[Figure, list[Axes]]:
    across = 2 if count == 4 else min(count, across)
    figure, grid = panels(across, -(-count // across), height=2.9)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def _band(effect: Effect, scale: Scale) -> tuple[Array, Array, Array]:
    values = host(effect.values)
    half = Z_95 * host(effect.standard_errors)
    return scale.of(values - half), scale.of(values), scale.of(values + half)


def _curve(axes: Axes, name: str, effect: Effect, scale: Scale) -> None:
    (at,), (low, values, high) = effect.at, _band(effect, scale)
    axes.axhline(float(scale.of(np.zeros(()))), color=GREY, linewidth=0.6)
    axes.fill_between(at, low, high, color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(at, values, color=BLUE, marker="o" if len(at) <= MOST_LEVELS else "", markersize=3)
    if at.dtype.kind == "M":
        date_ticks(axes.xaxis)
    name_axes(axes, name, scale.label)


def _levels(axes: Axes, name: str, effect: Effect, scale: Scale) -> None:
    (at,), (low, values, high) = effect.at, _band(effect, scale)
    shown, title = np.arange(len(at)), name
    if len(at) > MOST_LEVELS:
        ranked = np.argsort(-values, kind="stable")
        shown = np.r_[ranked[: MOST_LEVELS // 2], ranked[-MOST_LEVELS // 2 :]]
        title = f"{name[:16]}: the extremes of {len(at):,}"
    rows = np.arange(len(shown))
    axes.axvline(float(scale.of(np.zeros(()))), color=GREY, linewidth=0.6)
    axes.hlines(rows, low[shown], high[shown], color=BLUE, alpha=0.35, linewidth=5)
    axes.plot(values[shown], rows, "o", color=BLUE, markersize=4)
    axes.set_yticks(rows, _names(at[shown]), fontsize="small")
    axes.set_ylim(len(rows) - 0.4, -0.6)
    name_axes(axes, scale.label, title)


def _three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,g}"


def _names(levels: Array) -> list[str]:
    return [plain("(missing)" if level is None else level, LONGEST_LEVEL) for level in levels]
