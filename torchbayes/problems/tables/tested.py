"""The one pass that scores a model on a split, and keeps the test rows' predictions for the report."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.shuffle import shuffled
from torchbayes.data.split import TRAIN, Examples, Split
from torchbayes.problems.tables.prediction_columns import prediction_table, steps
from torchbayes.report.tables import LongCsv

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


class Scoring(Protocol):
    """Of classes or of a number. Each method adds its terms to `sums`, which add up over chunks and ranks."""

    outputs: int  # numbers for each row

    def add_training(self, rows: Examples, sums: Counter[Any]) -> None: ...

    def add_test(self, rows: Examples, sums: Counter[Any]) -> tuple[dict[str, Any], Arrays]:
        """Returns the columns of predictions.csv, and the arrays to keep."""


def score_rows(scoring: Scoring, split: Split, predictions: LongCsv) -> tuple[Counter[Any], Tested]:
    own, kept = Counter[Any](), []
    one_in = split.counts.test * scoring.outputs // MOST_KEPT + 1
    for part, chunk in split.parts("Testing"):
        for rows in map(chunk.take, steps(len(chunk), scoring.outputs)):
            if part == TRAIN:
                scoring.add_training(rows, own)
                continue
            columns, arrays = scoring.add_test(rows, own)
            predictions.add(prediction_table(rows, columns))
            places = rows.y.index.get_level_values(-1)
            numbers = places.to_numpy() if places.dtype.kind == "i" else np.arange(len(places))
            chosen = shuffled(numbers, 2**48, seed=0) % one_in == 0
            kept.append(Tested(rows.y[chosen], {name: values[chosen] for name, values in arrays.items()}))
    sums = Counter[Any]()
    for each in split.ranks.gather(own):
        sums.update(each)
    parts = list(chain.from_iterable(split.ranks.gather(kept)))
    arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
    return sums, Tested(pd.concat([part.y for part in parts]), arrays)


def standard_error(terms: NDArray[Any], rows: int) -> float:
    """Of the mean of so many terms like these."""
    return float(np.std(terms) / max(rows - 1, 1) ** 0.5)


def baseline_warning(losses: NDArray[Any], baselines: NDArray[Any], rows: int) -> str:
    """Empty if each row's loss is clearly below the baseline's on average."""
    gains = baselines - losses
    if gains.mean() <= 0.005 * baselines.mean():
        return "Warning: the model is no better than the baseline. "
    if rows < LEAST_CLEAR or gains.mean() < 1.64 * standard_error(gains, rows):
        return "Warning: on so few test rows the model is not clearly better than the baseline. "
    return ""
