"""How often a model's answers are right, and what its probabilities are worth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from numpy.typing import NDArray

from torchbayes.core.levels import ordered, positions
from torchbayes.core.notes import tell
from torchbayes.data.split import Examples
from torchbayes.evaluation.decision import Decision, usual_positive
from torchbayes.evaluation.predictors import MODEL, TablePredictor
from torchbayes.evaluation.scoring import BASELINE, Arrays, Scored, Verdict

MOST_SPELLED_OUT = 1_000  # classes that each get a column of predictions.csv, and a row of the confusion matrix
MOST_MEASURED = 20  # classes; the commonest
LEAST_PROBABILITY = 1e-15  # or one row that the model holds impossible would make the log loss infinite
THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

Chances = NDArray[np.float64]
Flags = NDArray[np.bool_]


class ClassificationTask:
    def __init__(self, predictor: TablePredictor, decision: Decision) -> None:
        self.predictor, self.decision, self.known = predictor, decision, predictor.classes
        self.width = len(self.known)

    def outputs(self, X: Any, y: "pd.Series[Any]") -> Arrays:
        if y.empty:
            return {MODEL: np.empty((0, self.width))}
        return {name: chances.cpu().numpy() for name, chances in self.predictor.outputs(X).items()}

    def columns(self, outputs: Arrays, *, in_full: bool = True) -> dict[str, Any]:
        """The answer, and each class's probability; of very many, only the answer's."""
        chances, answers = outputs[MODEL], self._answers(outputs[MODEL])
        predicted = {"predicted": pd.array(self.known).take(answers)}
        if not in_full or self.width > MOST_SPELLED_OUT:
            return predicted | {"probability": chances[np.arange(len(answers)), answers]}
        return predicted | {f"P({label})": chance for label, chance in zip(self.known, chances.T, strict=True)}

    def sums(self, rows: Examples, outputs: Arrays) -> pd.DataFrame:
        """The weight and the log loss of each pair of a label and an answer."""
        counts = np.ones(len(rows), int) if rows.weights is None else rows.counts
        losses = _losses(outputs[MODEL], _positions(rows.y, self.known)) * counts
        pairs = {"actual": rows.y.array, "said": self._answers(outputs[MODEL]), "rows": counts, "loss": losses}
        return pd.DataFrame(pairs).groupby(["actual", "said"], sort=False, as_index=False).sum()

    def verdict(self, sums: pd.DataFrame, scored: Scored, memory: Mapping[str, Any]) -> Verdict:
        classes, total = [*self.known, *ordered(set(sums.actual) - set(self.known))], sums.rows.sum()
        cells = sums.rows.to_numpy(), (_positions(sums.actual, classes), sums.said)
        confusion = scipy.sparse.csr_array(cells, shape=(len(classes), len(classes)))
        hits, said, sizes = confusion.diagonal(), confusion.sum(0), confusion.sum(1)
        trained = np.array(memory.get("target_sums", sizes[: self.width] + LEAST_PROBABILITY))
        shares, truth = trained / trained.sum(), _positions(scored.rows.y, self.known)
        outputs = scored.outputs | {BASELINE: np.broadcast_to(shares, (len(truth), self.width))}
        row_losses = {name: _losses(chances, truth) for name, chances in outputs.items()}
        wrong = {name: (self._answers(chances) != truth) * 1.0 for name, chances in scored.outputs.items()}
        wrong[BASELINE] = (truth != shares.argmax()) * 1.0
        losses = {
            name: (scored.mean(values), scored.standard_error(values), 1 - scored.mean(wrong[name]))
            for name, values in row_losses.items()
        }
        positive = self.decision.positive
        positive = usual_positive(dict(zip(self.known, shares, strict=True))) if positive is None else positive
        commonest = np.sort(np.argsort(-sizes[: self.width], kind="stable")[:MOST_MEASURED])
        surprises = -np.log(np.pad(shares, (0, len(classes) - self.width)).clip(LEAST_PROBABILITY))
        scores = {
            "accuracy": hits.sum() / total,
            "majority_accuracy": sizes[shares.argmax()] / total,
            "log_loss": sums.loss.sum() / total,
            "baseline_log_loss": surprises @ sizes / total,
            "standard_errors": {"accuracy": scored.standard_error(wrong[MODEL]), "log_loss": losses[MODEL][1]},
            "classes": classes,
            "baseline_shares": shares.tolist(),
            "confusion_matrix": confusion.toarray() if len(classes) <= MOST_SPELLED_OUT else None,
            "by_class": {
                label: {"rows": round(size), "precision": _share(hit, answers), "recall": _share(hit, size)}
                for label, hit, answers, size in zip(classes, hits, said, sizes, strict=True)
            },
            "positive": positive,
            "threshold": self.decision.threshold,
            **self._of_probabilities(scored, truth, [self.known.index(positive), *commonest]),
        }
        scores = {name: value.item() if isinstance(value, np.floating) else value for name, value in scores.items()}
        sureness = self.columns(outputs, in_full=False)["probability"]
        caution = scored.caution(row_losses[MODEL], row_losses[BASELINE])
        return Verdict(scores, losses, caution, wrong[MODEL], wrong[MODEL] * sureness)

    def _answers(self, chances: Chances) -> NDArray[np.intp]:
        return self.decision.answers(self.known, chances)

    def _of_probabilities(self, scored: Scored, truth: NDArray[np.intp], measured: list[int]) -> dict[str, Any]:
        """The first of the `measured` classes is the one that is looked for."""
        chances, firsts = scored.outputs[MODEL], scored.rows.firsts
        sides = {self.known[index]: (chances[:, index], truth == index) for index in measured}
        claims = ((label, _worst_claim(given[firsts], came[firsts])) for label, (given, came) in sides.items())
        if doubts := [(label, *claim) for label, claim in claims if claim]:
            label, given, came = doubts[0]
            rows = f'the test rows given {given:.0%} for "{label}"'
            tell(f"The probabilities do not come true: of {rows}, {came:.0%} were that.")
        aucs = {label: auc(*side) for label, side in sides.items()}
        defined = [area for area in aucs.values() if area is not None]
        # In groups of equally many rows, from the least sure to the surest.
        claimed, right = chances.max(1), truth == chances.argmax(1)
        groups = np.array_split(claimed.argsort(kind="stable"), min(10, len(claimed) // 10 + 1))
        return {
            "auc": _share(sum(defined), len(defined)),
            "auc_by_class": aucs,
            "by_threshold": by_threshold(*sides[self.known[measured[0]]], self.decision.threshold),
            "lift": lift(*sides[self.known[measured[0]]]),
            "calibration": {"claimed": [claimed[g].mean() for g in groups], "right": [right[g].mean() for g in groups]},
            "calibration_by_class": {label: calibration(*side) for label, side in sides.items()},
        }


def auc(chances: Chances, is_class: Flags) -> float | None:
    """How often a row of the class is ranked above one that is not, with ties halved."""
    inside, ranks = int(is_class.sum()), pd.Series(_tied(chances)).rank().to_numpy()
    return _share(ranks[is_class].sum() - inside * (inside + 1) / 2, inside * (len(ranks) - inside))


def by_threshold(chances: Chances, is_class: Flags, chosen: float | None) -> list[dict[str, Any]]:
    thresholds = sorted({*THRESHOLDS, chosen or THRESHOLDS[0]})
    flagged = chances >= np.array(thresholds)[:, None]
    return [
        {
            "threshold": threshold,
            "flagged": _share(said, len(chances)),
            "precision": _share(hits, said),
            "recall": _share(hits, is_class.sum()),
        }
        for threshold, said, hits in zip(thresholds, flagged.sum(1), (flagged & is_class).sum(1), strict=True)
    ]


def lift(chances: Chances, is_class: Flags) -> list[dict[str, Any]]:
    """Among the rows ranked highest. Rows that tie share their hits, so that the file's order counts for nothing."""
    chances = _tied(chances)
    hits = pd.Series(is_class).groupby(chances).transform("mean").to_numpy()[np.argsort(-chances)].cumsum().tolist()
    sizes = {top: max(round(top * len(hits)), 1) for top in (0.01, 0.05, 0.1, 0.2, 0.5) if is_class.any()}
    return [
        {
            "top": top,
            "precision": hits[size - 1] / size,
            "recall": hits[size - 1] / hits[-1],
            "lift": hits[size - 1] / size / (hits[-1] / len(hits)),
        }
        for top, size in sizes.items()
    ]


