"""Rows down trees: one level of a growing tree, or all of finished ones."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.devices import row_chunks
from torchbayes.kernels.dispatch import twinned
from torchbayes.kernels.layout import BY_BITS, BY_WORDS, COLUMN, WORD_BITS


class PackedTrees(NamedTuple):
    """The parts of thetas. Members that follow one another may have one structure, and differ only in their values."""

    columns: Tensor  # (structures, inner nodes)
    thresholds: Tensor  # the same
    rules: Tensor  # the same
    words: Tensor  # of all structures' large sets of levels
    starts: Tensor  # (structures + 1,) among those
    which: Tensor  # (members,) each one's structure
    values: Tensor  # (members, leaves)

    def structures(self, size: int) -> Tensor:
        """As thetas with blank leaves: (structures, size)."""
        inner = self.columns.shape[1]
        places = self.starts[:-1, None] + torch.arange(size - 5 * inner - 2, device=self.starts.device)
        words = pad(self.words, (0, 1))[places.where(places < self.starts[1:, None], -1)]
        return torch.cat([self.columns, self.thresholds, self.rules, pad(words, (2 * inner + 2, 0))], dim=1)


def route_rows(cells: Tensor, nodes: Tensor, right: Tensor, places: Tensor) -> None:
    """Move each row (folds, n) to a child of its node, by its cells (d, n) and by `right` (folds, nodes, codes)."""
    at = places.long()
    codes = cells.gather(0, nodes[..., COLUMN].long().gather(1, at))
    places.mul_(2).add_(right.flatten(1).gather(1, at * right.shape[2] + codes))


@twinned
def walk_trees(X: Tensor, thetas: Tensor, depth: int, votes: Tensor) -> None:
    """The value of each tree's leaf for each row: (n, d), (trees, k) -> (trees, n)."""
    *_, (_, leaves) = descend(X, thetas, depth)
    votes.copy_(thetas.gather(1, leaves + 2 * (2**depth - 1) - 1))


@twinned
def sum_trees(X: Tensor, alphas: Tensor, size: int, *parts: Tensor) -> None:
    """For rows (n, d) and the fields of `PackedTrees`, each output's sum of alphas (rounds, outputs) times leaves.

    Thetas had this `size`. The last argument gets the sums: (n, outputs).
    """
    trees, totals = PackedTrees(*parts[:-1]), parts[-1]
    structures, inner = trees.structures(size), trees.columns.shape[1]
    for chunk in row_chunks(X.shape[0], alphas.numel(), X.device, least=64):
        *_, (_, leaves) = descend(X[chunk], structures, inner.bit_length())
        votes = trees.values.gather(1, leaves[trees.which] - inner - 1).unflatten(0, alphas.shape)
        totals[chunk] = (alphas[..., None] * votes).sum(0).T


def descend(X: Tensor, thetas: Tensor, depth: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For each level, the column that each tree asks each row about, and the node that it comes to: (trees, n) each.

    A theta begins with the column, the threshold and the rule of each inner node, and then the value of each leaf.
    """
    columns, thresholds, rules = thetas[:, : 3 * (2**depth - 1)].unflatten(1, (3, -1)).unbind(1)
    columns, rules = columns.long(), rules.long()
    places = torch.ones(len(thetas), X.shape[0], dtype=torch.int64, device=X.device)
    for _ in range(depth):
        column, threshold, rule = (part.gather(1, places - 1) for part in (columns, thresholds, rules))
        cells = X.T.gather(0, column)
        levels = cells.nan_to_num(0).clamp(0, 2**31).long()
        start = threshold.clamp(0, thetas.shape[1]).long() + levels // WORD_BITS
        words = thetas.gather(1, start.clamp_max(thetas.shape[1] - 1)).where(rule >= BY_WORDS, threshold)
        in_set = words.where(rule >= BY_BITS, 0.0).long().bitwise_right_shift(levels % WORD_BITS) % 2
        right = in_set.where(rule >= BY_BITS, (cells > threshold).long())
        places = 2 * places + (rule % 2).where(cells.isnan(), right)
        yield column, places
