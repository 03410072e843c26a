"""Which columns move a model's predictions, and which way: over all rows, and as each row's strongest reasons."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.attribution import at_each, importances, local_effects
from torchbayes.core.bounds import TINY
from torchbayes.core.conversion import as_regressors, as_table
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.core.roles import Kind, words
from torchbayes.core.sampling import sample_rows, sampled
from torchbayes.core.table import Table
from torchbayes.evaluation.decision import Decision
from torchbayes.evaluation.predictors import TablePredictor, Words
from torchbayes.evaluation.scoring import cell_text

REASONS = 3

MOST_LEVELS, MOST_TRIED, LEAST_LEVEL_ROWS = 12, 60, 5
MOST_PROBED, GROUPS, KEPT_GROUPS = 100, 31, 10  # of more columns, the strongest are first found in groups
ALIKE = 0.975  # a rank correlation
MOST_DESCRIBED, MOST_PAIRED, LEAST_SHARE = 6, 40, 0.02
# All columns are ranked on a few rows, and on fewer if they are many. The strongest are then drawn from more.
RANKED_ROWS, CURVE_ROWS, FEWEST_ROWS, CELLS = 600, 2_000, 40, 5_000_000
WORDS, OUTCOMES = 15, 20
LEAST_STRENGTH = 0.2  # of a word that is named, as a share of the strongest one's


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
    return "has " + (", ".join(reader.phrases[known[order[:3]]]) or "no known word")


def _as_number(size: float) -> str:
    return f"{size:+,.0f}" if abs(size) >= 100 else f"{size:+.3g}"


def _as_odds(size: float) -> str:
    factor = np.exp(min(abs(size), 30))
    return f"odds {'up' if size > 0 else 'down'} {'over 1000' if factor >= 1000 else f'{factor:.3g}'}x"


@torch.no_grad()
def effects_in(predictor: TablePredictor, X: pd.DataFrame, target: str) -> dict[str, Any]:
    """An Evaluation's `importances`, `strongest`, `effects` and `words`."""
    words = {name: _strongest_words(reader) for name, reader in predictor.words().items()}
    with collected_notes():
        moves = Probe(predictor, X, min(CELLS // X.shape[1] ** 2, RANKED_ROWS)).importances()
        shares = moves.sort_values(ascending=False, kind="stable") / max(moves.sum(), TINY)
        probe = Probe(predictor, X, CURVE_ROWS)
        twins = probe.twins(shares.index[:MOST_PAIRED].tolist())
        together = pd.Series({name: shares[[name, *others]].sum() for name, others in twins.items()})
        strong = together[together >= min(LEAST_SHARE, max(together.max() / 2, 1e-9))].nlargest(MOST_DESCRIBED).index
        effects = {
            name: probe.means(name, twins[name]).set_axis(predictor.classes or [target], axis=1)
            for name in strong.difference([*predictor.named(Kind.TEXT), *words], sort=False)
        }
    return {
        "importances": shares,
        "strongest": {name: twins[name] for name in strong},
        "effects": effects,
        "words": words,
    }


def _strongest_words(reader: Words) -> dict[Any, list[str]]:
    """Those that do most for each class, or to lower and to raise a number."""
    best = np.argsort(-reader.strengths[:OUTCOMES], axis=1, kind="stable")[:, :WORDS]
    return {
        outcome: reader.phrases[words[strengths[words] > max(strengths.max() * LEAST_STRENGTH, 0)]].tolist()
        for outcome, words, strengths in zip(reader.outcomes, best, reader.strengths, strict=False)
    }


class Probe:
    def __init__(self, predictor: TablePredictor, X: pd.DataFrame, most_rows: int) -> None:
        rows = max(min(most_rows, CELLS // max(len(predictor.classes), 1)), FEWEST_ROWS)
        self.X = X.take(sample_rows(len(X), rows).numpy()).reindex(columns=list(predictor.columns))
        self.predictor, self.table = predictor, as_table(self.X)
        self.outputs = self.output(self.table)

    def output(self, table: Table) -> Tensor:
        return self.predictor.output(table).reshape(table.rows, -1)

    def importances(self) -> "pd.Series[float]":
        """How far each column moves the output. Very many are first narrowed down, by shuffling whole groups."""
        left = np.flatnonzero(~self.X.columns.isin(self.predictor.named(Kind.GROUP)) | self.X.notna().any())
        while len(left) > MOST_PROBED:
            groups = [left[first::GROUPS].tolist() for first in range(GROUPS)]
            strongest = importances(self.output, self.table, groups).argsort()[-KEPT_GROUPS:]
            left = np.sort(np.concatenate([groups[group] for group in strongest]))
        return pd.Series(importances(self.output, self.table, left[:, None].tolist()).tolist(), self.X.columns[left])

    def twins(self, ranked: Sequence[str]) -> dict[str, list[str]]:
        """Each column that follows no earlier one, with the later ones that rise or fall with it almost exactly."""
        numbers = [name for name in ranked if self._edges(name) is not None]
        alike = self.X[numbers].rank().corr(min_periods=len(self.X) // 2).abs() >= ALIKE
        found: dict[str, list[str]] = {}
        for name in ranked:
            if first := [other for other in found if {name, other} <= set(numbers) and alike.loc[name, other]]:
                found[first[0]].append(name)
            else:
                found[name] = []
        return found

    def means(self, name: str, twins: Sequence[str]) -> pd.DataFrame:
        """The mean output (k, outputs), indexed by some of a column's values. Its twins move with it."""
        if (edges := self._edges(name)) is not None:
            means = self._local(name, edges).numpy() + sum(self._beside(name, edges, twin) for twin in twins)
            return pd.DataFrame(means.clip(0, 1) if self.predictor.classes else means, edges)
        counts = self.X[name].value_counts(dropna=False)[:MOST_TRIED]
        at = pd.Series(counts.index[(counts >= LEAST_LEVEL_ROWS) | (np.arange(len(counts)) < 2)], name=name)
        cells = as_table(at.to_frame()).coded(0)
        levels = [cells.levels[code] for code in cells.codes.tolist()]
        found = at_each(self.output, sampled(self.table, 250), list(self.X.columns).index(name), levels)
        means, rows = found.mean(1).cpu().numpy(), counts.to_numpy()[: len(at)]
        matter = rows * np.square(means - rows @ means / rows.sum()).sum(1)  # each one's share of the effect's variance
        kept = np.sort(np.argsort(-matter, kind="stable")[:MOST_LEVELS])
        return pd.DataFrame(means[kept], pd.Index(at, dtype=object)[kept])

    def _beside(self, name: str, edges: "pd.Series[Any]", twin: str) -> NDArray[np.float64]:
        """What a twin adds, at the values that it has where the column is at these edges: (k, outputs)."""
        its_edges = self._edges(twin)
        assert its_edges is not None
        pairs = as_table(self.X[[name, twin]].dropna().sort_values(name)).numbers().double().numpy()
        smooth = pd.Series(pairs[:, 1]).rolling(len(pairs) // 50 + 1, min_periods=1, center=True).median()
        values = np.interp(_numbers(edges).numpy(), pairs[:, 0], smooth)
        curve = self._local(twin, its_edges) - self.outputs.mean(0).cpu()
        return np.column_stack([np.interp(values, _numbers(its_edges).numpy(), output) for output in curve.T.numpy()])

    def _edges(self, name: str) -> "pd.Series[Any] | None":
        """Quantiles that occur, of a column of numbers or dates that has several."""
        column = self.X[name].dropna()
        if column.dtype.kind not in "iufM" or column.nunique() < 2:
            return None
        shares = [0.01, *np.linspace(0.05, 0.95, 13), 0.99]
        edges = column.quantile(shares, interpolation="nearest").drop_duplicates()
        return (edges if len(edges) > 1 else pd.Series([column.min(), column.max()])).rename(name)

    def _local(self, name: str, edges: "pd.Series[Any]") -> Tensor:
        return local_effects(self.output, self.table, list(self.X.columns).index(name), _numbers(edges), self.outputs)


def _numbers(column: "pd.Series[Any]") -> Tensor:
    """As the models see it, dates too."""
    return as_table(column.to_frame()).host_numbers(0).contiguous()
