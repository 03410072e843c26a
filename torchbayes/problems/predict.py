"""problem=predict: a saved model on a new file."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.boosting import Booster, StumpLearner
from torchbayes.changepoint import ChangepointScorer
from torchbayes.core.errors import InputError, NotFittedError
from torchbayes.core.settings import listing, suggestion
from torchbayes.data.columns import respelled
from torchbayes.data.dates import require_clear_dates
from torchbayes.data.options import as_names, folded
from torchbayes.data.source import DataSource
from torchbayes.data.tables import typed_table
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import BasisRegression
from torchbayes.report.result import Grid, Result, counted
from torchbayes.storage import load

SHOWN_ROWS, SHOWN_COLUMNS = 15, 5

Predictor = NaiveBayes | Booster | BasisRegression


def run(data: DataSource, device: torch.device, model_path: str | None) -> Result:
    if model_path is None:
        raise InputError("problem=predict needs a saved model. Name it with model_path=FILE.")
    model = load(str(model_path)).to(device)
    if isinstance(model, ChangepointScorer):
        raise InputError(f"{model_path} is a ChangepointScorer, which has nothing to predict. Use problem=segment.")
    try:
        columns = model._columns()
    except NotFittedError as error:
        raise InputError(f"{model_path} was saved before it was fitted.") from error
    cells = data.cells(verbatim=True)
    X, notes = _inputs(data, cells, columns)
    takes_gaps = isinstance(model, NaiveBayes) or (
        isinstance(model, Booster) and isinstance(model.learner, StumpLearner)
    )
    complete = X[[name for name, levels in columns.items() if levels is None and not takes_gaps]].notna().all(axis=1)
    if not complete.any():
        raise InputError(f"Every row of {data.file} lacks a number that the model needs.")
    if not complete.all():
        notes.append(
            f"No prediction for {counted(int((~complete).sum()), 'row')} with a missing number; the "
            f"first is {X.index.name} {complete.idxmin()}."
        )
    added = pd.DataFrame(_predictions(model, X[complete]), index=X.index[complete], dtype=object).reindex(X.index)
    suffix = ""
    while not set(cells.columns).isdisjoint(added.columns + suffix):
        suffix += "_new"
    table = pd.concat([cells, added.add_suffix(suffix)], axis=1)
    shown = pd.concat([cells.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS], added.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS]], axis=1)
    numbers: dict[str, Any] = {"rows_read": len(cells), "rows_predicted": int(complete.sum())}
    if not isinstance(model, BasisRegression):
        numbers["predicted_counts"] = added.predicted.value_counts().to_dict()
    return Result(
        f"Predictions for {data.file.name}",
        f"Predicted {complete.sum():,} of {counted(len(cells), 'row')} with a "
        f"{type(model).__name__}; they are in predictions.csv.",
        numbers,
        [Grid("The first rows and columns", list(shown.columns), list(shown.itertuples(index=False)))],
        [f"Read {counted(len(cells), 'row')}.", *cells.attrs.get("notes", []), *notes],
        {"predictions.csv": table},
    )


def _inputs(
    data: DataSource, cells: pd.DataFrame, columns: dict[str, list[Any] | None]
) -> tuple[pd.DataFrame, list[str]]:
    """The model's columns under its own names, typed and spelled as it learnt them."""
    present = {folded(name): name for name in cells.columns}
    found = {name: name if name in cells.columns else present.get(folded(name)) for name in columns}
    if list(columns) == [str(position) for position in range(cells.shape[1])]:  # fitted on columns without names
        found = dict(zip(columns, cells.columns, strict=True))
    if absent := [name for name, source in found.items() if source is None and columns[name] != [None]]:
        raise InputError(
            f"{data.file} lacks columns that the model needs: {listing(absent)}.{suggestion(absent[0], cells.columns)}"
        )
    sources = {name: source for name, source in found.items() if source is not None and columns[name] != [None]}
    texts = [
        name
        for name, levels in columns.items()
        if levels is not None and all(isinstance(level, str) for level in levels)
    ]
    reading = replace(data, categories=[*texts, *as_names(data.categories)])
    X = typed_table(cells[list(sources.values())].set_axis(list(sources), axis=1), data.file, reading).reindex(
        columns=list(columns)
    )
    notes = []
    for name, levels in columns.items():
        if levels is None:
            require_clear_dates(X[name], data.file)
            data.require_numbers(X[[name]], or_missing=True)
        elif levels and name in texts:
            spelled = respelled(X[name], levels)
            if unseen := X[name][spelled.isna() & X[name].notna()].unique().tolist():
                notes.append(
                    f'Column "{name}" has values that training never saw, which count as missing: {listing(unseen, 5)}.'
                )
            X[name] = spelled.astype(object)
    return X, notes


def _predictions(model: Predictor, X: pd.DataFrame) -> dict[str, Any]:
    if isinstance(model, BasisRegression):
        low, high = (end.cpu().numpy().reshape(len(X), -1) for end in model.interval(X))
        parts = {"predicted": (low + high) / 2, "lower_95": low, "upper_95": high}
        return {
            name + f"_{target}" * (low.shape[1] > 1): values[:, target]
            for target in range(low.shape[1])
            for name, values in parts.items()
        }
    classes, chances = model.classes.tolist(), model.predict_proba(X).cpu().numpy()
    by_class = {f"P({label})": chance for label, chance in zip(classes, chances.T, strict=True)}
    return {"predicted": np.array(classes, dtype=object)[chances.argmax(1)], **by_class}
