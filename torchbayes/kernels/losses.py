"""The sums that the logistic loss and the softmax need, without the temporaries of separate operations.

`counts` may be empty, for 1. `leaves` (folds, n) is each row's in a tree that all classes share, from 0.
"""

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


@twinned
def count_classes(probabilities: Tensor, labels: Tensor, counts: Tensor, leaves: Tensor, sums: Tensor) -> None:
    """Add each class's residuals and curvatures, from (classes, folds, n), to `sums` (2, classes, folds, leaves)."""
    is_label = labels == torch.arange(len(probabilities), device=labels.device)[:, None, None]
    places = leaves.long().expand_as(probabilities)
    sums[0].scatter_add_(2, places, (is_label.double() - probabilities) * counts)
    sums[1].scatter_add_(2, places, probabilities * (1 - probabilities) * counts)


@twinned
def add_leaves(leaves: Tensor, steps: Tensor, scores: Tensor) -> None:
    """Move the scores (classes, folds, n) by their leaves' steps (classes, folds, leaves)."""
    scores += steps.gather(2, leaves.long().expand_as(scores))
