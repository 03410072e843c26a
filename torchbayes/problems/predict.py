"""problem=predict: a saved model on a new file."""

from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.attribution import TYPICAL_FROM
from torchbayes.core.columns import Kind
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.settings import listing
from torchbayes.data.cells import Cells
from torchbayes.data.files import place
from torchbayes.data.model_inputs import schema_like
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Schema
from torchbayes.problems.tables.decision import Decision
from torchbayes.problems.tables.drift import bin_counts, drift_notes
from torchbayes.problems.tables.extrapolation import Extrapolation
from torchbayes.problems.tables.new_scores import NewScores
from torchbayes.problems.tables.prediction_columns import interval_columns, label_columns, steps
from torchbayes.problems.tables.predictors import MODEL, Predictor, open_saved
from torchbayes.problems.tables.reasons import reason_columns, typical_memory
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Grid, Result, counted
from torchbayes.report.tables import LongCsv
from torchbayes.storage.readings import reading_of

NAMED_LABELS = 5
SHOWN_ROWS, SHOWN_COLUMNS = 15, 5


@dataclass
class _Tally:
    """Of one rank's rows, or of all."""

    read: int = 0
    predicted: int = 0
    with_gaps: int = 0
    first_gap: str = ""  # the place of the first row that got no prediction
    answers: Counter[Any] = field(default_factory=Counter)
    unseen: dict[str, list[str]] = field(default_factory=dict)  # a few of each column's new labels
    shown: pd.DataFrame | None = None
    scores: Counter[str] = field(default_factory=Counter)
    bins: dict[str, Any] = field(default_factory=dict)  # how many rows are in each bin of each column's profile
    filled: Counter[str] = field(default_factory=Counter)  # cells of each column

    def add(self, other: "_Tally") -> "_Tally":
        self.read = self.read + other.read
        self.predicted = self.predicted + other.predicted
        self.first_gap = self.first_gap or other.first_gap
        self.with_gaps += other.with_gaps
        self.answers.update(other.answers)
        self.scores.update(other.scores)
        self.filled.update(other.filled)
        self.bins |= {name: self.bins.get(name, 0) + counts for name, counts in other.bins.items()}
        for name, labels in other.unseen.items():
            self.unseen[name] = list(dict.fromkeys(self.unseen.get(name, []) + labels))[: NAMED_LABELS + 1]
        if self.shown is None or len(self.shown) < SHOWN_ROWS:
            self.shown = other.shown if self.shown is None else pd.concat([self.shown, other.shown]).head(SHOWN_ROWS)
        return self


def run(
    data: DataSource,
    workspace: Workspace,
    model_path: str | None,
    reasons: bool = False,
    threshold: float | None = None,
    positive: object = None,
) -> Result:
    saved = open_saved(model_path, workspace.device)
    model = saved.model
    ranks = workspace.ranks
    schema = schema_like(data, ranks, model.input_columns(), reading_of(model))
    predictions = workspace.long_csv()
    extrapolation = Extrapolation(data.file)
    outputs = len(model.classes) if saved.classifies else 3
    decision = _decision(saved, positive, threshold)
    typical, told = _typical(saved, schema) if reasons else (None, [])
    chunks = schema.survey.reader.chunks("Predicting")
    runs = (cells.take(run) for cells in chunks for run in steps(len(cells), outputs))
    scores = NewScores(schema.survey, reading_of(model), model.classes.tolist() if saved.classifies else None)
    job = _Job(saved, schema, decision, typical, predictions, extrapolation, scores)
    own = reduce(_Tally.add, map(job.predict, runs), _Tally())
    tally = reduce(_Tally.add, ranks.gather(own))
    empty = [name for name in schema.formats if not tally.filled[name] and tally.read > 1]
    drifted = drift_notes({name: own for name, own in tally.bins.items() if name not in empty}, reading_of(model))
    lacking = [f"Every row lacks {listing(empty)}, which the model learnt from."] if empty else []
    for note in [*lacking, *drifted, *extrapolation.notes(ranks)]:
        tell(note)
    if not tally.predicted or tally.shown is None:
        raise InputError(f"Every row of {data.file} lacks a number that the model needs.")
    notes = [f"Read {counted(tally.read, 'row')}.", *schema.lines(), *(decision.notes() if decision else []), *told]
    for name, labels in tally.unseen.items():
        named = listing(labels[:NAMED_LABELS]) + (" and more" if len(labels) > NAMED_LABELS else "")
        notes.append(f'Column "{name}" has values that training never saw, which {saved.unseen_levels}: {named}.')
    if tally.with_gaps and not (tally.first_gap or saved.has_term_for_each_column):
        notes.append(f"Predicted {counted(tally.with_gaps, 'row')} with a missing number from what else is known.")
    if tally.first_gap:
        gaps = counted(tally.read - tally.predicted, "row")
        notes.append(f"No prediction for {gaps} with a missing number; the first is {tally.first_gap}.")
    scored, numbers = scores.report(tally.scores)
    numbers = {"rows_read": tally.read, "rows_predicted": tally.predicted} | numbers
    if saved.classifies:
        numbers["predicted_counts"] = dict(tally.answers.most_common())
    return Result(
        f"Predictions for {data.file.name}",
        f"Predicted {tally.predicted:,} of {counted(tally.read, 'row')} with the saved "
        f"{type(model).__name__}; they are in predictions.csv.{scored}",
        numbers,
        [Grid("The first rows and columns", list(tally.shown.columns), list(tally.shown.itertuples(index=False)))],
        notes,
        {"predictions.csv": predictions.collect()},
    )


