"""problem=margins: RBF boosting seen through its margins and its weights."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import softplus

from torchbayes.boosting import Booster, LinearSVMLearner, RBFLearner
from torchbayes.core.arrays import as_vector
from torchbayes.core.errors import InputError, ModelWarning
from torchbayes.core.settings import whole_number
from torchbayes.data.source import DataSource
from torchbayes.data.split import Examples
from torchbayes.data.stream import read_split
from torchbayes.problems.boost import boundary, learning_curves
from torchbayes.problems.encoding import complete, usable
from torchbayes.report.plots.canvas import BLUE, ORANGE, name_axes, panels
from torchbayes.report.plots.charts import lines
from torchbayes.report.plots.fits import decision_boundary, points
from torchbayes.report.result import Picture, Result

Finding = tuple[dict[str, Any], str, Picture]


def run(
    data: DataSource,
    model: Callable[..., Booster],
    beta: float,
    wide_beta: float,
    rho: Sequence[float],
    outliers: int,
    points: int,
) -> Result:
    split = complete(data, usable(data, read_split(data)))
    train = split.train
    if train.y.nunique() != 2 or train.X.select_dtypes("number").shape != train.X.shape:
        raise InputError(f"This study takes columns of numbers and two classes. For {data.file}, use problem=boost.")
    narrow, wide = (model(learner=RBFLearner(value)).fit(train.X, train.y) for value in (beta, wide_beta))
    if not len(narrow.alphas) or not len(wide.alphas):
        raise InputError(f"{data.file}: no RBF has a positive edge, so there are no margins to study.")
    errors, picture = learning_curves(narrow, split)
    training, test = errors["train_error_by_round"], errors["test_error_by_round"]
    best = int(np.argmin(test))
    result = Result(
        "Margins: boosting with RBFs",
        f"After {len(test)} rounds the training error is {training[-1]:.1%} and the test error {test[-1]:.1%}; "
        f"the test error was lowest, {test[best]:.1%}, in round {best + 1}.",
        split.numbers() | errors | {"test_accuracy": 1 - test[-1], "alphas": narrow.alphas},
        [picture, *boundary(narrow, train)],
        [*split.notes],
    )
    findings = {
        "margin_errors": _margin_errors({beta: narrow, wide_beta: wide}, train, as_vector(rho, "problem.rho").tolist()),
        "outliers": _outliers(
            model, narrow, train, whole_number("problem.outliers", outliers, 1, len(train) // 2), data.seed
        ),
        "svm": _separable(model, data.seed),
        "labellings": _labellings(train, whole_number("problem.points", points, 2, 14), narrow.device),
    }
    for name, (numbers, words, figure) in findings.items():
        result.numbers[name] = numbers
        result.body += [words, figure]
    return result


def _margin_errors(boosters: dict[float, Booster], train: Examples, rho: list[float]) -> Finding:
    figure, grid = panels(2, sharey=True)
    numbers, sentences = {}, []
    for axes, (beta, booster) in zip(grid, boosters.items(), strict=False):
        errors = dict(zip(rho, booster.margin_errors(train.X, train.y, rho).T.tolist(), strict=True))
        numbers[f"beta={beta}"] = errors
        lines(axes, range(1, len(booster.alphas) + 1), {f"rho = {level:g}": v for level, v in errors.items()})
        name_axes(axes, "round", "share of training rows", f"beta = {beta}")
        last = ", ".join(f"{shares[-1]:.0%} at rho = {level:g}" for level, shares in errors.items())
        median = float(booster.margins(train.X, train.y).median())
        sentences.append(f"With beta = {beta}, the median margin ends at {median:.3f} and the margin errors at {last}.")
    words = " ".join(sentences) + (
        " A margin is divided by the sum of all alphas. A narrow RBF votes near one row only, and wide ones of "
        "opposite sign cancel, so both keep margins far below 1."
    )
    return (
        numbers,
        words,
        Picture("margin_errors", "The share of training rows with a margin of at most rho.", figure),
    )


def _outliers(model: Callable[..., Booster], clean: Booster, train: Examples, count: int, seed: int) -> Finding:
    """Flip some labels that the clean model is sure of, and see how much weight they draw."""
    surest = clean.margins(train.X, train.y).topk(len(train) // 2).indices.cpu().numpy()
    flipped = np.random.default_rng(seed).choice(surest, count, replace=False)
    positive = (train.y == clean.classes.tolist()[1]).to_numpy(copy=True)
    positive[flipped] = ~positive[flipped]
    figure, grid = panels(2, sharey=True)
    numbers = {}
    for axes, loss in zip(grid, ("logistic", "exponential"), strict=True):
        booster = model(learner=clean.learner, loss=loss).fit(train.X, positive)
        votes = booster(train.X).cpu().numpy() * np.where(positive, 1, -1)
        weights = len(train) * booster.row_weights(train.X, positive).cpu().numpy()
        numbers[loss] = {
            "share_of_weight": weights[flipped].sum() / len(train),
            "largest_weight": weights.max(),
        }
        points(axes, votes, weights, "other rows", color=BLUE)
        points(axes, votes[flipped], weights[flipped], "flipped labels", color=ORANGE, s=28)
        name_axes(axes, "y h(x)", "weight over the mean weight", f"{loss} loss")
    logistic, exponential = numbers.values()
    words = (
        f"With {count} labels flipped ({count / len(train):.0%} of the rows), those rows end with "
        f"{logistic['share_of_weight']:.0%} of the weight under the logistic loss "
        f"and {exponential['share_of_weight']:.0%} "
        f"under the exponential. The heaviest row weighs {logistic['largest_weight']:.1f} and "
        f"{exponential['largest_weight']:.1f} times the mean. The logistic loss's slope never passes 1, however wrong "
        "a row is; the exponential's has no bound."
    )
    return numbers, words, Picture("weights", "Each row's weight after the last round.", figure)


def _separable(model: Callable[..., Booster], seed: int) -> Finding:
    X = np.random.default_rng(seed).normal(size=(60, 2))
    y = np.where(X.sum(1) > 0, 1, -1)
    X += 0.3 * y[:, None]
    with warnings.catch_warnings(action="ignore", category=ModelWarning):  # the stop is the finding
        booster = model(learner=LinearSVMLearner(), loss="logistic").fit(X, y)
    alphas = torch.linspace(0, 20, 101, dtype=torch.float64, device=booster.device)
    losses = softplus(-alphas[:, None] * booster.margins(X, y)).sum(1)
    figure, (left, right) = panels(2)
    decision_boundary(left, booster, X, y)
    name_axes(left, "x1", "x2")
    lines(right, alphas, {"": losses}, log="y")
    name_axes(right, "alpha", "logistic loss")
    unbounded = "unbounded" in (booster.stop_reason or "")
    numbers = {
        "best_alpha": torch.inf if unbounded else booster.alphas[0],
        "stop_reason": booster.stop_reason,
        "rounds": len(booster.alphas),
    }
    words = (
        f"On {len(y)} simulated, separable points, the loss along a hard-margin SVM "
        f"goes from {losses[0]:.1f} at alpha = 0 "
        f"to {losses[-1]:.1e} at alpha = {alphas[-1]:g}. Boosting stops in round "
        f"{len(booster.alphas)}: {booster.stop_reason}."
    )
    return numbers, words, Picture("svm", "The SVM's boundary, and the loss against its alpha.", figure)


def _labellings(train: Examples, count: int, device: torch.device) -> Finding:
    """The share of all labellings of some rows that their own RBFs, equally weighted, reproduce."""
    X = torch.tensor(train.X.drop_duplicates().head(count).to_numpy(float), device=device)
    labellings = torch.cartesian_prod(*[X.new_tensor([-1, 1])] * len(X))
    distances = (X[:, None] - X).square().sum(-1)
    # At this beta, the other rows' votes together are weaker than a row's own.
    enough = float(np.log(len(X)) / distances[distances > 0].min())
    betas = enough * torch.logspace(-4, 0, 41, dtype=X.dtype, device=device)
    votes = labellings @ torch.exp(-betas[:, None, None] * distances)
    shares = (votes * labellings > 0).all(-1).double().mean(-1)
    figure, (axes,) = panels(height=2.8)
    lines(axes, betas, {"": shares}, log="x", marker="o")
    name_axes(axes, "beta", "share of labellings")
    first = int((shares == shares[-1]).nonzero()[0])
    words = (
        f"One RBF on each of {len(X)} training rows, all with the same alpha, reproduces {shares[-1]:.0%} of their "
        f"{len(labellings):,} labellings from beta = {betas[first]:.3g} on, and "
        f"{shares[0]:.1%} at beta = {betas[0]:.2g}. "
        "So a low training error alone says nothing about such an ensemble; its margins do."
    )
    numbers = {"points": len(X), "betas": betas, "share_reproduced": shares}
    return (
        numbers,
        words,
        Picture("labellings", "Narrow enough RBFs can give distinct points any labels.", figure),
    )
