"""A whole tree for each fold, a level at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchbayes.kernels.dispatch import twinned
from torchbayes.kernels.histograms import count_children, count_rows
from torchbayes.kernels.splits import split_nodes
from torchbayes.kernels.walks import route_rows


@twinned
def grow_trees(
    cells: Tensor,
    offsets: Tensor,
    thresholds: Tensor,
    directions: Tensor,
    tried: Tensor,
    prior: Tensor,
    residuals: Tensor,
    curvatures: Tensor,
    summed: Callable[[Tensor], Tensor] | None,
    nodes: Tensor,
    right: Tensor,
    places: Tensor,
    *by_level: Tensor,
) -> None:
    """`by_level` is room for each level's histograms, and `summed` adds those of other ranks. The other arguments
    are as the steps take them, and `places` ends as each row's leaf."""
    places.fill_(1)
    columns = torch.arange(len(cells), device=cells.device)
    count_rows(cells, offsets, columns, residuals, curvatures, by_level[0][:, 0].zero_())
    for level, sums in enumerate(by_level):
        if level:
            count_children(cells, offsets, residuals, curvatures, places, nodes, by_level[level - 1], sums)
        rules = offsets, thresholds, directions, tried
        split_nodes(summed(sums) if summed else sums, *rules, prior, nodes, right)
        route_rows(cells, nodes, right, places)
