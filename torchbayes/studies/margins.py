"""problem=margins: whether boosting overfits, seen through its margins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from scipy.spatial import KDTree
from torch.nn.functional import softplus

from torchbayes.boosting import Booster, LinearSVMLearner, RBFLearner, StumpLearner
from torchbayes.core.arrays import as_vector
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.core.settings import counted, positive_number, whole_number
from torchbayes.data.source import DataSource
from torchbayes.data.split import Examples
from torchbayes.data.stream import read_split
from torchbayes.problems.pipeline import complete, usable
from torchbayes.report.plots.canvas import BLUE, GREY, ORANGE, name_axes, panels
from torchbayes.report.plots.charts import boundary, decision_boundary, learning_curves, lines, points
from torchbayes.report.result import AnsweredHeading, Formula, Item, Picture, Result

Finding = tuple[dict[str, Any], list[Item]]

# The simulation in which margins are large: two Gaussian clouds.
CLOUD_ROWS = 400
NEARLY_ALL, CLEAR_MOVE = 0.9, 0.02  # shares of the rows
NEIGHBOURS = 10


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
        AnsweredHeading("MIT 3a", "Why are logistic weights at most 1, and what does that do to outliers?", answer),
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
        AnsweredHeading("MIT 3b", "What alpha does a hard-margin SVM get as the first learner?", answer),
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
        AnsweredHeading("MIT 3c", "Why can n RBFs give n distinct points every labelling?", answer),
        Formula(
            r"y_s h(x_s) = 1 + \sum_{t \neq s}\, y_s y_t\, e^{-\beta \|x_s - x_t\|^2}"
            r" \geq 1 - (n - 1)\, e^{-\beta \delta^2}"
        ),
        Formula(r"\beta > \log(n - 1) \,/\, \delta^2 \;\;\Rightarrow\;\; y_s h(x_s) > 0"),
        Picture("labellings", "The share of the labellings that are reproduced, against beta.", figure),
    ]


@dataclass(frozen=True)
class Curves:
    """Of one booster, by round."""

    margin_errors: dict[float, list[float]]  # of the training rows, by rho
    test_errors: list[float]
    training_errors: list[float]
    median_margin: float  # at the end

    @classmethod
    def of(cls, booster: Booster, train: Examples, test: Examples, rho: list[float]) -> "Curves":
        test = test.take(test.y.isin(booster.classes.tolist()).to_numpy())
        return cls(
            dict(zip(rho, booster.margin_errors(train.X, train.y, rho).T.tolist(), strict=True)),
            booster.margin_errors(test.X, test.y, 0)[:, 0].tolist(),
            booster.margin_errors(train.X, train.y, 0)[:, 0].tolist(),
            float(booster.margins(train.X, train.y).median()),
        )

    def draw(self, axes: Axes, title: str, *, legend: bool) -> None:
        rounds = range(1, len(self.test_errors) + 1)
        lines(axes, rounds, {f"rho = {rho:g}": shares for rho, shares in self.margin_errors.items()}, log="x")
        axes.plot(rounds, self.training_errors, color="black", linewidth=1, label="rho = 0")
        axes.plot(rounds, self.test_errors, color=GREY, linestyle="--", label="test error")
        name_axes(axes, "round", "share of rows", title, legend=legend)

    def in_words(self) -> str:
        moves = [f"at rho = {rho:g} it {_move(shares)}" for rho, shares in self.margin_errors.items()]
        return f"{'; '.join(moves)}. The test error {_move(self.test_errors)}."


def run(
    data: DataSource,
    model: Callable[..., Booster],
    beta: float,
    wide_beta: float,
    rho: Sequence[float],
    outliers: int,
    points: int,
    separation: float = 2.5,
) -> Result:
    split = complete(data, usable(data, read_split(data)))
    train = split.train
    levels = as_vector(rho, "problem.rho").tolist()
    if train.y.nunique() != 2 or train.X.select_dtypes("number").shape != train.X.shape:
        raise InputError(f"This study takes columns of numbers and two classes. For {data.file}, use problem=boost.")
    narrow, wide = (model(learner=RBFLearner(value)).fit(train.X, train.y) for value in (beta, wide_beta))
    if not len(narrow.alphas) or not len(wide.alphas):
        raise InputError(f"{data.file}: no RBF has a positive edge, so there are no margins to study.")
    errors, picture = learning_curves(narrow, split)
    training = errors["train_error_by_round"]
    test = errors["test_error_by_round"]
    overfits, verdict = _overfitting(training, test, len(split.test))
    if overfits:
        at_its_best = model(learner=narrow.learner, rounds=int(np.argmin(test)) + 1).fit(train.X, train.y)
        verdict += " " + _why_it_overfits(at_its_best, narrow, train, split.test)
    result = Result(
        "Margins: boosting with RBFs",
        f"After {counted(len(test), 'round')} the training error is {training[-1]:.1%} and the test error "
        f"{test[-1]:.1%}. Boosting {'overfits' if overfits else 'shows no clear overfitting'}.",
        split.numbers() | errors | {"test_accuracy": 1 - test[-1], "alphas": narrow.alphas, "overfits": overfits},
        notes=[*split.notes],
    )
    flipped = whole_number("problem.outliers", outliers, 1, len(train) // 2)
    for name, (numbers, items) in {
        "outliers": outlier_weights(model, narrow, train, flipped, data.seed),
        "svm": separable(model, data.seed),
        "labellings": all_labellings(train, whole_number("problem.points", points, 2, 14), narrow.device),
    }.items():
        result.numbers[name] = numbers
        result.body += items

    of_rbfs = {
        value: Curves.of(fitted, train, split.test, levels) for value, fitted in ((beta, narrow), (wide_beta, wide))
    }
    of_stumps = _two_clouds(model, positive_number("problem.separation", separation), levels, data.seed)
    result.numbers["margin_errors"] = {f"beta={value}": curves.margin_errors for value, curves in of_rbfs.items()}
    result.numbers["two_clouds"] = vars(of_stumps)
    result.body += [
        AnsweredHeading("MIT 3d", "Does boosting with RBFs overfit as the rounds go on?", verdict),
        picture,
        *boundary(narrow, train),
        *_margin_errors(of_rbfs, of_stumps),
    ]
    return result


def _overfitting(training: list[float], test: list[float], rows: int) -> tuple[bool, str]:
    """It overfits if the test error ends two standard errors above its least."""
    best = int(np.argmin(test))
    by_chance = 2 * (test[best] * (1 - test[best]) / rows) ** 0.5
    overfits = test[-1] - test[best] > by_chance
    verdict = "Not clearly"
    if overfits:
        verdict = "Yes, a little" if test[-1] < 1.25 * test[best] else "Yes"
    return overfits, (
        f"{verdict}. The test error is lowest, {test[best]:.1%}, in round {best + 1}, and "
        f"ends at {test[-1]:.1%} in round {len(test)}. Chance explains {100 * by_chance:.1f} points on {rows:,} test "
        f"rows, and the rise is {'more' if overfits else 'no more'}. Meanwhile the training error goes from "
        f"{training[best]:.1%} to {training[-1]:.1%}."
    )


def _why_it_overfits(early: Booster, late: Booster, train: Examples, test: Examples) -> str:
    """By the test rows around each training row that only the later rounds get right."""
    is_won = ((early.margins(train.X, train.y) <= 0) & (late.margins(train.X, train.y) > 0)).cpu().numpy()
    if not is_won.any():
        return "The later rounds put no training row right, and only move the boundary between them."
    won, count = train.take(is_won), min(NEIGHBOURS, max(len(test) // len(train), 2))
    nearest = KDTree(test.X.to_numpy(float)).query(won.X.to_numpy(float), range(1, min(count, len(test)) + 1))[1]
    agreement = float((test.y.to_numpy()[nearest] == won.y.to_numpy()[:, None]).mean())
    words = (
        f"Boosting gives most weight to the rows that it has wrong, and the later rounds put {len(won)} of them right. "
        f"Of the {nearest.shape[1]} test rows nearest to each of those, {agreement:.0%} are of its class."
    )
    if agreement >= 0.5:
        return words
    return f"{words} So they are noise where the classes overlap, and bending the boundary round them loses test rows."


def _two_clouds(model: Callable[..., Booster], separation: float, rho: list[float], seed: int) -> Curves:
    """The classes' means lie so many standard deviations apart in every column."""
    y = np.arange(CLOUD_ROWS + 4_000) % 2
    X = np.random.default_rng(seed).normal(size=(len(y), 30)) + separation * y[:, None]
    every = Examples(pd.DataFrame(X), pd.Series(y))
    train = every.take(slice(CLOUD_ROWS))
    test = every.take(slice(CLOUD_ROWS, None))
    with collected_notes():  # it may stop early, with nothing to learn
        booster = model(learner=StumpLearner(discrete=True)).fit(train.X, train.y)
    return Curves.of(booster, train, test, rho)


