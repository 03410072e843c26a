"""problem=fit: the best model of a user's table."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from torchbayes.core.notes import Topic, collected_notes, topic_of
from torchbayes.core.ranks import ALONE
from torchbayes.core.sampling import in_sample
from torchbayes.data.source import DataSource
from torchbayes.data.split import TRAIN, Examples, Split, Stratify
from torchbayes.ensemble import Ensemble
from torchbayes.ensemble.task import are_classes
from torchbayes.ensemble.training import most_rows
from torchbayes.problems.builder import Builder
from torchbayes.problems.tables import fit_report
from torchbayes.problems.tables.assessment import Assessment
from torchbayes.problems.tables.drivers import drivers_of
from torchbayes.problems.tables.pipeline import TableProblem
from torchbayes.problems.tables.prediction_errors import Errors
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result

MOST_BYTES = 400_000_000  # of the rows that are learnt from, which matters where they hold text


def run(
    data: DataSource,
    model: Builder[Ensemble],
    workspace: Workspace,
    threshold: float | None = None,
    positive: object = None,
) -> Result:
    if workspace.ranks.index:  # an ensemble is not shared
        return Result("", "")
    return _Fit(data, model, replace(workspace, ranks=ALONE), threshold, positive).run()


class _Fit(TableProblem[Ensemble]):
    title = "The best model of"
    scores_training_rows = False

    def stratify(self) -> Stratify:
        task = self.model().task
        return _holds_classes if task == "auto" and self.data.exposure is None else task == "classify"

    def fit(self, split: Split) -> Ensemble:
        train = _gathered(split, self.data.seed, with_test=False)
        self.rows_learnt, self.probed = len(train), train.sample(5_000, self.data.seed)
        self.learnt = train
        return self._fitted(train, split)

    def report_classes(self, result: Result, fitted: Ensemble, split: Split, found: Assessment) -> None:
        self.page = fit_report.of_classes(fitted, found, split)

    def report_number(self, result: Result, fitted: Ensemble, split: Split, errors: Errors) -> None:
        self.page = fit_report.of_a_number(fitted, errors, split)

    def report_untested(self, result: Result, fitted: Ensemble, split: Split) -> None:
        self.page = fit_report.of_no_test(fitted, split)

    def report_extrapolation(self, result: Result, notes: list[str]) -> None:
        result.notes += notes  # no warning, since the scores already count those rows

    def describe(self, result: Result, fitted: Ensemble, split: Split) -> None:
        if self.model().task == "auto" and split.train.y.dtype.kind in "iuf" and not split.exposure:
            taken, other = ("classes", "regress") if split.stratified else ("a number", "classify")
            result.notes.append(f'Took "{split.train.y.name}" for {taken}; model.task={other} says otherwise.')
        is_sampled = self.rows_learnt < split.counts.train
        if is_sampled:
            result.notes.append(
                f"Learnt from a random {self.rows_learnt:,} of the {split.counts.train:,} training rows, the most "
                "that a member takes."
            )
        result.notes += [note for note in fitted.notes if not topic_of(note)]
        if split.train.groups is None:  # the rows of a stream, or of one of two files, were not searched
            found = (note for note in fitted.notes if topic_of(note) is Topic.FOUND_GROUPS)
            result.notes += [f"{note} Here, that is data.group=false." for note in found]
        drivers = drivers_of(fitted, self.probed, self.decision)
        result.answer, result.body = self.page.answer, self.page.body(drivers)
        result.numbers |= self.page.numbers | drivers.numbers
        result.numbers |= {"task": fitted.task, "weights": fitted.weights, "held_out_losses": fitted.held_out_losses}
        # More rows would change nothing if those were already a random sample of all.
        if split.counts.test and not (is_sampled and split.train.times is None):
            self._fit_again(result, split)
        self.tell_of_wild_rows(self.learnt.take(np.array(cast(Ensemble, result.model).wild_rows, np.intp)))

    def _fit_again(self, result: Result, split: Split) -> None:
        every = self.learnt = _gathered(split, self.data.seed, with_test=True)
        with collected_notes():  # which the first fit gave
            result.model = self._fitted(every, split)
        rows = (
            f"{len(every):,} rows"
            if len(every) < split.counts.train + split.counts.test
            else f"all {len(every):,} rows"
        )
        result.notes.append(f"After the test, the saved model was fitted again on {rows}.")

    def _fitted(self, rows: Examples, split: Split) -> Ensemble:
        model = self.model(task="classify" if split.stratified else "regress")
        if self.data.group is False:
            return split.fit_model(model, rows, groups=False)
        # The ensemble finds undeclared groups itself, and then knows their rows again when it predicts.
        return split.fit_model(model, rows if self.data.has_groups else replace(rows, groups=None))


def _holds_classes(counts: "pd.Series[int]") -> bool:
    if counts.index.dtype.kind not in "iuf":
        return counts.index.dtype.kind != "M"
    return len(counts) > 0 and are_classes(counts.index.to_numpy(), counts.to_numpy())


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
