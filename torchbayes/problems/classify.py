"""problem=classify: naive Bayes on a user's table or folder of texts."""

import math
from dataclasses import dataclass

from torchbayes.core.conversion import as_table
from torchbayes.core.notes import tell
from torchbayes.core.settings import listing
from torchbayes.data.source import DataSource
from torchbayes.data.split import Split
from torchbayes.evaluation.checks import near_duplicates
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.naive_bayes.kinds import Likelihood, declared_kinds
from torchbayes.problems.pipeline import TableProblem
from torchbayes.problems.workspace import Builder, Workspace
from torchbayes.report.result import Result


def run(
    data: DataSource,
    model: Builder[NaiveBayes],
    workspace: Workspace,
    select_features: bool,
    threshold: float | None = None,
    positive: object = None,
    costs: object = None,
) -> Result:
    return _Classify(data, model, workspace, threshold, positive, costs, select_features).run()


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
        kinds, parents = result.numbers["likelihoods"], fitted.parents
        if ignored := [name for name in split.train.X.columns if kinds[name] == "ignored"]:
            result.notes.append(f"Ignored, as identifiers, empty or by request: {listing(ignored)}.")
        result.body.append("To overrule how a column was taken, set model.likelihood={column:kind}.")
        pairs = near_duplicates(split.train.X, [kinds[name] for name in split.train.X.columns])
        if repeats := [pair for pair in pairs if parents.keys().isdisjoint(pair)]:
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
