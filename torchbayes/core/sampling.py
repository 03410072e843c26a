"""Seeded shuffles and samples of rows. Each is the same however the rows are cut into batches."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.batches import Batch, Batches, together
from torchbayes.core.levels import Level
from torchbayes.core.ranks import Ranks
from torchbayes.core.table import Table

LEAST_BITS = 5  # fewer mix badly

Whole = NDArray[np.int64]
KEYS = 2**48
LEAST_OF_A_CLASS = 2


def shuffled(positions: Whole, totals: Whole | int, seed: int) -> Whole:
    """Any item's place can be found alone, so that no one needs to hold all items.

    Where each position goes in a shuffle of its own total of items: (n,), (n,) -> (n,).

    The rounds permute the numbers below a power of 2. A result past the total goes through them again until it
    is not, which leaves a permutation of those below the total.
    """
    places = positions.astype(np.uint64)
    limits = np.broadcast_to(totals, places.shape).astype(np.uint64)
    bits = np.maximum(np.frexp(limits - 1)[1], LEAST_BITS).astype(np.uint64)
    keys = np.random.default_rng(seed).integers(2**63, size=(4, 2), dtype=np.uint64)  # for each of the rounds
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


def sample_rows(total: int, most: int, seed: int = 0) -> Tensor:
    """At most so many of the positions below `total`, rising, on the CPU. The cost follows `most` alone."""
    rows = np.arange(min(most, total))
    return torch.from_numpy(rows if most >= total else np.sort(shuffled(rows, total, seed)))


def in_sample(start: int, rows: int, total: int, most: int, seed: int = 0) -> NDArray[np.bool_]:
    """For a stream: whether each of so many rows from `start` on is in a sample of `most` of them all."""
    return shuffled(np.arange(start, start + rows) % total, total, seed) < most


def sampled(table: Table, most: int, seed: int = 0) -> Table:
    return table if table.rows <= most else table.take(sample_rows(table.rows, most, seed))


def stratified_sample(
    batches: Batches, ranks: Ranks, strata: Callable[[Batch], Tensor], sizes: Whole, most: int
) -> Batch:
    """At most so many rows that have any weight, in one pass. Large strata give up rows first.

    `strata` gives each row's code (n,), and `sizes` (ranks, strata) is how many rows each rank has of each.
    """
    totals, before = sizes.sum(0), sizes[: ranks.index].sum(0)
    ascending = np.sort(totals)
    # The smaller strata come whole, and the others share what room is left.
    quota = ((most - ascending.cumsum() + ascending) // np.arange(len(totals), 0, -1)).max()

    def choose(batch: Batch) -> Tensor:
        nonlocal before
        codes = strata(batch).cpu().numpy()
        places = before[codes] + places_in_class(codes)
        before = before + np.bincount(codes, minlength=len(totals))
        chosen = torch.from_numpy(shuffled(np.minimum(places, totals[codes] - 1), totals[codes], seed=0) < quota)
        return chosen if batch.weights is None else chosen & (batch.weights.cpu() > 0)

    return batches.chosen(choose, ranks)


class Reservoir:
    """A sample of each class, drawn in the one pass that reads the rows.

    Each row has a random key, from its number among its rank's rows. Each class keeps those of the lowest keys.
    The classes share `most` rows evenly; or fewer, so that there are at most `cells` pairs of a row and a class.
    """

    def __init__(self, most: int, cells: int, ranks: Ranks) -> None:
        self._most, self._cells, self._ranks = most, cells, ranks
        self._next = ranks.index * (KEYS >> 10) % KEYS
        self._limits: dict[Level | None, int] = {}  # the highest key that each class may still keep
        self._parts: list[tuple[Batch, Whole]] = []

    def offer(self, batch: Batch) -> None:
        keys = shuffled(self._next + np.arange(batch.table.rows), KEYS, seed=0)
        self._next += batch.table.rows
        self._parts.append(self._lowest(batch, keys))
        if sum(len(keys) for _, keys in self._parts) > 2 * self._most:
            self._parts = [self._joined(self._parts)]

    def sample(self) -> Batch:
        """The sample of all ranks, in the order of the rows, on the CPU."""
        return self._joined([part for parts in self._ranks.gather(self._parts) for part in parts])[0]

    def _joined(self, parts: list[tuple[Batch, Whole]]) -> tuple[Batch, Whole]:
        batches, keys = zip(*parts, strict=True)
        return self._lowest(together(batches), np.concatenate(keys))

    def _lowest(self, batch: Batch, keys: Whole) -> tuple[Batch, Whole]:
        labels = batch.y.coded(0)
        codes = labels.codes.cpu().numpy()
        limits = np.array([self._limits.setdefault(label, KEYS) for label in labels.levels])
        has_weight = True if batch.weights is None else batch.weights.cpu().numpy() > 0
        rows = np.flatnonzero((keys <= limits[codes]) & has_weight)
        rows = rows[keys[rows].argsort()]
        classes = len(self._limits)
        quota = max(min(self._most, self._cells // classes) // classes, LEAST_OF_A_CLASS)
        places = places_in_class(codes[rows])
        self._limits |= {labels.levels[codes[row]]: keys[row] for row in rows[places == quota - 1]}
        rows = np.sort(rows[places < quota])
        kept = batch.take(torch.from_numpy(rows))
        weights = None if kept.weights is None else kept.weights.cpu()
        return replace(kept.head(len(rows)), weights=weights), keys[rows]
