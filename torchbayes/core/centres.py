"""Means of neighbouring rows, on which a kernel can stand without holding anybody's row."""

import torch
from torch import Tensor

from torchbayes.core.bounds import FEWEST_SHARING, TINY


def clusters_of(points: Tensor, most: int) -> Tensor:
    """Codes (n,) that share the points (n, q) evenly among at most so many clusters, of at least five each.

    Every part is halved along its principal axis, again and again.
    """
    count = max(min(most, len(points) // FEWEST_SHARING), 1)
    order = torch.arange(len(points), device=points.device)
    leaves, generator = order * count // len(points), torch.Generator().manual_seed(0)
    for level in range((count - 1).bit_length(), 0, -1):
        parts, ordered = leaves >> level, points[order]
        centred = ordered - means_of(ordered, parts)[parts]
        keys = centred @ torch.randn(points.shape[1], generator=generator, device="cpu").to(points)
        for _ in range(3):  # of the power method
            axes = means_of(centred * keys[:, None], parts)
            keys = torch.linalg.vecdot(centred, (axes / (axes.norm(dim=1, keepdim=True) + TINY))[parts])
        along = keys.argsort(stable=True)
        order = order[along[parts[along].argsort(stable=True)]]
    return leaves[order.argsort()]


def means_of(values: Tensor, clusters: Tensor) -> Tensor:
    """(n, q), (n,) -> (clusters, q)."""
    sizes = clusters.bincount()
    return values.new_zeros(len(sizes), values.shape[1]).index_add_(0, clusters, values) / sizes[:, None]