def calibration(chances: Chances, is_class: Flags) -> dict[str, list[float]]:
    """For each range of probabilities that has rows: their mean, the share that was of the class, and the rows."""
    ranges = np.searchsorted((0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95), chances)
    rows = np.bincount(ranges)
    claimed, observed = (np.bincount(ranges, values)[rows > 0] / rows[rows > 0] for values in (chances, is_class))
    return {"claimed": claimed.tolist(), "observed": observed.tolist(), "rows": rows[rows > 0].tolist()}


def _worst_claim(chances: Chances, is_class: Flags) -> tuple[float, float] | None:
    """The probability claimed and the share observed, where they differ by much, and by more than chance would."""
    claimed, observed, rows = map(np.array, calibration(chances, is_class).values())
    gaps, middle = np.abs(claimed - observed), (claimed + observed) / 2
    gaps *= gaps > np.maximum(0.1, 4 * np.sqrt(middle * (1 - middle) / rows))
    return (claimed[gaps.argmax()], observed[gaps.argmax()]) if gaps.any() else None


def _tied(chances: Chances) -> Chances:
    """Equal if they differ only by rounding, which changes with the chunks and the ranks."""
    mantissas, exponents = np.frexp(chances)
    return np.ldexp(mantissas.round(10), exponents)


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _positions(labels: "pd.Series[Any]", classes: list[Any]) -> NDArray[np.intp]:
    """-1 for a label that is none of them."""
    codes, distinct = labels.factorize()
    return positions(list(distinct), classes, torch.device("cpu")).numpy()[codes]


def _losses(chances: Chances, truth: NDArray[np.intp]) -> NDArray[np.float64]:
    return -np.log(np.where(truth < 0, 0, chances[np.arange(len(truth)), truth]).clip(LEAST_PROBABILITY))
