"""From a booster's settings and rows to its new rounds."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from torchbayes.boosting.learners.adapter import follower_for
from torchbayes.boosting.learners.base import Context, Traits
from torchbayes.boosting.learners.tree import TreeLearner
from torchbayes.boosting.members import Members
from torchbayes.boosting.objectives import Objective, Softmax
from torchbayes.boosting.rounds import (
    Chain,
    Chains,
    EarlyStopping,
    LeastGain,
    OtherRows,
    OutOfFold,
    Round,
    SharedTrees,
    Stepper,
    ValidationRows,
)
from torchbayes.boosting.rows import Labelled
from torchbayes.core.errors import InputError
from torchbayes.core.jobs import tracked
from torchbayes.core.notes import tell
from torchbayes.core.sampling import Whole
from torchbayes.core.validation import Folds, Validation

HELD_OUT_SHARE = 0.1
# For rounds="auto". Above so many rows, one held-out part takes the place of the folds.
FOLDS, FOLDED_ROWS = 5, 30_000
JUDGED_ROWS = 5_000  # trees run only so many of the folds as hold out about this many rows
SHARING_CLASSES = 5  # so many classes or more share their trees
MOST_ROUNDS = 5_000
# A fit stops when PATIENCE rounds lower the loss by less than this share of it, or than so many standard errors.
PATIENCE, TOLERANCE, STANDARD_ERRORS = 40, 3e-4, 0.5
# The most that one automatic round may move a margin. A member that reaches only a few rows may ask for far more.
LONGEST_STEP = 2.0


class Added(NamedTuple):
    alphas: Tensor  # (rounds, outputs)
    thetas: Tensor  # (rounds, outputs, k)
    stop_reason: str | None
    stopping: EarlyStopping | None


def automatic_folds(validation: Validation, strata: Whole, total: int, seed: int, of_trees: bool) -> Folds:
    """The folds of rounds="auto" for this rank's rows, of `total` in all."""
    if total > FOLDED_ROWS:
        return validation.one_fold(strata, HELD_OUT_SHARE, seed)
    folds = validation.folds(strata, FOLDS, seed)
    # An odd number, since with the model of all rows they then share out evenly over threads.
    return folds.first(FOLDS * JUDGED_ROWS // total | 1) if of_trees and validation.folds_suffice else folds


@dataclass(frozen=True)
class BoosterTraining:
    """`rounds` is None to let the held-out loss decide."""

    members: Members
    objective: Objective
    context: Context
    rounds: int | None
    shrinkage: float
    patience: int | None
    seed: int
    label: str | None  # of the progress bar

    def run(self, rows: Labelled, held: Labelled | None) -> Added:
        ranks, objective, learner = self.context.ranks, self.objective, self.members.learner
        automatic = self.rounds is None
        folds, kept = None, slice(None)
        counts = rows.counts
        if held is None and automatic:
            folds, trained, kept = self._folds(rows)
            counts = trained if counts is None else trained * counts
        elif held is None and self.patience:
            is_held = self._held_out(rows)
            rows, held = rows.take(~is_held), rows.take(is_held)
            counts = rows.counts
        counts = None if counts is None else torch.atleast_2d(counts)
        scores = self.members.total(rows.X).T[:, None].repeat(1, 1 if counts is None else len(counts), 1)

        if folds is not None and counts is not None and not rows.validation.folds_suffice:
            # The common start has seen the later rows, and a fold must not.
            starts = torch.stack([objective.scale(rows.targets, of_fold)[0] for of_fold in counts], dim=1)
            scores += (starts - starts[:, -1:]).nan_to_num(neginf=0.0)[..., None]

        validation: ValidationRows | None = None
        if folds is not None:
            validation = OutOfFold(folds, rows, scores)
        elif held is not None:
            validation = OtherRows(learner, held, self.members.total(held.X).T)
        patience = self.patience or PATIENCE
        least_gain = LeastGain(TOLERANCE, STANDARD_ERRORS) if automatic else LeastGain()
        stopping = None if validation is None else EarlyStopping(validation, objective, patience, least_gain, ranks)

        seed = self.seed if automatic else None
        rounds = self.rounds or 150  # the guess only foresees the cost
        context = replace(self.context, X=rows.X.detach(), rounds=rounds, shrinkage=self.shrinkage, seed=seed)
        persistent = automatic or Traits.of(learner).takes_curvatures
        stepper = self._stepper(context, rows, scores, counts, persistent)
        taken, stop_reason = self._rounds(stepper, stopping, kept)
        if stepper.stop_reason and not persistent:
            tell(f"Boosting stopped after {len(taken)} of {self.rounds} rounds: {stop_reason}.")
        taken = taken[: stopping.best_round] if stopping else taken
        if persistent and not taken and not len(self.members.alphas):
            tell(f"Boosting kept no round, so every row gets the same prediction: {stop_reason}.")
        shape = len(taken), *scores[:, kept].shape[:2]
        members = [theta.T for each in taken for theta in each.thetas]
        thetas = pad_sequence(members, batch_first=True).mT if members else scores.new_empty(0, shape[2], 0)
        # The models that are kept are averaged, so each of their members is a round of the whole.
        alphas = scores.new_tensor([each.alphas for each in taken]).reshape(shape) / shape[2]
        alphas, thetas = (part.transpose(1, 2).flatten(0, 1) for part in (alphas, thetas.unflatten(0, shape[:2])))
        return Added(alphas, thetas, stop_reason, stopping)

    def _rounds(self, stepper: Stepper, stopping: EarlyStopping | None, kept: slice) -> tuple[list[Round], str | None]:
        """Of the `kept` folds, and why they ended. In an automatic fit, a round without a step is not the end."""
        rounds, idle, automatic = list[Round](), 0, self.rounds is None
        for _ in tracked(range(self.rounds or MOST_ROUNDS), self.label):
            taken = stepper.step(self.shrinkage, LONGEST_STEP if automatic else math.inf)
            idle = 0 if taken else idle + 1
            if idle > (stopping.patience if stopping and automatic else 0):
                break
            if taken:
                rounds.append(
                    Round([each[kept] for each in taken.alphas], [each[kept].clone() for each in taken.thetas])
                )
            if taken and stopping and stopping.stalled(*taken):
                return rounds, stepper.stop_reason or f"the held-out loss has not fallen for {stopping.patience} rounds"
        unfinished = f"the held-out loss was still falling after {MOST_ROUNDS:,} rounds, which is the most"
        return rounds, stepper.stop_reason or (unfinished if automatic else None)

    def _stepper(
        self, context: Context, rows: Labelled, scores: Tensor, counts: Tensor | None, persistent: bool
    ) -> Stepper:
        objective, learner = self.objective, self.members.learner
        may_share = self.rounds is None and type(objective) is Softmax and objective.classes >= SHARING_CLASSES
        if may_share and type(learner) is TreeLearner:  # a subclass may pick or vote otherwise
            # A split serves all the classes, though only one contrast between them is weighed for it.
            growth = learner._growth(replace(context, shrinkage=self.shrinkage / (objective.classes - 1)))
            return SharedTrees(growth, rows.targets, scores, counts, np.random.default_rng(self.seed))
        targets = objective.encode(rows.targets)
        scratch = scores.new_empty(2, *scores.shape[1:])
        followers = [follower_for(learner, context, y if objective.classes else None) for y in targets]
        chains = [
            Chain(*pair, counts, context.ranks, scratch, persistent) for pair in zip(followers, scores, strict=True)
        ]
        return Chains(objective, targets, scores, chains)

    def _folds(self, rows: Labelled) -> tuple[Tensor, Tensor, slice]:
        """The model that holds each row out (n,), or -1; whether each learns from it (models, n); and those to keep."""
        total = sum(self.context.ranks.gather(len(rows.X)))
        if total < FOLDS:
            raise InputError(f'{total} rows are too few for the {FOLDS} folds of rounds="auto". Give a number.')
        of_trees = Traits.of(self.members.learner).takes_curvatures
        folds = automatic_folds(rows.validation, rows.strata(self.objective), total, self.seed, of_trees)
        are_averaged = rows.validation.folds_suffice and (total > FOLDED_ROWS or not of_trees)
        # Or one more model learns from all rows beside them, and is the one kept.
        trained = folds.trained if are_averaged else pad(folds.trained, (0, 0, 0, 1), value=True)
        return folds.held.to(rows.X.device), trained.to(rows.X), slice(None if are_averaged else -1, None)

    def _held_out(self, rows: Labelled) -> Tensor:
        """(n,) bool."""
        is_held = rows.validation.test_rows(rows.strata(self.objective), HELD_OUT_SHARE, self.seed)
        held, total = np.sum(self.context.ranks.gather((is_held.sum(), len(is_held))), 0)
        if not held:
            raise InputError(f"{total} rows are too few to hold out {HELD_OUT_SHARE:.0%} of them for early stopping.")
        return torch.from_numpy(is_held).to(rows.X.device)
