"""The hard-margin linear support vector machine, as a learner."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Picker
from torchbayes.core.errors import InputError

# Classes closer than this share of the data's extent count as touching.
LEAST_GAP = 1e-7


@dataclass(frozen=True)
class LinearSVMLearner:
    """h(x) = w'x + b, clipped to [-1, 1], for the plane with the widest margin between the classes.

    A hard margin must get every row right, so row weights play no part. Its theta is (w, b).
    """

    def prepare(self, X: Tensor, y: Tensor) -> Picker:
        centre = X.mean(0)
        extent = (X - centre).norm(dim=1).max()
        normal = _widest_normal((X[y > 0] - centre) / extent, (X[y < 0] - centre) / extent) / extent
        heights = X @ normal
        theta = torch.cat([normal, -(heights[y > 0].min() + heights[y < 0].max())[None] / 2])
        return lambda weights: theta

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        return torch.addmm(thetas[:, -1:], thetas[:, :-1], X.T).clamp_(-1, 1)


def _widest_normal(positive: Tensor, negative: Tensor) -> Tensor:
    """The shortest w with w'(p - n) >= 2 for every pair of a positive and a negative row: (d,).

    Each pass adds the worst pair and solves exactly for the pairs so far. That is a least-distance
    problem, which reduces to non-negative least squares.
    """
    from scipy.optimize import nnls  # slow to import, and only this learner needs it

    normal = torch.zeros_like(positive[0])
    pairs = np.empty((len(normal) + 1, 0))
    target = np.r_[np.zeros(len(normal)), 1.0]
    while True:
        worst = positive[(positive @ normal).argmin()] - negative[(negative @ normal).argmax()]
        if worst @ normal >= 2 - 1e-9:
            return normal
        pairs = np.c_[pairs, np.r_[worst.cpu().numpy() / 2, 1.0]]
        shares, gap = nnls(pairs, target, maxiter=100 * pairs.shape[1])
        if gap < LEAST_GAP:
            raise InputError(
                "No plane separates the two classes, and LinearSVMLearner has a hard margin. "
                "Use StumpLearner or RBFLearner."
            )
        # The pairs with a share lie on the margin; solving for them directly keeps more digits.
        pairs = pairs[:, shares > 0]
        solved = normal.new_tensor(np.linalg.lstsq(pairs[:-1].T, pairs[-1])[0])
        if solved.norm() <= normal.norm():  # only rounding is left
            return normal
        normal = solved
