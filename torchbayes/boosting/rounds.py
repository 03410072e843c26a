"""One round of a fit, with a member for each output or one tree for all; and when the held-out loss has stalled."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Follower, Learner, Slopes
from torchbayes.boosting.learners.tree import LOG_ODDS_RIDGE, Growth
from torchbayes.boosting.line_search import line_for
from torchbayes.boosting.objectives import Objective, OneOutput
from torchbayes.boosting.rows import Labelled
from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.kernels.losses import add_leaves, count_classes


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


class Round(NamedTuple):
    alphas: list[list[float]]  # of each output and fold; 0 where it took no step
    thetas: list[Tensor]  # of each output: (folds, k)


class Stepper(Protocol):
    @property
    def scores(self) -> Tensor:
        """(outputs, folds, n), which each step moves."""

    @property
    def stop_reason(self) -> str | None:
        """Why no output could go on after the last step, if none could."""

    def step(self, shrinkage: float, longest: float) -> Round | None:
        """None if no score has moved. No margin moves past `longest`."""


class Chain:
    """One output's step: slopes, a member that follows them, and the best alpha along it.

    For this rank's rows, with their weights (folds, n) and their `scores` (folds, n), which it moves in place.

    All chains share `scratch` (2, folds, n). A chain that is not `persistent` ends at the first round in which it takes
    no step, or an unbounded one. It makes the host wait for the device only once for each Newton step.
    """

    def __init__(
        self, follower: Follower, scores: Tensor, counts: Tensor | None, ranks: Ranks, scratch: Tensor, persistent: bool
    ) -> None:
        self.follower, self.scores, self.counts, self.ranks = follower, scores, counts, ranks
        self.scratch, self.persistent = scratch, persistent
        self.stop_reason: str | None = None  # of the last round

    def step(self, view: OneOutput, shrinkage: float, longest: float) -> tuple[list[float], Tensor] | None:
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
