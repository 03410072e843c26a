"""Categorical columns of which each may depend on one other, as well as on the class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.core.devices import is_tracing, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level
from torchbayes.core.pickling import Stateful
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import dirichlet_log_evidence, ragged_dirichlet_log_evidence
from torchbayes.naive_bayes.likelihoods.base import DirichletPrior, Features, LabelledRows, log_shares
from torchbayes.naive_bayes.likelihoods.categorical import CategoricalFeatures
from torchbayes.naive_bayes.likelihoods.slots import as_slots, slots_among, starts
from torchbayes.naive_bayes.likelihoods.tally import Tally

# A column of more levels takes no part in the tree.
MOST_LEVELS = 64
MOST_CELLS = 50_000_000


class PairCounts(Stateful):
    _described_by = ("columns", "levels")
    counts: Tensor  # (slots, slots, classes)

    def __init__(self) -> None:
        super().__init__(counts=torch.float64)
        self.columns: list[int] = []
        self.levels: list[list[Level]] = []

    def count(self, rows: LabelledRows, tally: Tally) -> None:
        size = self._follow(tally, rows.classes)
        counts = self.counts.new_zeros(rows.classes, size, size)
        if self.columns:
            slots = as_slots(rows.table, self.columns, self.device)
            ours = slots_among(self.levels, slots.levels, self.device)
            for chunk in row_chunks(rows.table.rows, size, self.device, least=4096):
                indicators = counts.new_zeros(chunk.stop - chunk.start, size + 1)  # the last is for missing cells
                indicators = indicators.scatter_(1, ours[slots[chunk]], 1.0)[:, :-1]
                for label in rows.labels[chunk].unique().tolist():
                    members = rows.labels[chunk] == label
                    of_class = indicators[members]
                    counts[label].addmm_(
                        of_class.T if rows.weights is None else of_class.T * rows.weights[chunk][members], of_class
                    )
        self.counts = counts.permute(1, 2, 0)

    def add(self, other: Self, tally: Tally, positions: tuple[Tensor, Tensor]) -> None:
        """`tally` has been merged already, and `positions` finds each side's classes among its own."""
        self._take([self, other], tally, positions)

    def widen(self, tally: Tally, positions: Tensor) -> None:
        """Follow a tally that has gained levels or classes."""
        self._take([self], tally, [positions])

    def _take(self, parts: Sequence[Self], tally: Tally, positions: Sequence[Tensor]) -> None:
        sides = [(side.columns, side.levels, side.counts) for side in parts]
        size = self._follow(tally, tally.counts.shape[1])
        counts = self.counts.new_zeros(size + 1, size + 1, tally.counts.shape[1])
        known = dict(zip(self.columns, zip(starts(self.levels), self.levels, strict=False), strict=True))
        for (columns, levels, theirs), classes in zip(sides, positions, strict=True):
            slots = [
                known[column][0] + known[column][1].index(level) if column in known else size
                for column, of_column in zip(columns, levels, strict=True)
                for level in of_column
            ]
            index = torch.tensor(slots, dtype=torch.int64, device=self.device)
            counts.index_put_((index[:, None, None], index[:, None], classes), theirs, accumulate=True)
        self.counts = counts[:-1, :-1]

    def _follow(self, tally: Tally, classes: int) -> int:
        """Take the tally's columns that have few levels; returns the number of their slots."""
        few = [
            index
            for index, levels in enumerate(tally.levels)
            if len(levels) <= MOST_LEVELS and not tally.dropped[index]
        ]
        self.columns = [tally.columns[index] for index in few]
        self.levels = [tally.levels[index] for index in few]
        size = starts(self.levels)[-1]
        if size * size * classes > MOST_CELLS:
            raise InputError(
                f'structure="tree" would count {size:,} x {size:,} pairs of levels in {classes} classes, more than '
                f'{MOST_CELLS:,} in all. Use fewer columns, or structure="independent".'
            )
        return size


def dependence_factors(pairs: Tensor, sizes: Tensor, level: float) -> Tensor:
    """Log Bayes factors that column j depends on column i given the class, on the rows that have both: (i, j)."""
    owners = torch.repeat_interleave(sizes)

    def by_column(by_slot: Tensor) -> Tensor:
        return by_slot.new_zeros(len(sizes), *by_slot.shape[1:]).index_add_(0, owners, by_slot)

    def evidence(counts: Tensor) -> Tensor:
        """(contexts, slots, classes) -> (contexts, columns)."""
        return ragged_dirichlet_log_evidence(counts, sizes, level, dim=1).sum(2)

    return by_column(evidence(pairs)) - evidence(by_column(pairs))


def best_forest(factors: Tensor) -> dict[int, int]:
    """Each child's parent, in an order where parents come first.

    The links are a maximum spanning forest of the mean of the two directions' factors, and each tree hangs
    from the root that makes their sum greatest.
    """
    from scipy.sparse.csgraph import connected_components, depth_first_order, minimum_spanning_tree

    gains = factors.cpu().numpy().round(6)  # so that copies of a column tie, and the tie is broken by their order
    links = minimum_spanning_tree(-np.triu(np.maximum(gains + gains.T, 0), 1))
    trees, owners = connected_components(links, directed=False)
    parents: dict[int, int] = {}
    for tree in range(trees):
        order, above = depth_first_order(links, int((owners == tree).argmax()), directed=False)
        as_root = {order[0]: 0.0}
        for node in order[1:]:  # moving the root down a link turns just that link round
            as_root[node] = as_root[above[node]] + gains[node, above[node]] - gains[above[node], node]
        order, above = depth_first_order(links, int(max(as_root, key=as_root.__getitem__)), directed=False)
        parents |= {int(node): int(above[node]) for node in order[1:] if gains[above[node], node] > 0}
    return parents


