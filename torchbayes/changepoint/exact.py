"""The best of all hypotheses, by dynamic programming."""

import torch

from torchbayes.changepoint.costs import Cost
from torchbayes.changepoint.hypotheses import prefix_scores


def exact_search(cost: Cost, min_size: int, changes: int | None) -> list[int]:
    """The best changepoints, of any number or of exactly `changes`."""
    # best[k, t]: the best score of rows [0, t) in k segments; with a free number, all k share row 0.
    layers, shift = (1, 0) if changes is None else (changes + 2, 1)
    best = cost.values.new_full((layers, cost.rows + 1), -torch.inf)
    best[0, 0] = 0
    previous = torch.zeros_like(best, dtype=torch.int64)
    for stop in range(min_size, cost.rows + 1):
        starts = stop - min_size + 1
        last_segment = prefix_scores(cost, cost.values[:, :stop].flip(-1)).flip(-1)[:starts] - cost.price
        best[shift:, stop], previous[shift:, stop] = (best[: layers - shift, :starts] + last_segment).max(1)
    changepoints, layer, stop = [], layers - 1, cost.rows
    while stop := int(previous[layer, stop]):
        changepoints.append(stop)
        layer -= shift
    return changepoints[::-1]
