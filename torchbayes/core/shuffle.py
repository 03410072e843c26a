"""A seeded random order in which any item's place can be found alone, so that no one needs to hold all items."""

import numpy as np
from numpy.typing import NDArray

ROUNDS = 4
LEAST_BITS = 5  # fewer mix badly

Whole = NDArray[np.int64]


def shuffled(positions: Whole, totals: Whole | int, seed: int) -> Whole:
    """Where each position goes in a shuffle of its own total of items: (n,), (n,) -> (n,).

    The rounds permute the numbers below a power of 2. A result past the total goes through them again until it
    is not, which leaves a permutation of those below the total.
    """
    places = positions.astype(np.uint64)
    limits = np.broadcast_to(totals, places.shape).astype(np.uint64)
    bits = np.maximum(np.frexp(limits - 1)[1], LEAST_BITS).astype(np.uint64)
    keys = np.random.default_rng(seed).integers(2**63, size=(ROUNDS, 2), dtype=np.uint64)
    pending = np.arange(len(places))
    while len(pending):
        moving, mask, half = places[pending], (1 << bits[pending]) - 1, bits[pending] // 2
        for factor, offset in keys:
            moving = (moving * (factor | 1) + offset) & mask
            moving ^= moving >> half
        places[pending] = moving
        pending = pending[moving >= limits[pending]]
    return places.astype(np.int64)


def held_out(classes: Whole, earlier: Whole, totals: Whole, share: float, seed: int) -> NDArray[np.bool_]:
    """Whether each of these rows is in a random `share` of its class, which leaves every class a row: (n,).

    The rows are a run of a longer sequence. `classes` (n,) are their codes; `earlier` and `totals` (classes,) count
    each class's rows before the run and in all. How the sequence is cut into runs changes nothing.
    """
    order = classes.argsort(kind="stable")
    counts = np.bincount(classes, minlength=len(totals))
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order)) + np.repeat(earlier - (counts.cumsum() - counts), counts)
    return shuffled(positions, totals[classes], seed) < held_out_counts(totals, share)[classes]


def held_out_counts(totals: Whole, share: float) -> Whole:
    """How many rows of each class `held_out` picks: (classes,) -> (classes,)."""
    return np.minimum(np.floor(totals * share + 1e-9).astype(np.int64), np.maximum(totals - 1, 0))
