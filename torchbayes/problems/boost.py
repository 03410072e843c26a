"""problem=boost: boosting on a user's table."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from torchbayes.boosting import Booster
from torchbayes.boosting.booster import MOST_CLASSES
from torchbayes.boosting.learners.base import Traits
from torchbayes.core.errors import InputError
from torchbayes.core.levels import MOST_LEVELS
from torchbayes.data.source import DataSource
from torchbayes.data.split import TRAIN, Split, Stratify
from torchbayes.problems.pipeline import TableProblem, complete, gap_notes, holds_classes, usable
from torchbayes.problems.workspace import Builder, Workspace
from torchbayes.report.plots.charts import boundary, for_curves, learning_curves, margin_curves
from torchbayes.report.result import Result, listed

WEIGHT, HEAVIEST = "weight over the mean", 10


def run(
    data: DataSource,
    model: Builder[Booster],
    workspace: Workspace,
    threshold: float | None = None,
    positive: object = None,
    costs: object = None,
) -> Result:
    return _Boost(data, model, workspace, threshold, positive, costs).run()


@dataclass
class _Boost(TableProblem[Booster]):
    title = "Boosting on"

    def __post_init__(self) -> None:
        self.traits, self.loss = Traits.of(self.model().learner), self.model.settings.get("loss")
        if not (self.traits.takes_ranks or self.workspace.ranks.alone):
            raise InputError("Only stumps and trees can be shared among ranks. Set model.learner=stump or tree.")

    def stratify(self) -> Stratify:
        if self.loss:
            return self.model().classifies
        return self.data.exposure is None and ("class_weight" in self.model.settings or holds_classes)

    def prepared(self, split: Split) -> Split:
        split = usable(self.data, split, self.traits.takes_levels or MOST_LEVELS)
        if self.traits.takes_gaps or self.traits.takes_means:
            return split
        return complete(self.data, split, advice=" Or set model.learner=stump, which takes missing cells.")

    def fit(self, split: Split) -> Booster:
        usual = "logistic" if split.stratified else "poisson" if split.exposure else "squared"
        return split.fit_model(self.model(loss=self.loss or usual))

    def describe(self, result: Result, fitted: Booster, split: Split) -> None:
        train = split.train
        if not (self.loss or split.exposure) and train.y.dtype.kind in "iuf" and 2 < train.y.nunique() <= MOST_CLASSES:
            taken, other = ("classes", "squared") if split.stratified else ("a number", "logistic")
            result.notes.append(f'Took "{train.y.name}" for {taken}; model.loss={other} says otherwise.')
        result.notes += gap_notes(split, "counts as its column's mean") if self.traits.takes_means else []
        importances = dict(zip(train.X.columns, fitted.feature_importances(train.X).tolist(), strict=False))
        by_round, curves = learning_curves(fitted, split)
        result.numbers |= by_round | {"feature_importances": importances}
        result.body.append(curves)
        if split.stratified:
            result.numbers["margin_errors"], margins = margin_curves(fitted, for_curves(fitted, train))
            result.csv_files["heaviest_rows.csv"] = heaviest = _heaviest(fitted, split)
            suspects = listed("The training rows with the largest weights: check their labels", heaviest)
            result.body += [*boundary(fitted, train), margins, suspects]


def _heaviest(booster: Booster, split: Split) -> pd.DataFrame:
    chunks = []
    for rows in (rows for part, rows in split.parts("Weighing the rows") if part == TRAIN):
        logs = booster.log_row_weights(rows.X, rows.y).cpu().numpy()
        largest = np.argsort(-logs, kind="stable")[:HEAVIEST]
        heaviest = rows.take(largest)
        columns = {"label": heaviest.y.array, "predicted": booster.predict(heaviest.X).tolist(), WEIGHT: logs[largest]}
        chunks.append((heaviest.y.index.to_frame(index=False).assign(**columns), np.logaddexp.reduce(logs)))
    tables, totals = zip(*chain.from_iterable(split.ranks.gather(chunks)), strict=True)
    table = pd.concat(tables).sort_values(WEIGHT, ascending=False, kind="stable").head(HEAVIEST)
    return table.assign(**{WEIGHT: np.exp(table[WEIGHT] - np.logaddexp.reduce(totals)) * split.counts.train})
