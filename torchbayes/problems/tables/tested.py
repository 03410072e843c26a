"""The one pass that scores a model on a split, and keeps the test rows' predictions for the report."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.bounds import Z_95
from torchbayes.core.shuffle import shuffled
from torchbayes.core.validation import Validation
from torchbayes.data.split import TRAIN, Examples, Split
from torchbayes.problems.tables.prediction_columns import prediction_table, steps
from torchbayes.report.tables import LongCsv

MOST_KEPT = 4_000_000  # rows times outputs; of more, a random share
LEAST_CLEAR = 5  # test rows; the spread of fewer says nothing

Arrays = dict[str, NDArray[Any]]  # each with a first dimension for the rows


@dataclass(frozen=True)
class Tested:
    rows: Examples  # without their inputs
    arrays: Arrays
    total: int  # of the test rows, of which these may be a share

    @property
    def y(self) -> "pd.Series[Any]":
        return self.rows.y

    def mean(self, terms: NDArray[Any]) -> float:
        return float(np.average(terms, weights=self.rows.counts))

    def standard_error(self, terms: NDArray[Any]) -> float:
        """Of the terms' mean, as an estimate of the mean over fresh rows. Z_95 times it is a 95% margin."""
        counts = self.rows.counts
        return standard_error((terms - self.mean(terms)) * counts / counts.sum(), self.rows.validation(), self.total)

    def baseline_warning(self, losses: NDArray[Any], baselines: NDArray[Any]) -> str:
        """Empty if each row's loss is clearly below the baseline's on average."""
        gains = baselines - losses
        if self.mean(gains) <= 0.005 * self.mean(baselines):
            return "Warning: the model is no better than the baseline. "
        # The question is only about these rows, so how later ones may differ is left out.
        rows = replace(self, rows=replace(self.rows, times=None))
        if self.total < LEAST_CLEAR or self.mean(gains) < 1.64 * rows.standard_error(gains):
            return "Warning: on so few test rows the model is not clearly better than the baseline. "
        return ""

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
            own[part, "rows"] += len(rows) if rows.weights is None else rows.counts.sum()
            if part == TRAIN:
                scoring.add_training(rows, own)
                continue
            columns, arrays = scoring.add_test(rows, own)
            predictions.add(prediction_table(rows, columns))
            places = rows.y.index.get_level_values(-1)
            numbers = places.to_numpy() if places.dtype.kind == "i" else np.arange(len(places))
            chosen = shuffled(numbers, 2**48, seed=0) % one_in == 0
            kept.append(
                (replace(rows, X=rows.X.iloc[:, :0]).take(chosen), {k: own[chosen] for k, own in arrays.items()})
            )
    sums = Counter[Any]()
    for each in split.ranks.gather(own):
        sums.update(each)
    examples, outputs = zip(*chain.from_iterable(split.ranks.gather(kept)), strict=True)
    arrays = {name: np.concatenate([part[name] for part in outputs]) for name in outputs[0]}
    return sums, Tested(Examples.joined(examples), arrays, split.counts.test)


def standard_error(shares: NDArray[np.float64], validation: Validation, total: int) -> float:
    """From each row's share (n,) of the mean's deviation from itself. Rows that err together count as one."""
    from scipy.special import stdtrit

    sums = np.bincount(np.unique(validation.clusters(len(shares)), return_inverse=True)[1], shares)
    variance = np.square(sums).sum()
    if len(sums) < 2 or not variance:
        return 0.0
    # A variance that rests on a few large terms is itself uncertain (Satterthwaite).
    degrees = min(1 / np.square(np.square(sums) / variance).sum(), len(sums) - 1)
    variance *= len(sums) / (len(sums) - 1) * (len(shares) / total if validation.is_exchangeable else 1)
    return float(
        np.sqrt(validation.score_variance(variance, np.square(shares).sum())) * stdtrit(max(degrees, 2), 0.975) / Z_95
    )
