"""Following the loss on rows that the models have not learnt from."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Learner
from torchbayes.boosting.objectives import Objective
from torchbayes.boosting.rows import Labelled
from torchbayes.core.ranks import Ranks


class EarlyStopping(ABC):
    """A round is the best so far if it lowers the loss. A fit stalls when `patience` rounds have not lowered it by
    the share `tolerance`."""

    def __init__(
        self, objective: Objective, rows: Labelled, scores: Tensor, patience: int, tolerance: float, ranks: Ranks
    ) -> None:
        self.objective, self.rows, self.targets = objective, rows, objective.encode(rows.targets)
        self.patience, self.tolerance, self.ranks = patience, tolerance, ranks
        self.best_scores, self.best_round = scores, 0  # (outputs, held-out rows)
        self.leasts = [self._loss(scores)]  # after each round

    def stalled(self, alphas: list[list[float]], thetas: list[Tensor]) -> bool:
        """Take each output's new members."""
        scores = self._scores(alphas, thetas)
        if (loss := self._loss(scores)) < self.leasts[-1]:
            self.best_scores, self.best_round = scores, len(self.leasts)
        self.leasts.append(min(self.leasts[-1], loss))
        # A loss that falls towards 0 for ever is measured against its first.
        needed = self.tolerance * (abs(self.leasts[-1]) + abs(self.leasts[0]) / 100)
        return len(self.leasts) > self.patience and self.leasts[-1 - self.patience] - self.leasts[-1] <= needed

    @abstractmethod
    def _scores(self, alphas: list[list[float]], thetas: list[Tensor]) -> Tensor:
        """After this round: (outputs, held-out rows)."""

    def _loss(self, scores: Tensor) -> float:
        losses = self.objective.losses(scores, self.targets)
        return float(self.ranks.sum((losses if self.rows.counts is None else losses * self.rows.counts).sum()))


class OnOtherRows(EarlyStopping):
    """For one model."""

    def __init__(
        self,
        learner: Learner,
        objective: Objective,
        rows: Labelled,
        scores: Tensor,
        patience: int,
        tolerance: float,
        ranks: Ranks,
    ) -> None:
        super().__init__(objective, rows, scores, patience, tolerance, ranks)
        self.learner, self.scores = learner, scores

    def _scores(self, alphas: list[list[float]], thetas: list[Tensor]) -> Tensor:
        votes = torch.cat([self.learner.votes(self.rows.X, theta) for theta in thetas])
        self.scores = self.scores.addcmul(votes, self.scores.new_tensor(alphas))
        return self.scores


class OutOfFold(EarlyStopping):
    """Reads the loop's own `scores` (outputs, folds, n), in the fold (n,) that holds each row out, or -1 for none."""

    def __init__(
        self,
        folds: Tensor,
        objective: Objective,
        rows: Labelled,
        scores: Tensor,
        patience: int,
        tolerance: float,
        ranks: Ranks,
    ) -> None:
        held = (folds >= 0).nonzero()[:, 0]
        self.scores, self.places = scores.flatten(1), folds[held] * len(folds) + held
        without_inputs = Labelled(rows.X[:, :0], rows.targets, rows.counts, rows.positions).take(held)
        super().__init__(objective, without_inputs, self._scores([], []), patience, tolerance, ranks)

    def _scores(self, alphas: list[list[float]], thetas: list[Tensor]) -> Tensor:
        return self.scores.index_select(1, self.places)
