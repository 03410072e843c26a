"""One output's step: slopes, a member that follows them, and the best alpha along it."""

import math

from torch import Tensor

from torchbayes.boosting.learners.base import Slopes
from torchbayes.boosting.line_search import Line
from torchbayes.boosting.objectives import View
from torchbayes.boosting.picking import Picking
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks

# An edge this small is rounding error.
LEAST_EDGE = 1e-12


class Chain:
    """For this rank's rows, with their weights (folds, n) and their `scores` (folds, n), which it moves in place.

    A chain that is not `persistent` ends at the first round in which it takes no step, or an unbounded one.
    It makes the host wait for the device only once for each Newton step.
    """

    def __init__(self, picking: Picking, scores: Tensor, counts: Tensor | None, ranks: Ranks, persistent: bool) -> None:
        self.picking, self.scores, self.counts, self.ranks = picking, scores, counts, ranks
        self.persistent = persistent
        self.stop_reason: str | None = None  # of the last round

    def step(self, view: View, shrinkage: float) -> tuple[list[float], Tensor] | None:
        """Each fold's next alpha and theta (folds, k), or None if there are none."""
        if self.stop_reason and not self.persistent:
            return None
        self.stop_reason, of_labels = None, view.signs is not None
        slopes, curvatures = view.loss.derivatives(view.position, self.ranks)
        if self.counts is not None:
            slopes, curvatures = slopes * self.counts, curvatures * self.counts
        thetas, votes = self.picking(
            Slopes(view.oriented(slopes), curvatures, self.counts, of_labels, view.loss.of_log_odds)
        )
        line = Line(
            view.loss,
            view.position,
            view.oriented(votes) if view.loss.unit == 1 else votes * view.loss.unit,
            self.counts,
            self.ranks,
        )
        weights, leasts, pulls, bends = line.at_start(slopes, curvatures)
        if not any(weights):
            self.stop_reason = "the loss is at its minimum on every row"
            return None
        if not math.isfinite(sum(weights) + sum(pulls)):
            raise InputError("The learner's votes, or the loss's slopes at the present votes, are not finite.")
        pulls = [
            pull if pull > LEAST_EDGE * weight * view.loss.unit else 0.0
            for pull, weight in zip(pulls, weights, strict=True)
        ]
        alphas = line.best_alphas(pulls, bends, [of_labels and least >= 0 for least in leasts])
        if not any(alphas):
            self.stop_reason = "no learner has a positive edge, so none can lower the loss"
            return None
        if math.inf in alphas and not of_labels:
            raise InputError("The loss falls for ever along a learner. It must have a minimum in the prediction.")
        for fold, alpha in enumerate(alphas):
            if alpha < math.inf:
                alphas[fold] = alpha * shrinkage * view.loss.unit
            else:
                alphas[fold] = line.sufficient_alpha(fold) * (shrinkage if self.persistent else 1)
            # A narrow RBF's vote on far rows underflows to 0. It settles only the rows near it, so the loop goes on.
            if alpha == math.inf and leasts[fold] > 0 and not self.persistent:
                self.stop_reason = (
                    f"the last learner makes no mistake, so its best alpha is unbounded; {alphas[fold]:g} stands for it"
                )
        self.scores.addcmul_(votes, votes.new_tensor(alphas)[:, None])
        return alphas, thetas
