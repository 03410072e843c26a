"""A sample of each class's rows, drawn in the one pass that reads them, and the same however they come in batches."""

from dataclasses import replace

import numpy as np
import torch

from torchbayes.core.batches import Batch, together
from torchbayes.core.levels import Level
from torchbayes.core.ranks import Ranks
from torchbayes.core.shuffle import Whole, places_in_class, shuffled

KEYS = 2**48
LEAST_OF_A_CLASS = 2


class Reservoir:
    """Each row has a random key, from its number among its rank's rows. Each class keeps those of the lowest keys.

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
        """Of all ranks, in the order of the rows, on the CPU."""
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
