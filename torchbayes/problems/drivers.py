"""Which columns move an ensemble's predictions, and which way."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.attribution import Output, level_effects, local_effects, shuffled_move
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
# All columns are ranked on a few rows, and on fewer if they are many. The strongest are then drawn from more.
ROWS, LEAST_ROWS, CELLS, CURVE_ROWS, LEVEL_ROWS = 600, 40, 5_000_000, 2_000, 250
QUANTILES, MOST_LEVELS, LEAST_LEVEL_ROWS = np.r_[0.01, np.linspace(0.05, 0.95, 13), 0.99], 12, 5


@dataclass(frozen=True)
class Drivers:
    ranking: Ranking
    details: list[Item]
    numbers: dict[str, Any]


@dataclass(frozen=True)
class _Curve:
    """How the prediction follows one column."""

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
        figure, axes = small_panel(2.8 if self.is_ordered else max(1.3 + 0.2 * len(self.at), 2.0))
        for (what, means), colour in zip(self.means.items(), PALETTE, strict=False):
            label = plain(what.rpartition(" is ")[2], 30) * (len(self.means) > 1)
            if self.is_ordered:
                axes.plot(self.at, means, color=colour, marker="o", markersize=3, label=label)
            else:
                axes.plot(means, range(len(means)), "o", color=colour, label=label)
        what = next(iter(self.means)).removeprefix("the ") if len(self.means) == 1 else "chance"
        if self.is_ordered:
            name_axes(axes, self.at.name, what)
            if self.at.dtype.kind == "M":
                date_ticks(axes.xaxis)
            else:
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=self.at.dtype.kind != "f"))
        else:
            axes.set_yticks(range(len(self.at)), [plain(cell_text(cell), 20) for cell in self.at], fontsize="small")
            axes.set_ylim(len(self.at) - 0.5, -0.5)
            axes.grid(axis="y", color=BLUE, alpha=0.15)
            axes.locator_params("x", nbins=5)
            name_axes(axes, what, self.at.name)
        if self.of_classes:
            (axes.yaxis if self.is_ordered else axes.xaxis).set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        return Picture(f"effect_{number}", f"{self.at.name}: {self.sentence()}", figure)


def drivers_of(fitted: Ensemble, rows: Examples, decision: Decision | None) -> Drivers:
    def output(table: Table) -> Tensor:
        return fitted.predict_proba(table) if decision else fitted(table)[:, None]

    X, known = rows.X, fitted.input_columns()
    words = strongest_words(reader) if (reader := dict(fitted.members).get("naive_bayes")) else {}  # type: ignore[arg-type]
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=ModelWarning):
        few = _Probe(output, rows.sample(min(max(CELLS // X.shape[1] ** 2, LEAST_ROWS), ROWS), 0).X)
        moves = pd.Series({name: few.move(name) if known[name] != [None] else 0.0 for name in X.columns})
        shares = moves.sort_values(ascending=False, kind="stable") / max(moves.sum(), 1e-300)
        strong = shares.index[shares >= min(LEAST_SHARE, max(shares.iloc[0] / 2, 1e-9))][:MOST_DESCRIBED]
        many = _Probe(output, rows.sample(CURVE_ROWS, 0).X)
        curves = {
            name: _curve(*many.means(name), fitted, decision, rows.y.name) for name in strong if known[name] != []
        }

    def sentence(name: str) -> str:
        if name in curves:
            return curves[name].sentence()
        return " ".join(f'For "{label}": {", ".join(own[:4])}.' for label, own in list(words[name].items())[:3])

    details: list[Item] = [
        "Each figure shows how the average prediction follows one column while the others stay as they are. It shows "
        "what the model uses, and not what causes what. Columns that say the same thing share the credit.",
        *(curve.picture(number) for number, curve in enumerate(curves.values(), 1)),
        *word_grids(words),
        Grid(
            "How far the predictions move with each column, as a share of all columns' moves",
            ["column", "share"],
            [[name, per_cent(round(share, 3))] for name, share in shares[:MOST_LISTED].items()],
        ),
    ]
    effects = {
        name: {"at": [cell_text(cell) for cell in curve.at], "means": curve.means} for name, curve in curves.items()
    }
    ranking = Ranking([(name, shares[name] / shares.iloc[0], sentence(name)) for name in strong])
    return Drivers(ranking, details, {"importances": shares.to_dict(), "effects": effects, "strongest_words": words})


class _Probe:
    """Asks the model about some rows, with one column changed."""

    def __init__(self, output: Output, X: pd.DataFrame) -> None:
        self.output, self.X, self.table = output, X, as_table(X)
        self.outputs = output(self.table)

    def move(self, name: str) -> float:
        if (edges := self._edges(name)) is not None:
            return self._local(name, edges)[1]
        return shuffled_move(self.output, self.table, list(self.X.columns).index(name), self.outputs)

    def means(self, name: str) -> tuple["pd.Series[Any]", NDArray[np.float64]]:
        """Some of a column's values (k,), and the output at each (k, outputs)."""
        if (edges := self._edges(name)) is not None:
            return edges, self._local(name, edges)[0].numpy()
        counts = self.X[name].value_counts(dropna=False)[:MOST_LEVELS]
        at = pd.Series(counts.index[(counts >= LEAST_LEVEL_ROWS) | (np.arange(len(counts)) < 2)], name=name)
        cells, some = (
            as_table(at.to_frame()).coded(0),
            self.table.take(slice(None, None, len(self.X) // LEVEL_ROWS + 1)),
        )
        levels = [cells.levels[code] for code in cells.codes.tolist()]
        means = level_effects(self.output, some, list(self.X.columns).index(name), levels)
        return at.astype(object), means.cpu().numpy()

    def _edges(self, name: str) -> "pd.Series[Any] | None":
        """Quantiles that occur, of a column of numbers or dates that has several."""
        column = self.X[name].dropna()
        if column.dtype.kind not in "iufM" or column.nunique() < 2:
            return None
        edges = column.quantile(QUANTILES.tolist(), interpolation="nearest").drop_duplicates()
        return (edges if len(edges) > 1 else pd.Series([column.min(), column.max()])).rename(name)

    def _local(self, name: str, edges: "pd.Series[Any]") -> tuple[Tensor, float]:
        numbers = as_table(edges.to_frame()).numbers()[:, 0].cpu().double().contiguous()
        return local_effects(self.output, self.table, list(self.X.columns).index(name), numbers, self.outputs)


def _curve(
    at: "pd.Series[Any]", means: NDArray[Any], fitted: Ensemble, decision: Decision | None, target: object
) -> _Curve:
    names, shown = [f"the predicted {target}"], [0]
    if decision:
        classes = fitted.classes.tolist()
        means = means.clip(0, 1)
        names = [f'the chance that {target} is "{label}"' for label in classes]
        shown = [classes.index(decision.positive)] if len(classes) == 2 else np.argsort(-np.ptp(means, 0))[:4].tolist()
    order = np.arange(len(at)) if at.dtype.kind in "iufM" else np.argsort(-means[:, shown[0]])
    return _Curve(at.iloc[order], {names[own]: means[order, own] for own in shown}, bool(decision))
