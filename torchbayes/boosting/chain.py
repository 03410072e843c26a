"""The three-step loop, for one class against the rest."""

import math

from torch import Tensor

from torchbayes.boosting.learner import Learner, Picker
from torchbayes.boosting.line_search import best_alpha, sufficient_alpha
from torchbayes.boosting.losses import Loss
from torchbayes.core.errors import InputError

# An edge this small is rounding error.
LEAST_EDGE = 1e-12


class Chain:
    """For rows X (n, d), labels y (n,) of -1 and +1, how often each row counts, and the votes so far (n,)."""

    def __init__(
        self, learner: Learner, pick: Picker, loss: Loss, X: Tensor, y: Tensor, counts: Tensor | None, votes: Tensor
    ) -> None:
        self.learner, self.pick, self.loss, self.X, self.y, self.counts = learner, pick, loss, X, y, counts
        self.margins = y * votes
        self.stop_reason: str | None = None

    def step(self, shrinkage: float) -> tuple[float, Tensor] | None:
        """The next alpha and theta, or None if there is none."""
        if self.stop_reason:
            return None
        slopes, curvatures = self._derivatives(self.margins)
        total = float(slopes.sum())
        if total == 0:
            self.stop_reason = "the loss is at its minimum on every row"
            return None
        weights = slopes / total
        theta = self.pick(weights)
        votes = self.learner.votes(self.X, theta[None])
        if votes.shape != (1, len(self.y)):
            raise InputError(
                f"The learner's votes must be (members, rows), here (1, {len(self.y)}), not {tuple(votes.shape)}."
            )
        agreement = self.y * votes[0]
        edge = float(weights @ agreement)
        if not math.isfinite(edge):
            raise InputError("The learner's votes, or the loss's slopes at the present margins, are not finite.")
        alpha = best_alpha(self._derivatives, self.margins, agreement, (slopes, curvatures)) if edge > LEAST_EDGE else 0
        if alpha == 0:
            self.stop_reason = "no learner has a positive edge, so none can lower the loss"
            return None
        if alpha == math.inf:
            alpha = sufficient_alpha(self.loss, self.margins, agreement)
            # A narrow RBF's vote on far rows underflows to 0. It settles only the rows near it, so the loop goes on.
            if agreement.min() > 0:
                self.stop_reason = (
                    f"the last learner makes no mistake, so its best alpha is unbounded; {alpha:g} stands for it"
                )
        else:
            alpha *= shrinkage
        self.margins.add_(agreement, alpha=alpha)
        return alpha, theta

    def _derivatives(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        slopes, curvatures = self.loss.derivatives(margins)
        return (slopes, curvatures) if self.counts is None else (slopes * self.counts, curvatures * self.counts)
