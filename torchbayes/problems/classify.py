"""problem=classify: naive Bayes on a user's table or folder of texts."""

import math

from torchbayes.core.errors import warn
from torchbayes.core.settings import listing
from torchbayes.core.table import as_table
from torchbayes.data.source import DataSource
from torchbayes.data.split import Split
from torchbayes.data.stream import open_split
from torchbayes.data.tables import text_columns
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.naive_bayes.kinds import Likelihood, declared_kinds
from torchbayes.problems.assessment import assessed
from torchbayes.problems.builder import Builder
from torchbayes.problems.duplicates import near_duplicates
from torchbayes.problems.workspace import Workspace
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import bars
from torchbayes.report.result import Grid, Picture, Result
from torchbayes.storage.readings import remember_reading

MOST_DRAWN, MOST_LISTED = 25, 200
WORDS, CLASSES = 15, 20


def run(data: DataSource, model: Builder[NaiveBayes], workspace: Workspace, select_features: bool) -> Result:
    split = open_split(data, workspace.ranks, stratify=True)
    fitted = model(likelihood=_bounded(model().likelihood, split)).fit(split.batches(), group=workspace.ranks.group)
    remember_reading(fitted, split.memory)
    if select_features:
        fitted.select_features()
    names = list(split.train.X.columns)
    kinds, parents = dict(zip(names, fitted.kinds, strict=True)), fitted.parents
    factors = dict(zip(names, fitted.log_bayes_factors().tolist(), strict=True))
    used = dict(zip(names, fitted.selected.tolist(), strict=True))
    result = assessed(f"Naive Bayes on {data.file.name}", fitted, split, workspace)
    result.numbers |= {
        "log_evidence": fitted.log_evidence(),
        "bic": fitted.bic(),
        "likelihoods": kinds,
        "concentrations": fitted.concentrations,
        "log_bayes_factors": factors,
        "parents": parents,
        "strongest_words": {name: _strongest_words(fitted, name) for name in names if kinds[name] == "text"},
    }

    ranked = sorted(names, key=lambda name: -factors[name])
    if len(ranked) > 1:
        figure, (axes,) = panels(height=1.2 + 0.24 * len(ranked[:MOST_DRAWN]))
        bars(axes, ranked[:MOST_DRAWN], [factors[name] for name in ranked[:MOST_DRAWN]], "{:,.1f}")
        name_axes(axes, "log Bayes factor")
        result.body.append(
            Picture(
                "bayes_factors",
                "The strongest columns. Above 0, the data favours that a column depends on the class.",
                figure,
            )
        )
    rows = [
        [
            name,
            kinds[name] + ", not selected" * (not used[name]),
            factors[name],
            *[parents.get(name, "")] * bool(parents),
        ]
        for name in ranked[:MOST_LISTED]
    ]
    header = ["column", "likelihood", "log Bayes factor", *["depends on"] * bool(parents)]
    result.body.append(Grid("How each column was read. To overrule it: model.likelihood={column:kind}", header, rows))
    if fitted.concentrations:
        result.body.append(
            "The prior's concentration is "
            + ", ".join(f"{a:.3g} for {kind} columns" for kind, a in fitted.concentrations.items())
            + "."
        )
    for name, by_class in result.numbers["strongest_words"].items():
        result.body.append(
            Grid(
                f'The strongest words in "{name}"',
                ["class", "words"],
                [[str(label), ", ".join(found)] for label, found in by_class.items()],
            )
        )

    if ignored := [name for name in names if kinds[name] == "ignored"]:
        result.notes.append(f"Ignored, as identifiers, empty or by request: {listing(ignored)}.")
    repeats = [
        pair for pair in near_duplicates(split.train.X, fitted.kinds) if not (pair[0] in parents or pair[1] in parents)
    ]
    if repeats:
        named = "; ".join(f'"{later}" nearly repeats "{earlier}"' for later, earlier in repeats[:5])
        more = f"; and {len(repeats) - 5} more" if len(repeats) > 5 else ""
        warn(
            f"Near-duplicate columns are counted twice: {named}{more}. Drop them or, "
            "for categories, set model.structure=tree."
        )
    return result


def _bounded(likelihood: Likelihood, split: Split) -> Likelihood:
    """In a stream, a column of texts too many to count is either free text or ignored: its levels would fill memory."""
    X = split.train.X
    endless = [name for name in text_columns(X) if split.stream and split.distinct_values(name) == math.inf]
    if not endless:
        return likelihood
    kinds = dict(zip(X.columns, declared_kinds(likelihood, as_table(X)), strict=True))
    return kinds | {name: "ignored" for name in endless if kinds[name] == "auto"}


def _strongest_words(fitted: NaiveBayes, column: str) -> dict[object, list[str]]:
    """For each class, the words that add most to its log odds in an average document of its own."""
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
