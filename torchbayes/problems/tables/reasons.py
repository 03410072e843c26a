"""Each row's strongest reasons, in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.attribution import TYPICAL_FROM, TYPICAL_ROWS, shapley_shares, typical_rows
from torchbayes.core.columns import Kind
from torchbayes.core.conversion import as_regressors, as_table
from torchbayes.core.labels import log_odds
from torchbayes.core.notes import collected_notes
from torchbayes.core.sampling import sample_rows
from torchbayes.core.table import Table
from torchbayes.core.words import words
from torchbayes.ensemble import Ensemble
from torchbayes.ensemble.inspection import word_effects
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.problems.tables.subgroups import cell_text

REASONS, NAMED_WORDS = 3, 3
MOST_TYPICAL = 2_000  # columns


def typical_memory(X: pd.DataFrame) -> dict[str, Any]:
    """What reasons are measured from."""
    if X.shape[1] > MOST_TYPICAL:
        return {}
    rows = typical_rows(as_regressors(X.take(sample_rows(len(X), TYPICAL_FROM).numpy())))
    return {"typical": dict(zip(X.columns, zip(*rows, strict=True), strict=True))}


def reason_columns(
    model: Any, X: pd.DataFrame, typical: Mapping[str, Any], answers: NDArray[np.intp] | None
) -> dict[str, Any]:
    """`answers` are positions among the classes, or None for a number."""
    shares = _shares(model, X, typical, answers).cpu().numpy() if len(X) else np.zeros(X.shape)
    readers = _readers(model)
    columns = {}
    for rank, chosen in enumerate(np.argsort(-np.abs(shares), axis=1, kind="stable")[:, :REASONS].T, 1):
        reasons = np.full(len(X), "", object)
        sizes = shares[np.arange(len(X)), chosen]
        for column in np.unique(chosen):
            rows = np.flatnonzero((chosen == column) & (np.abs(sizes) > 1e-9))
            name = X.columns[int(column)]
            if name in readers:
                outcomes = np.zeros(len(rows), np.intp) if answers is None else answers[rows]
                cells = _telling_words(*readers[name], X.iloc[rows, int(column)], outcomes, sizes[rows])
            else:
                cells = [f"is {cell_text(cell)}" for cell in X[name].iloc[rows]]
            effect = _as_number if answers is None else _as_odds
            reasons[rows] = [f"{name} {cell} ({effect(size)})" for cell, size in zip(cells, sizes[rows], strict=True)]
        columns[f"reason_{rank}"] = reasons
    return columns


def _shares(model: Any, X: pd.DataFrame, typical: Mapping[str, Any], answers: NDArray[np.intp] | None) -> Tensor:
    """Of the number, or of the log odds of each row's answer: (n, columns)."""
    if isinstance(model, NaiveBayes) and answers is not None:  # whose own are exact, and quick however wide X is
        shares = model.class_counts.new_zeros(X.shape)
        for own in np.unique(answers):
            explained = model.explain(X[answers == own], model.classes.tolist()[own])
            shares[torch.from_numpy(answers == own)] = explained[:, :-1]
        return shares

    def output(table: Table) -> Tensor:
        if answers is None:
            return torch.as_tensor(model.predict(table)).reshape(table.rows, -1)
        return log_odds(model.predict_proba(table).log())

    nobody = [None] * TYPICAL_ROWS  # a subject is measured from a new one
    rows = [list(row) for row in zip(*(typical.get(name, nobody) for name in X.columns), strict=True)]
    with torch.no_grad(), collected_notes():
        shares = shapley_shares(output, as_table(X), rows)[1].cpu()
    return shares[..., 0] if answers is None else shares[torch.arange(len(X)), :, torch.from_numpy(answers)]


def _readers(model: Any) -> dict[str, tuple[list[str], NDArray[np.float64]]]:
    """For each column of text, its words, and what each does for each class or for the number: (outcomes, words)."""
    texts, found = [name for name, own in model.input_columns().items() if own.kind is Kind.TEXT], {}
    if isinstance(model, Ensemble):
        effects = word_effects(model).items()
        outcomes = model.classes.tolist() if model.task == "classify" else ["higher"]
        found = {
            name: (own.phrases, own.weights[[own.labels.index(each) for each in outcomes]])
            for name, own in effects
            if name in texts and set(outcomes) <= set(own.labels)
        }
    if reader := next((part for part in model.modules() if isinstance(part, NaiveBayes)), None):
        for name in set(texts) - set(found):
            chances = reader.posterior(name).mean
            weights = (chances / ((chances.sum(0) - chances) / (len(chances) - 1))).log().cpu().numpy()
            found[name] = list(map(str, reader.levels(name))), weights
    return found


def _telling_words(
    known: list[str], weights: NDArray[np.float64], texts: "pd.Series[Any]", answers: NDArray[np.intp], sizes: Any
) -> list[str]:
    """Those that push each text hardest the way that it goes as a whole."""
    vocabulary = pd.Index(known)
    found = []
    for text, answer, size in zip(texts.fillna(""), answers, sizes, strict=True):
        own = vocabulary.get_indexer(pd.Index(list(dict.fromkeys(words(str(text))))))
        own = own[own >= 0]
        found.append(
            "has " + ", ".join(vocabulary[own[np.argsort(-np.sign(size) * weights[answer, own])[:NAMED_WORDS]]])
        )
    return found


def _as_number(size: float) -> str:
    return f"{size:+,.0f}" if abs(size) >= 100 else f"{size:+.3g}"


def _as_odds(size: float) -> str:
    factor = np.exp(min(abs(size), 30))
    return f"odds {'up' if size > 0 else 'down'} {'over 1000' if factor >= 1000 else f'{factor:.3g}'}x"
