"""The section of an evaluation's page that each kind of model supplies."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from torchbayes.boosting import Booster
from torchbayes.core.bounds import Z_95
from torchbayes.core.settings import rounded
from torchbayes.evaluation.scoring import cell_text
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import BasisRegression, LinearBasis, PolynomialBasis
from torchbayes.regression.effects import Effect
from torchbayes.report.plots.canvas import BLUE, GREY, date_ticks, host, name_axes, name_rows, panels, plain
from torchbayes.report.result import MOST_LISTED, Item, Picture, listed

MOST_CURVES, MOST_PAIRS = 9, 4
STRONG = 1.0  # a term is drawn if its log Bayes factor is above this
FEW_COEFFICIENTS = 10  # those of a curved polynomial are printed only if they are few; otherwise its effects say more
MOST_LEVELS, LONGEST_LEVEL = 14, 18

Array = NDArray[Any]


class Section(NamedTuple):
    numbers: dict[str, Any]
    items: Iterable[Item] = ()


@singledispatch
def section_of(model: Any, target: str) -> Section:
    """Of an ensemble, whose members are among the scores already."""
    return Section({"task": model.task, "weights": model.weights, "held_out_losses": model.held_out_losses})


@section_of.register
def _of_booster(model: Booster, target: str) -> Section:
    loss = model.loss if isinstance(model.loss, str) else "your own"
    return Section(
        {"loss": loss, "rounds": len(model.alphas), "stop_reason": model.stop_reason, "alphas": model.alphas}
    )


@section_of.register
def _of_naive_bayes(model: NaiveBayes, target: str) -> Section:
    names = list(model.input_columns())  # any groups and times come after these
    kinds = dict(zip(names, model.kinds, strict=False))
    factors = dict(zip(names, model.log_bayes_factors().tolist(), strict=False))
    numbers = {"log_evidence": model.log_evidence(), "bic": model.bic(), "likelihoods": kinds}
    numbers |= {"concentrations": model.concentrations, "log_bayes_factors": factors, "parents": model.parents}
    rows = [
        [name, kinds[name] + ("" if is_selected else ", not selected"), factors[name], model.parents.get(name, "")]
        for name, is_selected in zip(names, model.selected.tolist(), strict=False)
    ]
    table = pd.DataFrame(rows, columns=["column", "likelihood", "log Bayes factor", "depends on"])
    table = table.sort_values("log Bayes factor", ascending=False, kind="stable")
    caption = "Each column. Above 0, the data favours that it depends on the class"
    return Section(numbers, [listed(caption, table if model.parents else table.iloc[:, :3])])


@section_of.register
def _of_regression(model: BasisRegression, target: str) -> Section:
    numbers: dict[str, Any] = {"basis": str(model.basis), "likelihood": model.likelihood, "alpha": model.alpha}
    numbers |= {"log_evidence": model.log_evidence(), "weights": model.weights}
    if model.classifies:
        return Section(numbers)
    effects = model.effects()
    sizes = {name: {"size": term.size, "log_bayes_factor": term.log_bayes_factor} for name, term in effects.items()}
    numbers |= {"noise_variance": model.noise_variance, "effects": sizes} | coefficients_of(model)
    return Section(numbers, _terms(model, effects, target))


def coefficients_of(model: BasisRegression) -> dict[str, Any]:
    """For results.json, if its basis is a line or a polynomial."""
    if not isinstance(model.basis, PolynomialBasis):
        return {}
    names, values, errors = model.coefficients()
    rows = zip(names, values.tolist(), errors.tolist(), strict=True)
    return {"coefficients": {name: {"value": value, "standard_error": error} for name, value, error in rows}}


def _terms(model: BasisRegression, effects: dict[str, Effect], target: str) -> Iterator[Item]:
    """The strong ones of one input and of two, a table of all, and any few coefficients."""
    adds = model.likelihood == "gaussian"
    scale = ShownScale(f"added to {target}", np.positive) if adds else ShownScale(f"factor on {target}", np.exp)
    strong = [(name, effect) for name, effect in effects.items() if effect.log_bayes_factor > STRONG]
    if singles := dict([pair for pair in strong if len(pair[1].at) == 1][:MOST_CURVES]):
        caption = "What each strong column does, beside the others, with 95% bands; the largest first."
        yield Picture("effects", caption, effects_figure(singles, scale))
    if pairs := dict([pair for pair in strong if len(pair[1].at) == 2][:MOST_PAIRS]):
        caption = "The strongest pairs: what two columns do together, beyond their own effects."
        yield Picture("pairs", caption, pairs_figure(pairs, scale))
    rows = [[name, effect.size, round(effect.log_bayes_factor, 1) + 0.0] for name, effect in effects.items()]
    size = f"standard deviation{'' if adds else ', in log units'}"
    yield listed("The terms, the largest first", pd.DataFrame(rows, columns=["term", size, "log Bayes factor"]))
    coefficients = coefficients_of(model).get("coefficients", {})
    if 0 < len(coefficients) <= (MOST_LISTED if isinstance(model.basis, LinearBasis) else FEW_COEFFICIENTS):
        of = "" if adds else " of the target's logarithm,"
        table = pd.DataFrame(coefficients).T.reset_index().set_axis(["term", "coefficient", "standard error"], axis=1)
        yield listed(f"Coefficients{of} in the columns' own units; dates count days from 1970", table)


@dataclass(frozen=True)
class ShownScale:
    """How a share of the linear predictor is shown."""

    label: str
    of: Callable[[Any], Any]


def effects_figure(effects: Mapping[str, Effect], scale: ShownScale) -> Figure:
    """A panel for each effect of one input."""
    figure, grid = _panels(len(effects))
    for axes, (name, effect) in zip(grid, effects.items(), strict=True):
        draw = _levels if effect.at[0].dtype == object else _curve
        band = host(effect.values) + Z_95 * np.outer([-1, 0, 1], host(effect.standard_errors))
        draw(axes, name, effect.at[0], scale.of(band), scale)
    return figure


def pairs_figure(effects: Mapping[str, Effect], scale: ShownScale) -> Figure:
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
        bar = figure.colorbar(mesh, format=lambda value, _: rounded(scale.of(value)))
        bar.set_label(plain(scale.label))
        for axis, side, turn in ((axes.xaxis, across, 45), (axes.yaxis, up, 0)):
            if effect.at[side].dtype == object:
                names = [plain(cell_text(level), LONGEST_LEVEL) for level in effect.at[side]]
                axis.set_ticks(places[side], names, fontsize="small", rotation=turn, ha="right")
            elif effect.at[side].dtype.kind == "M":
                date_ticks(axis)
        name_axes(axes, effect.inputs[across], effect.inputs[up])
    return figure


def _panels(count: int, across: int = 3) -> tuple[Figure, list[Axes]]:
    across = 2 if count == 4 else min(count, across)
    figure, grid = panels(across, -(-count // across), height=2.9)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def _curve(axes: Axes, name: str, at: Array, band: Array, scale: ShownScale) -> None:
    low, values, high = band
    axes.axhline(scale.of(0), color=GREY, linewidth=0.6)
    axes.fill_between(at, low, high, color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(at, values, color=BLUE, marker="o" if len(at) <= MOST_LEVELS else "", markersize=3)
    if at.dtype.kind == "M":
        date_ticks(axes.xaxis)
    name_axes(axes, name, scale.label)


def _levels(axes: Axes, name: str, at: Array, band: Array, scale: ShownScale) -> None:
    low, values, high = band
    shown, title = np.arange(len(at)), name
    if len(at) > MOST_LEVELS:
        ranked = np.argsort(-values, kind="stable")
        shown = np.r_[ranked[: MOST_LEVELS // 2], ranked[-MOST_LEVELS // 2 :]]
        title = f"{name[:16]}: the extremes of {len(at):,}"
    rows = np.arange(len(shown))
    axes.axvline(scale.of(0), color=GREY, linewidth=0.6)
    axes.hlines(rows, low[shown], high[shown], color=BLUE, alpha=0.35, linewidth=5)
    axes.plot(values[shown], rows, "o", color=BLUE, markersize=4)
    name_rows(axes, list(map(cell_text, at[shown])), LONGEST_LEVEL)
    name_axes(axes, scale.label, title)
