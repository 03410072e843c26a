"""A run on a table: read and split it, fit, and evaluate. A problem supplies its model, and what only it can tell."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import torch

from torchbayes.core.batches import Batches
from torchbayes.core.conversion import as_regressors, as_table
from torchbayes.core.errors import InputError
from torchbayes.core.levels import MOST_LEVELS, as_level
from torchbayes.core.notes import Topic, tell, told_notes
from torchbayes.core.roles import left_out_notes
from torchbayes.core.settings import counted, listing
from torchbayes.core.table_model import TableModel
from torchbayes.data.files import place
from torchbayes.data.source import DataSource
from torchbayes.data.split import FOUND_GROUPS, TEST, Examples, Split, Stratify
from torchbayes.data.stream import open_split
from torchbayes.data.tables import text_columns
from torchbayes.ensemble.inputs import are_classes
from torchbayes.evaluation.decision import Decision, usual_positive
from torchbayes.evaluation.evaluator import Evaluator
from torchbayes.evaluation.predictors import TablePredictor, predictor_of
from torchbayes.problems.workspace import Builder, Workspace
from torchbayes.regression.likelihoods.contaminated import wild_note
from torchbayes.report.result import Result
from torchbayes.report.views.evaluation import view_of

Model = TypeVar("Model", bound=TableModel)


@dataclass
class TableProblem(ABC, Generic[Model]):
    data: DataSource
    model: Builder[Model]
    workspace: Workspace
    threshold: float | None = None
    positive: object = None
    costs: object = None

    title = ""  # which the file's name follows
    needs_columns = True

    @abstractmethod
    def stratify(self) -> Stratify:
        """Whether the target holds classes."""

    def prepared(self, split: Split) -> Split:
        """Without the columns that the model cannot take."""
        return split

    @abstractmethod
    def fit(self, split: Split) -> Model: ...

    def training_terms(self, predictor: TablePredictor, rows: Examples) -> dict[str, Any]:
        """For each of some scores, each row's term (n,), or NaN. An RMSE's terms are squares."""
        output = predictor.output(rows.inputs).cpu().numpy()
        if not predictor.classes:
            return {"train_rmse": (output - rows.y.to_numpy(float)) ** 2}
        answers = np.array(predictor.classes, object)[self.decision.answers(predictor.classes, output)]
        return {"train_accuracy": answers == rows.y.to_numpy(object)}

    @abstractmethod
    def describe(self, result: Result, fitted: Model, split: Split) -> None:
        """Add what needs the training rows or the settings. It may put another model in the result."""

    def run(self) -> Result:
        if self.data.asks_for_no_columns and self.needs_columns:
            raise InputError("data.columns is empty. For the intercept alone, use problem=regress or problem=compare.")
        split = self.prepared(open_split(self.data, self.workspace.ranks, stratify=self.stratify()))
        split = split if split.stratified else with_numeric_target(self.data, split)
        counts = {as_level(label): count for label, count in split.train.y.value_counts().items() if split.stratified}
        self.decision = Decision(usual_positive(counts)).changed(
            list(counts), self.positive, self.threshold, self.costs
        )
        if split.exposure and split.stratified:
            raise InputError("data.exposure is for a count or an amount, and not for classes. Use problem=fit.")
        with told_notes(Topic.WILD_ROWS):
            fitted = self.fit(split)
        result = self._evaluated(fitted, split)
        self.describe(result, fitted, split)
        # The model goes with all that `predict` will need to know.
        result.model.remember(**split.memory, decision=vars(self.decision))
        result.notes.append(result.model.holdings())
        return result

    def _evaluated(self, fitted: Model, split: Split) -> Result:
        train, predictor, predictions = split.train, predictor_of(fitted), self.workspace.long_csv()
        if split.stream or not split.ranks.alone:  # then the model could keep no sample of its own
            fitted.keep_training(Batches(train.X, train.y, train.weights, convert=as_regressors))
        evaluator, sums = Evaluator(predictor, self.decision, self.data.tested.file, split.ranks), Counter[Any]()
        for part, chunk in split.parts("Testing"):
            for rows in map(chunk.take, evaluator.steps(len(chunk))):
                if part == TEST:
                    predictions.add(
                        rows.y.index.to_frame(index=False).assign(actual=rows.y.array).join(evaluator.add(rows))
                    )
                    continue
                sums["targets"] += fitted.target_sums(as_table(rows.y), torch.tensor(rows.counts, device="cpu")).numpy()
                for name, terms in self.training_terms(predictor, rows).items() if split.counts.test else ():
                    sums[name] += np.array([np.nan_to_num(terms) @ rows.counts, ~np.isnan(terms) @ rows.counts])
        totals: dict[str, Any] = split.ranks.total(sums)
        fitted.remember(target_sums=totals.pop("targets").tolist())
        self.found = found = evaluator.finish(str(train.y.name), studied=train)

        result = replace(view_of(found).result(), title=f"{self.title} {self.data.file.name}", model=fitted)
        result.numbers |= split.numbers()
        result.numbers |= {
            name: (total / rows) ** (0.5 if "rmse" in name else 1) for name, (total, rows) in totals.items()
        }
        result.notes = [*split.notes, *_what_was_tested(split), *result.notes, *leak_hints(found.leaks)]
        if split.counts.test:
            result.csv_files["predictions.csv"] = predictions.collect()
        else:
            learnt = f'The model learnt "{train.y.name}" from all {counted(split.counts.train, "row")}'
            result.answer = f"{learnt}, and none was kept for a test. {fitted.held_out_score()}"
        return result

    def tell_of_wild_rows(self, wild: Examples) -> None:
        if not len(wild):
            return
        places = [place(Path(self.data.file.name), wild.y.index, row) for row in range(len(wild))]
        note, tested = wild_note(places, wild.y.tolist(), where=""), self.found.sample
        # Another file's lines are not these.
        if tested is not None and len(tested) == self.found.scored and self.data.test_path is None:
            errors = (tested.actual - tested.predicted).drop(wild.y.index, errors="ignore")
            rest = f" The test score counts such rows; without them, the RMSE is {(errors**2).mean() ** 0.5:.4g}."
            note += rest if len(errors) < len(tested) else ""
        tell(note)


def leak_hints(leaks: Sequence[str]) -> list[str]:
    return [f'If "{name}" is known only afterwards, leave it out with data.ignore=[{name}].' for name in leaks[:1]]


def holds_classes(counts: "pd.Series[int]") -> bool:
    """From how often each of the target's values comes."""
    if counts.index.dtype.kind not in "iuf":
        return counts.index.dtype.kind != "M"
    return len(counts) > 0 and are_classes(counts.index.to_numpy(), counts.to_numpy())


