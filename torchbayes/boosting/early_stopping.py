"""Following the loss on held-out rows."""

from torch import Tensor

from torchbayes.boosting.learners.base import Learner
from torchbayes.boosting.objectives import Objective
from torchbayes.boosting.rows import Labelled
from torchbayes.core.ranks import Ranks


class EarlyStopping:
    """`scores` (outputs, held-out rows) are those of the model so far."""

    def __init__(
        self, learner: Learner, objective: Objective, rows: Labelled, scores: Tensor, patience: int, ranks: Ranks
    ) -> None:
        self.learner, self.objective, self.rows, self.scores = learner, objective, rows, scores
        self.targets, self.patience, self.ranks = objective.encode(rows.targets), patience, ranks
        self.round = self.best_round = 0
        self.least = self._loss()

    def stalled(self, alphas: list[list[float]], thetas: list[Tensor]) -> bool:
        """Take each output's new members; whether the best round is now `patience` behind."""
        self.round += 1
        for scores, (alpha,), theta in zip(self.scores, alphas, thetas, strict=True):
            scores.add_(self.learner.votes(self.rows.X, theta)[0], alpha=alpha)
        if (loss := self._loss()) < self.least:
            self.least, self.best_round = loss, self.round
        return self.round - self.best_round >= self.patience

    def _loss(self) -> float:
        losses = self.objective.losses(self.scores, self.targets)
        return float(self.ranks.sum((losses if self.rows.counts is None else losses * self.rows.counts).sum()))
