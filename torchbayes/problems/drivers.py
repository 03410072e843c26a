"""Which columns move an ensemble's predictions, and which way."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.attribution import partial_dependence, shuffled_moves
from torchbayes.core.errors import ModelWarning
from torchbayes.core.table import Table, as_table
from torchbayes.data.split import Examples
from torchbayes.ensemble import Ensemble
from torchbayes.problems.class_report import per_cent
from torchbayes.problems.decision import Decision
from torchbayes.problems.favours import strongest_words, word_grids
from torchbayes.problems.segments import cell_text
from torchbayes.report.plots.canvas import BLUE, PALETTE, date_ticks, name_axes, plain, small_panel
from torchbayes.report.result import Grid, Item, Picture, Ranking, rounded

MOST_DESCRIBED, MOST_LISTED, LEAST_SHARE = 6, 40, 0.02
ROWS, LEAST_ROWS, CELLS, CURVE_ROWS = 600, 20, 5_000_000, 250
QUANTILES, MOST_LEVELS, LEAST_LEVEL_ROWS = np.r_[0.01, np.linspace(0.05, 0.95, 13), 0.99], 12, 5


@dataclass(frozen=True)
class Drivers:
    ranking: Ranking
    details: list[Item]
    numbers: dict[str, Any]


@dataclass(frozen=True)
class _Curve:
    """The mean prediction, were every row to have each value `at` in one column."""

    at: "pd.Series[Any]"  # named as the column
    means: dict[str, NDArray[np.float64]]  # of the number, or of some classes' chances; that which moves most is first
    of_classes: bool

    @property
    def is_ordered(self) -> bool:
        return self.at.dtype.kind in "iufM"

    def sentence(self) -> str:
        (what, means), show = next(iter(self.means.items())), per_cent if self.of_classes else rounded
        low, high, travel = means.argmin(), means.argmax(), np.abs(np.diff(means)).sum()
        if self.is_ordered and len(means) > 2 and abs(means[-1] - means[0]) > 0.7 * travel:
            return (
                f"From {cell_text(self.at.iloc[0])} to {cell_text(self.at.iloc[-1])}, {what} "
                f"{'rises' if means[-1] > means[0] else 'falls'} from {show(means[0])} to {show(means[-1])}."
            )
        places = [
            f"at {cell_text(cell)}" if self.is_ordered else f'for "{cell_text(cell)}"'
            for cell in self.at.iloc[[high, low]]
        ]
        subject = what[0].upper() + what[1:]
        return f"{subject} is highest {places[0]} ({show(means[high])}), and lowest {places[1]} ({show(means[low])})."

    def picture(self, number: int) -> Picture:
        figure, axes = small_panel(2.8 if self.is_ordered else 1.3 + 0.2 * len(self.at))
        for (what, means), colour in zip(self.means.items(), PALETTE, strict=False):
            label = plain(what, 30) * (len(self.means) > 1)
            if self.is_ordered:
                axes.plot(self.at, means, color=colour, marker="o", markersize=3, label=label)
            else:
                axes.plot(means, range(len(means)), "o", color=colour, label=label)
        what = next(iter(self.means)) if len(self.means) == 1 else "chance"
        if self.is_ordered:
            name_axes(axes, self.at.name, what)
            date_ticks(axes.xaxis) if self.at.dtype.kind == "M" else axes.locator_params("x", nbins=5)
        else:
            axes.set_yticks(range(len(self.at)), [plain(cell_text(cell), 20) for cell in self.at], fontsize="small")
            axes.set_ylim(len(self.at) - 0.5, -0.5)
            axes.grid(axis="y", color=BLUE, alpha=0.15)
            axes.locator_params("x", nbins=5)
            name_axes(axes, what, self.at.name)
        if self.of_classes:
            (axes.yaxis if self.is_ordered else axes.xaxis).set_major_formatter(PercentFormatter(1))
        return Picture(f"effect_{number}", f"{self.at.name}. {self.sentence()}", figure)


def drivers_of(fitted: Ensemble, rows: Examples, decision: Decision | None) -> Drivers:
    def output(table: Table) -> Tensor:
        return fitted.predict_proba(table) if decision else fitted(table)[:, None]

    X, known = rows.X, fitted.input_columns()
    some = as_table(rows.sample(min(max(CELLS // X.shape[1] ** 2, LEAST_ROWS), ROWS), 0).X)
    words = strongest_words(reader) if (reader := dict(fitted.members).get("naive_bayes")) else {}  # type: ignore[arg-type]
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=ModelWarning):
        moves = pd.Series(shuffled_moves(output, some).cpu().numpy(), X.columns).sort_values(ascending=False)
        shares = moves / max(moves.sum(), 1e-300)
        strong = shares.index[shares >= min(LEAST_SHARE, max(shares.iloc[0] / 2, 1e-9))][:MOST_DESCRIBED]
        curves, few = {}, some.take(slice(CURVE_ROWS))
        for name in (name for name in strong if known[name] != []):
            at = _values(X[name])
            cells = as_table(at.to_frame()).coded(0)
            means = partial_dependence(
                output, few, X.columns.get_loc(name), [cells.levels[code] for code in cells.codes]
            )  # type: ignore[arg-type]
            curves[name] = _curve(at, means.cpu().numpy(), fitted, decision, rows.y.name)

    def sentence(name: str) -> str:
        if name in curves:
            return curves[name].sentence()
        return " ".join(f'For "{label}": {", ".join(own[:4])}.' for label, own in list(words[name].items())[:3])

    details: list[Item] = [
        "Each figure shows the average prediction if every row had that value, and kept its other columns. It shows "
        "what the model uses, and not what causes what. Columns that say the same thing share the credit.",
        *(curve.picture(number) for number, curve in enumerate(curves.values(), 1)),
        *word_grids(words),
        Grid(
            "How far the predictions move when a column is shuffled, as a share of all columns' moves",
            ["column", "share"],
            [[name, per_cent(round(share, 3))] for name, share in shares[:MOST_LISTED].items()],
        ),
    ]
    effects = {
        name: {"at": [cell_text(cell) for cell in curve.at], "means": curve.means} for name, curve in curves.items()
    }
    ranking = Ranking([(name, shares[name] / shares.iloc[0], sentence(name)) for name in strong])
    return Drivers(ranking, details, {"importances": shares.to_dict(), "effects": effects, "strongest_words": words})


def _values(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Quantiles that occur, or the commonest levels."""
    if column.dtype.kind in "iufM":
        return column.quantile(QUANTILES.tolist(), interpolation="nearest").drop_duplicates().rename(column.name)
    counts = column.value_counts(dropna=False)[:MOST_LEVELS]
    return pd.Series(counts.index[(counts >= LEAST_LEVEL_ROWS) | (np.arange(len(counts)) < 2)], name=column.name)


def _curve(
    at: "pd.Series[Any]", means: NDArray[Any], fitted: Ensemble, decision: Decision | None, target: object
) -> _Curve:
    names, shown = [f'the predicted "{target}"'], [0]
    if decision:
        classes = fitted.classes.tolist()
        names = [f'the chance of "{label}"' for label in classes]
        shown = [classes.index(decision.positive)] if len(classes) == 2 else np.argsort(-np.ptp(means, 0))[:4].tolist()
    order = np.arange(len(at)) if at.dtype.kind in "iufM" else np.argsort(-means[:, shown[0]])
    return _Curve(at.iloc[order], {names[own]: means[order, own] for own in shown}, bool(decision))
