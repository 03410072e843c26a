"""A run on a table: read and split it, fit, test, and report. A problem supplies its model and its own results."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from torchbayes.core.errors import InputError
from torchbayes.core.notes import Topic, tell, told_notes
from torchbayes.data.files import place
from torchbayes.data.source import DataSource
from torchbayes.data.split import FOUND_GROUPS, Examples, Split, Stratify
from torchbayes.data.stream import open_split
from torchbayes.problems.builder import Builder
from torchbayes.problems.tables.assessment import Assessment, ClassScoring, assess
from torchbayes.problems.tables.class_report import classified
from torchbayes.problems.tables.decision import decision_for
from torchbayes.problems.tables.drift import profile_memory
from torchbayes.problems.tables.encoding import with_numeric_target
from torchbayes.problems.tables.extrapolation import Extrapolation
from torchbayes.problems.tables.leaks import warn_of_leaks
from torchbayes.problems.tables.prediction_errors import Errors, NumberScoring, measured
from torchbayes.problems.tables.predictors import predictor_of
from torchbayes.problems.tables.reasons import typical_memory
from torchbayes.problems.workspace import Workspace
from torchbayes.regression.likelihoods.contaminated import wild_note
from torchbayes.report.result import Result, counted
from torchbayes.storage.readings import remember_reading
from torchbayes.storage.settings import Model

M = TypeVar("M", bound=Model)


@dataclass
class TableProblem(ABC, Generic[M]):
    data: DataSource
    model: Builder[M]
    workspace: Workspace
    threshold: float | None = None
    positive: object = None

    title = ""  # which the file's name follows
    scores_training_rows = True
    has_baseline = False  # whether it can do without any column

    @abstractmethod
    def stratify(self) -> Stratify:
        """Whether the target holds classes."""

    def prepared(self, split: Split) -> Split:
        """Without the columns that the model cannot take."""
        return split

    @abstractmethod
    def fit(self, split: Split) -> M: ...

    def report_classes(self, result: Result, fitted: M, split: Split, found: Assessment) -> None:
        classified(result, found, split.train.y.name)

    def report_number(self, result: Result, fitted: M, split: Split, errors: Errors) -> None:
        result.answer = f"{errors.warning()}The model {errors.sentence(split.train.y.name)}"

    def report_untested(self, result: Result, fitted: M, split: Split) -> None:
        result.answer = (
            f'The model learnt "{split.train.y.name}" from all {counted(split.counts.train, "row")}. None was held '
            "out, so there is no test score."
        )

    def report_extrapolation(self, result: Result, notes: list[str]) -> None:
        for note in notes:
            tell(note)

    @abstractmethod
    def describe(self, result: Result, fitted: M, split: Split) -> None:
        """Add what does not depend on a test."""

    def run(self) -> Result:
        if self.data.asks_for_no_columns and not self.has_baseline:
            raise InputError("data.columns is empty. For the intercept alone, use problem=regress or problem=compare.")
        split = open_split(self.data, self.workspace.ranks, stratify=self.stratify())
        independent = split.train if split.train.groups is None else split.train.take(split.train.firsts)
        warn_of_leaks(independent, of_classes=split.stratified)
        split = self.prepared(split)
        split = split if split.stratified else with_numeric_target(self.data, split)
        self.errors: Errors | None = None
        self.decision = decision_for(split, self.positive, self.threshold)
        if split.exposure and split.stratified:
            raise InputError("data.exposure is for a count or an amount, and not for classes. Use problem=fit.")
        with told_notes(Topic.WILD_ROWS):
            fitted = self.fit(split)

        notes = [*split.notes, *(self.decision.notes() if self.decision else [])]
        result = Result(f"{self.title} {self.data.file.name}", "", dict(split.numbers()), notes=notes, model=fitted)
        if split.counts.test:
            self._test(result, fitted, split)
        else:
            self.report_untested(result, fitted, split)
        self.describe(result, fitted, split)

        # The model goes with all that `predict` will need to know.
        assert result.model is not None
        decision = self.decision.memory() if self.decision else {}
        remember_reading(
            result.model, {**split.memory, **typical_memory(split.train.X), **profile_memory(split.train), **decision}
        )
        return result

    def tell_of_wild_rows(self, wild: Examples) -> None:
        if not len(wild):
            return
        places = [place(Path(self.data.file.name), wild.y.index, row) for row in range(len(wild))]
        note = wild_note(places, wild.y.tolist(), where="")
        errors = self.errors if self.data.test_path is None else None  # another file's lines are not these
        if errors and (is_wild := errors.tested.y.index.isin(wild.y.index)).any():
            others = errors.residuals()[~is_wild]
            note += f" The test score counts such rows; without them, the RMSE is {np.sqrt(np.mean(others**2)):.4g}."
        tell(note)

    def _test(self, result: Result, fitted: M, split: Split) -> None:
        predictor, predictions = predictor_of(fitted), self.workspace.long_csv()
        extrapolation = Extrapolation(self.data.tested.file)
        if self.decision:
            classes = ClassScoring(predictor, self.decision, extrapolation, self.scores_training_rows)
            found = assess(classes, split, predictions)
            result.numbers |= found.numbers
            self.report_classes(result, fitted, split, found)
        else:
            number = NumberScoring(predictor, float(split.train.y.mean()), extrapolation, self.scores_training_rows)
            errors = self.errors = measured(number, split, predictions)
            result.numbers |= errors.numbers | {"coverage": errors.coverage}
            result.numbers["standard_errors"] = {"test_rmse": errors.rmse()[1]}
            for doubt in errors.doubts():
                tell(doubt)
            self.report_number(result, fitted, split, errors)
        self.report_extrapolation(result, extrapolation.notes(split.ranks))
        result.notes += _what_was_tested(split)
        result.csv_files["predictions.csv"] = predictions.collect()


def _what_was_tested(split: Split) -> list[str]:
    trained, tested = split.train.groups, split.test.groups
    notes = []
    if trained is not None and tested is not None:
        known = tested.isin(trained).mean()
        of = "" if tested.name == FOUND_GROUPS else f' of "{tested.name}"'
        if known:
            notes.append(
                f"{known:.0%} of the test rows are of groups{of} that training had, so the score is not for new ones."
            )
        else:
            notes.append(f"The test score is for new groups{of}: none of its {tested.nunique():,} was in training.")
    if split.test.weights is not None:
        notes.append("The test scores are weighted, but for AUC, lift, thresholds and calibration.")
    return notes
