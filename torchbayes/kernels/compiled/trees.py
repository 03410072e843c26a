"""The twin of kernels/trees.py, which saves making arrays of the same tensors at each step."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchbayes.kernels.compiled.histograms import count_children, count_rows
from torchbayes.kernels.compiled.jit import Array, thread_count
from torchbayes.kernels.compiled.splits import split_nodes
from torchbayes.kernels.compiled.walks import route_rows


def grow_trees(
    cells: Array,
    offsets: Array,
    thresholds: Array,
    directions: Array,
    tried: Array,
    prior: Array,
    residuals: Array,
    curvatures: Array,
    summed: Callable[[Tensor], Tensor] | None,
    nodes: Array,
    right: Array,
    places: Array,
    *by_level: Array,
) -> None:
    places.fill(1)
    by_level[0].fill(0)
    count_rows(cells, offsets, np.arange(len(cells)), residuals, curvatures, by_level[0][:, 0])
    threads = thread_count()
    rules = offsets, thresholds, directions, tried
    for level, sums in enumerate(by_level):
        if level:
            count_children(threads, cells, offsets, residuals, curvatures, places, nodes, by_level[level - 1], sums)
        split_nodes(summed(torch.from_numpy(sums)).numpy() if summed else sums, *rules, prior, nodes, right)
        route_rows(cells, nodes, right, places)
