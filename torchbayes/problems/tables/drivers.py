"""Which columns move an ensemble's predictions, and which way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.columns import Kind
from torchbayes.core.notes import collected_notes
from torchbayes.core.table import Table
from torchbayes.data.split import Examples
from torchbayes.ensemble import Ensemble
from torchbayes.problems.tables.class_report import per_cent
from torchbayes.problems.tables.decision import Decision
from torchbayes.problems.tables.favours import scored_words, word_grids
from torchbayes.problems.tables.probe import Probe
from torchbayes.problems.tables.subgroups import cell_text
from torchbayes.report.plots.canvas import BLUE, PALETTE, date_ticks, name_axes, plain, small_panel
from torchbayes.report.result import Grid, Item, Picture, Ranking, rounded

MOST_DESCRIBED, MOST_LISTED, LEAST_SHARE = 6, 40, 0.02
# All columns are ranked on a few rows, and on fewer if they are many. The strongest are then drawn from more.
ROWS, LEAST_PROBED, CELLS, CURVE_ROWS = 600, 40, 5_000_000, 2_000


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
        what, means = next(iter(self.means.items()))
        show = per_cent if self.of_classes else rounded
        low = int(means.argmin())
        high = int(means.argmax())
        travel = np.abs(np.diff(means)).sum()
        if self.is_ordered and len(means) > 2 and abs(means[-1] - means[0]) > 0.7 * travel:
            return (
                f"From {cell_text(self.at.iloc[0])} to {cell_text(self.at.iloc[-1])}, {what} "
                f"{'rises' if means[-1] > means[0] else 'falls'} from {show(means[0])} to {show(means[-1])}."
            )
        if not self.is_ordered:
            best, worst = (cell_text(cell) for cell in self.at.iloc[[high, low]])
            return f'With "{best}", {what} comes to {show(means[high])}; with "{worst}", to {show(means[low])}.'
        places = [f"at {cell_text(cell)}" for cell in self.at.iloc[[high, low]]]
        subject = what[0].upper() + what[1:]
        return f"{subject} is highest {places[0]} ({show(means[high])}), and lowest {places[1]} ({show(means[low])})."

    def picture(self, number: int) -> Picture:
        figure, axes = small_panel(2.8 if self.is_ordered else max(1.3 + 0.2 * len(self.at), 2.0))
        for (what, means), colour in zip(sorted(self.means.items()), PALETTE, strict=False):
            label = plain(what.rpartition(" is ")[2], 30) if len(self.means) > 1 else ""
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
        if len(self.means) > 1:  # inside, its dots would pass for data
            axes.legend(fontsize="small", frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
        if self.of_classes:
            (axes.yaxis if self.is_ordered else axes.xaxis).set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        return Picture(f"effect_{number}", f"{self.at.name}: {self.sentence()}", figure)


def drivers_of(fitted: Ensemble, rows: Examples, decision: Decision | None) -> Drivers:
    def output(table: Table) -> Tensor:
        return fitted.predict_proba(table) if decision else fitted(table)[:, None]

    X, known = rows.X, fitted.input_columns()
    words = scored_words(fitted)
    with torch.no_grad(), collected_notes():
        few = Probe(output, rows.sample(min(max(CELLS // X.shape[1] ** 2, LEAST_PROBED), ROWS), 0).X)
        moves = few.importances()
        shares = moves.sort_values(ascending=False, kind="stable") / max(moves.sum(), TINY)
        many = Probe(output, rows.sample(CURVE_ROWS, 0).X)
        twins = many.twins(shares.index[:MOST_LISTED].tolist())
        together = pd.Series({name: shares[[name, *others]].sum() for name, others in twins.items()})
        together = together.sort_values(ascending=False, kind="stable")
        strong = together.index[together >= min(LEAST_SHARE, max(together.iloc[0] / 2, 1e-9))][:MOST_DESCRIBED]
        drawn = (name for name in strong if known[name].kind is not Kind.TEXT and name not in words)
        curves = {name: _curve(*many.means(name, twins[name]), fitted, decision, rows.y.name) for name in drawn}

    def sentence(name: str) -> str:
        if name in curves:
            return curves[name].sentence()
        return " ".join(f'For "{label}": {", ".join(own[:4])}.' for label, own in list(words.get(name, {}).items())[:3])

    among = "all" if len(shares) == X.shape[1] else f"the {len(shares)} strongest"
    details: list[Item] = [
        "Each figure shows how the average prediction follows one column while the others stay as they are. It shows "
        "what the model uses, and not what causes what. Columns that say the same thing move together.",
        *(curve.picture(number) for number, curve in enumerate(curves.values(), 1)),
        *word_grids(words),
        Grid(
            f"How far the predictions move when a column is shuffled, as a share of {among} columns' moves",
            ["column", "share"],
            [[name, per_cent(round(share, 3))] for name, share in shares[:MOST_LISTED].items()],
        ),
    ]
    effects = {
        name: {"at": [cell_text(cell) for cell in curve.at], "means": curve.means} for name, curve in curves.items()
    }
    titles = {name: name + (f" (with {', '.join(twins[name])})" if twins[name] else "") for name in strong}
    ranking = Ranking([(titles[name], together[name] / together.iloc[0], sentence(name)) for name in strong])
    return Drivers(ranking, details, {"importances": shares.to_dict(), "effects": effects, "strongest_words": words})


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
