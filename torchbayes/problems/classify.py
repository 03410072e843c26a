"""problem=classify: naive Bayes on a user's table or folder of texts."""

import math
from dataclasses import dataclass

from torchbayes.core.conversion import as_table
from torchbayes.core.notes import tell
from torchbayes.core.settings import listing
from torchbayes.data.source import DataSource
from torchbayes.data.split import Split
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.naive_bayes.kinds import Likelihood, declared_kinds
from torchbayes.problems.builder import Builder
from torchbayes.problems.tables.duplicates import near_duplicates
from torchbayes.problems.tables.favours import favouring_levels, levels_grid, strongest_words, word_grids
from torchbayes.problems.tables.pipeline import TableProblem
from torchbayes.problems.workspace import Workspace
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.plots.charts import bars
from torchbayes.report.result import Grid, Picture, Result

MOST_DESCRIBED, MOST_DRAWN, MOST_LISTED = 10, 25, 200


def run(
    data: DataSource,
    model: Builder[NaiveBayes],
    workspace: Workspace,
    select_features: bool,
    threshold: float | None = None,
    positive: object = None,
) -> Result:
    return _Classify(data, model, workspace, threshold, positive, select_features).run()


@dataclass
class _Classify(TableProblem[NaiveBayes]):
    select_features: bool = False

    title = "Naive Bayes on"

    def stratify(self) -> bool:
        return True

    def fit(self, split: Split) -> NaiveBayes:
        fitted = self.model(likelihood=_bounded(self.model().likelihood, split))
        split.fit_model(fitted)
        if self.select_features:
            fitted.select_features()
        return fitted

    def describe(self, result: Result, fitted: NaiveBayes, split: Split) -> None:
        names = list(split.train.X.columns)
        kinds = dict(zip(names, fitted.kinds, strict=False))  # any groups and times come after these
        parents = fitted.parents
        factors = dict(zip(names, fitted.log_bayes_factors().tolist(), strict=False))
        used = dict(zip(names, fitted.selected.tolist(), strict=False))
        ranked = sorted(names, key=lambda name: -factors[name])
        telling = [name for name in ranked if factors[name] > 0 and kinds[name] not in ("text", "ignored")]
        levels = favouring_levels(split.train, telling[:MOST_DESCRIBED])
        words = strongest_words(fitted)
        result.numbers |= {
            "log_evidence": fitted.log_evidence(),
            "bic": fitted.bic(),
            "likelihoods": kinds,
            "concentrations": fitted.concentrations,
            "log_bayes_factors": factors,
            "parents": parents,
            "strongest_words": words,
            "favouring_levels": levels,
        }

        result.body += [*([levels_grid(levels)] if levels else []), *word_grids(words)]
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
                kinds[name] + (", not selected" if not used[name] else ""),
                factors[name],
                *([parents.get(name, "")] if parents else []),
            ]
            for name in ranked[:MOST_LISTED]
        ]
        header = ["column", "likelihood", "log Bayes factor", *(["depends on"] if parents else [])]
        result.body.append(
            Grid("How each column was read. To overrule it: model.likelihood={column:kind}", header, rows)
        )
        if fitted.concentrations:
            result.body.append(
                "The prior's concentration is "
                + ", ".join(f"{a:.3g} for {kind} columns" for kind, a in fitted.concentrations.items())
                + "."
            )

        if ignored := [name for name in names if kinds[name] == "ignored"]:
            result.notes.append(f"Ignored, as identifiers, empty or by request: {listing(ignored)}.")
        repeats = [
            pair
            for pair in near_duplicates(split.train.X, list(kinds.values()))
            if not (pair[0] in parents or pair[1] in parents)
        ]
        if repeats:
            named = "; ".join(f'"{later}" nearly repeats "{earlier}"' for later, earlier in repeats[:5])
            more = f"; and {len(repeats) - 5} more" if len(repeats) > 5 else ""
            tell(
                f"Near-duplicate columns are counted twice: {named}{more}. Drop them or, "
                "for categories, set model.structure=tree."
            )


def _bounded(likelihood: Likelihood, split: Split) -> Likelihood:
    """In a stream, a column of texts too many to count is either free text or ignored: its levels would fill memory."""
    X = split.train.X
    endless = [name for name, levels in (split.distinct or {}).items() if levels == math.inf and name in X.columns]
    if not endless:
        return likelihood
    kinds = dict(zip(X.columns, declared_kinds(likelihood, as_table(X)), strict=True))
    return kinds | {name: "ignored" for name in endless if kinds[name] == "auto"}
