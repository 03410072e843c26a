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
        moving = places[pending]
        mask = (1 << bits[pending]) - 1
        half = bits[pending] // 2
        for factor, offset in keys:
            moving = (moving * (factor | 1) + offset) & mask
            moving ^= moving >> half
        places[pending] = moving
        pending = pending[moving >= limits[pending]]
    return places.astype(np.int64)


def places_in_class(classes: Whole) -> Whole:
    """How many earlier rows have each row's class, which is a code from 0: (n,) -> (n,)."""
    narrowest = np.min_scalar_type(classes.max(initial=0))  # which sorts the quickest
    order = classes.astype(narrowest).argsort(kind="stable")
    counts = np.bincount(classes)
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts)
    return places


def folds_of(classes: Whole, count: int, seed: int) -> Whole:
    """Each class's rows, dealt out at random among so many folds: (n,) codes from 0 -> (n,)."""
    return dealt(classes, places_in_class(classes), np.bincount(classes), count, seed)


def dealt(classes: Whole, places: Whole, totals: Whole, count: int, seed: int) -> Whole:
    """The same for some of the rows, from their places in their classes (n,) and the classes' sizes."""
    before = totals.cumsum() - totals
    return (shuffled(places, totals[classes], seed) + before[classes]) % count


def held_out(places: Whole, totals: Whole, share: float, seed: int) -> NDArray[np.bool_]:
    """Whether each row is in a random `share` of its class, from its place in the class and the class's size: (n,).

    Every class keeps a row. Which other rows are asked about changes nothing.
    """
    return shuffled(places, totals, seed) < held_out_counts(totals, share)


def held_out_counts(totals: Whole, share: float) -> Whole:
    """How many rows of each class `held_out` picks: (classes,) -> (classes,)."""
    return np.minimum(np.floor(totals * share + 1e-9).astype(np.int64), np.maximum(totals - 1, 0))
