"""How well found changes match marked ones, as van den Burg and Williams (2020) define it."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import cast

import numpy as np

from torchbayes.core.errors import InputError

Annotations = Sequence[float] | Sequence[Sequence[float]]


def _by_person(marked: Annotations) -> list[Sequence[float]]:
    if all(isinstance(mark, Real) for mark in marked):
        return [cast(Sequence[float], marked)]
    return cast(list[Sequence[float]], list(marked))


def unmatched(found: Iterable[float], marked: Iterable[float], margin: float) -> list[float]:
    """The found changes that are left when each mark, in order, has taken the nearest one within the margin."""
    unused = np.array(sorted(set(found)), dtype=float)
    free = np.ones(len(unused), dtype=bool)
    for mark in sorted(set(marked)):
        near = np.arange(np.searchsorted(unused, mark - margin), np.searchsorted(unused, mark + margin, "right"))
        near = near[free[near]]
        if len(near):
            free[near[np.abs(unused[near] - mark).argmin()]] = False
    return unused[free].tolist()


def f1_score(found: Sequence[float], marked: Annotations, margin: float = 5, *, count_start: bool = True) -> float:
    """F1 against one list of changes, or against several people's lists.

    Precision is against all marks together, and recall is the mean over people. With `count_start`,
    0 is a change in every list, so that finding nothing where nothing is marked scores 1 and not 0 / 0.
    """
    start = {0.0} if count_start else set()
    ours = start | set(found)
    people = [start | set(marks) for marks in _by_person(marked)]

    def hits(marks: set[float]) -> int:
        return len(ours) - len(unmatched(ours, marks, margin))

    precision = hits(set().union(*people)) / len(ours) if ours else 1.0
    recall = sum(hits(marks) / len(marks) if marks else 1.0 for marks in people) / len(people)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def covering(found: Sequence[int], marked: Annotations, rows: int) -> float:
    """The mean, over rows and people, of the best Jaccard overlap of a row's marked segment with a found one."""

    def bounds(changes: Sequence[float]) -> np.ndarray:
        if any(not 0 <= change <= rows for change in changes):
            raise InputError(f"A change lies outside the {rows} rows: {list(changes)}.")
        return np.unique([0, *changes, rows])

    ours, covers = bounds(found), []
    for theirs in map(bounds, _by_person(marked)):
        cuts = np.union1d(ours, theirs)  # each piece between cuts is the overlap of one pair of segments
        mine, their_segments = (np.searchsorted(side, cuts[:-1], "right") - 1 for side in (ours, theirs))
        overlap, best = np.diff(cuts), np.zeros(len(theirs) - 1)
        np.maximum.at(best, their_segments, overlap / (np.diff(ours)[mine] + np.diff(theirs)[their_segments] - overlap))
        covers.append(best @ np.diff(theirs) / rows)
    return float(np.mean(covers))
