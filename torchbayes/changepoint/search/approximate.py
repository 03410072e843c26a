"""Searches that are quicker than the exact one: binary segmentation, a sliding window, and local improvement."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.hypotheses import Splitter, split_scores, with_ends
from torchbayes.core.errors import InputError

# An interval is searched row by row if its middle gains this share of the penalty; the middle is at most
# an eighth of its length from a change that some interval has near its centre.
PROMISING = 0.45
# Every step raises the score, and few series need more than four sweeps. The limit bounds the time.
MOST_SWEEPS = 24


@torch.inference_mode()  # a quarter off the cost of each small operation
def binary_search(scoring: Scoring, min_size: int) -> Tensor:
    """Seeded binary segmentation, which takes N log N whatever the data.

    From the narrowest intervals up, accept the best split of each that pays and holds no accepted change.
    """
    splitter = Splitter(scoring, min_size)
    found = torch.empty(0, dtype=torch.int64, device=scoring.values.device)
    for cell, promising in _promising_intervals(scoring, min_size):
        # Most of them hold a change that a narrower interval has found.
        promising = promising[_hold_none(found, promising * cell, (promising + 4) * cell)]
        if not len(promising):
            continue
        for phase in range(4):  # intervals of one phase do not overlap
            starts = promising[promising % 4 == phase] * cell
            stops = starts + 4 * cell
            empty = _hold_none(found, starts, stops)
            if empty.any():
                rows, gains = splitter.best(starts[empty], stops[empty])
                found = torch.cat([found, rows[gains > scoring.penalty]]).sort().values
    return refine(splitter, found)


def _hold_none(changes: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
    return torch.searchsorted(changes, starts, right=True) == torch.searchsorted(changes, stops)


def _promising_intervals(scoring: Scoring, min_size: int) -> Iterator[tuple[int, Tensor]]:
    """For cells of doubling size, where four cells in a row look different in their two halves."""
    cell = max(4, min_size)
    rows = scoring.values[:, : scoring.rows - scoring.rows % cell].unflatten(1, (-1, cell))
    anchors = scoring.anchor(rows[..., 0].contiguous())
    sums = scoring.terms(rows[..., 0] - anchors)
    # The terms of all rows at once would be large, so the shorter of the two dimensions is looped over.
    if cell <= anchors.shape[1]:
        for row in range(1, cell):
            sums += scoring.terms(rows[..., row] - anchors)
    else:
        for index in range(anchors.shape[1]):
            sums[:, index] = scoring.terms(rows[:, index] - anchors[:, index, None]).sum(-1)
    while anchors.shape[1] >= 4:
        count = anchors.new_tensor(cell)
        pairs = _joined(scoring, count, sums, anchors, 1)
        whole = scoring.score(4 * count, _joined(scoring, 2 * count, pairs, anchors[:, :-1], 2), anchors[:, :-3])
        sums = pairs[:, ::2].clone()
        halves = scoring.score(2 * count, pairs, anchors[:, :-1])
        yield cell, (whole.sub_(halves[:-2]).sub_(halves[2:]) < -PROMISING * scoring.penalty).nonzero()[:, 0]
        cell, anchors = 2 * cell, anchors[:, :-1:2].contiguous()


def _joined(scoring: Scoring, count: Tensor, sums: Tensor, anchors: Tensor, apart: int) -> Tensor:
    """The sums of each stretch together with the one `apart` places later, about the first one's anchor."""
    return scoring.moved(count, sums[:, apart:], anchors[:, apart:] - anchors[:, :-apart]).add_(sums[:, :-apart])


def window_search(scoring: Scoring, min_size: int, window: int) -> list[int]:
    """Test a window for one change; restart there if it pays, else widen the window."""
    changepoints: list[int] = []
    start, width, penalty = 0, window, scoring.penalty
    while scoring.rows - start >= 2 * min_size:
        stop = min(start + width, scoring.rows)
        scores = split_scores(scoring, scoring.values[:, start:stop], min_size)
        scores[1:] -= penalty
        best = int(scores.argmax())
        # A change that has only just entered the window is placed badly: look further before recording it.
        if best and (stop == scoring.rows or start + best + 2 * min_size <= stop):
            start, width = start + best, window
            changepoints.append(start)
        elif stop == scoring.rows:
            break
        else:
            # A factor, and not a step, keeps the search linear where nothing changes.
            width = max(width + min_size, int(width * 1.25))
    return changepoints


def refine(splitter: Splitter, changes: Tensor, *, keep_count: bool = False) -> Tensor:
    """Move a change, drop one, fuse two, or add one.

    Rising changes (m,) -> changes that no single move improves on, nor a drop or an addition.
    """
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
