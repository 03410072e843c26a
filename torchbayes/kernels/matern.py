"""A mixture of Matern's kernels of order 1/2, 3/2 and 5/2, with the shares 1 - s, s - s^3 and s^3:

k(r) = (1 + s r + s^3 r^2 / 3) exp(-r)
"""

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
from torchbayes.kernels.dispatch import twinned

# Added to each squared distance. The root would otherwise magnify the rounding of one that is 0.
SOFTENING = 1e-6
FARTHEST = 50.0  # the kernel's products with itself then stay clear of subnormal numbers, which are slow


def distances(first: Tensor, second: Tensor) -> Tensor:
    """(..., n, q), (..., m, q) -> (..., n, m)."""
    squares = (first @ (-2 * second.mT)).add_(first.square().sum(-1, keepdim=True) + SOFTENING)
    return squares.add_(second.square().sum(-1)[..., None, :]).clamp_min_(SOFTENING).sqrt_()


def matern(apart: Tensor, smoothness: Tensor) -> Tensor:
    """Elementwise."""
    apart = apart.clamp_max(FARTHEST)
    return torch.addcmul(smoothness, apart, smoothness**3 / 3).mul_(apart).add_(1).mul_(apart.neg_().exp_())


@twinned
def sum_rbfs(
    points: Tensor, known: Tensor, centres: Tensor, rows: Tensor, weights: Tensor, smoothness: Tensor, sums: Tensor
) -> None:
    """At points (n, q), by the cell whose centre (cells, q) is nearest: (n, T).

    Each cell has RBFs at some `rows` (cells, m) of the `known` points, with weights (cells, m, T).
    """
    homes = distances(points, centres).argmin(1)
    for cell in set(homes.tolist()):
        own, others = (homes == cell).nonzero()[:, 0], known[rows[cell]].double()
        for chunk in row_chunks(len(own), 2 * len(others), points.device):
            sums[own[chunk]] = matern(distances(points[own[chunk]], others), smoothness) @ weights[cell].double()
