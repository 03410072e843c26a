"""The best split of each node of one level of a tree, from its histograms."""

from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.kernels import layout
from torchbayes.kernels.layout import CURVATURE, HIGH, LOW, RESIDUAL, STATE, VALUE

# Columns of categories with at most so many levels are searched together.
FEW_LEVELS = 256


class _Cuts(NamedTuple):
    """Each of c columns' best, in each of m nodes."""

    gains: Tensor  # (m, c) in twice the log-likelihood, for a dispersion of 1; -inf if there is no cut
    penalties: Tensor  # (m, c) for the freedom to sort levels
    left: Tensor  # (m, c, 2) the residual and curvature that go left
    cuts: Tensor  # (m, c) the last code that goes left
    missing_right: Tensor  # (m, c) bool
    keys: Tensor  # (m, c) the greatest key of a level that goes left


def split_nodes(
    sums: Tensor,
    offsets: Tensor,
    thresholds: Tensor,
    directions: Tensor,
    tried: Tensor,
    prior: Tensor,
    nodes: Tensor,
    right: Tensor,
) -> None:
    """Write the rules of a level's N nodes, and start their children. A node that does not split sends all rows left.

    Args:
        sums: (folds, N, bins, 2), with column j's codes from `offsets[j]` on.
        thresholds: (c, k) of the first c columns; the others are categories.
        directions: (d,) -1 or 1 where the value may only fall or rise with a column, else 0.
        tried: (folds, nodes, d) whether each node may cut each column.
        prior: (folds, 3) the ridge on a value, the dispersion that divides the loss, and the share of its Occam factor
            that a leaf pays.
        nodes: (folds, nodes, FIELDS).
        right: (folds, nodes, codes), which gets whether each code of the chosen column goes right.
    """
    folds, first = sums.shape[:2]
    level, numeric = slice(first, 2 * first), len(thresholds)
    if first == 1:
        nodes[:, 1, [RESIDUAL, CURVATURE]] = total = sums[:, 0, : int(offsets[1])].sum(1)
        nodes[:, 1, VALUE] = total[:, 0] / (total[:, 1] + prior[:, 0])
    sums = sums.flatten(0, 1)
    node = nodes[:, level].flatten(0, 1).clone()
    tried = tried[:, level].flatten(0, 1)
    ridge, dispersion, leaf_penalty = prior.repeat_interleave(first, 0).T[..., None]
    empty = layout.EMPTY * nodes[:, 1, CURVATURE].repeat_interleave(first)[:, None]

    found = _cuts_of_columns(sums, offsets, numeric, directions, node, ridge, empty)
    total = node[:, None, [RESIDUAL, CURVATURE]]
    occam = (found.left[..., 1] / ridge).log1p() + ((total - found.left)[..., 1] / ridge).log1p()
    scores = (found.gains / dispersion - found.penalties - leaf_penalty * occam).where(
        tried & (found.gains > -torch.inf), -torch.inf
    )
    score, column = _first_best(scores)
    rows = torch.arange(len(node), device=sums.device)
    _, _, left, cut, missing_right, key = (part[rows, column] for part in found)
    evidence = (
        score
        + leaf_penalty[:, 0] * (node[:, CURVATURE] / ridge[:, 0]).log1p()
        - _fit(total, node, ridge)[:, 0] / dispersion[:, 0]
    ) / 2
    splits = (node[:, STATE] != layout.CLOSED) & (evidence > (0 if first > 1 else -torch.inf))
    column = column * splits
    left = left.where(splits[:, None], total[:, 0])

    counts = _histograms(sums, offsets, column[:, None], right.shape[2])
    codes = torch.arange(right.shape[2], device=sums.device)
    sides = torch.stack([left, total[:, 0] - left], dim=1)
    present = counts[:, 0, :, 1] > empty
    heavier_right = sides[:, 1, 1] > sides[:, 0, 1] * (1 + layout.TIED)
    by_level = (_keys(counts, node, ridge)[:, 0] > key[:, None]).where(present, heavier_right[:, None])
    missing_right = missing_right.where(present[:, 0], heavier_right)
    by_number = (codes > cut[:, None]).where(codes > 0, missing_right[:, None])
    is_number = column < numeric
    size = offsets[column + 1] - offsets[column]
    goes_right = by_number.where(is_number[:, None], by_level) & splits[:, None] & (codes < size[:, None])
    right[:, level] = goes_right.unflatten(0, (folds, first))

    few = goes_right[:, 1 : 1 + layout.WORD_BITS].double()
    bits = few @ 2.0 ** torch.arange(few.shape[1], dtype=sums.dtype, device=sums.device)
    padded = pad(thresholds, (0, 0, 0, 1))
    threshold = padded[column.clamp_max(numeric), (cut - 1).clamp(0, padded.shape[1] - 1)].where(is_number, bits)
    rule = torch.where(size <= 1 + layout.WORD_BITS, layout.BY_BITS, layout.BY_WORDS) * ~is_number + goes_right[:, 0]
    written = torch.stack([column, threshold.where(splits, torch.inf), rule * splits, evidence.where(splits, 0.0)], 1)
    nodes[:, level, layout.COLUMN :] = written.unflatten(0, (folds, first))

    values = _value(sides, node, ridge).where(splits[:, None], node[:, VALUE, None])
    direction = (directions[column] * splits)[:, None]
    middle = values.mean(1, keepdim=True)
    upper = torch.tensor([-1, 1], device=sums.device) * direction  # 1 for the child that must lie above
    lows = middle.where(upper > 0, node[:, LOW, None])
    highs = middle.where(upper < 0, node[:, HIGH, None])
    heavier = torch.stack([~heavier_right, heavier_right], dim=1)
    states = torch.where(heavier, layout.DERIVED, layout.COUNTED) * splits[:, None]
    children = torch.stack([sides[..., 0], sides[..., 1], values, lows, highs, states], dim=2)
    nodes[:, 2 * first : 4 * first, : layout.COLUMN] = children.reshape(folds, 2 * first, -1)


