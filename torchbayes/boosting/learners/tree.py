"""Learners that cut the columns again and again, and how their trees grow."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.boosting.learners.base import Context, Follower, Picker, Slopes
from torchbayes.boosting.learners.bins import BinnedRows, Grids
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import is_tracing, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.settings import suggestion, whole_number
from torchbayes.kernels import layout
from torchbayes.kernels.dispatch import expect
from torchbayes.kernels.histograms import look_up
from torchbayes.kernels.trees import grow_trees
from torchbayes.kernels.walks import descend, walk_trees

# The prior on a leaf: this precision on log odds, and otherwise as much as so many rows tell.
LOG_ODDS_RIDGE, RIDGE_ROWS = 6.0, 4.0
# A random tree sees this share of the rows and so many cuts of each number, and each node this share of the columns.
ROW_SHARE, COLUMN_SHARE, CUTS = 0.8, 0.4, 16
# Their random choices are windows of tables of this length, which are drawn once.
ROW_PERIOD, NODE_PERIOD = 65_537, 1_021
# Below this shrinkage a leaf's effect is fitted by several trees, which share its Occam factor.
FULL_STEP = 0.25
MOST_GIGABYTES = 4  # of histograms

MOST_DEPTH = 10
# A wide table's columns share so many bins, but each gets a few.
ALL_BINS, LEAST_BINS = 50_000, 16


class Growth:
    """With a seed, each tree is drawn at random. The draws do not depend on how ranks share the rows."""

    def __init__(self, bins: BinnedRows, depth: int, directions: Tensor, context: Context) -> None:
        self.grids = None if context.seed is None else Grids(bins, CUTS)
        self.bins = self.grids.coarse if self.grids else bins
        self.depth, self.directions = depth, directions
        self.trees = context.rounds * context.outputs
        self.leaf_penalty = min(context.shrinkage / FULL_STEP, 1.0)
        self.random = None if context.seed is None else np.random.default_rng(context.seed)
        self.sums: list[Tensor] = []

    def grow(self, slopes: Slopes) -> Tensor:
        """Each fold's theta: (folds, k)."""
        bins = self.bins
        ranks = self.bins.ranks
        folds = len(slopes.residuals)
        leaves = 2**self.depth
        if not self.sums or len(self.sums[0]) != folds:
            self._allocate(folds)
        residuals, curvatures, prior = self._with_prior(slopes)
        tried = self.tried
        if self.grids and self.random is not None:
            self.grids.draw(self.random)
            row, node = self.random.integers([ROW_PERIOD, NODE_PERIOD]).tolist()
            kept = self.kept[(row + bins.first_row) % ROW_PERIOD :][: residuals.shape[1]]
            residuals = residuals * kept
            curvatures = curvatures * kept
            tried = tried[node : node + folds * leaves]
        rules = bins.offsets, bins.thresholds, self.directions, tried.unflatten(0, (folds, leaves))
        summed = None if ranks.alone else ranks.sum
        scratch = self.nodes, self.right, self.places, *self.sums
        grow_trees(bins.cells, *rules, prior, residuals, curvatures, summed, *scratch)
        return self._thetas()

    def last_votes(self) -> Tensor:
        """(folds, n), which the next trees' write over."""
        look_up(torch.cat([self.values, self.values], dim=1), self.places, self.votes)
        return self.votes

    def as_stored(self, values: Tensor) -> Tensor:
        """Leaves' values (..., leaves), as votes in [-1, 1]."""
        return self._rounded(values / values.abs().amax(-1, keepdim=True).clamp_min(TINY))

    def with_values(self, thetas: Tensor, values: Tensor) -> Tensor:
        """The same trees (folds, k) with other leaves (sets, folds, leaves): (sets, folds, k)."""
        thetas = thetas.repeat(len(values), 1, 1)
        thetas.narrow(2, 3 * (2**self.depth - 1), 2**self.depth).copy_(values)
        return thetas

    def _rounded(self, values: Tensor) -> Tensor:
        """A random tree's leaves are kept in float32, whose rounding is far below their own noise."""
        return values if self.random is None else values.float().double()

    def _allocate(self, folds: int) -> None:
        bins = self.bins
        like = self.directions
        leaves = 2**self.depth
        if (gigabytes := 16 * folds * leaves * sum(bins.sizes) / 1e9) > MOST_GIGABYTES:
            raise InputError(
                f"Trees of depth {self.depth} on {sum(bins.sizes):,} bins and levels would need {gigabytes:.0f} GB, "
                f"and the most is {MOST_GIGABYTES}. Use a smaller depth, or fewer bins."
            )
        cells = folds * (self.depth * bins.cells.numel() + leaves * sum(bins.sizes))
        expect(self.trees * (self.depth * 4e-3 + cells * 3e-8), like)  # a level is 500 calls, whatever their size
        self.sums = [like.new_zeros(folds, 2**level, sum(bins.sizes), 2) for level in range(self.depth)]
        self.nodes = like.new_zeros(folds, 2 * leaves, layout.FIELDS)
        self.nodes[:, 1, layout.LOW : layout.STATE + 1] = like.new_tensor([-torch.inf, torch.inf, layout.COUNTED])
        self.right = like.new_zeros(folds, leaves, max(bins.sizes), dtype=torch.uint8)
        self.places = like.new_ones(folds, bins.cells.shape[1], dtype=torch.int32)
        self.votes = like.new_empty(self.places.shape)
        columns = len(bins.sizes)
        tried = np.ones((folds * leaves, columns), bool)
        if self.random is not None:
            kept = self.random.random(ROW_PERIOD) < ROW_SHARE
            self.kept = like.new_tensor(np.resize(kept, ROW_PERIOD + bins.cells.shape[1]))
            some = np.arange(columns) < COLUMN_SHARE * columns
            tried = self.random.permuted(np.tile(some, (NODE_PERIOD + len(tried), 1)), axis=1)
        self.tried = torch.from_numpy(tried).to(like.device)

    def _with_prior(self, slopes: Slopes) -> tuple[Tensor, Tensor, Tensor]:
        """The residuals and curvatures to fit, and each fold's prior (folds, 3) as `split_nodes` takes it.

        A loss that is no log-likelihood becomes one when it is divided by the residuals' squares over the curvatures.
        """
        residuals, ranks = slopes.residuals, self.bins.ranks
        if slopes.of_log_odds:
            fixed = residuals.new_tensor([[LOG_ODDS_RIDGE, 1.0, self.leaf_penalty]] * len(residuals))
            return residuals, slopes.curvatures, fixed
        curvatures = slopes.steady_curvatures(ranks)
        squares = residuals.square()
        if slopes.counts is None:
            rows = residuals.new_full((len(residuals),), residuals.shape[1])
        else:
            rows = slopes.counts.sum(1)
            squares.div_(slopes.counts.clamp_min(TINY))
        total, rows, squares = ranks.sum(torch.stack([curvatures.sum(1), rows, squares.sum(1)]))
        prior = [
            RIDGE_ROWS * total / rows,
            (squares / total).clamp_min(TINY),
            torch.full_like(total, self.leaf_penalty),
        ]
        return residuals, curvatures, torch.stack(prior, dim=1)

    def _thetas(self) -> Tensor:
        inner = self.nodes[:, 1 : 2**self.depth]
        leaves = self.nodes[:, 2**self.depth :]
        # The root always tries a split, which those below it may pay for.
        values = leaves[..., layout.VALUE] * (inner[..., layout.EVIDENCE].sum(1, keepdim=True) > 0)
        self.values = self.as_stored(values)
        rules = inner[..., layout.COLUMN : layout.RULE + 1].mT.flatten(1)
        thetas = torch.cat([rules, self.values, self._rounded(leaves[..., layout.CURVATURE])], dim=1)
        return thetas if max(self.bins.levels, default=0) <= layout.WORD_BITS else self._with_words(thetas)

    def _with_words(self, thetas: Tensor) -> Tensor:
        """Append the sets of levels that one number cannot hold, and point their nodes' thresholds at them."""
        inner = 2**self.depth - 1
        size = -(-max(self.bins.levels) // layout.WORD_BITS)
        wide = thetas[:, 2 * inner : 3 * inner] >= layout.BY_WORDS
        folds, nodes = wide.nonzero().T
        codes = torch.arange(size * layout.WORD_BITS, device=thetas.device)
        levels = self.bins.offsets.diff()[thetas[folds, nodes].long(), None] - 1
        sets = pad(self.right[folds, nodes + 1, 1:], (0, len(codes) + 1 - self.right.shape[2])) * (codes < levels)
        words = sets.unflatten(1, (size, layout.WORD_BITS)).double() @ 2.0 ** codes[: layout.WORD_BITS].double()
        starts = thetas.shape[1] + size * (wide.cumsum(1)[folds, nodes] - 1)
        thetas = pad(thetas, (0, size * int(wide.sum(1).max())))
        thetas[folds, inner + nodes] = starts.double()
        thetas[folds[:, None], starts[:, None] + codes[:size]] = words
        return thetas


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
            bins = BinnedRows.of(context, min(self.bins, max(ALL_BINS // context.X.shape[1], LEAST_BINS)))
            context.shared[repr(self)] = Growth(bins, self.depth, self._directions(context), context)
        return context.shared[repr(self)]

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        if thetas.shape[1] < 5 * 2**self.depth - 3:
            raise InputError(f"These thetas of {thetas.shape[1]} numbers are no trees of depth {self.depth}.")
        votes = X.new_empty(len(thetas), X.shape[0], dtype=torch.float64)
        if not is_tracing():
            expect(votes.numel() * self.depth * 3e-8, X)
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
