"""A fitted booster's members: how they are kept, and their summed votes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.boosting.learners.base import Learner, Traits
from torchbayes.boosting.trend import Trend
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import is_tracing, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.pickling import Stateful
from torchbayes.kernels.dispatch import expect
from torchbayes.kernels.walks import PackedTrees, sum_trees


class Forest(Stateful):
    """Trees as they are kept: each structure once, and each part in the narrowest type that holds it.

    Of thetas whose leaves float32 holds. Its other buffers are the fields of `PackedTrees`.
    """

    _described_by = ("theta_size",)
    weights: Tensor  # (structures, leaves)

    def __init__(self) -> None:
        types = torch.int32, torch.float64, torch.uint8, torch.int64, torch.int64, torch.int32, torch.float32
        super().__init__(**dict(zip(PackedTrees._fields, types, strict=True)), weights=torch.float32)
        self.theta_size = 0

    def __bool__(self) -> bool:
        return self.theta_size > 0

    def keep(self, thetas: Tensor, depth: int) -> None:
        """(members, k), as `TreeLearner` lays them out."""
        inner = 2**depth - 1
        self.theta_size = thetas.shape[1]
        rules, values, rest = thetas.tensor_split([3 * inner, 4 * inner + 1], dim=1)
        is_new = pad((rules[1:] != rules[:-1]).any(1) | (rest[1:] != rest[:-1]).any(1), (1, 0), value=True)
        weights, words = rest[is_new].tensor_split([inner + 1], dim=1)
        is_used = (words != 0).flip(1).cumsum(1).flip(1) > 0  # all but the zeros that fill a theta up
        starts = pad(is_used.sum(1).cumsum(0), (1, 0))
        parts = *rules[is_new].unflatten(1, (3, inner)).unbind(1), words[is_used], starts, is_new.cumsum(0) - 1, values
        for name, part in zip(PackedTrees._fields, parts, strict=True):
            setattr(self, name, part.to(self.get_buffer(name).dtype, memory_format=torch.contiguous_format, copy=True))
        self.weights = weights.float()

    def thetas(self) -> Tensor:
        """What `keep` was given."""
        trees = self._trees()
        thetas = trees.structures(self.theta_size)[trees.which]
        leaves = torch.cat([trees.values, self.weights[trees.which]], dim=1)
        thetas.narrow(1, 3 * trees.columns.shape[1], leaves.shape[1]).copy_(leaves)
        return thetas

    def forward(self, X: Tensor, alphas: Tensor) -> Tensor:
        """The members' votes on rows (n, d), times their alphas (rounds, outputs) and summed: (n, outputs)."""
        if not is_tracing():
            expect(1e-2 + len(X) * alphas.numel() * 2e-7, X)
        if alphas.numel() != len(self.get_buffer("which")):
            raise InputError("This booster's alphas are not those of its trees.")
        totals = alphas.new_empty(X.shape[0], alphas.shape[1])
        sum_trees(X.detach().double(), alphas, self.theta_size, *self._trees(), totals)
        return totals

    def _load_from_state_dict(self, *args: Any, **kw: Any) -> None:
        super()._load_from_state_dict(*args, **kw)
        trees = self._trees()
        if self and not (
            trees.columns.shape == trees.thresholds.shape == trees.rules.shape
            and trees.values.shape == (len(trees.which), 2 ** trees.columns.shape[1].bit_length())
            and trees.values.shape[1] == trees.columns.shape[1] + 1
            and 0 <= trees.which.min() <= trees.which.max() < len(trees.columns) == len(trees.starts) - 1
        ):  # the compiled walk checks no index
            raise InputError("its trees' parts do not fit together")

    def _trees(self) -> PackedTrees:
        return PackedTrees(*(getattr(self, name) for name in PackedTrees._fields))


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
            found = torch.stack(
                [shares(X, *output) for output in zip(self.thetas.unbind(1), self.alphas.T, strict=True)], 2
            )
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
        truth = labels[:, None].expand(len(totals), -1, 1)
        rival_totals, rivals = totals.scatter(2, truth, -torch.inf).max(2)
        return (totals.gather(2, truth)[..., 0] - rival_totals) / (sums[:, labels] + sums.gather(1, rivals))
