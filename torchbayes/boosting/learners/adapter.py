"""A user's learner, which picks one member from row weights, as the `Follower` that the loop takes."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchbayes.boosting.learners.base import Context, Follower, Learner, Picker, Slopes
from torchbayes.boosting.learners.rbf import RBFLearner
from torchbayes.boosting.learners.stump import StumpLearner
from torchbayes.boosting.learners.tree import TreeLearner
from torchbayes.core.devices import can_peek
from torchbayes.core.errors import InputError


def follower_for(learner: Learner, context: Context, y: Tensor | None) -> Follower:
    """`y` (n,) are labels of -1 and +1, or None if the signs of the residuals may change."""
    if type(learner) in (RBFLearner, StumpLearner, TreeLearner):  # a subclass may pick or vote otherwise
        return learner._follower(context, context.X.new_ones(len(context.X)) if y is None else y)  # type: ignore[attr-defined]
    return _Adapter(learner, context, y)


class _Adapter(Follower):
    def __init__(self, learner: Learner, context: Context, labels: Tensor | None) -> None:
        self.learner, self.context, self.labels = learner, context, labels
        self.of_all_rows: Picker | None = None
        self.by_fold: dict[int, Picker] = {}

    def follow(self, slopes: Slopes) -> Tensor:
        if self.of_all_rows is None:
            self.of_all_rows = self.context.prepared(self.learner, self._labels(slopes.residuals[0]))
        self.shape = slopes.residuals.shape
        if isinstance(self.of_all_rows, Follower):  # it has handed on the picker of one of ours
            return self.of_all_rows.follow(slopes)
        thetas = [self._by_weights(slopes, fold) for fold in range(len(slopes.residuals))]
        return pad_sequence(thetas, batch_first=True)

    def votes(self, thetas: Tensor) -> Tensor:
        votes = self.learner.votes(self.context.by_column, thetas)
        if votes.shape != self.shape:
            raise InputError(
                f"The learner's votes must be (members, rows), here {tuple(self.shape)}, not {tuple(votes.shape)}."
            )
        return votes

    def _labels(self, residuals: Tensor) -> Tensor:
        return torch.ones_like(residuals).where(residuals >= 0, -1.0) if self.labels is None else self.labels

    def _by_weights(self, slopes: Slopes, fold: int) -> Tensor:
        """A plain picker sees only its fold's rows, and is prepared anew if their labels may have changed."""
        rows = slice(None) if slopes.counts is None else slopes.counts[fold] > 0
        residuals = slopes.residuals[fold]
        if self.labels is None or fold not in self.by_fold:
            whole = self.labels is not None and (slopes.counts is None or bool(slopes.counts[fold].all()))
            if whole and self.of_all_rows:
                self.by_fold[fold] = self.of_all_rows
            else:
                of_fold = replace(self.context, X=self.context.X[rows], shared={})
                self.by_fold[fold] = of_fold.prepared(self.learner, self._labels(residuals)[rows])
        sizes = residuals[rows].abs()
        total = self.context.ranks.sum(sizes.sum())
        weights = sizes / total
        if not (can_peek(total) and total > 0):  # if all are 0 the loop will stop, but the learner is asked first
            weights = weights.where(total > 0, 1 / max(len(sizes), 1))
        return self.by_fold[fold](weights)