def _histograms(sums: Tensor, offsets: Tensor, columns: Tensor, width: int) -> Tensor:
    """Of each node's columns (m, c or 1), from its sums (m, bins, 2): (m, c, width, 2), filled up with zeros."""
    index = offsets[columns, None] + torch.arange(width, device=sums.device)
    nodes = torch.arange(len(sums), device=sums.device)[:, None, None]
    found = sums[nodes, index.clamp_max(sums.shape[1] - 1)]
    return found * (index < offsets[columns + 1, None])[..., None]


def _cuts_of_columns(
    sums: Tensor,
    offsets: Tensor,
    numeric: int,
    directions: Tensor,
    node: Tensor,
    ridge: Tensor,
    empty: Tensor,
) -> _Cuts:
    """The first `numeric` columns are searched together, and so is each run of columns with few levels."""
    sizes = offsets.diff().tolist()

    def search_of(column: int) -> str | int:
        if column < numeric:
            return "numbers"
        return "few levels" if sizes[column] <= FEW_LEVELS else column

    parts = []
    for search, group in groupby(range(len(sizes)), search_of):
        listed = list(group)
        columns = offsets.new_tensor(listed)
        width = max(sizes[column] for column in listed)
        counts = _histograms(sums, offsets, columns[None], width)
        if search == "numbers":
            parts.append(_number_cuts(counts, directions[columns], node, ridge, empty))
        else:
            parts.append(_level_cuts(counts, node, ridge, empty))
    return _Cuts(*(torch.cat(each, dim=1) for each in zip(*parts, strict=True)))


