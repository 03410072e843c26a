"""problem=boost: boosting on a user's table."""

from itertools import chain

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.boosting import Booster, RBFLearner, StumpLearner
from torchbayes.core.errors import InputError
from torchbayes.data.source import DataSource
from torchbayes.data.split import TRAIN, Examples, Split
from torchbayes.data.stream import open_split
from torchbayes.plots.canvas import BLUE, GREY, host, name_axes, panels
from torchbayes.plots.charts import bars, lines
from torchbayes.plots.fits import decision_boundary, points
from torchbayes.problems.assessment import assessed
from torchbayes.problems.builder import Builder
from torchbayes.problems.encoding import complete, usable
from torchbayes.problems.scoring import predicted_labels, prediction_table
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Grid, Picture, Result, counted

RHO = (0.01, 0.05, 0.1)
WEIGHT = "weight over the mean"
HEAVIEST, MOST_DRAWN = 10, 25


def run(data: DataSource, model: Builder[Booster], workspace: Workspace) -> Result:
    booster, ranks = model(), workspace.ranks
    stumps = isinstance(booster.learner, StumpLearner)
    if not (stumps or ranks.alone):
        raise InputError("Only stumps can be shared among ranks. Set model.learner=stump.")
    split = usable(data, open_split(data, ranks, stratify=True))
    if not stumps:
        split = complete(data, split, advice=" Or set model.learner=stump, which takes missing cells.")
    train = split.train
    booster.fit(split.batches(), group=ranks.group)
    result = assessed(f"Boosting on {data.file.name}", booster, split, workspace)
    errors, curves = learning_curves(booster, split)
    importances = dict(zip(train.X.columns, booster.feature_importances(train.X).tolist(), strict=True))
    heaviest = _heaviest(booster, split)
    margin_errors, margins = _margins(booster, train)
    result.numbers |= errors | {
        "rounds": len(booster.alphas),
        "stop_reason": booster.stop_reason,
        "alphas": booster.alphas,
        "margin_errors": margin_errors,
        "feature_importances": importances,
    }
    result.csv_files["heaviest_rows.csv"] = heaviest
    ranked = sorted(importances, key=lambda name: -importances[name])[:MOST_DRAWN]
    figure, (axes,) = panels(height=1.2 + 0.24 * len(ranked))
    bars(axes, ranked, [importances[name] for name in ranked], "{:.0%}")
    name_axes(axes, "share of importance")
    result.body += [
        f"The model has {counted(len(booster.alphas), 'round')}"
        + (f": {booster.stop_reason}." if booster.stop_reason else "."),
        curves,
        *boundary(booster, train),
        margins,
        Picture("importances", "How far the votes move when a column is shuffled.", figure),
        Grid(
            "The training rows with the largest weights: check their labels",
            list(heaviest.columns),
            list(heaviest.itertuples(index=False)),
        ),
    ]
    return result


def learning_curves(booster: Booster, split: Split) -> tuple[dict[str, list[float]], Picture]:
    """Error and loss by round, on the rows whose class the model knows."""
    numbers = {}
    for name, rows in (("train", split.train), ("test", split.test)):
        rows = rows.take(rows.y.isin(booster.classes.tolist()).to_numpy())
        numbers[f"{name}_error_by_round"] = booster.margin_errors(rows.X, rows.y, rho=0)[:, 0].tolist()
        numbers[f"{name}_loss_by_round"] = booster.staged_loss(rows.X, rows.y).tolist()
    figure, grid = panels(2)
    rounds = range(1, len(booster.alphas) + 1)
    for axes, key, label in zip(grid, ("error", "loss"), ("share of rows wrong", "mean loss"), strict=True):
        named = {"training": numbers[f"train_{key}_by_round"], "test": numbers[f"test_{key}_by_round"]}
        lines(axes, rounds, named, marker="o" * (len(rounds) < 20))
        name_axes(axes, "round", label)
    return numbers, Picture("errors", "Error and loss by round. A tied vote counts as wrong.", figure)


def boundary(booster: Booster, train: Examples) -> list[Picture]:
    """The decision boundary, if there are just two numeric inputs."""
    if train.X.shape[1] != 2 or not all(map(is_numeric_dtype, train.X.dtypes)):
        return []
    figure, (axes,) = panels(height=5.5)
    decision_boundary(axes, booster, train.X, train.y)
    if isinstance(booster.learner, RBFLearner) and len(booster.alphas):
        centres = booster.thetas[booster.alphas > 0][:, 2:4].unique(dim=0)
        points(axes, centres[:, 0], centres[:, 1], "centres", facecolors="none", edgecolors="black", s=50)
    name_axes(axes, train.X.columns[0], train.X.columns[1])
    return [Picture("boundary", "The decision boundary over the training rows.", figure)]


def _margins(booster: Booster, train: Examples) -> tuple[dict[float, list[float]], Picture]:
    errors = dict(zip(RHO, booster.margin_errors(train.X, train.y, RHO).T.tolist(), strict=True))
    figure, (left, right) = panels(2)
    lines(left, range(1, len(booster.alphas) + 1), {f"rho = {rho:g}": shares for rho, shares in errors.items()})
    name_axes(left, "round", "share with a margin of at most rho")
    right.hist(host(booster.margins(train.X, train.y)), 40, color=BLUE)
    right.locator_params("x", nbins=6)
    right.axvline(0, color=GREY, linewidth=1)
    name_axes(right, "margin", "training rows")
    return errors, Picture(
        "margins", "The training rows' margin errors by round, and their last margins; below 0 is wrong.", figure
    )


def _heaviest(booster: Booster, split: Split) -> pd.DataFrame:
    own = []
    trained = (rows for part, rows in split.parts("Weighing the rows") if part == TRAIN)
    for rows in trained:
        logs = booster._log_row_weights(rows.X, rows.y)
        largest = logs.argsort(descending=True, stable=True)[:HEAVIEST]
        heaviest = rows.take(largest.cpu().numpy())
        table = prediction_table(heaviest, {"predicted": predicted_labels(booster, heaviest), WEIGHT: logs[largest]})
        own.append((table, float(logs.logsumexp(0))))
    tables, totals = zip(*chain.from_iterable(split.ranks.gather(own)), strict=True)
    table = pd.concat(tables).sort_values(WEIGHT, ascending=False, kind="stable").head(HEAVIEST)
    table[WEIGHT] = np.exp(table[WEIGHT] - np.logaddexp.reduce(totals)) * split.counts.train
    return table.rename(columns={"actual": "label"})