def _decision(saved: Predictor, positive: object, threshold: object) -> Decision | None:
    if saved.classifies:
        return Decision.saved_in(reading_of(saved.model)).changed(saved.model.classes.tolist(), positive, threshold)
    if positive is not None or threshold is not None:
        raise InputError("problem.threshold and problem.positive are for classes, and this model predicts a number.")
    return None


def _typical(saved: Predictor, schema: Schema) -> tuple[dict[str, Any], list[str]]:
    """The rows that reasons are measured from, and notes that say how to read those."""
    effect = "does to the odds of the answer" if saved.classifies else "adds to the prediction"
    notes = [f"A reason says what a cell {effect}, beside a typical cell."]
    if (typical := reading_of(saved.model).get("typical")) or saved.has_term_for_each_column:
        return typical or {}, notes
    first = next((cells.take(slice(TYPICAL_FROM)) for cells in schema.survey.chunks("Reading") if len(cells)), None)
    tables = schema.survey.reader.ranks.gather(schema.table([first]) if first else None)
    X = next(table for table in tables if table is not None).reindex(columns=list(saved.model.input_columns()))
    found = typical_memory(X if saved.takes_gaps or X.dropna().empty else X.dropna())
    if not found:
        raise InputError(f"This model has too many columns ({X.shape[1]:,}) for problem.reasons.")
    return found["typical"], [*notes, "The model keeps no typical cells, so they are those of this file's first rows."]


@dataclass(frozen=True)
class _Job:
    saved: Predictor
    schema: Schema
    decision: Decision | None  # None for a number
    typical: dict[str, Any] | None  # None if no reasons are wanted
    predictions: LongCsv
    extrapolation: Extrapolation
    scores: NewScores

    def predict(self, rows_read: Cells) -> _Tally:
        known = self.saved.model.input_columns()
        cells = rows_read.as_written()
        X = self.schema.table([rows_read]).reindex(columns=list(known))
        new = {
            name: X[name][~X[name].isin(own.levels)].dropna()
            for name, own in known.items()
            if own.levels and own.kind is Kind.CATEGORY
        }
        unseen = {name: [str(label) for label in labels.unique()] for name, labels in new.items() if len(labels)}
        gaps = X[[name for name, own in known.items() if own.kind is Kind.NUMBER]].isna().any(axis=1).to_numpy()
        complete = np.ones_like(gaps) if self.saved.takes_gaps else ~gaps
        rows = X if complete.all() else X[complete]
        with self.extrapolation.counted(self.saved, rows):
            columns = self._columns(rows)
        added = pd.DataFrame(columns, index=np.flatnonzero(complete)).reindex(range(len(X))).set_axis(cells.index)
        suffix = ""
        while not set(cells.columns).isdisjoint(added.columns + suffix):
            suffix += "_new"
        self.predictions.add(pd.concat([cells, added.add_suffix(suffix)], axis=1))
        shown = pd.concat([cells.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS], added.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS]], axis=1)
        return _Tally(
            len(cells),
            len(rows),
            int(gaps.sum()),
            "" if complete.all() else place(Path(), cells.index, int(complete.argmin())).removeprefix("., "),
            Counter(added.predicted.value_counts().to_dict() if self.decision else {}),
            unseen,
            shown.astype(object).where(shown.notna(), None),
            self.scores.sums(rows_read, added),
            bin_counts(X[list(self.schema.formats)], reading_of(self.saved.model)) if len(X) else {},
            Counter(dict(zip(known, X.count().tolist(), strict=True))),
        )

    def _columns(self, X: pd.DataFrame) -> dict[str, Any]:
        """Those that are added to the file."""
        model = self.saved.model
        answers = None
        if self.decision:
            classes = model.classes.tolist()
            chances = self.saved.probabilities(X)[MODEL] if len(X) else np.empty((0, len(classes)))
            answers = self.decision.answers(classes, chances)
            columns = label_columns(pd.Index(pd.array(classes)), chances, answers)
        else:
            found = self.saved.predictions(X, [0.95])
            columns = interval_columns(found.mean, *(end[0] for end in found.intervals))
        if self.typical is None:
            return columns
        return columns | reason_columns(model, X, self.typical, answers)
