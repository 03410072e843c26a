"""problem=boost: boosting on a user's table."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype

from torchbayes.boosting import Booster
from torchbayes.boosting.booster import MOST_CLASSES
from torchbayes.boosting.learners.base import Traits
from torchbayes.boosting.objectives import is_numeric
from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.source import DataSource
from torchbayes.data.split import TEST, TRAIN, Split, Stratify
from torchbayes.problems.builder import Builder
from torchbayes.problems.scoring import predicted_labels
from torchbayes.problems.tables.boost_figures import (
    boundary,
    curve_rows,
    for_curves,
    learning_curves,
    margin_curves,
)
from torchbayes.problems.tables.class_report import classified
from torchbayes.problems.tables.decision import Decision, decision_for
from torchbayes.problems.tables.encoding import columns_with_gaps, complete, usable, with_numeric_target
from torchbayes.problems.tables.outcome import load, outcome, untested
from torchbayes.problems.tables.prediction_columns import has_intervals, prediction_table
from torchbayes.problems.tables.prediction_errors import (
    LEVELS,
    MEASURES,
    Forecast,
    checks_pictures,
    measured,
    scatter_picture,
)
from torchbayes.problems.workspace import Workspace
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import bars, lines
from torchbayes.report.result import Grid, Item, Picture, Result, counted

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
    traits = Traits.of(model().learner)
    ranks = workspace.ranks
    loss = model.settings.get("loss")
    if not (traits.takes_ranks or ranks.alone):
        raise InputError("Only stumps and trees can be shared among ranks. Set model.learner=stump or tree.")
    of_classes: Stratify = _holds_classes
    if loss:
        of_classes = not is_numeric(loss)
    elif "class_weight" in model.settings:
        of_classes = True
    split = usable(data, load(data, ranks, of_classes), traits.takes_levels or MOST_LEVELS)
    if not (traits.takes_gaps or traits.takes_means):
        split = complete(data, split, advice=" Or set model.learner=stump, which takes missing cells.")
    split = split if split.stratified else with_numeric_target(data, split)
    booster = model(loss=loss or ("logistic" if split.stratified else "squared"))
    train = split.train
    decision = decision_for(split, positive, threshold)
    title = f"Boosting on {data.file.name}"
    booster.fit(split.batches(), group=ranks.group)
    if decision:
        result = _of_classes(title, booster, decision, split, workspace)
    else:
        result = _of_a_number(title, booster, split, workspace)
    if not loss and is_numeric_dtype(train.y) and 2 < train.y.nunique() <= MOST_CLASSES:
        taken, other = ("classes", "squared") if split.stratified else ("a number", "logistic")
        result.notes.append(f'Took "{train.y.name}" for {taken}; model.loss={other} says otherwise.')
    if traits.takes_means and (gapped := columns_with_gaps(split)):
        result.notes.append(f"Numbers are missing in {listing(gapped)}. A gap counts as its column's mean.")
    importances = dict(zip(train.X.columns, booster.feature_importances(train.X).tolist(), strict=True))
    result.numbers |= {
        "loss": booster.loss,
        "rounds": len(booster.alphas),
        "stop_reason": booster.stop_reason,
        "alphas": booster.alphas,
        "feature_importances": importances,
    }
    ranked = sorted(importances, key=lambda name: -importances[name])[:MOST_DRAWN]
    figure, (axes,) = panels(height=1.2 + 0.24 * len(ranked))
    bars(axes, ranked, [importances[name] for name in ranked], "{:.0%}")
    name_axes(axes, "share of importance")
    result.body.append(Picture("importances", "How far the votes move when a column is shuffled.", figure))
    return result


def _holds_classes(counts: "pd.Series[int]") -> bool:
    """Numbers do if they are few, or if they are not very many and none is rare."""
    if not is_numeric_dtype(counts.index):
        return counts.index.dtype.kind != "M"
    if len(counts) <= FEW_CLASSES:
        return bool(len(counts) <= 2 or counts.mean() >= 2)
    return bool(
        len(counts) <= MOST_CLASSES and (counts.index % 1 == 0).all() and counts.min() >= max(counts.mean() / 5, 3)
    )


def _of_classes(title: str, booster: Booster, decision: Decision, split: Split, workspace: Workspace) -> Result:
    result = classified(title, booster, decision, split, workspace)
    errors, curves = learning_curves(booster, split)
    margin_errors, margins = margin_curves(booster, for_curves(booster, split.train))
    result.numbers |= errors | {"margin_errors": margin_errors}
    result.csv_files["heaviest_rows.csv"] = heaviest = _heaviest(booster, split)
    caption = "The training rows with the largest weights: check their labels"
    suspects = Grid(caption, list(heaviest.columns), list(heaviest.itertuples(index=False)))
    result.body += [_rounds(booster, split), curves, *boundary(booster, split.train), margins, suspects]
    return result


def _of_a_number(title: str, booster: Booster, split: Split, workspace: Workspace) -> Result:
    def forecast(part: str, X: pd.DataFrame, y: Any) -> Forecast:
        wanted = part == TEST and has_intervals(booster)
        return Forecast(torch.as_tensor(booster.predict(X)), booster.interval(X, LEVELS) if wanted else None)

    if not split.counts.test:
        result = untested(title, booster, split)
        result.body.append(_rounds(booster, split))
        return result
    predictions = workspace.long_csv()
    errors = measured(split, predictions, forecast)
    parts = {"training": for_curves(booster, split.train), "test": for_curves(booster, split.test)}
    losses = {name: booster.staged_loss(rows.X, rows.y).tolist() for name, rows in parts.items()}
    figure, (axes,) = panels()
    lines(axes, range(1, len(booster.alphas) + 1), losses, marker=("o" if len(booster.alphas) < 20 else ""))
    name_axes(axes, "round", "mean loss")
    by_round = {"train_loss_by_round": losses["training"], "test_loss_by_round": losses["test"]}
    no_intervals = "Intervals need held-out rows: leave model.rounds at auto, or set model.patience."
    body: list[Item] = [
        scatter_picture(errors),
        *(checks_pictures(errors) if errors.coverage else [no_intervals]),
        Grid("The fit in numbers", ["", "value"], [[MEASURES[key], value] for key, value in errors.numbers.items()]),
        _rounds(booster, split),
        Picture("errors", "The loss by round.", figure),
    ]
    answer = f"{errors.warning(split.counts.test)}The model {errors.sentence(split.train.y.name)}"
    numbers = errors.numbers | {"coverage": errors.coverage} | by_round
    return outcome(title, answer, numbers, body, booster, split, predictions)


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
        table = prediction_table(heaviest, {"predicted": predicted_labels(booster, heaviest), WEIGHT: logs[largest]})
        own.append((table, float(logs.logsumexp(0))))
    tables, totals = zip(*chain.from_iterable(split.ranks.gather(own)), strict=True)
    table = pd.concat(tables).sort_values(WEIGHT, ascending=False, kind="stable").head(HEAVIEST)
    table[WEIGHT] = np.exp(table[WEIGHT] - np.logaddexp.reduce(totals)) * split.counts.train
    return table.rename(columns={"actual": "label"})