def _number_cuts(counts: Tensor, directions: Tensor, node: Tensor, ridge: Tensor, empty: Tensor) -> _Cuts:
    """Each cut is tried with the missing cells on the right, and then on the left."""
    below = counts[:, :, 1:].cumsum(2)
    left = torch.stack([below, below + counts[:, :, :1]], dim=3)
    has_gaps = (counts[:, :, :1, 1] > empty[..., None]).expand(below.shape[:3])
    allowed = torch.stack([torch.ones_like(has_gaps), has_gaps], dim=3).flatten(2)
    gains, best, left = _best_of(left.flatten(2, 3), allowed, directions, node, ridge, empty)
    return _Cuts(gains, torch.zeros_like(gains), left, best // 2 + 1, best % 2 == 0, torch.zeros_like(gains))


def _level_cuts(counts: Tensor, node: Tensor, ridge: Tensor, empty: Tensor) -> _Cuts:
    """The best two sets of levels are neighbours in the order of their shrunken steps."""
    present = counts[..., 1] > empty[..., None]
    keys, order = _keys(counts, node, ridge).where(present, torch.inf).sort(dim=2, stable=True)
    left = counts.gather(2, order[..., None].expand_as(counts)).cumsum(2)
    following = pad(keys[..., 1:], (0, 1), value=torch.inf)
    allowed = (keys < following) & following.isfinite()
    gains, best, left = _best_of(left, allowed, torch.zeros_like(keys[0, :, 0]), node, ridge, empty)
    free = (present.sum(2) - layout.FREE_LEVELS).clamp_min(0).double()
    penalties = layout.GAIN_PER_LEVEL * free + layout.GAIN_PER_ROOT_LEVEL * free.sqrt()
    return _Cuts(gains, penalties, left, best, present[..., 0], keys.gather(2, best[..., None])[..., 0])


def _best_of(
    left: Tensor, allowed: Tensor, directions: Tensor, node: Tensor, ridge: Tensor, empty: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Of the sums that k cuts send left (m, c, k, 2), each column's best gain, its position, and its sums."""
    flat = left.flatten(1, 2)
    sides = flat, node[:, None, [RESIDUAL, CURVATURE]] - flat
    rise = (_value(sides[1], node, ridge) - _value(sides[0], node, ridge)).view_as(allowed) * directions[:, None]
    filled = ((sides[0][..., 1] > empty) & (sides[1][..., 1] > empty)).view_as(allowed)
    gains = (_fit(sides[0], node, ridge) + _fit(sides[1], node, ridge)).view_as(allowed)
    gain, best = _first_best(gains.where(allowed & filled & (rise >= 0), -torch.inf))
    return gain, best, left.gather(2, best[..., None, None].expand(-1, -1, 1, 2))[:, :, 0]


def _first_best(gains: Tensor) -> tuple[Tensor, Tensor]:
    best = gains.amax(-1, keepdim=True)
    position = (gains >= best - layout.TIED * best.abs()).byte().argmax(-1, keepdim=True)
    return gains.gather(-1, position)[..., 0], position[..., 0]


def _value(sums: Tensor, node: Tensor, ridge: Tensor) -> Tensor:
    """The posterior mode within a node's bounds: (m, k, 2) -> (m, k)."""
    return (sums[..., 0] / (sums[..., 1] + ridge)).clamp(node[:, LOW, None], node[:, HIGH, None])


def _fit(sums: Tensor, node: Tensor, ridge: Tensor) -> Tensor:
    """Twice the rise in log posterior by that value; G^2 / (H + ridge) if no bound holds it."""
    value = _value(sums, node, ridge)
    return value * (2 * sums[..., 0] - (sums[..., 1] + ridge) * value)


def _keys(counts: Tensor, node: Tensor, ridge: Tensor) -> Tensor:
    """Each level's step from its node's value, rounded so that near ties are ties: (m, c, k, 2) -> (m, c, k)."""
    steps = (counts[..., 0] - node[:, VALUE, None, None] * counts[..., 1]) / (counts[..., 1] + ridge[..., None])
    return steps.float().double()
