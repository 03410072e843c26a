"""The likeliest run of states, when each switch has a cost."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# A long run is decoded in overlapping windows at once. A choice is never felt as far as the margin reaches.
WINDOW, MARGIN = 400, 50


def viterbi(scores: Tensor, costs: Tensor) -> Tensor:
    """Scores (runs, steps, states), and the cost (steps,) of a switch on entering each step -> states (runs, steps)."""
    steps = len(costs)
    if steps <= WINDOW + 2 * MARGIN:
        return _decode(scores, costs)
    ends = MARGIN, MARGIN + -steps % WINDOW
    width = WINDOW + 2 * MARGIN
    windows = pad(scores, (0, 0, *ends)).unfold(1, width, WINDOW).mT
    states = _decode(windows, pad(costs, ends).unfold(0, width, WINDOW))
    return states[..., MARGIN:-MARGIN].flatten(1)[:, :steps]


def _decode(scores: Tensor, costs: Tensor) -> Tensor:
    """(..., steps, states), (..., steps) -> (..., steps)."""
    totals, history = scores[..., 0, :], []
    for step in range(1, scores.shape[-2]):
        best, leader = totals.max(-1, keepdim=True)
        by_switching = best - costs[..., step, None]
        history.append((totals >= by_switching, leader))
        totals = totals.maximum(by_switching) + scores[..., step, :]
    path = [totals.argmax(-1, keepdim=True)]
    for stays, leader in reversed(history):
        path.append(path[-1].where(stays.gather(-1, path[-1]), leader))
    return torch.cat(path[::-1], dim=-1)
