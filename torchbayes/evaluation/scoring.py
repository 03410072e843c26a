"""What the scores of classes and of a number share: the rows that are kept, their margins, and the interface."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from torchbayes.core.bounds import Z_95
from torchbayes.data.split import Examples

RANGES, FEW_VALUES, LEAST_ROWS, MOST_SPOTS = 5, 8, 10, 5
CLEAR, WORSE = 4.0, 1.25  # standard errors, and times the usual miss

LEAST_CLEAR = 5  # rows; the spread of fewer says nothing
BASELINE = "baseline"  # which ignores the columns

Arrays = dict[str, NDArray[Any]]  # each with a first dimension for the rows


def cell_text(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, pd.Timestamp):
        value = value.tz_localize(None)
        return str(value.date() if value == value.normalize() else value.floor("s"))
    if np.asarray(value).dtype.kind not in "iuf":
        return str(value)[:60]
    if value % 1 == 0 and abs(value) < 1e15:
        return f"{int(value):,}" if abs(value) >= 10_000 else str(int(value))  # a year has no comma
    return f"{value:,.1f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def weak_spots(X: pd.DataFrame, misses: NDArray[np.float64], columns: Iterable[str]) -> pd.DataFrame:
    """For each column, its worst level or range, if that is clearly worse than all rows (n,) are."""
    spots = []
    for name in columns if len(X) else ():
        is_ranged = X[name].dtype.kind in "iufM" and X[name].nunique() > FEW_VALUES
        keys = np.ceil(X[name].rank(pct=True) * RANGES) if is_ranged else X[name]
        codes = pd.Series(keys).factorize(use_na_sentinel=False)[0]
        sizes = np.bincount(codes)
        means = np.bincount(codes, misses) / sizes
        is_clear = (sizes >= LEAST_ROWS) & ((means - misses.mean()) * sizes**0.5 > CLEAR * misses.std())
        if means[worst := (means * is_clear).argmax()] * is_clear[worst] > WORSE * misses.mean():
            cells = X[name][codes == worst]
            ends = map(cell_text, (cells.min(), cells.max()) if is_ranged else cells[:1])
            spots.append((name, " to ".join(dict.fromkeys(ends)), sizes[worst], means[worst]))
    return pd.DataFrame(
        sorted(spots, key=lambda spot: -spot[-1])[:MOST_SPOTS], columns=["column", "where", "rows", "miss"]
    )


@dataclass(frozen=True)
class Scored:
    rows: Examples  # without their inputs
    outputs: Arrays
    total: int  # of the rows that were scored, of which these may be a random share

    def mean(self, terms: NDArray[Any]) -> float:
        return float(np.average(terms, weights=self.rows.counts))

    def standard_error(self, terms: NDArray[Any]) -> float:
        """Of the terms' mean, for fresh rows. Z_95 times it is a 95% margin. Rows that err together count as one."""
        validation, counts = self.rows.validation(), self.rows.counts
        shares = (terms - self.mean(terms)) * counts / counts.sum()
        sums = np.bincount(np.unique(validation.clusters(len(shares)), return_inverse=True)[1], shares)
        if len(sums) < 2 or not (variance := np.square(sums).sum()):
            return 0.0
        # A variance that rests on a few large terms is itself uncertain (Satterthwaite).
        degrees = min(1 / np.square(np.square(sums) / variance).sum(), len(sums) - 1)
        variance *= len(sums) / (len(sums) - 1) * (len(shares) / self.total if validation.is_exchangeable else 1)
        variance = validation.score_variance(variance, np.square(shares).sum())
        return float(np.sqrt(variance) * stdtrit(max(degrees, 2), 0.975) / Z_95)

    def error_here(self, terms: NDArray[Any]) -> float:
        """The same for a question about these rows alone, which leaves out how later ones may differ."""
        return replace(self, rows=replace(self.rows, times=None)).standard_error(terms)

    def caution(self, losses: NDArray[Any], baselines: NDArray[Any]) -> str:
        """Empty if the rows' losses are clearly below the baseline's on average."""
        gain = self.mean(baselines - losses)
        if gain <= 0.005 * self.mean(baselines):
            return "the model is no better than the baseline"
        is_clear = self.total >= LEAST_CLEAR and gain >= 1.64 * self.error_here(baselines - losses)
        return "" if is_clear else "on so few test rows the model is not clearly better than the baseline"


class Verdict(NamedTuple):
    scores: dict[str, Any]
    losses: dict[str, tuple[float, float, float]]  # of each output: its loss, the standard error, and a plain measure
    caution: str
    misses: NDArray[np.float64]  # (n,) by how much each row is missed, or 1 if its answer is wrong
    blame: NDArray[np.float64]  # (n,) by which the worst rows are ranked


class Task(Protocol):
    """Predicting classes, or a number."""

    width: int  # numbers for each row

    def outputs(self, X: Any, y: "pd.Series[Any]") -> Arrays:
        """There may be no rows, and any target may be missing."""

    def columns(self, outputs: Arrays, *, in_full: bool = True) -> dict[str, Any]:
        """Of predictions.csv."""

    def sums(self, rows: Examples, outputs: Arrays) -> pd.DataFrame:
        """What the exact scores need of some rows. Those of all chunks and ranks are stacked."""

    def verdict(self, sums: pd.DataFrame, scored: Scored, memory: Mapping[str, Any]) -> Verdict:
        """It tells of any doubts."""