def _margin_errors(of_rbfs: dict[float, Curves], of_stumps: Curves) -> list[Item]:
    figure, grid = panels(len(of_rbfs) + 1)
    titled = {f"RBFs, beta = {beta}": curves for beta, curves in of_rbfs.items()} | {"stumps, two clouds": of_stumps}
    for axes, (title, run) in zip(grid, titled.items(), strict=True):
        run.draw(axes, title, legend=run is of_stumps)
    (beta, first), *_ = of_rbfs.items()
    later = " ".join(f"With beta = {value}, {_after_levelling_off(curves)}" for value, curves in of_rbfs.items())
    answer = (
        "A margin error is a training row whose margin is at most rho. The test error is bounded by their share, plus "
        "a term that grows as rho shrinks but not with the rounds. So more rounds are safe while that share falls. "
        "It is only an upper bound: once the share stands still, the test error may go either way. "
        f"With RBFs of beta = {beta}, {first.in_words()} {_why_of_rbfs(first)} {later}"
    )
    return [
        AnsweredHeading("MIT 3e", "How do the margin errors move, and how does that explain the test error?", answer),
        Formula(r"\mathrm{margin}_t = y_t\, h_m(x_t) \;/\; \sum_j\, \alpha_j"),
        Formula(
            r"\mathrm{test\ error} \;\leq\; \dfrac{\#\{\mathrm{margin}_t \leq \rho\}}{n}"
            r" + \tilde{O}\left(\sqrt{\dfrac{d_{VC}}{n \rho^2}}\right)"
        ),
        f"Stumps vote -1 or 1 on every row, so their margins can be large. On {CLOUD_ROWS} simulated rows from two "
        f"Gaussian clouds, the median margin ends at {of_stumps.median_margin:.2f}, and the share of margin errors "
        f"moves thus: {of_stumps.in_words()} {_why_of_stumps(of_stumps)}",
        Picture(
            "margin_errors",
            "Margin errors by round, and the test error. At rho = 0 they are the training error.",
            figure,
        ),
    ]


