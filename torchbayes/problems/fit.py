"""problem=fit: the best model of a user's table."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchbayes.core.notes import Topic, collected_notes, topic_of
from torchbayes.core.ranks import ALONE
from torchbayes.core.sampling import in_sample
from torchbayes.data.source import DataSource
from torchbayes.data.split import TRAIN, Examples, Split, Stratify
from torchbayes.ensemble import Ensemble
from torchbayes.ensemble.training import most_rows
from torchbayes.evaluation.predictors import TablePredictor
from torchbayes.problems.pipeline import TableProblem, holds_classes
from torchbayes.problems.workspace import Builder, Workspace
from torchbayes.report.result import Result

MOST_BYTES = 400_000_000  # of the rows that are learnt from, which matters where they hold text


def run(
    data: DataSource,
    model: Builder[Ensemble],
    workspace: Workspace,
    threshold: float | None = None,
    positive: object = None,
    costs: object = None,
) -> Result:
    if workspace.ranks.index:  # an ensemble is not shared
        return Result("", "")
    return _EnsembleRun(data, model, replace(workspace, ranks=ALONE), threshold, positive, costs).run()


class _EnsembleRun(TableProblem[Ensemble]):
    title = "The best model of"

    def stratify(self) -> Stratify:
        task = self.model().task
        return holds_classes if task == "auto" and self.data.exposure is None else task == "classify"

    def fit(self, split: Split, *, with_test: bool = False) -> Ensemble:
        rows = self.learnt = _gathered(split, self.data.seed, with_test=with_test)
        model = self.model(task="classify" if split.stratified else "regress")
        if self.data.group is False:
            return split.fit_model(model, rows, groups=False)
        # The ensemble finds undeclared groups itself, and then knows their rows again when it predicts.
        return split.fit_model(model, rows if self.data.has_groups else replace(rows, groups=None))

    def training_terms(self, predictor: TablePredictor, rows: Examples) -> dict[str, Any]:
        return {}  # its held-out losses say more

    def describe(self, result: Result, fitted: Ensemble, split: Split) -> None:
        if self.model().task == "auto" and split.train.y.dtype.kind in "iuf" and not split.exposure:
            taken, other = ("classes", "regress") if split.stratified else ("a number", "classify")
            result.notes.append(f'Took "{split.train.y.name}" for {taken}; model.task={other} says otherwise.')
        if is_sampled := len(self.learnt) < split.counts.train:
            result.notes.append(
                f"Learnt from a random {len(self.learnt):,} of the {split.counts.train:,} training rows, the most "
                "that a member takes."
            )
        result.notes += [note for note in fitted.notes if not topic_of(note)]
        if split.train.groups is None:  # the rows of a stream, or of one of two files, were not searched
            found = (note for note in fitted.notes if topic_of(note) is Topic.FOUND_GROUPS)
            result.notes += [f"{note} Here, that is data.group=false." for note in found]
        # More rows would change nothing if those were already a random sample of all.
        if split.counts.test and not (is_sampled and split.train.times is None):
            with collected_notes():  # which the first fit gave
                result.model = fitted = self.fit(split, with_test=True)
            every = "all " if len(self.learnt) == split.counts.train + split.counts.test else ""
            result.notes.append(
                f"After the test, the saved model was fitted again on {every}{len(self.learnt):,} rows."
            )
        self.tell_of_wild_rows(self.learnt.take(np.array(fitted.wild_rows, np.intp)))


def _gathered(split: Split, seed: int, *, with_test: bool) -> Examples:
    """In memory. Of more rows than any member takes, a random sample, and a few of each class that it would lack."""
    total = split.counts.train + (split.counts.test if with_test else 0)
    sample = split.train.X
    most = min(most_rows(sample.shape[1]), MOST_BYTES * len(sample) // int(sample.memory_usage(deep=True).sum()))
    parts, start, seen = [], 0, set[Any]()
    for rows in (rows for part, rows in split.parts("Reading") if with_test or part == TRAIN):
        chosen = in_sample(start, len(rows), total, most, seed)
        if split.stratified and total > most:
            chosen |= (~rows.y.duplicated() & ~rows.y.isin(seen)).to_numpy()
            seen.update(rows.y.unique())
        parts.append(rows if chosen.all() else rows.take(chosen))
        start += len(rows)
    return Examples.joined(parts)
