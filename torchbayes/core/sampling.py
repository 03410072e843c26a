"""Seeded samples of rows. Each is the same however the rows are cut into batches."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.batches import Batch, Batches, together
from torchbayes.core.levels import Level
from torchbayes.core.ranks import Ranks
from torchbayes.core.shuffle import Whole, places_in_class, shuffled
from torchbayes.core.table import Table

KEYS = 2**48
LEAST_OF_A_CLASS = 2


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
