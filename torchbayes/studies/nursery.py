"""problem=nursery: ML, MAP and the posterior predictive, and the harm of a repeated column."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from torchbayes.core.errors import ModelWarning
from torchbayes.core.settings import whole_number
from torchbayes.data.source import DataSource
from torchbayes.data.split import Examples, Split
from torchbayes.data.stream import read_split
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.naive_bayes.model import STRUCTURES
from torchbayes.problems.scoring import accuracy
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import bars, lines
from torchbayes.report.result import Grid, Picture, Result, shown

ESTIMATES = {"ml": "ML", "map": "MAP", "predictive": "posterior predictive"}


def run(data: DataSource, model: Callable[..., NaiveBayes], repeats: int, halves: int) -> Result:
    repeats, halves = whole_number("problem.repeats", repeats, 1), whole_number("problem.halves", halves, 1)
    split = read_split(data)
    fits = {name: model(estimate=name).fit(split.train.X, split.train.y) for name in ESTIMATES}
    scores = {
        name: {
            half: {
                "accuracy": accuracy(fit, rows),
                "log_likelihood": float(fit.log_likelihood(rows.X, rows.y)),
            }
            for half, rows in (("train", split.train), ("test", split.test))
        }
        for name, fit in fits.items()
    }
    copies = sorted({round(count) for count in np.linspace(0, repeats, 11)})
    with warnings.catch_warnings(action="ignore", category=ModelWarning):  # the plain fit has said it
        by_copies = [_accuracy_with_copies(model(estimate="ml"), split, count) for count in copies]
    smoothed, tree = (
        [_accuracy_with_copies(model(structure=structure), split, count) for count in copies]
        for structure in STRUCTURES
    )
    parents = model(structure="tree").fit(split.train.X, split.train.y).parents
    impossible = _impossible_halves(model, split, halves, data.seed)
    factors = dict(zip(split.train.X.columns, fits["map"].log_bayes_factors().tolist(), strict=True))
    last = split.train.X.columns[-1]

    figure, (left, right) = panels(2)
    lines(left, copies, {"ML": by_copies, "predictive": smoothed, "predictive, tree": tree}, marker="o")
    name_axes(left, f"further copies of {last}", "test accuracy")
    bars(right, list(factors), list(factors.values()), "{:,.0f}")
    name_axes(right, "log Bayes factor")

    effect = "lowers" if by_copies[-1] < by_copies[0] else "does not lower"
    accuracies = [score["test"]["accuracy"] for score in scores.values()]
    return Result(
        "Nursery: three estimates, and a repeated column",
        f'Under ML, naive Bayes gets {by_copies[0]:.1%} of the test rows right. Repeating "{last}" {repeats} '
        f"more times {effect} that: it gives {by_copies[-1]:.1%}. A tree of dependences gets {tree[0]:.1%} "
        f"without the repeats and {tree[-1]:.1%} with them.",
        split.numbers()
        | scores
        | {
            "test_accuracy": by_copies[0],
            "repeated": {"copies": copies, "test_accuracy": by_copies, "predictive": smoothed, "tree": tree},
            "parents": parents,
            "share_of_halves_impossible": impossible,
            "log_evidence": fits["map"].log_evidence(),
            "bic": fits["map"].bic(),
            "log_bayes_factors": factors,
        },
        [
            Grid(
                f"Accuracy and joint log-likelihood; MAP and the predictive have a = {fits['map'].prior}",
                [
                    "estimate",
                    "training accuracy",
                    "test accuracy",
                    "training log P(x, y)",
                    "test log P(x, y)",
                ],
                [
                    [
                        ESTIMATES[name],
                        *(score[half][key] for key in ("accuracy", "log_likelihood") for half in score),
                    ]
                    for name, score in scores.items()
                ],
            ),
            f"The three estimates' test accuracies lie within {100 * (max(accuracies) - min(accuracies)):.2f} "
            f"points of one another. {_likelihood_verdict(scores)}",
            f"Of {halves} random halves, {impossible['ml']:.0%} give the other half a log-likelihood of -inf under "
            f"ML, and {impossible['map']:.0%} under MAP. MAP gives no level a probability of 0, so it fails only "
            "when the training half lacks a whole class.",
            "With structure=tree, an attribute may depend on one other where the Bayes "
            f"factor favours it. Here {len(parents)} do"
            + "".join(f"; {child} on {parent}" for child, parent in parents.items())
            + ". A copy depends on its original, and then adds next to nothing.",
            Picture(
                "repeats",
                "Left: without a tree, the model takes each copy for fresh evidence, so "
                f"{last} is counted up to {repeats + 1} "
                "times. Right: the evidence that each attribute depends on the class.",
                figure,
            ),
        ],
        [*split.notes],
    )


def _accuracy_with_copies(model: NaiveBayes, split: Split, copies: int) -> float:
    def widened(rows: Examples) -> Examples:
        X = rows.X.iloc[:, [*range(rows.X.shape[1]), *[-1] * copies]]
        return replace(rows, X=X.set_axis(range(X.shape[1]), axis=1))

    train = widened(split.train)
    return accuracy(model.fit(train.X, train.y), widened(split.test))


def _impossible_halves(model: Callable[..., NaiveBayes], split: Split, halves: int, seed: int) -> dict[str, float]:
    """For ML and for MAP, the share of random halves that give the other half no probability."""
    X = np.column_stack([pd.factorize(column)[0] for _, column in pd.concat([split.train.X, split.test.X]).items()])
    y = pd.factorize(pd.concat([split.train.y, split.test.y]))[0]
    generator, impossible = np.random.default_rng(seed), {"ml": 0, "map": 0}
    for _ in range(halves):
        train, test = np.array_split(generator.permutation(len(y)), 2)
        counted = model().partial_fit(X[train], y[train])
        for estimate in impossible:
            counted.estimate = estimate
            impossible[estimate] += math.isinf(counted.log_likelihood(X[test], y[test]))
    return {estimate: count / halves for estimate, count in impossible.items()}


def _likelihood_verdict(scores: dict[str, dict[str, dict[str, float]]]) -> str:
    train, test = ({name: scores[name][half]["log_likelihood"] for name in ("ml", "map")} for half in ("train", "test"))
    verdict = f"On the training rows ML leads MAP by {train['ml'] - train['map']:.1f} nats: it maximises that number. "
    if math.isinf(test["map"]):
        return verdict + "On the test rows both give -inf, since they hold something that has no probability."
    if math.isinf(test["ml"]):
        return verdict + (
            "On the test rows ML gives -inf, because one of them pairs a level with a class as no training row "
            f"does; MAP gives {shown(test['map'])}."
        )
    leader = "ML" if test["ml"] > test["map"] else "MAP"
    return (
        verdict
        + f"On the test rows both are finite in this split, and {leader} leads by {abs(test['ml'] - test['map']):.1f}."
    )
