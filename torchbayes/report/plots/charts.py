"""Lines, bars and points; fitted models drawn over their data; and a booster round by round."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from pandas.api.types import is_numeric_dtype

from torchbayes.boosting import Booster, RBFLearner
from torchbayes.core.conversion import as_table
from torchbayes.core.sampling import sample_rows
from torchbayes.data.split import TEST, TRAIN, Examples, Split
from torchbayes.regression import BasisRegression
from torchbayes.report.plots.canvas import BLUE, GREY, ORANGE, PALETTE, host, name_axes, name_rows, panels, plain
from torchbayes.report.result import Picture

# More points than this hide one another and slow the drawing; every k-th is shown.
MOST_POINTS = 4_000

RHO = (0.01, 0.05, 0.1)
# Curves by round take at most so many votes, but of at least so many rows.
CURVE_VOTES, CURVE_ROWS = 30_000_000, 1_000


def lines(axes: Axes, x: Any, named: Mapping[str, Any], *, log: str = "", marker: str = "") -> None:
    """One line for each name; `log` holds "x", "y" or both. A line named "" stays out of the legend."""
    for name, values in named.items():
        axes.plot(host(x), host(values), marker=marker, markersize=4, linewidth=1.5, label=plain(name))
    axes.set(xscale="log" if "x" in log else "linear", yscale="log" if "y" in log else "linear")
    if "x" not in log and (host(x) % 1 == 0).all():
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def vertical_lines(axes: Axes, named: Mapping[str, float]) -> None:
    """A vertical line at each named place."""
    for (name, x), style in zip(named.items(), cycle(["--", ":", "-."]), strict=False):
        axes.axvline(x, color=GREY, linestyle=style, linewidth=1.2, label=plain(name))


def bars(axes: Axes, names: Sequence[object], values: Any, form: str = "{:.3g}") -> None:
    """Horizontal bars from the top down, each with its value; those below 0 in another colour."""
    widths = np.nan_to_num(host(values))
    drawn = axes.barh(range(len(names)), widths, color=[ORANGE if width < 0 else BLUE for width in widths])
    axes.bar_label(drawn, fmt=form, padding=3, fontsize="small")
    name_rows(axes, names)
    axes.margins(x=0.14)


def confusion_matrix(axes: Axes, counts: Any, labels: Sequence[object]) -> None:
    """Rows are the true classes; each is shaded by its own shares."""
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, size=9 if len(labels) < 8 else 6)
    names = [plain(label, 16) for label in labels]
    axes.set_xticks(range(len(names)), names, fontsize="small")
    if len(names) * max(map(len, names)) > 36:
        axes.set_xticklabels(names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names, fontsize="small")
    axes.set(xlabel="predicted", ylabel="actual")


def points(axes: Axes, x: Any, y: Any, name: str = "", **style: Any) -> None:
    rows = sample_rows(len(x), MOST_POINTS).numpy()
    axes.scatter(host(x)[rows], host(y)[rows], **{"s": 12, "linewidths": 0.8, **style}, label=plain(name))


def regression_fit(axes: Axes, model: BasisRegression, rows: Mapping[str, tuple[Any, Any]], *, band: bool) -> None:
    """The mean of a one-input model over named sets of (x, y), with its 95% predictive band if asked."""
    rows = {name: (as_table(inputs).numbers(), targets) for name, (inputs, targets) in rows.items()}
    x, y = (np.concatenate([host(pair[part]).ravel() for pair in rows.values()]) for part in (0, 1))
    grid = np.linspace(np.nanmin(x), np.nanmax(x), 2_000)  # enough for the weekdays of a few years
    if band:
        for noise, alpha, label in ((True, 0.15, "95% band"), (False, 0.25, "")):
            low, high = map(host, model.interval(grid, noise=noise))
            axes.fill_between(grid, low, high, color=BLUE, alpha=alpha, linewidth=0, label=label)
    styles = ({"color": GREY}, {"facecolors": "none", "edgecolors": ORANGE})
    for (name, (inputs, targets)), style in zip(rows.items(), styles, strict=False):
        points(axes, host(inputs).ravel(), targets, name, **style)
    curve = host(model(grid))
    busy = np.abs(np.diff(curve)).sum() > 50 * np.ptp(curve)  # a thick line would hide the points
    axes.plot(grid, curve, color=BLUE, linewidth=0.25 if busy else 1.5)
    room = 0.3 * (np.ptp(y) or 1)  # a wild fit leaves the frame rather than flatten the data
    axes.set_ylim(y.min() - room, y.max() + room)


def decision_boundary(axes: Axes, booster: Booster, X: Any, y: Any) -> None:
    """Where a booster on two inputs changes its mind, over the rows X (n, 2) with labels y."""
    rows, classes = host(X), booster.classes.tolist()
    low = np.nan_to_num(np.fmin.reduce(rows))
    high = np.nan_to_num(np.fmax.reduce(rows))
    room = 0.05 * (high - low) + (high == low)
    across, up = np.meshgrid(*np.linspace(low - room, high + room, 250).T)
    chances = host(booster.predict_proba(np.c_[across.ravel(), up.ravel()])).T.reshape(-1, *across.shape)
    for index, (label, colour) in enumerate(zip(classes, cycle(PALETTE), strict=False)):
        lead = chances[index] - np.delete(chances, index, 0).max(0)
        if lead.min() < 0 < lead.max():
            axes.contourf(across, up, lead, [0, 2], colors=[colour], alpha=0.12)
            axes.contour(across, up, lead, [0], colors=[GREY], linewidths=0.8)
        of_class = rows[np.asarray(y) == label]
        points(
            axes, of_class[:, 0], of_class[:, 1], f"class {label}" if index < len(PALETTE) else "", color=colour, s=8
        )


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
        name_axes(axes, "round", {"error": "share of rows wrong", "loss": "mean loss"}[key])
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
