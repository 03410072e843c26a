"""A booster round by round, and its boundary."""

from pandas.api.types import is_numeric_dtype

from torchbayes.boosting import Booster, RBFLearner
from torchbayes.data.split import TEST, TRAIN, Examples, Split
from torchbayes.report.plots.canvas import BLUE, GREY, host, name_axes, panels
from torchbayes.report.plots.charts import decision_boundary, lines, points
from torchbayes.report.result import Picture

RHO = (0.01, 0.05, 0.1)
MEASURES = {"error": "share of rows wrong", "loss": "mean loss"}
# Curves by round take at most so many votes, but of at least so many rows.
CURVE_VOTES, CURVE_ROWS = 30_000_000, 1_000


def curve_rows(booster: Booster) -> int:
    return max(CURVE_VOTES // max(booster.alphas.numel(), 1), CURVE_ROWS)


def for_curves(booster: Booster, rows: Examples) -> Examples:
    return rows.sample(curve_rows(booster), booster.seed)


def learning_curves(booster: Booster, split: Split) -> tuple[dict[str, list[float]], Picture]:
    """The loss and any error by round, on the rows whose class the model knows."""
    curves = dict[str, dict[str, list[float]]]()
    for part, rows in ((TRAIN, split.train), (TEST, split.test)):
        rows = rows.take(rows.y.isin(booster.classes.tolist()).to_numpy()) if booster.classifies else rows
        if not len(rows := for_curves(booster, rows)):
            continue
        if booster.classifies:
            curves.setdefault("error", {})[part] = booster.margin_errors(rows.X, rows.y, rho=0)[:, 0].tolist()
        curves.setdefault("loss", {})[part] = booster.staged_loss(rows.X, rows.y).tolist()
    figure, grid = panels(len(curves))
    for axes, (key, by_part) in zip(grid, curves.items(), strict=True):
        lines(axes, range(1, len(booster.alphas) + 1), by_part, marker=("o" if len(booster.alphas) < 20 else ""))
        name_axes(axes, "round", MEASURES[key])
    numbers = {f"{part}_{key}_by_round": curve for key in curves for part, curve in curves[key].items()}
    caption = "Error and loss by round. A tied vote counts as wrong." if booster.classifies else "The loss by round."
    sampled = f" Each curve is of up to {curve_rows(booster):,} rows." if curve_rows(booster) < len(split.train) else ""
    return numbers, Picture("errors", caption + sampled, figure)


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


def margin_curves(booster: Booster, train: Examples) -> tuple[dict[float, list[float]], Picture]:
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