@dataclass(frozen=True)
class ParentLink:
    parent: int  # among the group's columns
    counts: Tensor  # (the parent's levels, the child's levels, classes)


class TreeFeatures(CategoricalFeatures):
    """It is made from a `Tally` and its `PairCounts`, and never counts rows itself."""

    links: dict[int, ParentLink]  # by child; parents come first

    def grow(self, pairs: PairCounts, used: list[bool], prior: DirichletPrior) -> None:
        first = dict(zip(pairs.columns, starts(pairs.levels), strict=False))
        members = [index for index, column in enumerate(self.columns) if used[index] and column in first]
        slots = [slice(first[self.columns[i]], first[self.columns[i]] + len(self.levels[i])) for i in members]
        self.links = {}
        if len(members) > 1:
            index = torch.cat([torch.arange(part.start, part.stop, device=self.device) for part in slots])
            factors = dependence_factors(pairs.counts[index[:, None], index], self._sizes()[members], prior.level)
            for child, parent in best_forest(factors).items():
                self.links[members[child]] = ParentLink(members[parent], pairs.counts[slots[parent], slots[child]])

    def shares(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        """Each column's probability given the class and the columns before it, the missing ones summed out."""
        ours = self._our_slots(table)
        by_slot = self._by_our_slot(prior, used)
        shares, by_slot = by_slot[ours], by_slot[:-1]
        codes = (ours - ours.new_tensor(starts(self.levels)[:-1])).masked_fill_(ours == len(by_slot), -1)
        tables = {}
        for child, link in self.links.items():
            smoothed = link.counts + prior.pseudo_count()
            tables[child] = log_shares(smoothed, smoothed.sum(1, keepdim=True), smoothed.shape[1])
            shares[:, child] = tables[child][codes[:, link.parent], codes[:, child]]
        shares.masked_fill_(codes[..., None] < 0, 0)
        gaps: Tensor | slice = slice(None)  # a graph takes the long way for every row
        if not is_tracing():
            gaps = (codes[:, sorted({link.parent for link in self.links.values()})] < 0).any(1).nonzero()[:, 0]
        if isinstance(gaps, slice) or len(gaps):
            marginals = by_slot.exp().split([len(levels) for levels in self.levels])
            for column, share in self._filtered(codes[gaps], marginals, tables).items():
                shares[gaps, column] = share
        return shares

    def log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        return Features.log_likelihood(self, table, prior, used)

    def total_log_evidence(self, prior: DirichletPrior) -> Tensor:
        total = self.log_evidence(prior).sum()
        for link in self.links.values():
            total = total + dirichlet_log_evidence(link.counts.mT, prior.level).sum()
            total = total - dirichlet_log_evidence(link.counts.sum(0).T, prior.level).sum()
        return total

    def count_vectors(self) -> tuple[Tensor, Tensor, Tensor]:
        tables = [
            self.links[i].counts if i in self.links else self.of_column(i)[None] for i in range(len(self.columns))
        ]
        totals = [table.sum(1).flatten() for table in tables]
        sizes = [torch.full_like(total, table.shape[1]) for total, table in zip(totals, tables, strict=True)]
        return torch.cat([table.flatten() for table in tables]), torch.cat(totals), torch.cat(sizes)

    def _filtered(self, codes: Tensor, marginals: tuple[Tensor, ...], tables: dict[int, Tensor]) -> dict[int, Tensor]:
        """The shares (n, classes) of the linked columns, by one walk down and up each tree.

        A column's belief (n, levels, classes) is its distribution given what has been seen so far; its
        likelihood is that of what has been seen at and below it.
        """
        children: dict[int, list[int]] = {}
        for child, link in self.links.items():
            children.setdefault(link.parent, []).append(child)
        shares: dict[int, Tensor] = {}
        beliefs: dict[int, Tensor] = {}
        likelihoods: dict[int, Tensor] = {}
        walk = [(root, True) for root in children if root not in self.links]
        while walk:
            column, going_down = walk.pop()
            parent = self.links[column].parent if column in self.links else None
            if going_down:
                if parent is None:
                    before = marginals[column]
                else:
                    before = torch.einsum("npc,pkc->nkc", beliefs[parent], tables[column].exp())
                code = codes[:, column]
                levels = torch.arange(before.shape[-2], device=self.device)
                seen = ((code[:, None] == levels) | (code[:, None] < 0))[..., None]
                likelihoods[column] = seen.double().expand(-1, -1, before.shape[-1])
                shares[column] = (before * seen).sum(1).log().where(code[:, None] >= 0, 0.0)
                beliefs[column] = _normalised(before * seen)
                walk += [(column, False), *((child, True) for child in children.get(column, []))]
            elif parent is not None:
                message = torch.einsum("nkc,pkc->npc", likelihoods.pop(column), tables[column].exp())
                beliefs[parent] = _normalised(beliefs[parent] * message)
                likelihoods[parent] = _normalised(likelihoods[parent] * message)
                del beliefs[column]
        return shares


def _normalised(weights: Tensor) -> Tensor:
    return weights / weights.sum(1, keepdim=True).clamp_min(TINY)
