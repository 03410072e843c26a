"""Asking a model about some rows, with one column changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.attribution import Output, importances, level_effects, local_effects
from torchbayes.core.conversion import as_table
from torchbayes.core.sampling import sampled

QUANTILES = np.r_[0.01, np.linspace(0.05, 0.95, 13), 0.99]
MOST_LEVELS, LEAST_LEVEL_ROWS, LEVEL_ROWS = 12, 5, 250
MOST_PROBED, GROUPS, KEPT_GROUPS = 100, 31, 10
ALIKE = 0.975  # a rank correlation


class Probe:
    def __init__(self, output: Output, X: pd.DataFrame) -> None:
        self.output, self.X, self.table = output, X, as_table(X)
        self.outputs = output(self.table)

    def importances(self) -> "pd.Series[float]":
        """How far each column moves the output. Very many are first narrowed down, by shuffling whole groups."""
        left = np.arange(self.X.shape[1])
        while len(left) > MOST_PROBED:
            groups = [left[first::GROUPS].tolist() for first in range(GROUPS)]
            strongest = importances(self.output, self.table, groups).argsort()[-KEPT_GROUPS:]
            left = np.sort(np.concatenate([groups[own] for own in strongest]))
        return pd.Series(importances(self.output, self.table, left[:, None].tolist()).tolist(), self.X.columns[left])

    def twins(self, ranked: Sequence[str]) -> dict[str, list[str]]:
        """Each column that follows no earlier one, with the later ones that rise or fall with it almost exactly."""
        numbers = [name for name in ranked if self._edges(name) is not None]
        alike = self.X[numbers].rank().corr(min_periods=len(self.X) // 2).abs() >= ALIKE
        found: dict[str, list[str]] = {}
        for name in ranked:
            if first := [own for own in found if {name, own} <= set(numbers) and alike.loc[name, own]]:
                found[first[0]].append(name)
            else:
                found[name] = []
        return found

    def means(self, name: str, twins: Sequence[str]) -> tuple["pd.Series[Any]", NDArray[np.float64]]:
        """Some of a column's values (k,), and the output at each (k, outputs). Its twins move with it."""
        if (edges := self._edges(name)) is not None:
            return edges, self._local(name, edges).numpy() + sum(self._beside(name, edges, twin) for twin in twins)
        counts = self.X[name].value_counts(dropna=False)[:MOST_LEVELS]
        at = pd.Series(counts.index[(counts >= LEAST_LEVEL_ROWS) | (np.arange(len(counts)) < 2)], name=name)
        cells = as_table(at.to_frame()).coded(0)
        some = sampled(self.table, LEVEL_ROWS)
        levels = [cells.levels[code] for code in cells.codes.tolist()]
        means = level_effects(self.output, some, list(self.X.columns).index(name), levels)
        return at.astype(object), means.cpu().numpy()

    def _beside(self, name: str, edges: "pd.Series[Any]", twin: str) -> NDArray[np.float64]:
        """What a twin adds, at the values that it has where the column is at these edges: (k, outputs)."""
        own = self._edges(twin)
        assert own is not None
        pairs = as_table(self.X[[name, twin]].dropna().sort_values(name)).numbers().double().numpy()
        smooth = pd.Series(pairs[:, 1]).rolling(len(pairs) // 50 + 1, min_periods=1, center=True).median()
        values = np.interp(_numbers(edges).numpy(), pairs[:, 0], smooth)
        curve = self._local(twin, own) - self.outputs.mean(0).cpu()
        return np.column_stack([np.interp(values, _numbers(own).numpy(), output) for output in curve.T.numpy()])

    def _edges(self, name: str) -> "pd.Series[Any] | None":
        """Quantiles that occur, of a column of numbers or dates that has several."""
        column = self.X[name].dropna()
        if column.dtype.kind not in "iufM" or column.nunique() < 2:
            return None
        edges = column.quantile(QUANTILES.tolist(), interpolation="nearest").drop_duplicates()
        return (edges if len(edges) > 1 else pd.Series([column.min(), column.max()])).rename(name)

    def _local(self, name: str, edges: "pd.Series[Any]") -> Tensor:
        return local_effects(self.output, self.table, list(self.X.columns).index(name), _numbers(edges), self.outputs)


def _numbers(column: "pd.Series[Any]") -> Tensor:
    """As the models see it, dates too."""
    return as_table(column.to_frame()).host_numbers(0).contiguous()
