"""Scores of given hypotheses: any one, or every single change."""

import torch
from torch import Tensor

from torchbayes.changepoint.costs import Cost
from torchbayes.core.chunks import row_chunks


def prefix_scores(cost: Cost, values: Tensor) -> Tensor:
    """The score of the first 1, 2, ... n rows as one segment: (d, ..., n) -> (..., n)."""
    rows, anchor = values.shape[-1], values[..., :1]
    scores, carried = [], cost.terms(anchor - anchor)
    for chunk in row_chunks(rows, carried.numel(), values.device, least=256):
        sums = cost.terms(values[..., chunk] - anchor).cumsum_(-1).add_(carried)
        carried = sums[..., -1:].clone()
        count = torch.arange(chunk.start + 1, chunk.stop + 1, dtype=values.dtype, device=values.device)
        scores.append(cost.score(count, sums))
    return torch.cat(scores, dim=-1)


def split_scores(cost: Cost, values: Tensor, min_size: int) -> Tensor:
    """The two segments' scores for a change at each row, unpriced; [0] is no change: (d, ..., n) -> (..., n)."""
    before, scores = prefix_scores(cost, values), prefix_scores(cost, values.flip(-1)).flip(-1)
    scores[..., 1:] += before[..., :-1]
    scores[..., 1:min_size] = -torch.inf
    scores[..., max(values.shape[-1] - min_size + 1, 1) :] = -torch.inf
    return scores


def hypothesis_score(cost: Cost, changepoints: list[int]) -> Tensor:
    """The score of these changes: (...)."""
    bounds = torch.tensor([0, *changepoints, cost.rows], device=cost.values.device)
    anchors, lengths = cost.values[..., bounds[:-1]], bounds.diff()
    segment = torch.repeat_interleave(lengths)
    sums = cost.terms(anchors - anchors)
    for chunk in row_chunks(cost.rows, sums[..., 0].numel(), sums.device, least=256):
        sums.index_add_(-1, segment[chunk], cost.terms(cost.values[..., chunk] - anchors[..., segment[chunk]]))
    return cost.baseline + cost.score(lengths.double(), sums).sum(-1) - len(changepoints) * cost.price
