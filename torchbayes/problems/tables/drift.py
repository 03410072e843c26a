"""Columns of a new file that no longer look as they did in training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.bins import MOST_BINS, binned, bins_for
from torchbayes.core.conversion import as_regressors, as_table
from torchbayes.core.roles import roles_of
from torchbayes.core.sampling import sampled
from torchbayes.core.settings import listing
from torchbayes.data.split import Examples

BINS, MOST_ROWS, MOST_COLUMNS = 8, 10_000, 2_000
# The share of the rows that would have to move to another bin, beyond what chance gives, for a column to be named.
LARGE = 0.25


def profile_memory(rows: Examples) -> dict[str, Any]:
    """Each column's bins, and their shares of the rows. Times move on by nature, and identifiers are private."""
    X = rows.X if rows.times is None else rows.X.drop(columns=[rows.times.name], errors="ignore")
    if not 0 < X.shape[1] <= MOST_COLUMNS:
        return {}
    table, profiles = sampled(as_regressors(X), MOST_ROWS), {}
    for column, role in enumerate(roles_of(table)):
        if not (column in table.dates or role.is_free_text or role.is_identifier):
            bins = bins_for(table, column, BINS)
            counts = binned(table, bins).bincount(minlength=MOST_BINS)
            profiles[X.columns[column]] = {"edges": bins["edges"], "levels": bins["levels"], "counts": counts.tolist()}
    return {"profiles": profiles}


def bin_counts(X: pd.DataFrame, memory: Mapping[str, Any]) -> dict[str, NDArray[np.int64]]:
    """Of new rows, for the columns that have a profile."""
    profiles, table = memory.get("profiles", {}), as_table(X)
    return {
        name: binned(table, profiles[name] | {"column": column}).bincount(minlength=MOST_BINS).numpy()
        for column, name in enumerate(map(str, X.columns))
        if name in profiles
    }


def drift_notes(counts: Mapping[str, NDArray[np.int64]], memory: Mapping[str, Any]) -> list[str]:
    moved = {}
    for name, new in counts.items():
        old = np.array(memory["profiles"][name]["counts"])
        distance = np.abs(new / new.sum() - old / old.sum()).sum() / 2
        if distance > LARGE + np.sqrt((old > 0).sum() * (1 / new.sum() + 1 / old.sum())) / 2:
            moved[name] = distance
    if not moved:
        return []
    names = listing(sorted(moved, key=lambda name: -moved[name]), 5)
    return [
        f"The values of {names} have drifted far from those of training. Check their units, and how they were made."
    ]
