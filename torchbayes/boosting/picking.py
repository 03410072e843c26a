"""Any learner as the loop needs it: from slopes to each fold's member and its votes on the rows."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchbayes.boosting.learners.base import Context, Follower, Learner, Picker, Slopes, Voter
from torchbayes.core.devices import can_peek
from torchbayes.core.errors import InputError


class Picking:
    """For rows X (n, d), and their labels y (n,) of -1 and +1, or None if the signs of the residuals may change."""

    def __init__(self, learner: Learner, X: Tensor, y: Tensor | None) -> None:
        self.learner, self.X, self.y = learner, X, y
        self.picker: Picker | None = None
        self.by_fold: dict[int, Picker] = {}

    def __call__(self, slopes: Slopes) -> tuple[Tensor, Tensor]:
        """(folds, k) and (folds, n)."""
        if self.picker is None:
            self._prepare(slopes)
        if self.follower:
            thetas = self.follower.follow(slopes)
        else:
            thetas = pad_sequence([self._by_weights(slopes, fold) for fold in range(len(slopes.residuals))], True)
        votes = self.voter.last_votes() if self.voter else self.learner.votes(self._by_column(), thetas)
        if votes.shape != slopes.residuals.shape:
            raise InputError(
                f"The learner's votes must be (members, rows), here {tuple(slopes.residuals.shape)}, "
                f"not {tuple(votes.shape)}."
            )
        return thetas.to(self.X), votes.to(self.X)

    def _prepare(self, slopes: Slopes) -> None:
        self.picker = picker = self.learner.prepare(self.X, self._labels(slopes.residuals[0]))
        self.follower = picker if isinstance(picker, Follower) else None
        # A subclass or a wrapper may vote otherwise than the learner that made the picker.
        method = getattr(self.learner.votes, "__func__", None)
        self.voter = picker if isinstance(picker, Voter) and picker.votes_as is method else None

    def _by_column(self) -> Tensor:
        """X, with each column in one piece of memory, as most learners read it."""
        shared = Context.of(self.X).shared
        if Picking not in shared:
            shared[Picking] = self.X.T.contiguous().T
        return shared[Picking]

    def _labels(self, residuals: Tensor) -> Tensor:
        return torch.ones_like(residuals).where(residuals >= 0, -1.0) if self.y is None else self.y

    def _by_weights(self, slopes: Slopes, fold: int) -> Tensor:
        """A plain picker sees only its fold's rows, and is prepared anew if their labels may have changed."""
        rows = slice(None) if slopes.counts is None else slopes.counts[fold] > 0
        residuals = slopes.residuals[fold]
        if self.y is None or fold not in self.by_fold:
            whole = self.y is not None and (slopes.counts is None or bool(slopes.counts[fold].all()))
            if whole and self.picker:
                self.by_fold[fold] = self.picker
            else:
                X = replace(Context.of(self.X), shared={}).attached(self.X[rows])
                self.by_fold[fold] = self.learner.prepare(X, self._labels(residuals)[rows])
        sizes = residuals[rows].abs()
        total = Context.of(self.X).ranks.sum(sizes.sum())
        weights = sizes / total
        if not (can_peek(total) and total > 0):  # if all are 0 the loop will stop, but the learner is asked first
            weights = weights.where(total > 0, 1 / max(len(sizes), 1))
        return self.by_fold[fold](weights)
