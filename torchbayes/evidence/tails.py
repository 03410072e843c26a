"""Which of some distances their own tail cannot explain."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

BY_CHANCE = 0.002  # how seldom the tail must leave such a gap


def beyond_the_tail(distances: Tensor) -> float:
    """The middle of a gap that sets up to a twentieth of the distances (n,) apart; or inf.

    Under a Pareto tail, the log ratio of each distance to the next, times its rank, is exponential (Renyi). The mean
    of that is learnt from the ranks that follow, and summed out. Any lighter tail leaves narrower gaps.
    """
    ordered = distances[distances > 0].sort(descending=True).values
    most, following = math.ceil(len(ordered) / 20), min(len(ordered) // 3, 100)
    if following < 5:
        return math.inf
    gaps = -ordered[: most + following + 1].log().diff()
    spacings = gaps * torch.arange(1, len(gaps) + 1, device=gaps.device)
    sums = pad(spacings.cumsum(0), (1, 0))
    chances = (1 + spacings[:most] / (sums[following + 1 :] - sums[1 : most + 1])) ** -following
    chance, rank = chances.where(gaps[:most] > math.log(2), 1.0).min(0)
    if chance >= BY_CHANCE:
        return math.inf
    # Below that gap the ranks start afresh, and there may be another.
    return min(float(ordered[rank : rank + 2].log().mean().exp()), beyond_the_tail(ordered[rank + 1 :]))
