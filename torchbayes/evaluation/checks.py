"""Whether new rows are like those of training, and which columns say nearly the same thing."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from torchbayes.core.bins import MOST_BINS, binned
from torchbayes.core.conforming import empty_rows
from torchbayes.core.conversion import as_regressors
from torchbayes.core.notes import tell
from torchbayes.core.ranks import Ranks
from torchbayes.core.roles import Kind
from torchbayes.core.sampling import sample_rows
from torchbayes.core.settings import counted, listing, rounded
from torchbayes.data.files import place
from torchbayes.evaluation.predictors import TablePredictor
from torchbayes.regression.bases.design import extrapolating

ROWS, MOST_COLUMNS, LEAST_SHARED_ROWS = 3_000, 300, 20
ALIKE = 0.95

NAMED_LEVELS = 5
LARGE = 0.25  # the share of the rows that must have moved to another bin, beyond what chance gives


def near_duplicates(X: pd.DataFrame, kinds: list[str]) -> list[tuple[str, str]]:
    """Each column that repeats an earlier one, with the first such."""
    sample = X.take(sample_rows(len(X), ROWS).numpy())
    pairs = []
    for family, likeness in ((("gaussian", "binned"), _rank_correlation), (("categorical", "bernoulli"), _agreement)):
        names = [name for name, kind in zip(X.columns, kinds, strict=True) if kind in family][:MOST_COLUMNS]
        if len(names) > 1 and len(sample) >= LEAST_SHARED_ROWS:
            alike = np.tril(likeness(sample[names]) >= ALIKE, -1)
            pairs += [(names[later], names[alike[later].argmax()]) for later in np.flatnonzero(alike.any(1))]
    return pairs


def _rank_correlation(numbers: pd.DataFrame) -> np.ndarray:
    return numbers.rank().corr(min_periods=LEAST_SHARED_ROWS).to_numpy() ** 2


def _agreement(categories: pd.DataFrame) -> np.ndarray:
    """Cramér's V against the larger number of levels: 1 only if each column determines the other."""
    codes = np.column_stack([pd.factorize(column, use_na_sentinel=False)[0] for _, column in categories.items()])
    sizes = codes.max(0) + 1
    slots = (codes + np.r_[0, sizes.cumsum()[:-1]]).ravel()
    scaled = np.bincount(slots)[slots] ** -0.5
    indicators = scipy.sparse.csr_array((scaled, slots, np.arange(0, len(slots) + 1, len(sizes))))
    owners = scipy.sparse.csr_array(
        (np.ones(sizes.sum()), (np.arange(sizes.sum()), np.repeat(np.arange(len(sizes)), sizes)))
    )
    shared = (owners.T @ (indicators.T @ indicators).power(2) @ owners).toarray() - 1
    return np.sqrt(shared.clip(0) / (np.maximum.outer(sizes, sizes) - 1).clip(1))


