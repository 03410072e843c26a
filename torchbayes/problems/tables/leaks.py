"""Columns that give the target away."""

import numpy as np
import pandas as pd

from torchbayes.core.notes import tell
from torchbayes.core.settings import listing
from torchbayes.data.split import Examples

LEAST_CHECKED, MOST_ROWS, MOST_CELLS = 50, 5_000, 2_000_000
# The share of the target's changes from row to row that may remain once the rows are sorted by the column.
OF_CLASSES, OF_RANKS = 0.02, 0.002


def warn_of_leaks(train: Examples, *, of_classes: bool) -> None:
    if len(train) < LEAST_CHECKED or train.X.shape[1] < 2:
        return
    order = np.random.default_rng(0).permutation(len(train))
    rows = train.take(order[: min(MOST_ROWS, MOST_CELLS // train.X.shape[1])])
    of_classes = of_classes or rows.y.dtype.kind not in "iuf"
    targets = rows.y.factorize()[0] if of_classes else rows.y.rank().to_numpy()
    # Codes in order of first sight, of rows in random order: so ties and identifiers tell nothing.
    keys = pd.DataFrame(
        {name: own if own.dtype.kind in "iufM" else own.factorize()[0] for name, own in rows.X.items()}, rows.X.index
    )
    in_order = targets[keys.rank(method="first", na_option="bottom").to_numpy().argsort(0)]
    steps = np.diff(in_order, axis=0)
    sizes = np.unique(targets, return_counts=True)[1]
    levels = np.where([kind.kind in "iufM" for kind in rows.X.dtypes], 0, keys.nunique())
    if of_classes:
        by_chance = len(rows) * (1 - np.square(sizes / len(rows)).sum())
        needed = np.minimum(np.maximum(levels, len(sizes)) - 1, by_chance / 4)
        gives_away = (by_chance > 10) & ((steps != 0).sum(0) <= needed + OF_CLASSES * by_chance)
    else:
        gives_away = np.square(steps).mean(0) < 2 * OF_RANKS * targets.var()
    if names := rows.X.columns[gives_away].tolist():
        tell(
            f'{listing(names, 5)} alone gives "{rows.y.name}" away almost exactly. If it is known only afterwards, or '
            f"made from it, the scores are too good: leave it out with data.ignore=[{names[0]}]."
        )
