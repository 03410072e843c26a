"""Each row's strongest reasons, in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.core.columns import Kind
from torchbayes.core.conversion import as_regressors
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.core.words import words
from torchbayes.evaluation.decision import Decision
from torchbayes.evaluation.predictors import TablePredictor, Words
from torchbayes.evaluation.subgroups import cell_text

REASONS, NAMED_WORDS = 3, 3


def typical_cells(predictor: TablePredictor, X: pd.DataFrame) -> Mapping[str, Any]:
    """What reasons are measured from: the model's, or else those of X."""
    if predictor.has_term_for_each_column and X.shape[1]:
        return {}
    if "typical" not in (facts := predictor.memory):
        usable = X if predictor.model.takes_gaps else X.dropna()
        facts = predictor.model.profile_of(as_regressors(X if usable.empty else usable))
    if "typical" not in facts or not X.shape[1]:
        raise InputError(f"The model's {len(predictor.columns):,} columns are too many, or too sparse, for reasons.")
    return facts["typical"]


@torch.no_grad()
def reasons(predictor: TablePredictor, decision: Decision, X: pd.DataFrame, typical: Mapping[str, Any]) -> pd.DataFrame:
    """X has the model's columns. A row that cannot be predicted has none."""
    is_usable = X[predictor.named(Kind.NUMBER)].notna().all(axis=1).to_numpy() | predictor.model.takes_gaps
    answers, shares = np.zeros(len(X), np.intp), np.zeros(X.shape)
    with collected_notes():
        if len(predictor.classes) == 2 and decision.positive is not None:  # which way a risk goes, whatever the answer
            answers[:] = predictor.classes.index(decision.positive)
        elif is_usable.any() and predictor.classes:
            answers[is_usable] = decision.answers(predictor.classes, predictor.output(X[is_usable]).cpu().numpy())
        if is_usable.any():
            shares[is_usable] = predictor.shares(X[is_usable], typical, answers[is_usable]).numpy()
    outcomes, effect = (predictor.classes, _as_odds) if predictor.classes else (["higher"], _as_number)
    readers = {name: found for name, found in predictor.words().items() if name in predictor.named(Kind.TEXT)}
    table = np.full((len(X), min(REASONS, X.shape[1])), "", object)
    strongest = np.argsort(-np.abs(shares), axis=1, kind="stable")[:, :REASONS]
    for column in np.unique(strongest):
        rows, ranks = np.nonzero((strongest == column) & (np.abs(shares[:, [column]]) > 1e-9))
        name = X.columns[column]
        cells = zip(X[name].iloc[rows], answers[rows], shares[rows, column], strict=True)
        table[rows, ranks] = [
            f"{name} {_telling(cell, readers.get(name), outcomes[answer], size)} ({effect(size)})"
            for cell, answer, size in cells
        ]
    return pd.DataFrame(table, X.index).rename(columns=lambda rank: f"reason_{rank + 1}")


def _telling(cell: Any, reader: Words | None, outcome: Any, size: float) -> str:
    """The cell or, of a text, the words that push hardest the way that it goes as a whole."""
    if reader is None or outcome not in reader.outcomes or pd.isna(cell):
        return f"is {cell_text(cell)}"
    known = reader.phrases.get_indexer(pd.Index(list(dict.fromkeys(words(str(cell))))))
    known = known[known >= 0]
    order = np.argsort(-np.sign(size) * reader.weights[reader.outcomes.index(outcome), known])
    return "has " + (", ".join(reader.phrases[known[order[:NAMED_WORDS]]]) or "no known word")


def _as_number(size: float) -> str:
    return f"{size:+,.0f}" if abs(size) >= 100 else f"{size:+.3g}"


def _as_odds(size: float) -> str:
    factor = np.exp(min(abs(size), 30))
    return f"odds {'up' if size > 0 else 'down'} {'over 1000' if factor >= 1000 else f'{factor:.3g}'}x"
