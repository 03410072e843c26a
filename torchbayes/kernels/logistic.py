"""The logistic loss's derivatives, without the temporaries of separate operations. `counts` may be empty, for 1."""

import torch
from torch import Tensor

from torchbayes.kernels.dispatch import twinned


@twinned
def logistic_slopes(scores: Tensor, signs: Tensor, counts: Tensor, residuals: Tensor, curvatures: Tensor) -> None:
    """Each row's weighted residual and curvature: (folds, n) each, for labels `signs` (n,)."""
    slopes = (scores * -signs).sigmoid_()
    weighted = slopes * counts if counts.numel() else slopes
    torch.mul(weighted, signs, out=residuals)
    torch.mul(weighted, 1 - slopes, out=curvatures)


@twinned
def logistic_sums(scores: Tensor, signs: Tensor, counts: Tensor, votes: Tensor, alphas: Tensor, sums: Tensor) -> None:
    """At `alphas` (folds,) along votes (folds, n), for each fold (folds, 6): the total slope, how many rows move the
    wrong way and how many not at all, the residual, the curvature, and the residual's second derivative."""
    slopes = (scores.addcmul(votes, alphas[:, None]) * -signs).sigmoid_()
    direction = votes * signs
    weighted, moves = (part * counts if counts.numel() else part for part in (slopes, direction))
    residuals = weighted * direction
    curvatures = residuals * direction * (1 - slopes)
    terms = weighted, moves < 0, moves == 0, residuals, curvatures, curvatures * direction * (1 - 2 * slopes)
    torch.stack([term.sum(1, dtype=sums.dtype) for term in terms], dim=1, out=sums)
