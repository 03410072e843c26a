"""A fitted booster's members, and their summed votes."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.boosting.forest import Forest
from torchbayes.boosting.learners.base import Learner, Traits
from torchbayes.boosting.trend import Trend
from torchbayes.core.bounds import TINY
from torchbayes.core.chunks import row_chunks
from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError


@dataclass(frozen=True)
class Members:
    learner: Learner
    start: Tensor  # (outputs,)
    alphas: Tensor  # (rounds, outputs)
    kept: Tensor | Forest  # the thetas, as they are or packed
    trend: Trend | None = None

    @property
    def thetas(self) -> Tensor:
        """(rounds, outputs, k)."""
        return self.kept if isinstance(self.kept, Tensor) else self.kept.thetas().unflatten(0, self.alphas.shape)

    def total(self, X: Tensor) -> Tensor:
        """(n, d) -> (n, outputs)."""
        return self._sum(X) + self.trend.votes(X) if self.trend else self._sum(X)

    def _sum(self, X: Tensor) -> Tensor:
        """A member that was chosen several times votes once."""
        if not len(self.alphas) or not (is_tracing() or len(X)):
            return self.start.repeat(X.shape[0], 1)
        if not isinstance(self.kept, Tensor):
            return self.kept(X, self.alphas) + self.start
        if is_tracing():
            votes = self.learner.votes(X, self.thetas.flatten(0, 1)).unflatten(0, self.alphas.shape)
            return (self.alphas[..., None] * votes).sum(0).T + self.start
        thetas = self.thetas.flatten(0, 1)
        which = torch.arange(self.alphas.numel(), device=X.device)
        if not Traits.of(self.learner).takes_curvatures:  # whose members never repeat
            thetas, which = thetas.unique(dim=0, return_inverse=True)
        alphas = X.new_zeros(len(thetas), self.alphas.shape[1]).scatter_add_(0, which.view_as(self.alphas), self.alphas)
        chunks = row_chunks(len(X), len(thetas) + X.shape[1], X.device, least=256)
        sums = [self.learner.votes(X[chunk], thetas).T.to(alphas) @ alphas for chunk in chunks]
        return torch.cat(sums) + self.start

    def stages(self, X: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The totals after each round, a chunk of rows at a time: (rounds, rows, outputs)."""
        thetas = self.thetas.flatten(0, 1)
        for chunk in row_chunks(len(X), self.alphas.numel() + X.shape[1], X.device, least=256):
            votes = self.learner.votes(X[chunk], thetas) if len(self.alphas) else X[chunk, :0].T
            start = self.start + self.trend.votes(X[chunk]) if self.trend else self.start
            yield chunk, (self.alphas[..., None] * votes.unflatten(0, self.alphas.shape)).cumsum(0).mT + start

    def shares(self, X: Tensor) -> Tensor:
        """Of each column in each total: (n, d) -> (n, d, outputs)."""
        if not (shares := getattr(self.learner, "shares", None)):
            raise InputError(
                f"The votes of {type(self.learner).__name__} cannot be split among the columns. Use TreeLearner or "
                "StumpLearner, or feature_importances."
            )
        found = X.new_zeros(*X.shape, len(self.start))
        if len(self.alphas):
            found = torch.stack([shares(X, *own) for own in zip(self.thetas.unbind(1), self.alphas.T, strict=True)], 2)
        if self.trend:
            found[:, self.trend.column] += self.trend.votes(X)
        return found

    def followed_by(self, alphas: Tensor, thetas: Tensor) -> tuple[Tensor, Tensor]:
        """The alphas and thetas of these rounds and more."""
        if not len(self.alphas):
            return alphas, thetas
        parts = self.thetas, thetas
        size = max(part.shape[2] for part in parts)
        padded = [pad(part, (0, size - part.shape[2])) for part in parts]
        return torch.cat([self.alphas, alphas]), torch.cat(padded)

    def margins(self, totals: Tensor, labels: Tensor) -> Tensor:
        """Totals (rounds, n, outputs) after the last so many rounds, over the sums of their alphas: (rounds, n)."""
        by_round = torch.cat([self.start.abs()[None], self.alphas]).cumsum(0)
        sums = by_round[len(by_round) - len(totals) :].clamp_min(TINY)
        if totals.shape[2] == 1:
            return (2 * labels - 1) * totals[..., 0] / sums
        own = labels[:, None].expand(len(totals), -1, 1)
        rival_totals, rivals = totals.scatter(2, own, -torch.inf).max(2)
        return (totals.gather(2, own)[..., 0] - rival_totals) / (sums[:, labels] + sums.gather(1, rivals))
