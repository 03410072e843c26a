"""All that NaiveBayes keeps of its rows, and the pass that counts it. These add up; every choice is made from them."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from types import MappingProxyType

import torch
from torch import Tensor

from torchbayes.core.arrays import SparseRows
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.conforming import Zones, conformed
from torchbayes.core.conversion import as_labels, require_few_classes
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level, ordered, positions
from torchbayes.core.pickling import Stateful
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import Reservoir
from torchbayes.core.table import Table
from torchbayes.core.validation import Structure
from torchbayes.naive_bayes.likelihoods.base import Features, LabelledRows
from torchbayes.naive_bayes.likelihoods.bernoulli import BernoulliFeatures
from torchbayes.naive_bayes.likelihoods.gaussian import GaussianFeatures
from torchbayes.naive_bayes.likelihoods.multinomial import MultinomialFeatures, TextFeatures
from torchbayes.naive_bayes.likelihoods.tally import Tally, are_numbers
from torchbayes.naive_bayes.likelihoods.tree import PairCounts

MOST_CLASSES = 10_000
# Squares of numbers beyond these leave the range of float64.
SMALLEST, LARGEST = 1e-140, 1e150


class Statistics(Stateful):
    _described_by = ("classes", "names", "declared", "rows", "has_pairs", "zones", "places")
    places: Mapping[str, int] = MappingProxyType({})  # of a `Structure`
    zones: Zones = ()
    class_counts: Tensor  # (classes,)

    def __init__(self) -> None:
        super().__init__(class_counts=torch.float64)
        self.classes: list[Level] = []
        self.names: list[str] | None = None
        self.declared: list[str] = []  # each column's kind, or "auto"
        self.rows = 0  # whatever their weights
        self.has_pairs = False
        self.places = {}
        self.tally, self.pairs = Tally(), PairCounts()
        # Only of the columns that are declared so. An "auto" column's moments come with its tally.
        self.gaussian = GaussianFeatures()
        self.bernoulli = BernoulliFeatures()
        self.multinomial = MultinomialFeatures()
        self.text = TextFeatures()
        self.moments = GaussianFeatures()

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self.places = dict(self.places)

    def groups(self) -> list[Features]:
        return [group for group in self.children() if isinstance(group, Features) and group.columns]

    def conformed(self, table: Table) -> Table:
        """New rows, checked, with the columns and the spellings of those that were counted."""
        table = Structure(**self.places).completed(table, self.names, len(self.declared))
        table = self.prepared(table.like(self.names, len(self.declared)))
        if isinstance(table.cells, SparseRows):
            return table
        levels = {
            column: levels
            for column, levels in zip(self.tally.columns, self.tally.levels, strict=True)
            if not are_numbers(levels)
        }
        if isinstance(table.cells, list):
            levels |= {column: [] for column, kind in enumerate(self.declared) if kind in ("text", "ignored")}
        return conformed(table, levels, self.zones)

    def prepared(self, table: Table) -> Table:
        """A checked table, which is sparse only if all its columns can be."""
        table.require_no_infinity()
        if isinstance(table.cells, SparseRows) and set(self.declared) not in ({"multinomial"}, {"bernoulli"}):
            return table.dense()
        return table

    def count(self, batch: Batch, declared: list[str], with_pairs: bool) -> None:
        table = batch.table
        labels = as_labels(batch.y, batch.table.rows)
        weights = batch.weights
        self.classes = ordered(labels.levels)
        self.names = table.names
        self.zones = sorted(table.dates.items())
        self.declared = declared
        self.rows = table.rows if weights is None else int(weights.count_nonzero())
        self.has_pairs = with_pairs
        require_few_classes(self.classes, MOST_CLASSES)
        table = self.prepared(table)
        weights = None if weights is None else weights.to(self.device)
        rows = LabelledRows(table, labels.positions_in(self.classes).to(self.device), weights, len(self.classes))
        self.class_counts = rows.labels.bincount(weights, minlength=rows.classes).double()

        def columns(*kinds: str) -> list[int]:
            return [] if present.isdisjoint(kinds) else [i for i, kind in enumerate(declared) if kind in kinds]

        present = set(declared)
        for kind in ("gaussian", "bernoulli", "multinomial", "text"):
            getattr(self, kind).columns = columns(kind)
        self.tally.columns, self.moments.columns = columns("auto", "categorical", "binned"), columns("auto")
        self.tally.dropped = [None if declared[column] == "categorical" else 0 for column in self.tally.columns]
        if "binned" in present:
            table.numbers(columns("binned"))  # refuses text
        for group in self.groups():
            if group is not self.moments:
                group.count(rows)
        if self.moments.columns and any(self.tally.dropped):
            self.moments.count(replace(rows, table=table.text_as_missing()))
        elif self.moments.columns:
            self.moments.count_from(self.tally)
        if with_pairs and self.tally.columns:
            self.pairs.count(rows, self.tally)

    def require_ordinary_units(self) -> None:
        """Of the columns that may get a Gaussian."""
        sizes = dict(zip(self.gaussian.columns, self.gaussian.magnitudes().tolist(), strict=True))
        for column, levels in zip(self.tally.columns, self.tally.levels, strict=True):
            if self.declared[column] == "auto" and are_numbers(levels):
                least, middle, greatest = (abs(float(levels[index])) for index in (0, len(levels) // 2, -1))
                sizes[column] = min(max(least, greatest), max(middle, 1))
        for column, size in sizes.items():
            if size and not SMALLEST < size < LARGEST:
                name = f'"{self.names[column]}"' if self.names else column
                raise InputError(
                    f"X, column {name}: its numbers are so {'small' if size < 1 else 'large'} that float64 cannot "
                    "hold their variance. Give it in other units."
                )

    def widen(self, classes: list[Level], levels: list[list[Level]]) -> None:
        """Make room for more classes, and for more levels of the tally's columns, with counts of 0."""
        require_few_classes(classes, MOST_CLASSES)
        ours = positions(self.classes, classes, self.device)
        for group in self.groups():
            group.widen(ours, len(classes))
        if self.tally.columns:
            self.tally.move_to(levels)
        if self.has_pairs and self.tally.columns:
            self.pairs.widen(self.tally, ours)
        self.class_counts = self.class_counts.new_zeros(len(classes)).index_add(0, ours, self.class_counts)
        self.classes = classes

    def without(self, rows: Batch) -> "Statistics":
        """As if these rows, which were counted, had not been. All classes stay."""
        shared = [self.declared, *(group.columns for group in self.groups())]  # which may be a million long
        with self.device:
            rest, part = copy.deepcopy(self, {id(columns): columns for columns in shared}), Statistics()
        part.count(rows, self.declared, self.has_pairs)
        theirs, everyone = (positions(side.classes, self.classes, self.device) for side in (part, self))
        for group, part_group in zip(rest.groups(), part.groups(), strict=True):
            part_group.widen(theirs, len(self.classes))
            group.subtract(part_group)
        if self.has_pairs and self.tally.columns:
            part.pairs.counts = -part.pairs.counts
            rest.pairs.add(part.pairs, rest.tally, (everyone, theirs))
            rest.pairs.counts = rest.pairs.counts.clamp_min(0)
        elif self.tally.columns:  # the pairs would need the same levels
            rest.tally.forget_unused_levels()
        if self.text.columns:
            rest.text.forget_unused_levels()
        rest.class_counts = self.class_counts.index_add(0, theirs, -part.class_counts).clamp_min(0)
        rest.rows -= part.rows
        return rest

    def add(self, other: "Statistics") -> "Statistics":
        if len(other.declared) != len(self.declared) or (self.names and other.names not in (None, self.names)):
            raise InputError("The two models were fitted on different columns, or in a different order.")
        if other.declared != self.declared or other.has_pairs != self.has_pairs:
            raise InputError("The two models keep different counts. Give both the same `likelihood` and `structure`.")
        other = copy.deepcopy(other).to(self.device)
        classes = ordered(self.classes + other.classes)
        require_few_classes(classes, MOST_CLASSES)
        ours, theirs = (positions(side.classes, classes, self.device) for side in (self, other))
        for group, other_group in zip(self.groups(), other.groups(), strict=True):
            group.widen(ours, len(classes))
            other_group.widen(theirs, len(classes))
            group.add(other_group)
        if self.has_pairs and self.tally.columns:
            self.pairs.add(other.pairs, self.tally, (ours, theirs))
        counts = self.class_counts.new_zeros(len(classes)).index_add(0, ours, self.class_counts)
        self.class_counts = counts.index_add(0, theirs, other.class_counts)
        self.classes, self.rows = classes, self.rows + other.rows
        return self


def count_batches(
    batches: Batches,
    ranks: Ranks,
    kinds: list[str],
    reservoir: Reservoir | None,
    device: torch.device,
    *,
    with_pairs: bool,
) -> Statistics:
    """Batches and ranks both combine by `Statistics.add`. The reservoir is offered each batch on the way."""

    def count(batch: Batch) -> Statistics:
        with device:
            statistics = Statistics()
        statistics.count(batch, kinds, with_pairs)
        if reservoir:
            reservoir.offer(batch)
        return statistics

    total: Statistics | None = None  # a rank may have no rows
    for statistics in batches.map(count):
        total = statistics if total is None else total.add(statistics)
    if total is not None and ranks.alone:
        return total
    by_rank = ranks.gather(None if total is None else total.cpu())
    return reduce(Statistics.add, [each.to(device) for each in by_rank if each is not None])
