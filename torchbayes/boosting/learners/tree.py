"""Learners that cut the columns again and again."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Context, Follower, Picker, Slopes
from torchbayes.boosting.learners.bins import Bins
from torchbayes.boosting.learners.growth import Growth
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import is_tracing, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.settings import suggestion, whole_number
from torchbayes.kernels.dispatch import expect
from torchbayes.kernels.walks import descend, walk_trees

MOST_DEPTH = 10
# A wide table's columns share so many bins, but each gets a few.
ALL_BINS, LEAST_BINS = 50_000, 16
SECONDS_PER_STEP = 3e-8  # of torch, for one row and one level of one tree


@dataclass(frozen=True)
class TreeLearner:
    """A tree whose splits have earned their place by their Laplace evidence, and whose leaves are Newton steps.

    Args:
        depth: the most splits on the way to a leaf.
        bins: a column with more distinct values is cut at this many quantiles.
        monotone: 1 or -1 for each column, by name or position, with which the vote may only rise or only fall.

    Its theta is the column, threshold and rule of each inner node, the value and weight of each leaf, and then any
    large sets of levels. The root comes first, and each level from left to right.
    """

    depth: int = 6
    bins: int = 255
    monotone: Mapping[str | int, int] | None = None
    takes_gaps = takes_ranks = takes_curvatures = True
    takes_levels = 30_000
    auto_shrinkage = 0.05

    def __post_init__(self) -> None:
        whole_number("depth", self.depth, 1, MOST_DEPTH)
        whole_number("bins", self.bins, 2, 30_000)
        given = {} if self.monotone is None else self.monotone
        if not isinstance(given, Mapping) or any(direction not in (-1, 0, 1) for direction in given.values()):
            raise InputError(f'monotone must give columns 1 or -1, as in {{"price": -1}}, not {self.monotone!r}.')

    def prepare(self, X: Tensor, y: Tensor) -> Picker:
        return self._follower(Context.of(X), y)

    def _follower(self, context: Context, y: Tensor) -> Follower:
        return _TreePicker(self._growth(context), y)

    def _growth(self, context: Context) -> Growth:
        if repr(self) not in context.shared:
            bins = Bins.of(context, min(self.bins, max(ALL_BINS // context.X.shape[1], LEAST_BINS)))
            context.shared[repr(self)] = Growth(bins, self.depth, self._directions(context), context)
        return context.shared[repr(self)]

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        self._require_trees(thetas)
        votes = X.new_empty(len(thetas), X.shape[0], dtype=torch.float64)
        if not is_tracing():
            expect(votes.numel() * self.depth * SECONDS_PER_STEP, X)
        walk_trees(X.detach().double(), thetas, self.depth, votes)
        return votes

    def shares(self, X: Tensor, thetas: Tensor, alphas: Tensor) -> Tensor:
        """Each split on a row's way gives its column the change in the mean vote that it makes."""
        leaves = 2**self.depth
        values, weights = thetas[:, 3 * (leaves - 1) :][:, : 2 * leaves].chunk(2, dim=1)
        sums = alphas[:, None] * values * weights
        means = [alphas[:, None] * values]
        while sums.shape[1] > 1:
            sums, weights = (part.unflatten(1, (-1, 2)).sum(2) for part in (sums, weights))
            means.insert(0, sums / weights.clamp_min(TINY))
        by_node = torch.cat([means[0], *means], dim=1)
        shares = torch.zeros_like(X)
        for chunk in row_chunks(len(X), len(thetas), X.device, least=16):
            for columns, places in descend(X[chunk], thetas, self.depth):
                shares[chunk].scatter_add_(1, columns.T, (by_node.gather(1, places) - by_node.gather(1, places // 2)).T)
        return shares

    def _require_trees(self, thetas: Tensor) -> None:
        if thetas.shape[1] < 5 * 2**self.depth - 3:
            raise InputError(f"These thetas of {thetas.shape[1]} numbers are no trees of depth {self.depth}.")

    def _directions(self, context: Context) -> Tensor:
        """(d,)."""
        X = context.X
        directions = X.new_zeros(X.shape[1])
        names = context.columns or {each: each for each in range(X.shape[1])}
        for name, direction in (self.monotone or {}).items():
            if name not in names:
                hint = suggestion(str(name), [each for each in names if isinstance(each, str)])
                raise InputError(f'monotone names "{name}", and X has no such column.{hint}')
            if names[name] >= X.shape[1] - len(context.levels):
                raise InputError(f'monotone names "{name}", which holds categories, and so has no order.')
            directions[names[name]] = direction
        if directions.any() and context.outputs > 1:
            raise InputError("monotone needs a number or two classes to predict. More classes have no order.")
        return directions


@dataclass(frozen=True)
class _TreePicker(Follower):
    growth: Growth
    y: Tensor

    def follow(self, slopes: Slopes) -> Tensor:
        return self.growth.grow(slopes)

    def votes(self, thetas: Tensor) -> Tensor:
        return self.growth.last_votes()
