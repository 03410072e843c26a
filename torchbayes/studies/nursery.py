"""problem=nursery: ML, MAP and the posterior predictive, and the harm of a repeated column."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.notes import collected_notes
from torchbayes.core.settings import counted, whole_number
from torchbayes.data.source import DataSource
from torchbayes.data.split import Examples, Split
from torchbayes.data.stream import read_split
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.report.plots.canvas import name_axes, small_panel
from torchbayes.report.plots.charts import bars, lines
from torchbayes.report.result import AnsweredHeading, Formula, Grid, Picture, Result, shown
from torchbayes.studies.scoring import accuracy

ESTIMATES = {"ml": "ML", "map": "MAP", "predictive": "posterior predictive"}
CLEAR_LOSS = 0.02  # of accuracy

Model = Callable[..., NaiveBayes]
Scores = dict[str, dict[str, dict[str, float]]]  # by estimate, half and measure
Example = dict[str, Any] | None


def run(data: DataSource, model: Model, repeats: int, halves: int) -> Result:
    repeats = whole_number("problem.repeats", repeats, 1)
    halves = whole_number("problem.halves", halves, 1)
    split = read_split(data)
    every = Examples(pd.concat([split.train.X, split.test.X]), pd.concat([split.train.y, split.test.y]))
    fits = {name: _fit(model(estimate=name), split.train, every) for name in ESTIMATES}
    scores = {
        name: {
            half: {"accuracy": accuracy(fit, rows), "log_likelihood": float(fit.log_likelihood(rows.X, rows.y))}
            for half, rows in (("train", split.train), ("test", split.test))
        }
        for name, fit in fits.items()
    }
    repeated = _repeated(model, split, every, repeats)
    parents = _fit(model(structure="tree"), split.train, every).parents
    impossible, example = _random_halves(model, every, halves, data.seed)
    factors = dict(zip(split.train.X.columns, fits["map"].log_bayes_factors().tolist(), strict=True))
    last = split.train.X.columns[-1]
    by_copies = repeated["test_accuracy"]
    tree = repeated["tree"]

    curves, axes = small_panel()
    named = {"ML": by_copies, "predictive": repeated["predictive"], "predictive, tree": tree}
    lines(axes, repeated["copies"], named, marker="o")
    name_axes(axes, f"further copies of {last}", "test accuracy")
    strengths, axes = small_panel()
    bars(axes, list(factors), list(factors.values()), "{:,.0f}")
    name_axes(axes, "log Bayes factor")

    effect = "lowers" if by_copies[-1] < by_copies[0] else "does not lower"
    commonest = (split.test.y == split.train.y.mode().iloc[0]).mean()
    return Result(
        "Nursery: three estimates, and a repeated column",
        f'Under ML, naive Bayes gets {by_copies[0]:.1%} of the test rows right. Repeating "{last}" {repeats} '
        f"more times {effect} that: it gives {by_copies[-1]:.1%}. A tree of dependences gets {tree[0]:.1%} "
        f"without the repeats and {tree[-1]:.1%} with them.",
        split.numbers()
        | scores
        | {
            "test_accuracy": by_copies[0],
            "repeated": repeated,
            "parents": parents,
            "share_of_halves_impossible": impossible,
            "half_on_which_ml_fails": example,
            "log_evidence": fits["map"].log_evidence(),
            "bic": fits["map"].bic(),
            "log_bayes_factors": factors,
        },
        [
            AnsweredHeading(
                "UBC 1.1",
                "How accurate is naive Bayes under maximum likelihood?",
                f"Each probability is a share of the training counts. The model gets {by_copies[0]:.1%} of the "
                f"{len(split.test):,} test rows right, and {scores['ml']['train']['accuracy']:.1%} of the training "
                f"rows. Always answering the commonest class gets {commonest:.1%}.",
            ),
            Formula(r"P(x, y) = P(y)\, \prod_i\, P(x_i \mid y), \qquad \hat{\theta}_k = \dfrac{n_k}{n}"),
            AnsweredHeading(
                "UBC 1.2",
                f"What happens if the last attribute is repeated {repeats} more times?",
                f"It {effect} the accuracy: from {by_copies[0]:.1%} it goes to {by_copies[-1]:.1%}. The model takes "
                f'each copy for fresh evidence, so the factor of "{last}" is raised to the power {repeats + 1}'
                + (
                    ", and drowns the others."
                    if by_copies[-1] < by_copies[0] - CLEAR_LOSS
                    else ". That costs little or nothing here."
                )
                + f" With structure=tree an attribute may depend on another, as {len(parents)} do here without copies, "
                f"and the accuracy goes from {tree[0]:.1%} to {tree[-1]:.1%}.",
            ),
            Picture("repeats", "Accuracy against the number of copies.", curves),
            Picture("bayes_factors", "The evidence that each attribute depends on the class.", strengths),
            AnsweredHeading(
                "UBC 1.3",
                "What is the joint log-likelihood of each half under ML?",
                _under_ml(scores["ml"], _never_seen(split.train, split.test))
                + f" In {impossible['ml']:.0%} of {counted(halves, 'other random split')}, the test half gets -inf.",
            ),
            Formula(r"\ell = \sum_t\, \left[ \log P(y_t) + \sum_i\, \log P(x_{t,i} \mid y_t) \right]"),
            AnsweredHeading(
                "UBC 1.4",
                f"What changes under MAP, with a Dirichlet prior of a = {fits['map'].prior}?",
                _under_map(scores, len(fits["map"].classes), impossible["map"], example),
            ),
            Formula(r"\hat{\theta}_k = \dfrac{n_k + a - 1}{n + K\,(a - 1)}"),
            AnsweredHeading("UBC 1.5", "And under the posterior predictive?", _under_the_predictive(scores)),
            Formula(r"P(k \mid D) = \int\, \theta_k\, P(\theta \mid D)\, d\theta = \dfrac{n_k + a}{n + K a}"),
            Grid(
                "The three estimates",
                ["estimate", "training accuracy", "test accuracy", "training log P(x, y)", "test log P(x, y)"],
                [
                    [ESTIMATES[name], *(score[half][key] for key in ("accuracy", "log_likelihood") for half in score)]
                    for name, score in scores.items()
                ],
            ),
        ],
        [*split.notes],
    )


def _fit(model: NaiveBayes, train: Examples, every: Examples) -> NaiveBayes:
    """The classes and the levels are those of the whole table, whichever of them the training rows have."""
    levels = {name: column.dropna().unique() for name, column in every.X.items()}
    is_categorical = model.likelihood == "categorical"
    return model.fit(train.X, train.y, classes=every.y.unique(), levels=levels if is_categorical else None)


def _repeated(model: Model, split: Split, every: Examples, repeats: int) -> dict[str, list[Any]]:
    def accuracies(**settings: str) -> list[float]:
        return [
            accuracy(
                _fit(model(**settings), _widened(split.train, count), _widened(every, count)),
                _widened(split.test, count),
            )
            for count in copies
        ]

    copies = sorted({round(count) for count in np.linspace(0, repeats, 11)})
    with collected_notes():  # the plain fit has said it
        return {
            "copies": copies,
            "test_accuracy": accuracies(estimate="ml"),
            "predictive": accuracies(structure="independent"),
            "tree": accuracies(structure="tree"),
        }


def _widened(rows: Examples, copies: int) -> Examples:
    X = rows.X.iloc[:, [*range(rows.X.shape[1]), *[-1] * copies]]
    return replace(rows, X=X.set_axis(range(X.shape[1]), axis=1))


def _random_halves(model: Model, every: Examples, halves: int, seed: int) -> tuple[dict[str, float], Example]:
    """The share of splits whose test half gets no probability, and the first in which only ML fails."""
    codes = Examples(every.X.apply(lambda column: column.factorize()[0]), every.y)  # which are counted faster
    generator = np.random.default_rng(seed)
    impossible = {"ml": 0, "map": 0}
    example = None
    for _ in range(halves):
        train, test = np.array_split(generator.permutation(len(every)), 2)
        fit = _fit(model(), codes.take(train), codes)
        tested = codes.take(test)
        found = {}
        for estimate in impossible:
            fit.estimate = estimate
            found[estimate] = float(fit.log_likelihood(tested.X, tested.y))
            impossible[estimate] += math.isinf(found[estimate])
        if example is None and math.isinf(found["ml"]) and math.isfinite(found["map"]):
            example = found | {"never_seen": _never_seen(every.take(train), every.take(test))}
    return {estimate: count / halves for estimate, count in impossible.items()}, example


def _never_seen(train: Examples, test: Examples) -> str:
    """Something that a test row has and no training row, in words; or nothing."""
    if new := set(test.y) - set(train.y):
        return f'is of the class "{min(map(str, new))}"'
    for name in train.X:
        tested, trained = (
            set(zip(rows.X[name].dropna(), rows.y[rows.X[name].notna()], strict=True)) for rows in (test, train)
        )
        if pairs := tested - trained:
            level, label = min(pairs, key=str)
            return f'has {name} = "{level}" in the class "{label}"'
    return ""


def _under_ml(scores: dict[str, dict[str, float]], never_seen: str) -> str:
    train, test = (scores[half]["log_likelihood"] for half in ("train", "test"))
    found = f"The training half gets {shown(train)} and the test half {shown(test)}. "
    if math.isinf(test):
        return (
            found + f"A test row {never_seen}, unlike every training row. ML gives it a probability of 0, "
            "and one such row is enough."
        )
    return found + "Both are finite, since the test half has no class, and no level in a class, that training lacks."


def _under_map(scores: Scores, classes: int, share_impossible: float, example: Example) -> str:
    train, test = (scores["map"][half]["log_likelihood"] for half in ("train", "test"))
    trained, tested = (scores["map"][half]["accuracy"] for half in ("train", "test"))
    cost = scores["ml"]["train"]["log_likelihood"] - train
    words = (
        f"The prior adds a - 1 to each count, of all {classes} classes and all levels, seen or not. The training half "
        f"gets {shown(train)}, which is {cost:.1f} below what ML maximises, and the test half {shown(test)}. "
        f"The accuracy is {trained:.2%} on the training half and {tested:.2%} on the test half, where ML has "
        f"{scores['ml']['test']['accuracy']:.2%}. "
    )
    if share_impossible or math.isinf(test):
        return (
            words
            + f"With a = 1 nothing is added, so MAP is ML: it fails in {share_impossible:.0%} of the other splits."
        )
    words += "No probability is 0, so in none of the other splits does a half get -inf."
    if example:
        words += (
            f" In one of them a test row {example['never_seen']}, unlike every training row. There ML gives the test "
            f"half -inf, and MAP {shown(example['map'])}."
        )
    return words


def _under_the_predictive(scores: Scores) -> str:
    ml, at_the_mode, predictive = (scores[name]["test"]["accuracy"] for name in ESTIMATES)
    spread = max(ml, at_the_mode, predictive) - min(ml, at_the_mode, predictive)
    verdict = (
        "The prior changes few answers, since it is small beside the counts."
        if spread < CLEAR_LOSS
        else "The prior is large enough beside the counts to change many answers."
    )
    return (
        "Averaging over the posterior takes its mean, where MAP takes its mode, so it adds a to each count. The test "
        f"accuracy is {predictive:.2%}, against {at_the_mode:.2%} for MAP and {ml:.2%} for ML. {verdict}"
    )
