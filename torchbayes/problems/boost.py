"""problem=boost: boosting on a user's table."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

from torchbayes.boosting import Booster, RBFLearner, StumpLearner
from torchbayes.core.errors import InputError
from torchbayes.data.source import DataSource, Examples, Split
from torchbayes.plots.canvas import BLUE, GREY, host, name_axes, panels
from torchbayes.plots.charts import bars, lines
from torchbayes.plots.fits import decision_boundary, points
from torchbayes.problems.assessment import assessed
from torchbayes.problems.builder import Builder
from torchbayes.problems.encoding import usable
from torchbayes.problems.scoring import predicted_labels
from torchbayes.report.result import Grid, Picture, Result, counted

RHO = (0.01, 0.05, 0.1)
HEAVIEST, MOST_DRAWN = 10, 25


def run(data: DataSource, model: Builder[Booster]) -> Result:
    split = usable(data, data.examples(stratify=True), or_missing=True)
    booster = model()
    if not isinstance(booster.learner, StumpLearner):
        try:
            usable(data, split)
        except InputError as error:
            raise InputError(f"{error} Or set model.learner=stump, which takes missing cells.") from error
    train = split.train
    booster.fit(train.X, train.y)
    result = assessed(f"Boosting on {data.file.name}", booster, split)
    errors, curves = learning_curves(booster, split)
    importances = dict(zip(train.X.columns, booster.feature_importances(train.X).tolist(), strict=True))
    heaviest = _heaviest(booster, train)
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


def _heaviest(booster: Booster, train: Examples) -> pd.DataFrame:
    weights, rows = booster.row_weights(train.X, train.y).topk(min(HEAVIEST, len(train)))
    heaviest = train.take(rows.cpu().numpy())
    table = {
        str(train.y.index.name): heaviest.y.index,
        "label": heaviest.y.to_numpy(),
        "predicted": predicted_labels(booster, heaviest),
    }
    return pd.DataFrame(table | {"weight over the mean": host(weights) * len(train)})