class Checks:
    """They take a chunk at a time, and tell once of all chunks and ranks. `source` is what the rows' places are in."""

    def __init__(self, predictor: TablePredictor, source: Path) -> None:
        self.predictor, self.source, memory = predictor, source, predictor.memory
        time = memory.get("related", {}).get("time")  # which moves on by nature
        self.has_time = time is not None
        self.profiles = {name: profile for name, profile in memory.get("profiles", {}).items() if name != time}
        self.counts = Counter[Any]()  # of rows, and by (what, column) of cells
        self.firsts = dict[Any, Any]()  # the place of each kind of fault; and a few new levels, by (column, level)

    def usable(self, X: pd.DataFrame) -> NDArray[np.bool_]:
        """Take note of some rows, and mark those that can be predicted."""
        used = X[X.columns.intersection(self.predictor.named(Kind.NUMBER, Kind.CATEGORY, Kind.TEXT))]
        gaps = used[used.columns.intersection(self.predictor.named(Kind.NUMBER))].isna().any(axis=1).to_numpy(bool)
        self.counts.update({"rows": len(X), "gaps": int(gaps.sum())})
        self.counts.update({("filled", name): count for name, count in used.count().items()})
        for name in used.columns.intersection(self.predictor.named(Kind.CATEGORY)):
            unseen = X[name][~X[name].isin(self.predictor.columns[name].levels)].dropna().unique()
            self.firsts |= {(name, str(level)): None for level in unseen[: NAMED_LEVELS + 1]}
        if used.shape[1] and self.predictor.model.takes_gaps and (is_empty := used.isna().all(axis=1).to_numpy()).any():
            self.counts["empty"] += int(is_empty.sum())
            self.firsts.setdefault("empty", place(self.source, X.index, int(is_empty.argmax())))
        if gaps.any():
            self.firsts.setdefault("gap", place(self.source, X.index, int(gaps.argmax())))
        return np.ones_like(gaps) if self.predictor.model.takes_gaps else ~gaps

    def add(self, X: pd.DataFrame, inputs: Any, outputs: NDArray[np.float64]) -> None:
        """Of rows that the model has predicted, and so found no fault in. It takes them as `inputs`."""
        self.counts["predicted"] += len(X)
        self.counts["outputs"] += outputs.reshape(len(X), -1).sum(0)
        names = X.columns.intersection(list(self.profiles))
        table = as_regressors(X[names])
        for column, name in enumerate(names):
            bins = binned(table, self.profiles[name] | {"column": column})
            self.counts["bins", name] += bins.bincount(minlength=MOST_BINS).numpy()
        if found := self.predictor.beyond_range(inputs):
            name, beyond = found
            self.counts["beyond"] += beyond.rows
            self.firsts.setdefault(
                "beyond", f'{place(self.source, X.index, beyond.row)}, column "{name}": {beyond.fault}'
            )

    def findings(self, ranks: Ranks, *, is_scored: bool) -> tuple[int, pd.DataFrame, list[str]]:
        """The number of rows, each column's drift, and remarks. It tells of what is worse than those."""
        counts, firsts = ranks.total(self.counts), dict[Any, Any]()
        for theirs in ranks.gather(self.firsts):
            firsts |= theirs | firsts
        rows, columns = counts["rows"], self.predictor.columns
        if empty := [name for name in columns if counts.get(("filled", name)) == 0 and rows > 1]:
            tell(f"Every row lacks {listing(empty)}, which the model learnt from.")
        drift = {
            name: _drift(counts["bins", name], np.array(profile["counts"]))
            for name, profile in self.profiles.items()
            if ("bins", name) in counts and name not in empty
        }
        table = pd.DataFrame(drift, ["moved", "limit"], dtype=float).T.sort_values(
            "moved", ascending=False, kind="stable"
        )
        if drifted := table.index[table.moved > table.limit].tolist():
            names = listing(drifted, 5)
            tell(f"The values of {names} have drifted far from those of training. Check their units and their source.")
        if counts["empty"]:
            tell(str(empty_rows(counts["empty"], firsts["empty"])))
        if counts["predicted"] and self.predictor.memory.get("outputs") and not self.has_time:
            self._tell_of_predictions(counts["predicted"], counts["outputs"] / counts["predicted"])
        remarks = []
        for name in self.predictor.named(Kind.CATEGORY):
            if unseen := [key[1] for key in firsts if key[0] == name and isinstance(key, tuple)]:
                named = listing(unseen[:NAMED_LEVELS]) + (" and more" if unseen[NAMED_LEVELS:] else "")
                fate = self.predictor.unseen_levels
                remarks.append(f'Column "{name}" has values that training never saw, which {fate}: {named}.')
        gaps = f"{counted(counts['gaps'], 'row')} with a missing number"
        if counts["gaps"] and not self.predictor.model.takes_gaps:
            remarks.append(f"No prediction for {gaps}; the first is {firsts['gap']}.")
        elif counts["gaps"] and not self.predictor.has_term_for_each_column:
            remarks.append(f"Predicted {gaps} from what else is known.")
        if counts["beyond"]:  # scores count those rows already
            (remarks.append if is_scored else tell)(str(extrapolating(counts["beyond"], rows, firsts["beyond"])))
        return rows, table, remarks

    def _tell_of_predictions(self, rows: int, means: NDArray[np.float64]) -> None:
        """A move that is slight in every column may still double the rows that are flagged."""
        (then, usual, spreads), classes = map(np.array, self.predictor.memory["outputs"]), self.predictor.classes
        large = np.minimum(LARGE * spreads, 0.4 * usual if classes else np.inf)
        excess = np.abs(means - usual) - large - 3 * spreads * np.sqrt(1 / rows + 1 / then) - 1e-9 * np.abs(usual)
        if excess[at := int(usual.argmin() if len(classes) == 2 else excess.argmax())] > 0 and rows >= 20:
            what = f'chance of "{classes[at]}"' if classes else "prediction"
            tell(
                f"The predictions have drifted: the mean {what} is {rounded(means[at])}, and was {rounded(usual[at])} "
                "in training."
            )


def _drift(new: NDArray[np.int64], old: NDArray[np.int64]) -> tuple[float, float]:
    """The total variation distance between two histograms, and the most that is no large drift."""
    by_chance = np.sqrt((old > 0).sum() * (1 / new.sum() + 1 / old.sum())) / 2
    return np.abs(new / new.sum() - old / old.sum()).sum() / 2, LARGE + by_chance
