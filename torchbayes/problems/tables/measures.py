"""What one class's probabilities (n,) are worth, against whether each row is of that class (n,)."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
TOPS = (0.01, 0.05, 0.1, 0.2, 0.5)
CALIBRATION_EDGES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)

Chances = NDArray[np.float64]
Flags = NDArray[np.bool_]
Rows = list[dict[str, Any]]


def auc(chances: Chances, is_class: Flags) -> float | None:
    """How often a row of the class is ranked above one that is not, with ties halved."""
    inside = int(is_class.sum())
    outside = int((~is_class).sum())
    ranks = pd.Series(_tied(chances)).rank().to_numpy()
    return (ranks[is_class].sum() - inside * (inside + 1) / 2) / (inside * outside) if inside and outside else None


def by_threshold(chances: Chances, is_class: Flags, chosen: float | None) -> Rows:
    thresholds = sorted({*THRESHOLDS, chosen or THRESHOLDS[0]})
    flagged = chances >= np.array(thresholds)[:, None]
    return [
        {
            "threshold": threshold,
            "flagged": said / len(chances),
            "precision": hits / said if said else None,
            "recall": hits / is_class.sum() if is_class.any() else None,
        }
        for threshold, said, hits in zip(thresholds, flagged.sum(1), (flagged & is_class).sum(1), strict=True)
    ]


def lift(chances: Chances, is_class: Flags) -> Rows:
    """Among the rows ranked highest. Rows that tie share their hits, so that the file's order counts for nothing."""
    if not is_class.any():
        return []
    chances = _tied(chances)
    hits = pd.Series(is_class).groupby(chances).transform("mean").to_numpy()[np.argsort(-chances)].cumsum()
    sizes = {top: max(round(top * len(hits)), 1) for top in TOPS}
    return [
        {
            "top": top,
            "precision": hits[size - 1] / size,
            "recall": hits[size - 1] / hits[-1],
            "lift": hits[size - 1] / size / is_class.mean(),
        }
        for top, size in sizes.items()
    ]


def calibration(chances: Chances, is_class: Flags) -> dict[str, list[float]]:
    """For each range of probabilities that has rows: their mean, the share that was of the class, and the rows."""
    ranges = np.searchsorted(CALIBRATION_EDGES, chances)
    rows = np.bincount(ranges)
    claimed, observed = (np.bincount(ranges, values)[rows > 0] / rows[rows > 0] for values in (chances, is_class))
    return {"claimed": claimed.tolist(), "observed": observed.tolist(), "rows": rows[rows > 0].tolist()}


def worst_claim(found: dict[str, list[float]]) -> tuple[float, float] | None:
    """The probability claimed and the share observed, where they differ by much, and by more than chance would."""
    claimed, observed, rows = (np.array(found[key]) for key in ("claimed", "observed", "rows"))
    gaps = np.abs(claimed - observed)
    middle = (claimed + observed) / 2
    gaps = gaps * (gaps > np.maximum(0.1, 4 * np.sqrt(middle * (1 - middle) / rows)))
    return (claimed[gaps.argmax()], observed[gaps.argmax()]) if gaps.any() else None


def _tied(chances: Chances) -> Chances:
    """Equal if they differ only by rounding, which changes with the chunks and the ranks."""
    mantissas, exponents = np.frexp(chances)
    return np.ldexp(mantissas.round(10), exponents)