def _why_of_rbfs(curves: Curves) -> str:
    high = [f"{rho:g}" for rho, shares in curves.margin_errors.items() if shares[-1] >= NEARLY_ALL]
    if not high:
        return f"The median margin is {curves.median_margin:.3f}, which is large enough for each curve to count."
    return (
        f"At rho = {' and '.join(high)} nearly all rows are margin errors, so there the bound explains nothing. An RBF "
        "votes only near its centre and only for its own class, yet all the alphas are in the divisor. So the median "
        f"margin is just {curves.median_margin:.3f}, and only a rho below that can follow the test error."
    )


def _after_levelling_off(curves: Curves) -> str:
    """What the errors do once the share at the smallest rho has come to its last value."""
    rho = min(curves.margin_errors)
    shares = curves.margin_errors[rho]
    start = int(np.argmax(np.abs(np.array(shares) - shares[-1]) < CLEAR_MOVE))
    if start >= len(shares) / 2:
        return f"the share at rho = {rho:g} is still moving in round {start + 1}, and ends at {shares[-1]:.1%}."
    training, test = curves.training_errors[start:], curves.test_errors[start:]
    words = (
        f"the share at rho = {rho:g} is already {shares[start]:.1%} in round {start + 1}, and ends at "
        f"{shares[-1]:.1%}. Over those rounds the training error goes from {training[0]:.1%} to {training[-1]:.1%}, "
        f"and the test error from {test[0]:.1%} to {test[-1]:.1%}."
    )
    won, carried_over = training[0] - training[-1], test[0] - test[-1]
    if won < CLEAR_MOVE:
        return words
    words += " So rows are won with margins below rho, which that curve cannot see."
    if carried_over > won / 2:
        return f"{words} The model was still too simple for the true boundary, since those gains carry over."
    return f"{words} Those gains do not carry over, and no margin vouched for them."


def _why_of_stumps(curves: Curves) -> str:
    have_fallen = all(shares[-1] < shares[0] for shares in curves.margin_errors.values())
    if have_fallen and curves.test_errors[-1] < curves.test_errors[0]:
        return "Here the rounds widen the margins, so the bound tightens and the test error falls with it."
    return "Not all of them fall in this run. problem.separation sets how far apart the clouds are."


def _move(shares: list[float]) -> str:
    first, last = shares[0], shares[-1]
    if abs(last - first) < min(CLEAR_MOVE, first / 2) or last == first:
        return f"stays near {last:.1%}"
    return f"{'falls' if last < first else 'rises'} from {first:.1%} to {last:.1%}"
