"""problem=predict: a saved model on a new file."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.boosting import Booster
from torchbayes.boosting.objectives import is_numeric
from torchbayes.changepoint import ChangepointScorer, OnlineDetector
from torchbayes.core.errors import InputError, NotFittedError
from torchbayes.core.settings import listing
from torchbayes.data.cells import Cells
from torchbayes.data.files import place
from torchbayes.data.model_inputs import schema_like
from torchbayes.data.source import DataSource
from torchbayes.data.survey import Schema
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.problems.extrapolation import Extrapolation
from torchbayes.problems.scoring import has_intervals, interval_columns, label_columns, steps
from torchbayes.problems.workspace import Workspace
from torchbayes.regression import BasisRegression
from torchbayes.report.result import Grid, Result, counted
from torchbayes.report.tables import LongCsv
from torchbayes.storage import load
from torchbayes.storage.readings import reading_of

NAMED_LABELS = 5
SHOWN_ROWS, SHOWN_COLUMNS = 15, 5

Predictor = NaiveBayes | Booster | BasisRegression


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

    def add(self, other: "_Tally") -> "_Tally":
        self.read, self.predicted = self.read + other.read, self.predicted + other.predicted
        self.first_gap = self.first_gap or other.first_gap
        self.with_gaps += other.with_gaps
        self.answers.update(other.answers)
        for name, labels in other.unseen.items():
            self.unseen[name] = list(dict.fromkeys(self.unseen.get(name, []) + labels))[: NAMED_LABELS + 1]
        if self.shown is None or len(self.shown) < SHOWN_ROWS:
            self.shown = other.shown if self.shown is None else pd.concat([self.shown, other.shown]).head(SHOWN_ROWS)
        return self


def run(data: DataSource, workspace: Workspace, model_path: str | None) -> Result:
    model, ranks = _loaded(model_path).to(workspace.device), workspace.ranks
    schema = schema_like(data, ranks, model.input_columns(), reading_of(model))
    predictions, extrapolation = workspace.long_csv(), Extrapolation(data.file)
    outputs = len(model.classes) if _classifies(model) else 3
    chunks = schema.survey.reader.chunks("Predicting")
    runs = (cells.take(run) for cells in chunks for run in steps(len(cells), outputs))
    own = reduce(_Tally.add, (_predict(model, schema, cells, predictions, extrapolation) for cells in runs), _Tally())
    tally = reduce(_Tally.add, ranks.gather(own))
    extrapolation.warn(ranks)
    if not tally.predicted or tally.shown is None:
        raise InputError(f"Every row of {data.file} lacks a number that the model needs.")
    notes = [f"Read {counted(tally.read, 'row')}.", *schema.lines()]
    for name, labels in tally.unseen.items():
        named = listing(labels[:NAMED_LABELS]) + " and more" * (len(labels) > NAMED_LABELS)
        fate = "get no effect of their own" if isinstance(model, BasisRegression) else "count as missing"
        notes.append(f'Column "{name}" has values that training never saw, which {fate}: {named}.')
    if tally.with_gaps and not (tally.first_gap or isinstance(model, NaiveBayes)):
        notes.append(f"Predicted {counted(tally.with_gaps, 'row')} with a missing number from what else is known.")
    if tally.first_gap:
        gaps = counted(tally.read - tally.predicted, "row")
        notes.append(f"No prediction for {gaps} with a missing number; the first is {tally.first_gap}.")
    numbers: dict[str, Any] = {"rows_read": tally.read, "rows_predicted": tally.predicted}
    if _classifies(model):
        numbers["predicted_counts"] = dict(tally.answers.most_common())
    return Result(
        f"Predictions for {data.file.name}",
        f"Predicted {tally.predicted:,} of {counted(tally.read, 'row')} with a "
        f"{type(model).__name__}; they are in predictions.csv.",
        numbers,
        [Grid("The first rows and columns", list(tally.shown.columns), list(tally.shown.itertuples(index=False)))],
        notes,
        {"predictions.csv": predictions.collect()},
    )


def _loaded(path: str | None) -> Predictor:
    if path is None:
        raise InputError("problem=predict needs a saved model. Name it with model_path=FILE.")
    model = load(str(path))
    if isinstance(model, ChangepointScorer | OnlineDetector):
        raise InputError(f"{path} finds changepoints, and has nothing to predict. Use problem=segment.")
    try:
        model.input_columns()
    except NotFittedError as error:
        raise InputError(f"{path} was saved before it was fitted.") from error
    return model


def _classifies(model: Predictor) -> bool:
    if isinstance(model, Booster):
        return not is_numeric(model.loss)
    return not isinstance(model, BasisRegression) or model.likelihood == "categorical"


def _predict(
    model: Predictor, schema: Schema, rows_read: Cells, predictions: LongCsv, extrapolation: Extrapolation
) -> _Tally:
    known, cells = model.input_columns(), rows_read.as_written()
    X = schema.table([rows_read]).reindex(columns=list(known))
    new = {name: X[name][~X[name].isin(own)].dropna() for name, own in known.items() if own and own != [None]}
    unseen = {name: [str(label) for label in labels.unique()] for name, labels in new.items() if len(labels)}
    gaps = X[[name for name, levels in known.items() if levels is None]].isna().any(axis=1).to_numpy()
    complete = ~gaps if isinstance(model, Booster) and not model.takes_gaps else np.ones_like(gaps)
    rows = X if complete.all() else X[complete]
    with extrapolation.counted(model, rows) if isinstance(model, BasisRegression) else nullcontext():
        if isinstance(model, BasisRegression) and not _classifies(model):
            columns = interval_columns(model(rows), *model.interval(rows))
        elif isinstance(model, Booster) and not _classifies(model):
            ends = model.interval(rows) if has_intervals(model) else ()
            columns = interval_columns(torch.as_tensor(model.predict(rows)), *ends)
        else:
            classes = model.classes.tolist()
            chances = model.predict_proba(rows).cpu().numpy() if len(rows) else np.empty((0, len(classes)))
            columns = label_columns(classes, chances)
    added = pd.DataFrame(columns, index=np.flatnonzero(complete)).reindex(range(len(X))).set_axis(cells.index)
    suffix = ""
    while not set(cells.columns).isdisjoint(added.columns + suffix):
        suffix += "_new"
    predictions.add(pd.concat([cells, added.add_suffix(suffix)], axis=1))
    shown = pd.concat([cells.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS], added.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS]], axis=1)
    return _Tally(
        len(cells),
        len(rows),
        int(gaps.sum()),
        "" if complete.all() else place(Path(), cells.index, int(complete.argmin())).removeprefix("., "),
        Counter(added.predicted.value_counts().to_dict() if _classifies(model) else {}),
        unseen,
        shown.astype(object).where(shown.notna(), None),
    )
