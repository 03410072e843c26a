"""Which levels and words favour which class."""

from typing import Any

import numpy as np
import pandas as pd

from torchbayes.data.split import Examples
from torchbayes.ensemble import Ensemble
from torchbayes.ensemble.inspection import word_effects
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.problems.tables.class_report import per_cent
from torchbayes.problems.tables.subgroups import subgroups
from torchbayes.report.result import Grid

WORDS, CLASSES, FOR_A_COLUMN = 15, 20, 3
CLEAR = 3.0  # standard errors
LEAST_STRENGTH = 0.2  # of a word that is named, as a share of the strongest one's


def favouring_levels(train: Examples, columns: list[str]) -> list[dict[str, Any]]:
    """For each column and class, the level or range in which that class most clearly exceeds its share."""
    shares = train.y.value_counts(normalize=True)[:CLASSES]
    indicators = shares.index.get_indexer(pd.Index(train.y))[:, None] == np.arange(len(shares))
    usual = shares.to_numpy()
    found = []
    for name in columns:
        groups = subgroups(train.X[name], indicators)
        means = groups.drop(columns="rows").to_numpy()
        rows = groups[["rows"]].to_numpy()
        scores = (means - usual) * np.sqrt(rows / (usual * (1 - usual)).clip(1e-12))
        best = scores.max(0, initial=0)
        for own in (own for own in np.argsort(-best)[:FOR_A_COLUMN] if best[own] > CLEAR):
            group = scores[:, own].argmax()
            level = {"column": name, "level": groups.index[group], "favours": shares.index[own]}
            found.append(level | {"share": means[group, own], "usual_share": usual[own]})
    return found


def levels_grid(levels: list[dict[str, Any]]) -> Grid:
    rows = [
        [own["column"], own["level"], str(own["favours"]), per_cent(own["share"]), per_cent(own["usual_share"])]
        for own in levels
    ]
    header = ["column", "level", "favours", "its share there", "in all rows"]
    return Grid("Which levels favour which class, in the training rows", header, rows)


def strongest_words(fitted: NaiveBayes) -> dict[str, dict[object, list[str]]]:
    """For each column of text and each class, the words that add most to its log odds in its average document."""
    texts = (name for name, kind in zip(fitted.input_columns(), fitted.kinds, strict=False) if kind == "text")
    return {name: _strongest(fitted, name) for name in texts}


def scored_words(fitted: Ensemble) -> dict[str, dict[object, list[str]]]:
    """For each column with words, those that do most for each class, or to raise and to lower a number."""
    found = {}
    for name, words in word_effects(fitted).items():
        strengths = words.weights * words.shares**0.5
        best = np.argsort(-strengths, axis=1, kind="stable")[:CLASSES, :WORDS]
        found[name] = {
            label: [words.phrases[at] for at in row if own[at] > max(own[row[0]] * LEAST_STRENGTH, 0)]
            for label, row, own in zip(words.labels, best, strengths, strict=False)
        }
    return found


def word_grids(by_column: dict[str, dict[object, list[str]]]) -> list[Grid]:
    return [
        Grid(
            f'The words in "{name}" that favour each outcome',
            ["outcome", "words"],
            [[str(label), ", ".join(found)] for label, found in by_class.items()],
        )
        for name, by_class in by_column.items()
    ]


def _strongest(fitted: NaiveBayes, column: str) -> dict[object, list[str]]:
    vocabulary = fitted.levels(column)
    if not vocabulary:
        return {}
    chances = fitted.posterior(column).mean
    others = (chances.sum(0) - chances) / (len(chances) - 1)
    best = (chances * (chances / others).log()).topk(min(WORDS, len(vocabulary))).indices.tolist()
    return {
        label: [str(vocabulary[word]) for word in row]
        for label, row in zip(fitted.classes.tolist()[:CLASSES], best, strict=False)
    }
