"""Three things that can be proved of boosting, each shown on numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import softplus

from torchbayes.boosting import Booster, LinearSVMLearner
from torchbayes.core.notes import collected_notes
from torchbayes.core.settings import counted
from torchbayes.data.split import Examples
from torchbayes.report.plots.canvas import BLUE, ORANGE, name_axes, panels
from torchbayes.report.plots.charts import decision_boundary, lines, points
from torchbayes.report.result import Formula, Item, Picture, Question

Finding = tuple[dict[str, Any], list[Item]]


def outlier_weights(model: Callable[..., Booster], clean: Booster, train: Examples, count: int, seed: int) -> Finding:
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
    is_milder = logistic["largest_weight"] < exponential["largest_weight"]
    answer = (
        "A row's weight is minus the loss's slope at its margin z, which lies between 0 and 1. It is a half on the "
        "boundary, so no wrong row weighs more than twice another, and an outlier cannot take over. Under the "
        f"exponential loss there is no bound. With {counted(count, 'label')} flipped ({count / len(train):.1%} of the "
        f"rows), they end with {logistic['share_of_weight']:.0%} of the weight under the logistic loss and "
        f"{exponential['share_of_weight']:.0%} under the exponential. The heaviest row weighs "
        f"{logistic['largest_weight']:.1f} and {exponential['largest_weight']:.1f} times the mean"
        + ("." if is_milder else ", so in this run the bound has not yet helped.")
    )
    return numbers, [
        Question("MIT 3a", "Why are logistic weights at most 1, and what does that do to outliers?", answer),
        Formula(r"W = -\dfrac{d}{dz} \log(1 + e^{-z}) = \dfrac{1}{1 + e^{z}} < 1, \qquad z = y\,h(x)"),
        Picture("weights", "Each row's weight after the last round.", figure),
    ]


def separable(model: Callable[..., Booster], seed: int) -> Finding:
    X = np.random.default_rng(seed).normal(size=(60, 2))
    y = np.where(X.sum(1) > 0, 1, -1)
    X += 0.3 * y[:, None]
    with collected_notes():  # the stop is the finding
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
    answer = (
        "It is infinite. The SVM gets every row right, so each term of the loss falls as alpha grows, and their sum "
        f"has no minimum. On {len(y)} simulated, separable points it goes from {losses[0]:.1f} at alpha = 0 to "
        f"{losses[-1]:.1e} at alpha = {alphas[-1]:g}. Our booster stops in round {len(booster.alphas)}: "
        f"{booster.stop_reason}."
    )
    return numbers, [
        Question("MIT 3b", "What alpha does a hard-margin SVM get as the first learner?", answer),
        Formula(r"J(\alpha) = \sum_t\, \log\left(1 + e^{-\alpha\, y_t h(x_t)}\right)"),
        Formula(r"y_t h(x_t) > 0 \;\;\Rightarrow\;\; J\,'(\alpha) < 0 \;\;\mathrm{for\ all}\; \alpha"),
        Picture("svm", "The SVM's boundary, and the loss against its alpha.", figure),
    ]


def all_labellings(train: Examples, count: int, device: torch.device) -> Finding:
    """The share of all labellings of some rows that their own RBFs, equally weighted, reproduce."""
    X = torch.tensor(train.X.drop_duplicates().head(count).to_numpy(float), device=device)
    labellings = torch.cartesian_prod(*[X.new_tensor([-1, 1])] * len(X))
    distances = (X[:, None] - X).square().sum(-1)
    # At this beta, the other rows' votes together are weaker than a row's own.
    nearest = float(distances[distances > 0].min())
    enough = float(np.log(len(X))) / nearest
    betas = enough * torch.logspace(-4, 0, 41, dtype=X.dtype, device=device)
    votes = labellings @ torch.exp(-betas[:, None, None] * distances)
    shares = (votes * labellings > 0).all(-1).double().mean(-1)
    figure, (axes,) = panels(height=2.8)
    lines(axes, betas, {"": shares}, log="x", marker="o")
    name_axes(axes, "beta", "share of labellings")
    first = int((shares == shares[-1]).nonzero()[0])
    answer = (
        "Put an RBF on each point with that point's label, and give all the same alpha. A point's own RBF votes 1 for "
        "it. If no two points are nearer than delta, the other n - 1 together vote less than 1 once beta is large "
        f"enough. For {len(X)} training rows that bound is beta = {np.log(len(X) - 1) / nearest:.3g}. In fact "
        f"{shares[-1]:.0%} of their {len(labellings):,} labellings are reproduced from beta = {betas[first]:.3g} on. "
        "So a low training error alone says nothing of such an ensemble."
    )
    return {"points": len(X), "betas": betas, "share_reproduced": shares}, [
        Question("MIT 3c", "Why can n RBFs give n distinct points every labelling?", answer),
        Formula(
            r"y_s h(x_s) = 1 + \sum_{t \neq s}\, y_s y_t\, e^{-\beta \|x_s - x_t\|^2}"
            r" \geq 1 - (n - 1)\, e^{-\beta \delta^2}"
        ),
        Formula(r"\beta > \log(n - 1) \,/\, \delta^2 \;\;\Rightarrow\;\; y_s h(x_s) > 0"),
        Picture("labellings", "The share of the labellings that are reproduced, against beta.", figure),
    ]
