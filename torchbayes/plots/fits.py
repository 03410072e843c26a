"""Fitted models drawn over their data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes

from torchbayes.boosting import Booster
from torchbayes.core.table import as_table
from torchbayes.plots.canvas import BLUE, GREY, ORANGE, host, plain
from torchbayes.regression import BasisRegression

# More points than this hide one another and slow the drawing; every k-th is shown.
MOST_POINTS = 4_000


def points(axes: Axes, x: Any, y: Any, name: str = "", **style: Any) -> None:
    step = len(x) // MOST_POINTS + 1
    axes.scatter(host(x)[::step], host(y)[::step], **{"s": 12, "linewidths": 0.8, **style}, label=plain(name))


def regression_fit(axes: Axes, model: BasisRegression, rows: Mapping[str, tuple[Any, Any]], *, band: bool) -> None:
    """The mean of a one-input model over named sets of (x, y), with its 95% predictive band if asked."""
    rows = {name: (as_table(inputs).numbers(), targets) for name, (inputs, targets) in rows.items()}
    x, y = (np.concatenate([host(pair[part]).ravel() for pair in rows.values()]) for part in (0, 1))
    grid = np.linspace(x.min(), x.max(), 400)
    predictive = model.predictive(grid)
    mean, half = host(predictive.mean), 1.96 * host(predictive.stddev)
    if band:
        axes.fill_between(grid, mean - half, mean + half, color=BLUE, alpha=0.15, linewidth=0, label="95% band")
        low, high = map(host, model.interval(grid, noise=False))
        axes.fill_between(grid, low, high, color=BLUE, alpha=0.25, linewidth=0)
    styles = ({"color": GREY}, {"facecolors": "none", "edgecolors": ORANGE})
    for (name, (inputs, targets)), style in zip(rows.items(), styles, strict=False):
        points(axes, host(inputs).ravel(), targets, name, **style)
    axes.plot(grid, mean, color=BLUE)
    room = 0.3 * (np.ptp(y) or 1)  # a wild fit leaves the frame rather than flatten the data
    axes.set_ylim(y.min() - room, y.max() + room)


def decision_boundary(axes: Axes, booster: Booster, X: Any, y: Any) -> None:
    """Where a booster on two inputs changes its mind, over the rows X (n, 2) with labels y."""
    rows = host(X)
    room = 0.05 * np.ptp(rows, axis=0) + (np.ptp(rows, axis=0) == 0)
    across, up = np.meshgrid(*np.linspace(rows.min(0) - room, rows.max(0) + room, 200).T)
    votes = host(booster(torch.from_numpy(np.c_[across.ravel(), up.ravel()]))).reshape(across.shape)
    axes.contourf(across, up, votes, [-np.inf, 0, np.inf], colors=[BLUE, ORANGE], alpha=0.12)
    if votes.min() < 0 < votes.max():
        axes.contour(across, up, votes, [0], colors=[GREY], linewidths=1)
    for label, colour in zip(booster.classes.tolist(), (BLUE, ORANGE), strict=True):
        own = rows[np.asarray(y) == label]
        points(axes, own[:, 0], own[:, 1], f"class {label}", color=colour, s=8)
