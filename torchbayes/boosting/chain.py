"""The three-step loop, for one class against the rest."""

import math

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Learner, Picker
from torchbayes.boosting.line_search import best_alpha, sufficient_alpha
from torchbayes.boosting.losses import Loss
from torchbayes.boosting.rows import Labelled
from torchbayes.core.devices import can_peek
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks

# An edge this small is rounding error.
LEAST_EDGE = 1e-12


class Chain:
    """For this rank's rows, their labels y (n,) of -1 and +1, and the votes so far (n,).

    The loop makes the host wait for the device only once for each Newton step.
    """

    def __init__(
        self, learner: Learner, pick: Picker, loss: Loss, rows: Labelled, y: Tensor, votes: Tensor, ranks: Ranks
    ) -> None:
        self.learner, self.pick, self.loss, self.rows, self.y, self.ranks = learner, pick, loss, rows, y, ranks
        self.margins = y * votes
        self.stop_reason: str | None = None

    def step(self, shrinkage: float) -> tuple[float, Tensor] | None:
        """The next alpha and theta, or None if there is none."""
        if self.stop_reason:
            return None
        slopes, curvatures = self._derivatives(self.margins)
        total = self.ranks.sum(slopes.sum())
        weights = slopes / total
        if not (
            can_peek(total) and total > 0
        ):  # if all slopes are 0 the loop will stop, but the learner is asked first
            weights = weights.where(total > 0, 1 / max(len(slopes), 1))
        theta = self.pick(weights)
        votes = self.learner.votes(self.rows.X, theta[None])
        if votes.shape != (1, len(self.y)):
            raise InputError(
                f"The learner's votes must be (members, rows), here (1, {len(self.y)}), not {tuple(votes.shape)}."
            )
        agreement = self.y * votes[0]
        squares = agreement.square()

        def pulls(slopes: Tensor, curvatures: Tensor) -> Tensor:
            return self.ranks.sum(torch.stack([slopes @ agreement, curvatures @ squares]))

        def pull_at(alpha: float) -> tuple[float, float]:
            pull, bend = pulls(*self._derivatives(self.margins.add(agreement, alpha=alpha))).tolist()
            return pull, bend

        weight, least, pull, bend = torch.stack(
            [total, self.ranks.least(agreement), *pulls(slopes, curvatures)]
        ).tolist()
        if weight == 0:
            self.stop_reason = "the loss is at its minimum on every row"
            return None
        if not math.isfinite(pull / weight):
            raise InputError("The learner's votes, or the loss's slopes at the present margins, are not finite.")
        alpha = 0 if pull / weight <= LEAST_EDGE else math.inf if least >= 0 else best_alpha(pull_at, pull, bend)
        if alpha == 0:
            self.stop_reason = "no learner has a positive edge, so none can lower the loss"
            return None
        if alpha == math.inf:
            alpha = sufficient_alpha(self.loss, self.margins, agreement, self.ranks)
            # A narrow RBF's vote on far rows underflows to 0. It settles only the rows near it, so the loop goes on.
            if least > 0:
                self.stop_reason = (
                    f"the last learner makes no mistake, so its best alpha is unbounded; {alpha:g} stands for it"
                )
        else:
            alpha *= shrinkage
        self.margins.add_(agreement, alpha=alpha)
        return alpha, theta

    def _derivatives(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        (slopes, curvatures), counts = self.loss.derivatives(margins, self.ranks), self.rows.counts
        return (slopes, curvatures) if counts is None else (slopes * counts, curvatures * counts)
