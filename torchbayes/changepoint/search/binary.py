"""Seeded binary segmentation: N log N whatever the data."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.hypotheses import Splitter
from torchbayes.changepoint.search.refinement import refine

# An interval is searched row by row if its middle gains this share of the penalty; the middle is at most
# an eighth of its length from a change that some interval has near its centre.
PROMISING = 0.45


@torch.inference_mode()  # a quarter off the cost of each small operation
def binary_search(scoring: Scoring, min_size: int) -> Tensor:
    """From the narrowest intervals up, accept the best split of each that pays and holds no accepted change."""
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
