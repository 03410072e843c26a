"""Following the loss on held-out rows."""

from torch import Tensor

from torchbayes.boosting.losses import Loss
from torchbayes.boosting.rows import Labelled
from torchbayes.core.ranks import Ranks


class EarlyStopping:
    """`signs` and `votes` are (chains, held-out rows)."""

    def __init__(self, rows: Labelled, signs: Tensor, votes: Tensor, loss: Loss, patience: int, ranks: Ranks) -> None:
        self.rows, self.signs, self.votes, self.loss, self.patience = rows, signs, votes, loss, patience
        self.ranks = ranks
        self.round = self.best_round = 0
        self.least = self._loss()

    def stalled(self, added: Tensor) -> bool:
        """Take one round's votes; whether the best round is now `patience` behind."""
        self.round, self.votes = self.round + 1, self.votes + added
        if (loss := self._loss()) < self.least:
            self.least, self.best_round = loss, self.round
        return self.round - self.best_round >= self.patience

    def _loss(self) -> float:
        losses = self.loss(self.signs * self.votes) * (1 if self.rows.counts is None else self.rows.counts)
        return float(self.ranks.sum(losses.sum()))
