"""Columns that give the target away."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.levels import Coded
from torchbayes.core.sampling import sample_rows
from torchbayes.core.settings import listing
from torchbayes.core.table import Column, Table

LEAST_CHECKED, MOST_ROWS, MOST_CELLS = 50, 5_000, 2_000_000
# The share of the target's changes from row to row that may remain once the rows are sorted by the column.
OF_CLASSES, OF_RANKS = 0.02, 0.002


def leaking_columns(table: Table, y: Table, groups: Tensor | None, *, of_classes: bool) -> list[str]:
    """Of each of any `groups` (n,), only the first row counts."""
    if groups is not None:
        firsts = torch.from_numpy(np.unique(groups.cpu().numpy(), return_index=True)[1])
        table, y = table.take(firsts), y.take(firsts)
    if table.rows < LEAST_CHECKED or table.width < 2:
        return []
    rows = sample_rows(table.rows, min(MOST_ROWS, MOST_CELLS // table.width))
    rows = rows[torch.from_numpy(np.random.default_rng(0).permutation(len(rows)))]  # so that ties tell nothing
    columns = list(map(table.take(rows).column, range(table.width)))
    _, codes, sizes = np.unique(_keys(y.take(rows).column(0)), return_inverse=True, return_counts=True)
    ranks = (sizes.cumsum() - sizes / 2)[codes]
    steps = np.diff(ranks[np.argsort(list(map(_keys, columns)), kind="stable")])  # (columns, rows - 1)
    if of_classes:
        by_chance = len(rows) * (1 - np.square(sizes / len(rows)).sum())
        levels = [len(column.levels) if isinstance(column, Coded) else 0 for column in columns]
        needed = np.minimum(np.maximum(levels, len(sizes)) - 1, by_chance / 4)
        gives_away = (by_chance > 10) & ((steps != 0).sum(1) <= needed + OF_CLASSES * by_chance)
    else:
        gives_away = np.square(steps).mean(1) < 2 * OF_RANKS * ranks.var()
    return np.array(table.names)[gives_away].tolist()


def leak_warnings(leaks: list[str], target: str) -> list[str]:
    warning = (
        f'{listing(leaks, 5)} alone gives "{target}" away almost exactly. If it is known only afterwards, or made from '
        "it, the answer is too good: leave it out."
    )
    return [warning] if leaks else []


def _keys(column: Column) -> NDArray[np.float64]:
    """To sort by. Labels come in the order of first sight, so that an identifier tells nothing."""
    if not isinstance(column, Coded):
        return column.detach().cpu().double().numpy()
    _, firsts, codes = np.unique(column.codes.cpu().numpy(), return_index=True, return_inverse=True)
    return firsts[codes].astype(float)
