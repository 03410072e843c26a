"""One output's step: slopes, a member that follows them, and the best alpha along it."""

import math
from dataclasses import dataclass

from torch import Tensor

from torchbayes.boosting.learners.base import Follower
from torchbayes.boosting.line_search import line_for
from torchbayes.boosting.loop import Round
from torchbayes.boosting.objectives import Objective, View
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks


class Chain:
    """For this rank's rows, with their weights (folds, n) and their `scores` (folds, n), which it moves in place.

    All chains share `scratch` (2, folds, n). A chain that is not `persistent` ends at the first round in which it takes
    no step, or an unbounded one. It makes the host wait for the device only once for each Newton step.
    """

    def __init__(
        self, follower: Follower, scores: Tensor, counts: Tensor | None, ranks: Ranks, scratch: Tensor, persistent: bool
    ) -> None:
        self.follower, self.scores, self.counts, self.ranks = follower, scores, counts, ranks
        self.scratch, self.persistent = scratch, persistent
        self.stop_reason: str | None = None  # of the last round

    def step(self, view: View, shrinkage: float, longest: float) -> tuple[list[float], Tensor] | None:
        """Each fold's next alpha and theta (folds, k), or None if there are none. No margin moves past `longest`."""
        if self.stop_reason and not self.persistent:
            return None
        self.stop_reason = None
        line = line_for(view, self.counts, self.ranks, self.scratch)
        thetas = self.follower.follow(line.slopes())
        votes = self.follower.votes(thetas).to(self.scores)
        starts = line.along(votes)
        if not any(start.weight for start in starts):
            self.stop_reason = "the loss is at its minimum on every row"
            return None
        if not all(math.isfinite(start.weight + start.point.residual) for start in starts):
            raise InputError("The learner's votes, or the loss's slopes at the present votes, are not finite.")
        alphas = line.best_alphas(starts)
        if not any(alphas):
            self.stop_reason = "no learner has a positive edge, so none can lower the loss"
            return None
        alphas = [min(alpha, view.loss.longest_step) for alpha in alphas]
        if math.inf in alphas and view.signs is None:
            raise InputError("The loss falls for ever along a learner. It must have a minimum in the prediction.")
        for fold, alpha in enumerate(alphas):
            if alpha < math.inf:
                alphas[fold] = alpha * shrinkage * view.loss.unit
            else:
                alphas[fold] = line.sufficient_alpha(fold) * (shrinkage if self.persistent else 1)
            # A narrow RBF's vote on far rows underflows to 0. It settles only the rows near it, so the loop goes on.
            if alpha == math.inf and not (starts[fold].wrong or starts[fold].still) and not self.persistent:
                self.stop_reason = (
                    f"the last learner makes no mistake, so its best alpha is unbounded; {alphas[fold]:g} stands for it"
                )
        alphas = alphas if view.signs is None else [min(alpha, longest) for alpha in alphas]
        self.scores.addcmul_(votes, votes.new_tensor(alphas)[:, None])
        return alphas, thetas.to(self.scores)


@dataclass(frozen=True)
class Chains:
    """A step for each output in turn, each with a member of its own."""

    objective: Objective
    targets: Tensor  # (outputs, n)
    scores: Tensor  # (outputs, folds, n), which the chains move
    chains: list[Chain]

    def step(self, shrinkage: float, longest: float) -> Round | None:
        views = self.objective.views(self.scores, self.targets)
        steps = [chain.step(view, shrinkage, longest) for chain, view in zip(self.chains, views, strict=True)]
        if not (taken := next(filter(None, steps), None)):
            return None
        still = [0.0] * self.scores.shape[1], taken[1]
        return Round([(step or still)[0] for step in steps], [(step or still)[1] for step in steps])

    @property
    def stop_reason(self) -> str | None:
        reasons = [chain.stop_reason or "" for chain in self.chains]
        return "; and ".join(dict.fromkeys(reasons)) if all(reasons) else None
