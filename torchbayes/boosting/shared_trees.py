"""A round of one tree for all the classes of a softmax, with a value for each class in each leaf."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Slopes
from torchbayes.boosting.learners.growth import LOG_ODDS_RIDGE, Growth
from torchbayes.boosting.loop import Round
from torchbayes.core.bounds import TINY
from torchbayes.kernels.softmax import add_leaves, count_classes


@dataclass
class SharedTrees:
    """Each tree is grown to tell a random half of the classes from the others. It is a sketch of the gradient, as in
    Iosipoi and Vakhrushev's SketchBoost."""

    growth: Growth
    labels: Tensor  # (n,)
    scores: Tensor  # (classes, folds, n)
    counts: Tensor | None  # (folds, n)
    random: np.random.Generator
    stop_reason: str | None = None

    def step(self, shrinkage: float, longest: float) -> Round | None:
        classes = len(self.scores)
        counts = torch.ones_like(self.scores[0]) if self.counts is None else self.counts
        probabilities = self.scores.softmax(0)
        half = counts.new_tensor(self.random.permutation(classes) < classes // 2)
        chances = torch.tensordot(half, probabilities, 1)
        residuals, curvatures = (half[self.labels] - chances) * counts, chances * (1 - chances) * counts
        thetas = self.growth.grow(Slopes(residuals, curvatures, counts, of_labels=True, of_log_odds=True))
        is_split = self.growth.values.any(1, keepdim=True)
        self.stop_reason = None if is_split.any() else "no split has earned its place"
        if self.stop_reason:
            return None

        leaves = self.growth.places - 2**self.growth.depth
        sums = counts.new_zeros(2, classes, *self.growth.values.shape)
        count_classes(probabilities, self.labels, counts, leaves, sums)
        gradients, curvatures = self.growth.bins.ranks.sum(sums)
        values = self.growth.as_stored(gradients / (curvatures + LOG_ODDS_RIDGE) * is_split)
        # One Newton step along each class's votes stands for the line search.
        alphas = (values * gradients).sum(2) / (values.square() * curvatures).sum(2).clamp_min(TINY)
        alphas = (shrinkage * alphas).clamp_max(longest)
        add_leaves(leaves, alphas[..., None] * values, self.scores)
        return Round(alphas.tolist(), list(self.growth.with_values(thetas, values)))
