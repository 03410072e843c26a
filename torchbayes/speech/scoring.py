"""How far speaker turns are from the true ones."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from torchbayes.core.errors import InputError
from torchbayes.speech.turns import Turn


def diarisation_error(found: Sequence[Turn], truth: Sequence[Turn]) -> dict[str, float]:
    """The error and its three parts, as shares of the true speech. Overlaps count for each voice, with no collar."""
    edges = _edges([*found, *truth])
    seconds = np.diff(edges)
    ours = _speaking(found, edges)
    theirs = _speaking(truth, edges)
    heard, spoken = ours.sum(0), theirs.sum(0)
    if not (total := seconds @ spoken):
        raise InputError("The true turns hold no speech, so there is no diarisation error.")
    parts = {
        "missed": seconds @ (spoken - heard).clip(0) / total,
        "false_alarm": seconds @ (heard - spoken).clip(0) / total,
        "confusion": max(seconds @ np.minimum(heard, spoken) - _best_agreement(ours, theirs, seconds), 0) / total,
    }
    return {"total": sum(parts.values())} | parts


def wrong_speaker_share(found: Sequence[Turn], truth: Sequence[Turn]) -> float:
    """Of the time in which exactly one person speaks. A moment outside the `found` turns goes to the nearest."""
    middles = [(before.stop + after.start) / 2 for before, after in pairwise(found)]
    bounds = [0, *middles, max(turn.stop for turn in [*found, *truth])]
    filled = [Turn(bounds[index], bounds[index + 1], turn.speaker) for index, turn in enumerate(found)]
    edges = _edges([*filled, *truth])
    theirs = _speaking(truth, edges)
    alone = np.diff(edges) * (theirs.sum(0) == 1)
    return 1 - _best_agreement(_speaking(filled, edges), theirs, alone) / alone.sum()


def _edges(turns: Sequence[Turn]) -> NDArray[np.float64]:
    return np.unique([time for turn in turns for time in (turn.start, turn.stop)])


def _speaking(turns: Sequence[Turn], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """1 where a speaker speaks between two neighbouring edges: (speakers, edges - 1)."""
    starts, stops, names = np.array(turns).reshape(-1, 3).T
    known, speakers = np.unique(names, return_inverse=True)
    steps = np.zeros((len(known), len(edges)))
    np.add.at(steps, (speakers, edges.searchsorted(starts)), 1)
    np.add.at(steps, (speakers, edges.searchsorted(stops)), -1)
    return steps.cumsum(1)[:, :-1].clip(0, 1)


def _best_agreement(ours: NDArray[np.float64], theirs: NDArray[np.float64], seconds: NDArray[np.float64]) -> float:
    """The time in which they agree, under the best matching of speakers."""
    together = (ours * seconds) @ theirs.T
    return float(together[linear_sum_assignment(together, maximize=True)].sum())
