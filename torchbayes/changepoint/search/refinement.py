"""Local improvement of a hypothesis: move a change, drop one, fuse two, or add one."""

import torch
from torch import Tensor

from torchbayes.changepoint.search.hypotheses import Splitter, with_ends
from torchbayes.core.errors import InputError

# Every step raises the score, and few series need more than four sweeps. The limit bounds the time.
MOST_SWEEPS = 24


def refine(splitter: Splitter, changes: Tensor, *, keep_count: bool = False) -> Tensor:
    """Rising changes (m,) -> changes that no single move improves on, nor a drop or an addition."""
    rows = splitter.scoring.rows
    penalty = -torch.inf if keep_count else splitter.scoring.penalty
    # Keys of the changes that are the best between their neighbours, and of the segments in which nothing pays.
    settled = searched = changes[:0]

    def key(start: Tensor, change: Tensor | int, stop: Tensor) -> Tensor:
        return (start * (rows + 1) + stop) * (rows + 1) + change  # past 2 million rows it wraps, and is a hash

    for _ in range(MOST_SWEEPS):
        before = changes
        for parity in (0, 1):  # every other change, so that each one's neighbours stand still
            bounds = with_ends(changes, rows)
            index = torch.arange(parity, max(len(changes), parity), 2, device=changes.device)
            index = index[~torch.isin(key(bounds[index], changes[index], bounds[index + 2]), settled)]
            best, gains = splitter.best(bounds[index], bounds[index + 2])
            settled = torch.cat([settled, key(bounds[index], best, bounds[index + 2])[gains > penalty]])
            changes = changes.index_put((index,), best.where(gains > penalty, -1))
            changes = changes[changes > 0]
        if not keep_count:
            changes = _fuse_close_pairs(splitter, changes)
            bounds = with_ends(changes, rows)
            index = (~torch.isin(key(bounds[:-1], 0, bounds[1:]), searched)).nonzero()[:, 0]
            best, gains = splitter.best(bounds[index], bounds[index + 1])
            searched = torch.cat([searched, key(bounds[index], 0, bounds[index + 1])[gains <= penalty]])
            changes = torch.cat([changes, best[gains > penalty]]).sort().values
        if torch.equal(changes, before):
            break
    return changes


def _fuse_close_pairs(splitter: Splitter, changes: Tensor) -> Tensor:
    """Two changes that box in a true one cannot move to it, since no segment may be short: try one in their place."""
    for phase in range(3):
        bounds = with_ends(changes, splitter.scoring.rows)
        index = (changes.diff() < 2 * splitter.min_size).nonzero()[:, 0]
        index = index[index % 3 == phase]
        if len(index):
            start, first, second, stop = (bounds[index + offset] for offset in range(4))
            best, gains = splitter.best(start, stop)
            by_both = splitter.at(start, first, stop) + splitter.at(first, second, stop)
            better = gains > by_both - splitter.scoring.penalty
            changes = changes.index_put((index[better],), best[better]).index_fill(0, index[better] + 1, -1)
            changes = changes[changes > 0]
    return changes


def with_count(splitter: Splitter, changes: Tensor, wanted: int) -> Tensor:
    """Drop the weakest changes, or add the best ones, until there are so many; then settle their positions."""
    while len(changes) != wanted:
        bounds = with_ends(changes, splitter.scoring.rows)
        step = (abs(len(changes) - wanted) + 3) // 4  # several at a time, so that it takes log m passes
        if len(changes) > wanted:
            gains = splitter.best(bounds[:-2], bounds[2:])[1]
            # Two neighbours may each be weak only because the other is there, so never drop both at once.
            padded = torch.nn.functional.pad(gains, (1, 1), value=torch.inf)
            weakest = ((gains <= padded[:-2]) & (gains < padded[2:])).nonzero()[:, 0]
            changes = changes.index_fill(0, weakest[gains[weakest].argsort()[:step]], -1)
            changes = changes[changes > 0]
        else:
            best, gains = splitter.best(bounds[:-1], bounds[1:])
            if not gains.isfinite().any():
                raise InputError(f'This search finds no room for {wanted} changes. Use method="exact", or fewer.')
            strongest = gains.topk(min(step, int(gains.isfinite().sum()))).indices
            changes = torch.cat([changes, best[strongest]]).sort().values
    return refine(splitter, changes, keep_count=True)
