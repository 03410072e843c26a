"""How a classifier did on the test rows: the numbers that `fit`, `classify` and `boost` share."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.levels import ordered
from torchbayes.core.notes import tell
from torchbayes.data.split import TEST, TRAIN, Examples, Split
from torchbayes.problems.tables import measures
from torchbayes.problems.tables.decision import Decision
from torchbayes.problems.tables.extrapolation import Extrapolation
from torchbayes.problems.tables.prediction_columns import MOST_SPELLED_OUT, label_columns
from torchbayes.problems.tables.predictors import MODEL, Predictor
from torchbayes.problems.tables.tested import Arrays, Tested, score_rows
from torchbayes.report.tables import LongCsv

MOST_MEASURED = 20  # classes; the commonest
CALIBRATION_BINS = 10
# One row that the model holds impossible would make the log loss infinite.
LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Assessment:
    numbers: dict[str, Any]
    known: list[Any]  # the model's classes
    decision: Decision
    confusion: pd.DataFrame  # of the commonest classes; rows are the true ones
    shares: NDArray[np.float64]  # of the known classes in training
    tested: Tested
    truth: NDArray[np.intp]  # of the tested rows, as positions among the known classes, or -1

    def losses(self, chances: NDArray[np.float64]) -> NDArray[np.float64]:
        """Of each tested row, from probabilities (n, classes) or (classes,)."""
        return _losses(np.broadcast_to(chances, (len(self.truth), len(self.known))), self.truth)

    def are_wrong(self, name: str = MODEL) -> NDArray[np.bool_]:
        return self.decision.answers(self.known, self.tested.arrays[name]) != self.truth

    def warning(self) -> str:
        return self.tested.baseline_warning(self.losses(self.tested.arrays[MODEL]), self.losses(self.shares))


@dataclass
class ClassScoring:
    predictor: Predictor
    decision: Decision
    extrapolation: Extrapolation
    on_training: bool  # whether the training rows are predicted too

    def __post_init__(self) -> None:
        self.known = self.predictor.model.classes.tolist()
        self.outputs = len(self.known)

    def add_training(self, rows: Examples, sums: Counter[Any]) -> None:
        sums.update({("trained", label): size for label, size in _sizes(rows, rows.y.array).items()})
        if self.on_training:
            guess = self.decision.answers(self.known, self.predictor.probabilities(rows.inputs)[MODEL])
            sums[TRAIN, "right"] += (self._truth(rows) == guess) @ rows.counts

    def add_test(self, rows: Examples, sums: Counter[Any]) -> tuple[dict[str, Any], Arrays]:
        with self.extrapolation.counted(self.predictor, rows.X):
            arrays = self.predictor.probabilities(rows.inputs)
        guess = self.decision.answers(self.known, arrays[MODEL])
        sizes = _sizes(rows, [rows.y.array, guess])
        sums.update({("answers", pair): size for pair, size in sizes.items()})
        sums[TEST, "log loss"] += np.dot(_losses(arrays[MODEL], self._truth(rows)), rows.counts)
        return label_columns(pd.Index(self.known), arrays[MODEL], guess), arrays

    def _truth(self, rows: Examples) -> NDArray[np.intp]:
        codes, labels = rows.y.factorize()
        return pd.Index(self.known).get_indexer(labels)[codes]


def assess(scoring: ClassScoring, split: Split, predictions: LongCsv) -> Assessment:
    known, decision = scoring.known, scoring.decision
    sums, tested = score_rows(scoring, split, predictions)
    answers = [(*pair, size) for (name, pair), size in sums.items() if name == "answers"]
    actual, guesses, cell_sizes = (list(side) for side in zip(*answers, strict=True))
    classes = pd.Index([*known, *ordered(set(actual) - set(known))])
    rows = sums[TEST, "rows"]
    cells = pd.DataFrame({"true": classes.get_indexer(pd.Index(actual)), "said": guesses, "n": cell_sizes})
    right = cells[cells.true == cells.said]
    hits, said, sizes = (
        np.bincount(part[side], part.n, len(classes))
        for part, side in ((right, "true"), (cells, "said"), (cells, "true"))
    )

    def confusion(among: Any) -> pd.DataFrame:
        some = cells[cells.true.isin(among) & cells.said.isin(among)].set_index(["true", "said"]).n
        return some.unstack(fill_value=0).reindex(index=among, columns=among, fill_value=0)

    shares = np.array([sums["trained", label] for label in classes]) / sums[TRAIN, "rows"]
    numbers = split.numbers() | {
        "test_accuracy": hits.sum() / rows,
        "majority_accuracy": sizes[shares.argmax()] / rows,
        "test_log_loss": sums[TEST, "log loss"] / rows,
        "baseline_log_loss": -np.log(shares.clip(LEAST_PROBABILITY)) @ sizes / rows,
        **({"train_accuracy": sums[TRAIN, "right"] / sums[TRAIN, "rows"]} if scoring.on_training else {}),
        "classes": classes.tolist(),
        "confusion_matrix": confusion(range(len(classes))).to_numpy() if len(classes) <= MOST_SPELLED_OUT else None,
        "by_class": {
            label: {"rows": round(size), "precision": hit / n if n else None, "recall": hit / size if size else None}
            for label, hit, n, size in zip(classes, hits, said, sizes, strict=True)
        },
    }
    commonest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_MEASURED])
    drawn = confusion(commonest).set_axis(classes[commonest]).set_axis(classes[commonest], axis=1)
    truth = pd.Index(known).get_indexer(pd.Index(tested.y))
    found = Assessment(numbers, known, decision, drawn, shares[: len(known)], tested, truth)
    numbers |= _of_probabilities(found, commonest[commonest < len(known)].tolist())
    return found


def _sizes(rows: Examples, by: Any) -> "pd.Series[Any]":
    return rows.y.groupby(by, sort=False).size() if rows.weights is None else rows.weights.groupby(by, sort=False).sum()


def _losses(chances: NDArray[np.float64], truth: NDArray[np.intp]) -> NDArray[np.float64]:
    return -np.log(np.where(truth < 0, 0, chances[np.arange(len(truth)), truth]).clip(LEAST_PROBABILITY))


def _of_probabilities(found: Assessment, measured: list[int]) -> dict[str, Any]:
    chances = found.tested.arrays[MODEL]
    truth = found.truth
    known = found.known
    positive = known.index(found.decision.positive)
    sides = {known[own]: (chances[:, own], truth == own) for own in dict.fromkeys([positive, *measured])}
    aucs = {label: measures.auc(*side) for label, side in sides.items()}
    calibrations = {label: measures.calibration(*side) for label, side in sides.items()}
    firsts = found.tested.rows.firsts
    for label, (given, came_true) in sides.items():
        if claim := measures.worst_claim(measures.calibration(given[firsts], came_true[firsts])):
            tell(
                f'The probabilities do not come true: of the test rows given {claim[0]:.0%} for "{label}", '
                f"{claim[1]:.0%} were that."
            )
            break
    # In groups of equally many rows, from the least sure to the surest.
    claimed, right = chances.max(1), truth == chances.argmax(1)
    groups = np.array_split(claimed.argsort(kind="stable"), min(CALIBRATION_BINS, len(claimed) // 10 + 1))
    defined = [value for value in aucs.values() if value is not None]
    return {
        "standard_errors": {
            "test_accuracy": found.tested.standard_error(found.are_wrong() * 1.0),
            "test_log_loss": found.tested.standard_error(found.losses(chances)),
        },
        "test_auc": np.mean(defined) if defined else None,
        "auc_by_class": aucs,
        "positive": found.decision.positive,
        "threshold": found.decision.threshold,
        "by_threshold": measures.by_threshold(*sides[known[positive]], found.decision.threshold),
        "lift": measures.lift(*sides[known[positive]]),
        "calibration": {"claimed": [claimed[g].mean() for g in groups], "right": [right[g].mean() for g in groups]},
        "calibration_by_class": calibrations,
    }