def _what_was_tested(split: Split) -> list[str]:
    trained, tested = split.train.groups, split.test.groups
    notes = []
    if trained is not None and tested is not None and len(tested):
        of = "" if tested.name == FOUND_GROUPS else f' of "{tested.name}"'
        notes.append(
            f"{known:.0%} of the test rows are of groups{of} that training had, so the score is not for new ones."
            if (known := tested.isin(trained).mean())
            else f"The test score is for new groups{of}: none of its {tested.nunique():,} was in training."
        )
    if split.test.weights is not None and len(split.test):
        notes.append("The test scores are weighted, but for AUC, lift, thresholds and calibration.")
    return notes


def usable(data: DataSource, split: Split, most_levels: int = MOST_LEVELS) -> Split:
    """Without the columns that are empty, name the rows, or have too many levels."""
    X = split.train.X
    reasons = {column: why for column, role in enumerate(split.roles()) if (why := role.why_left_out(most_levels))}
    dropped, notes = X.columns[list(reasons)], left_out_notes(list(X.columns), reasons)
    if 0 < len(dropped) == X.shape[1]:
        raise InputError(f"{data.file} has no numbers or categories to predict from. {' '.join(notes)}")
    return split.changed(lambda _, rows: replace(rows, X=rows.X.drop(columns=dropped)), notes)


def with_numeric_target(data: DataSource, split: Split) -> Split:
    """Text in the target is an error, which names its place in the file."""
    if split.train.y.dtype.kind == "M":
        raise InputError(
            f'{data.file}: "{split.train.y.name}" holds dates, and the target must be a number. Set data.target, or '
            "give the number of days from some start."
        )

    def checked(part: str, rows: Examples) -> Examples:
        (data.tested if part == TEST else data).require_numbers(rows.y.to_frame())
        return rows

    return split.changed(checked)


def complete(data: DataSource, split: Split, *, advice: str = "") -> Split:
    """A missing number is an error, which names its place in the file."""
    texts = text_columns(split.train.X)

    def checked(part: str, rows: Examples) -> Examples:
        source = data.tested if part == TEST else data
        source.require_numbers(rows.X.drop(columns=texts), advice="Correct it or drop the row." + advice)
        return rows

    return split.changed(checked)


def gap_notes(split: Split, fate: str) -> list[str]:
    """Of numbers or dates in the training rows."""
    X = split.train.X.drop(columns=text_columns(split.train.X))
    gapped = X.columns[X.isna().any()]
    return [f"Numbers are missing in {listing(gapped)}. Those rows are kept: a gap {fate}."] if len(gapped) else []
