"""From a booster's settings and rows to its new rounds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.boosting.chain import Chain, Chains
from torchbayes.boosting.early_stopping import EarlyStopping, OtherRows, OutOfFold, ValidationRows
from torchbayes.boosting.learners.adapter import follower_for
from torchbayes.boosting.learners.base import Context, Traits
from torchbayes.boosting.loop import Loop
from torchbayes.boosting.members import Members
from torchbayes.boosting.objectives import Objective
from torchbayes.boosting.rows import Labelled
from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell

HELD_OUT_SHARE = 0.1
# For rounds="auto". Above so many rows, one held-out part takes the place of the folds.
FOLDS, FOLDED_ROWS = 5, 30_000
MOST_ROUNDS, PATIENCE, TOLERANCE = 5_000, 40, 3e-4
USUAL_ROUNDS = 150  # only to foresee the cost


class Added(NamedTuple):
    alphas: Tensor  # (rounds, outputs)
    thetas: Tensor  # (rounds, outputs, k)
    stop_reason: str | None
    stopping: EarlyStopping | None


@dataclass(frozen=True)
class Training:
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
        folds = None
        counts = rows.counts
        if held is None and automatic:
            folds, trained = self._folds(rows)
            counts = trained if counts is None else trained * counts
        elif held is None and self.patience:
            is_held = self._held_out(rows)
            rows, held = rows.take(~is_held), rows.take(is_held)
            counts = rows.counts
        counts = None if counts is None else torch.atleast_2d(counts)
        scores = self.members.total(rows.X).T[:, None].repeat(1, 1 if counts is None else len(counts), 1)

        if folds is not None and counts is not None and not rows.validation.folds_suffice:
            # The common start has seen the later rows, and a fold must not.
            starts = torch.stack([objective.scale(rows.targets, own)[0] for own in counts], dim=1)
            scores += (starts - starts[:, -1:]).nan_to_num(neginf=0.0)[..., None]

        validation: ValidationRows | None = None
        if folds is not None:
            validation = OutOfFold(folds, rows, scores)
        elif held is not None:
            validation = OtherRows(learner, held, self.members.total(held.X).T)
        patience = self.patience or PATIENCE
        tolerance = TOLERANCE if automatic else 0.0
        stopping = None if validation is None else EarlyStopping(validation, objective, patience, tolerance, ranks)

        seed = self.seed if automatic else None
        rounds = self.rounds or USUAL_ROUNDS
        context = replace(self.context, X=rows.X.detach(), rounds=rounds, shrinkage=self.shrinkage, seed=seed)
        targets = objective.encode(rows.targets)
        persistent = automatic or Traits.of(learner).takes_curvatures
        scratch = scores.new_empty(2, *scores.shape[1:])
        chains = [
            Chain(
                follower_for(learner, context, y if objective.classes else None),
                own,
                counts,
                ranks,
                scratch,
                persistent,
            )
            for y, own in zip(targets, scores, strict=True)
        ]
        kept = slice(None) if folds is None or rows.validation.folds_suffice else slice(-1, None)
        loop = Loop(Chains(objective, targets, scores, chains), kept, persistent)
        added = loop.run(self.rounds or MOST_ROUNDS, self.shrinkage, stopping, self.label, until_stalled=automatic)
        if persistent and not len(added.alphas) and not len(self.members.alphas):
            tell(f"Boosting kept no round, so every row gets the same prediction: {added.stop_reason}.")
        # The folds' models are averaged, so each of their members is a round of the whole.
        averaged = added.alphas / added.alphas.shape[2], added.thetas
        alphas, thetas = (part.transpose(1, 2).flatten(0, 1) for part in averaged)
        return Added(alphas, thetas, added.stop_reason, stopping)

    def _folds(self, rows: Labelled) -> tuple[Tensor, Tensor]:
        """The model that holds each row out (n,), or -1, and whether each model learns from it (models, n)."""
        validation, strata = rows.validation, rows.strata(self.objective)
        total = sum(self.context.ranks.gather(len(rows.X)))
        if total < FOLDS:
            raise InputError(f'{total} rows are too few for the {FOLDS} folds of rounds="auto". Give a number.')
        if total <= FOLDED_ROWS:
            folds = validation.folds(strata, FOLDS, self.seed)
        else:
            folds = validation.one_fold(strata, HELD_OUT_SHARE, self.seed)
        # Where folds learn only from the past, one more model learns from all rows beside them, and is the one kept.
        trained = folds.trained if validation.folds_suffice else pad(folds.trained, (0, 0, 0, 1), value=True)
        return folds.held.to(rows.X.device), trained.to(rows.X)

    def _held_out(self, rows: Labelled) -> Tensor:
        """(n,) bool."""
        is_held = rows.validation.test_rows(rows.strata(self.objective), HELD_OUT_SHARE, self.seed)
        held, total = np.sum(self.context.ranks.gather((is_held.sum(), len(is_held))), 0)
        if not held:
            raise InputError(f"{total} rows are too few to hold out {HELD_OUT_SHARE:.0%} of them for early stopping.")
        return torch.from_numpy(is_held).to(rows.X.device)
