"""The test rows' predictions, kept from the one pass that makes them for the measures that need them together."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.shuffle import shuffled
from torchbayes.data.split import Examples, Split

MOST_KEPT = 4_000_000  # rows times outputs; of more, a random share
LEAST_CLEAR = 5  # test rows; the spread of fewer says nothing

Arrays = dict[str, NDArray[Any]]  # each with a first dimension for the rows


@dataclass(frozen=True)
class Tested:
    y: "pd.Series[Any]"
    arrays: Arrays

    def among(self, rows: Examples) -> tuple[pd.DataFrame, NDArray[np.intp]]:
        """The inputs of those of these rows that were kept, and their positions here."""
        positions = self.y.index.get_indexer(rows.y.index)
        return rows.X[positions >= 0], positions[positions >= 0]


class Keeper:
    def __init__(self, split: Split, outputs: int) -> None:
        self._ranks = split.ranks
        self._one_in = split.counts.test * outputs // MOST_KEPT + 1
        self._parts: list[Tested] = []

    def add(self, rows: Examples, arrays: Arrays) -> None:
        places = rows.y.index.get_level_values(-1)
        numbers = places.to_numpy() if places.dtype.kind == "i" else np.arange(len(places))
        kept = shuffled(numbers, 2**48, seed=0) % self._one_in == 0
        self._parts.append(Tested(rows.y[kept], {name: values[kept] for name, values in arrays.items()}))

    def collect(self) -> Tested:
        parts = list(chain.from_iterable(self._ranks.gather(self._parts)))
        arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
        return Tested(pd.concat([part.y for part in parts]), arrays)


def standard_error(terms: NDArray[Any], rows: int) -> float:
    """Of the mean of so many terms like these."""
    return float(np.std(terms) / max(rows - 1, 1) ** 0.5)


def verdict(losses: NDArray[Any], baselines: NDArray[Any], rows: int) -> str:
    """A warning, unless each row's loss is clearly below the baseline's on average."""
    gains = baselines - losses
    if gains.mean() <= 0.005 * baselines.mean():
        return "Warning: the model is no better than the baseline. "
    if rows < LEAST_CLEAR or gains.mean() < 1.64 * standard_error(gains, rows):
        return "Warning: on so few test rows the model is not clearly better than the baseline. "
    return ""
