"""problem=boost: boosting on a user's table."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.boosting import Booster
from torchbayes.boosting.booster import MOST_CLASSES
from torchbayes.boosting.learners.base import Traits
from torchbayes.boosting.objectives import is_numeric
from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.source import DataSource
from torchbayes.data.split import TRAIN, Split, Stratify
from torchbayes.problems.builder import Builder
from torchbayes.problems.tables.boost_figures import (
    boundary,
    curve_rows,
    for_curves,
    learning_curves,
    margin_curves,
)
from torchbayes.problems.tables.encoding import columns_with_gaps, complete, usable
from torchbayes.problems.tables.pipeline import TableProblem
from torchbayes.problems.tables.prediction_columns import prediction_table
from torchbayes.problems.tables.prediction_errors import MEASURES, Errors, checks_pictures, scatter_picture
from torchbayes.problems.workspace import Workspace
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import bars, lines
from torchbayes.report.result import Grid, Picture, Result, counted

WEIGHT = "weight over the mean"
HEAVIEST, MOST_DRAWN = 10, 25
FEW_CLASSES = 20


def run(
    data: DataSource,
    model: Builder[Booster],
    workspace: Workspace,
    threshold: float | None = None,
    positive: object = None,
) -> Result:
    return _Boost(data, model, workspace, threshold, positive).run()


@dataclass
class _Boost(TableProblem[Booster]):
    title = "Boosting on"

    def __post_init__(self) -> None:
        self.traits = Traits.of(self.model().learner)
        if not (self.traits.takes_ranks or self.workspace.ranks.alone):
            raise InputError("Only stumps and trees can be shared among ranks. Set model.learner=stump or tree.")

    def stratify(self) -> Stratify:
        if loss := self.model.settings.get("loss"):
            return not is_numeric(loss)
        return self.data.exposure is None and ("class_weight" in self.model.settings or _holds_classes)

    def prepared(self, split: Split) -> Split:
        split = usable(self.data, split, self.traits.takes_levels or MOST_LEVELS)
        if self.traits.takes_gaps or self.traits.takes_means:
            return split
        return complete(self.data, split, advice=" Or set model.learner=stump, which takes missing cells.")

    def fit(self, split: Split) -> Booster:
        loss = "logistic" if split.stratified else "poisson" if split.exposure else "squared"
        return split.fit_model(self.model(loss=self.model.settings.get("loss") or loss))

    def report_number(self, result: Result, fitted: Booster, split: Split, errors: Errors) -> None:
        super().report_number(result, fitted, split, errors)
        parts = {"training": for_curves(fitted, split.train), "test": for_curves(fitted, split.test)}
        losses = {name: fitted.staged_loss(rows.X, rows.y).tolist() for name, rows in parts.items()}
        figure, (axes,) = panels()
        lines(axes, range(1, len(fitted.alphas) + 1), losses, marker=("o" if len(fitted.alphas) < 20 else ""))
        name_axes(axes, "round", "mean loss")
        no_intervals = "Intervals need held-out rows: leave model.rounds at auto, or set model.patience."
        result.numbers |= {"train_loss_by_round": losses["training"], "test_loss_by_round": losses["test"]}
        result.body += [
            scatter_picture(errors),
            *(checks_pictures(errors) if errors.coverage else [no_intervals]),
            Grid(
                "The fit in numbers", ["", "value"], [[MEASURES[key], value] for key, value in errors.numbers.items()]
            ),
            _rounds(fitted, split),
            Picture("errors", "The loss by round.", figure),
        ]

    def describe(self, result: Result, fitted: Booster, split: Split) -> None:
        train = split.train
        if split.stratified:
            _add_margins(result, fitted, split)
        elif not split.counts.test:
            result.body.append(_rounds(fitted, split))
        if (
            not (self.model.settings.get("loss") or split.exposure)
            and is_numeric_dtype(train.y)
            and 2 < train.y.nunique() <= MOST_CLASSES
        ):
            taken, other = ("classes", "squared") if split.stratified else ("a number", "logistic")
            result.notes.append(f'Took "{train.y.name}" for {taken}; model.loss={other} says otherwise.')
        if self.traits.takes_means and (gapped := columns_with_gaps(split)):
            result.notes.append(f"Numbers are missing in {listing(gapped)}. A gap counts as its column's mean.")
        importances = dict(zip(train.X.columns, fitted.feature_importances(train.X).tolist(), strict=False))
        result.numbers |= {
            "loss": fitted.loss,
            "rounds": len(fitted.alphas),
            "stop_reason": fitted.stop_reason,
            "alphas": fitted.alphas,
            "feature_importances": importances,
        }
        ranked = sorted(importances, key=lambda name: -importances[name])[:MOST_DRAWN]
        figure, (axes,) = panels(height=1.2 + 0.24 * len(ranked))
        bars(axes, ranked, [importances[name] for name in ranked], "{:.0%}")
        name_axes(axes, "share of importance")
        result.body.append(Picture("importances", "How far the votes move when a column is shuffled.", figure))


def _add_margins(result: Result, booster: Booster, split: Split) -> None:
    errors, curves = learning_curves(booster, split)
    margin_errors, margins = margin_curves(booster, for_curves(booster, split.train))
    result.numbers |= errors | {"margin_errors": margin_errors}
    result.csv_files["heaviest_rows.csv"] = heaviest = _heaviest(booster, split)
    caption = "The training rows with the largest weights: check their labels"
    suspects = Grid(caption, list(heaviest.columns), list(heaviest.itertuples(index=False)))
    result.body += [_rounds(booster, split), curves, *boundary(booster, split.train), margins, suspects]


def _holds_classes(counts: "pd.Series[int]") -> bool:
    """Text is classes. So are numbers with few values, or with up to MOST_CLASSES of which none is rare."""
    if not is_numeric_dtype(counts.index):
        return counts.index.dtype.kind != "M"
    if len(counts) <= FEW_CLASSES:
        return bool(len(counts) <= 2 or counts.mean() >= 2)
    return bool(
        len(counts) <= MOST_CLASSES and (counts.index % 1 == 0).all() and counts.min() >= max(counts.mean() / 5, 3)
    )


def _rounds(booster: Booster, split: Split) -> str:
    counting = ", counting those of each fold" if booster.rounds == "auto" else ""
    used = curve_rows(booster)
    larger = max(len(split.train), len(split.test))
    sampled = f" The curves are of a sample of up to {used:,} rows." if used < larger else ""
    stop = f": {booster.stop_reason}." if booster.stop_reason else "."
    return f"The model has {counted(len(booster.alphas), 'round')}{counting}{stop}{sampled}"


def _heaviest(booster: Booster, split: Split) -> pd.DataFrame:
    own = []
    trained = (rows for part, rows in split.parts("Weighing the rows") if part == TRAIN)
    for rows in trained:
        logs = booster.log_row_weights(rows.X, rows.y)
        largest = logs.argsort(descending=True, stable=True)[:HEAVIEST]
        heaviest = rows.take(largest.cpu().numpy())
        table = prediction_table(heaviest, {"predicted": booster.predict(heaviest.X), WEIGHT: logs[largest]})
        own.append((table, float(logs.logsumexp(0))))
    tables, totals = zip(*chain.from_iterable(split.ranks.gather(own)), strict=True)
    table = pd.concat(tables).sort_values(WEIGHT, ascending=False, kind="stable").head(HEAVIEST)
    table[WEIGHT] = np.exp(table[WEIGHT] - np.logaddexp.reduce(totals)) * split.counts.train
    return table.rename(columns={"actual": "label"})
