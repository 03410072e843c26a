"""Following the loss on rows that the models have not learnt from."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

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


class LeastGain(NamedTuple):
    """What a fall in the loss must pass to be worth more rounds."""

    share: float = 0.0  # of the loss
    standard_errors: float = 0.0  # of the fall itself, among the rows


class EarlyStopping:
    """A round is the best so far if it lowers the loss. A fit stalls when `patience` rounds have gained too little."""

    def __init__(
        self, validation: ValidationRows, objective: Objective, patience: int, least_gain: LeastGain, ranks: Ranks
    ) -> None:
        self.validation, self.rows, self.objective = validation, validation.rows, objective
        self.targets = objective.encode(validation.rows.targets)
        self.patience, self.least_gain, self.ranks = patience, least_gain, ranks
        self.best_scores, self.best_round = validation.scores, 0
        self.best_losses = self._losses(validation.scores)
        self.least_losses = [float(ranks.sum(self.best_losses.sum()))]  # after each round
        self.recent = deque([self.best_losses], maxlen=patience + 1)  # the rows' own, in those

    def stalled(self, alphas: list[list[float]], thetas: list[Tensor]) -> bool:
        """Score one more round, from each output's new members. Returns whether the fit has stalled."""
        self.validation.advance(alphas, thetas)
        losses = self._losses(self.validation.scores)
        if (loss := float(self.ranks.sum(losses.sum()))) < self.least_losses[-1]:
            self.best_scores, self.best_losses = self.validation.scores, losses
            self.best_round = len(self.least_losses)
        self.least_losses.append(min(self.least_losses[-1], loss))
        if self.least_gain.standard_errors:
            self.recent.append(self.best_losses)
        if len(self.least_losses) <= self.patience:
            return False
        return self.least_losses[-1 - self.patience] - self.least_losses[-1] <= self._needed()

    def _needed(self) -> float:
        first, least = self.least_losses[0], self.least_losses[-1]
        falls = self.recent[0] - self.recent[-1]
        return max(
            self.least_gain.share
            * (abs(least) + abs(first) / 100),  # one that falls towards 0 is measured against its first
            self.least_gain.standard_errors * math.sqrt(self.ranks.sum(falls @ falls)),
        )

    def _losses(self, scores: Tensor) -> Tensor:
        losses = self.objective.losses(scores, self.targets)
        return losses if self.rows.counts is None else losses * self.rows.counts


@dataclass
class OtherRows:
    """Held-out rows apart from the training rows, for a single model."""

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
