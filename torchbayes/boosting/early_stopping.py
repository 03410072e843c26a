"""Following the loss on rows that the models have not learnt from."""

from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Learner
from torchbayes.boosting.objectives import Objective
from torchbayes.boosting.rows import Labelled
from torchbayes.core.ranks import Ranks


class ValidationRows(Protocol):
    """Rows, and their scores (outputs, rows) by a model that has not learnt from them."""

    rows: Labelled
    scores: Tensor

    def advance(self, alphas: list[list[float]], thetas: list[Tensor]) -> None:
        """Replace the scores, after each output's new members."""


class EarlyStopping:
    """A round is the best so far if it lowers the loss. A fit stalls when `patience` rounds have not lowered it by
    the share `tolerance`."""

    def __init__(
        self, validation: ValidationRows, objective: Objective, patience: int, tolerance: float, ranks: Ranks
    ) -> None:
        self.validation, self.rows, self.objective = validation, validation.rows, objective
        self.targets = objective.encode(validation.rows.targets)
        self.patience, self.tolerance, self.ranks = patience, tolerance, ranks
        self.best_scores, self.best_round = validation.scores, 0
        self.least_losses = [self._loss(validation.scores)]  # after each round

    def stalled(self, alphas: list[list[float]], thetas: list[Tensor]) -> bool:
        """Take each output's new members."""
        self.validation.advance(alphas, thetas)
        if (loss := self._loss(self.validation.scores)) < self.least_losses[-1]:
            self.best_scores = self.validation.scores
            self.best_round = len(self.least_losses)
        self.least_losses.append(min(self.least_losses[-1], loss))
        # A loss that falls towards 0 for ever is measured against its first.
        needed = self.tolerance * (abs(self.least_losses[-1]) + abs(self.least_losses[0]) / 100)
        return (
            len(self.least_losses) > self.patience
            and self.least_losses[-1 - self.patience] - self.least_losses[-1] <= needed
        )

    def _loss(self, scores: Tensor) -> float:
        losses = self.objective.losses(scores, self.targets)
        return float(self.ranks.sum((losses if self.rows.counts is None else losses * self.rows.counts).sum()))


@dataclass
class OtherRows:
    """For one model."""

    learner: Learner
    rows: Labelled
    scores: Tensor

    def advance(self, alphas: list[list[float]], thetas: list[Tensor]) -> None:
        votes = torch.cat([self.learner.votes(self.rows.X, theta) for theta in thetas])
        self.scores = self.scores.addcmul(votes, self.scores.new_tensor(alphas))


class OutOfFold:
    """Reads the loop's own `scores` (outputs, folds, n), in the fold (n,) that holds each row out, or -1 for none."""

    def __init__(self, folds: Tensor, rows: Labelled, scores: Tensor) -> None:
        held = (folds >= 0).nonzero()[:, 0]
        self.rows = replace(rows, X=rows.X[:, :0]).take(held)
        self._all_scores = scores.flatten(1)
        self._places = folds[held] * len(folds) + held
        self.advance([], [])

    def advance(self, alphas: list[list[float]], thetas: list[Tensor]) -> None:
        self.scores = self._all_scores.index_select(1, self._places)
