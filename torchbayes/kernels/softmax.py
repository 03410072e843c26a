"""The leaves of trees that all classes share. `leaves` (folds, n) is each row's, from 0."""

import torch
from torch import Tensor

from torchbayes.kernels.dispatch import twinned


@twinned
def count_classes(probabilities: Tensor, labels: Tensor, counts: Tensor, leaves: Tensor, sums: Tensor) -> None:
    """Add each class's residuals and curvatures, from (classes, folds, n), to `sums` (2, classes, folds, leaves)."""
    is_own = labels == torch.arange(len(probabilities), device=labels.device)[:, None, None]
    places = leaves.long().expand_as(probabilities)
    sums[0].scatter_add_(2, places, (is_own.double() - probabilities) * counts)
    sums[1].scatter_add_(2, places, probabilities * (1 - probabilities) * counts)


@twinned
def add_leaves(leaves: Tensor, steps: Tensor, scores: Tensor) -> None:
    """Move the scores (classes, folds, n) by their leaves' steps (classes, folds, leaves)."""
    scores += steps.gather(2, leaves.long().expand_as(scores))
