"""Learners that vote for one label near one training row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Context, Follower, Picker, Slopes
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import can_peek
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE
from torchbayes.core.sampling import sample_rows
from torchbayes.core.settings import number_or, whole_number

# Up to this many rows every centre is tried each round, from a kernel matrix of 32 MB for each width.
EXACT_ROWS = 2_000
EXACT_ROWS_OF_FOLDS = 500  # which take many more rounds
POOL, POOL_ROWS = 128, 50_000
# What beta="auto" offers, over the number of columns, once they have unit variance.
AUTO_BETAS = (1.0, 2.0, 5.0, 12.0)
# Far tails are raised to exp(this), since numbers near underflow make arithmetic many times slower.
FARTHEST = -40.0


@dataclass(frozen=True)
class RBFLearner:
    """h(x; t) = y_t exp(-beta |x - x_t|^2), one for each training row t.

    Args:
        beta: a number applies to X as it is. "auto" scales each column to unit variance, and offers four widths.
        seed: above 2,000 rows, each round chooses from a pool of 128 centres, drawn by weight with this seed.

    Its theta is (t, sign, x_t, beta for each column).
    """

    beta: float | str = "auto"
    seed: int = 0
    takes_means = keeps_rows = True
    auto_shrinkage = 0.5

    def __post_init__(self) -> None:
        number_or(["auto"], "beta", self.beta)
        whole_number("seed", self.seed, 0)

    def prepare(self, X: Tensor, y: Tensor) -> Picker:
        return self._follower(Context.of(X), y)

    def _follower(self, context: Context, y: Tensor) -> Follower:
        X = context.X
        if isinstance(self.beta, str):
            varies = X.amax(0) > X.amin(0)
            betas = X.new_tensor(AUTO_BETAS)[:, None] * (1 / varies.sum().double() / X.var(0)).where(varies, 0.0)
            if (extreme := varies & ~((betas > 0) & betas.isfinite()).all(0)).any():
                raise InputError(
                    f"X, column {int(extreme.nonzero()[0])}: float64 cannot hold its variance. Give it in other units."
                )
        else:
            betas = torch.full_like(X[:1], self.beta)
        if len(X) > (EXACT_ROWS if context.seed is None else EXACT_ROWS_OF_FOLDS):
            return _Pool(context, y, betas, self.seed)
        if repr(self) not in context.shared:
            rows = torch.arange(len(X), device=X.device).repeat(len(betas))
            thetas = _thetas(X, rows, torch.ones_like(y[rows]), betas.repeat_interleave(len(X), 0))
            votes = self.votes(X, thetas)
            if len(betas) > 1:  # a wide RBF has the larger edge merely by reaching more rows
                votes /= votes.norm(dim=1, keepdim=True)
            context.shared[repr(self)] = thetas, votes
        thetas, votes = context.shared[repr(self)]
        return _Every(context, y, thetas, votes)

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        centres, betas = thetas[:, 2:].chunk(2, dim=1)
        if len(thetas) == 1:
            return (-betas @ (X.T - centres.T).square_()).exp_().mul(thetas[:, 1:2])
        # The expanded square cancels badly far from the origin, so the origin moves to the centres.
        origin = centres.mean(0)
        return _exponents(X - origin, centres - origin, betas).clamp_max_(0).exp_().mul(thetas[:, 1:2])


def _thetas(X: Tensor, rows: Tensor, signs: Tensor, betas: Tensor) -> Tensor:
    return torch.cat([rows[:, None], signs[:, None], X[rows], betas], dim=1)


def _exponents(X: Tensor, centres: Tensor, betas: Tensor) -> Tensor:
    """-sum_j beta_j (x_j - c_j)^2 as one product: (centres, n)."""
    offsets = -(betas * centres.square()).sum(1, keepdim=True)
    return torch.cat([2 * betas * centres, -betas, offsets], 1) @ torch.cat(
        [X.T, X.T.square(), torch.ones_like(X.T[:1])]
    )


@dataclass
class _Centres(Follower):
    context: Context
    y: Tensor

    def votes(self, thetas: Tensor) -> Tensor:
        return RBFLearner().votes(self.context.by_column, thetas)


@dataclass
class _Every(_Centres):
    """Chooses among all centres, from their `thetas` (centres, k) of sign 1, and their `kernel` (centres, n)."""

    thetas: Tensor
    kernel: Tensor

    def follow(self, slopes: Slopes) -> Tensor:
        edges = (slopes.residuals @ self.kernel.T).unflatten(1, (-1, len(self.y)))
        signs = self.y.expand_as(edges) if slopes.of_labels else edges.sign()
        edges = edges * signs
        if slopes.counts is not None:  # a row that is held out is no centre
            edges.masked_fill_(slopes.counts[:, None] == 0, -torch.inf)
        best = edges.flatten(1).argmax(1, keepdim=True)
        thetas = self.thetas[best[:, 0]]
        thetas[:, 1:2] = signs.flatten(1).gather(1, best)
        return thetas


class _Pool(_Centres):
    """Chooses among centres that are redrawn by weight every few rounds, judged on a bounded sample of rows."""

    def __init__(self, context: Context, y: Tensor, betas: Tensor, seed: int) -> None:
        super().__init__(context, y)
        self.X, self.betas, self.round = context.X, betas, 0
        self.generator = torch.Generator().manual_seed(seed)

    def follow(self, slopes: Slopes) -> Tensor:
        residuals = slopes.residuals / slopes.residuals.abs().sum(1, keepdim=True).clamp_min(TINY)
        if self.round % 12 == 0:
            self._draw(residuals.abs().mean(0), slopes)
        self.round += 1
        edges = (self.kernel @ residuals[:, self.sample].float().T).T / self.norms
        best = edges.abs().argmax(1, keepdim=True)
        thetas = self.thetas[best[:, 0]]
        edge = edges.gather(1, best)[:, 0]
        # The sign comes from all rows, so that a sample's noise cannot leave the learner without an edge.
        if not (len(self.y) <= POOL_ROWS and can_peek(edge) and edge.abs().min() > 1e-4):
            edge = torch.linalg.vecdot(self.votes(thetas), residuals)
        thetas[:, 1] = edge.sign()
        return thetas

    def _draw(self, weights: Tensor, slopes: Slopes) -> None:
        chances = torch.rand(POOL, generator=self.generator, dtype=torch.float64, device="cpu").to(weights)
        rows = torch.searchsorted(weights.cumsum(0), chances).clamp_max_(len(weights) - 1)
        betas = self.betas.repeat(POOL // len(self.betas), 1)
        self.thetas = _thetas(self.X, rows, torch.ones_like(chances), betas)
        self.sample: Tensor | slice = slice(None)
        if len(weights) > POOL_ROWS:
            self.sample = sample_rows(len(weights), POOL_ROWS, self.round).to(weights.device)
        # Only the choice is made in float32, about a median row and in units of the widest RBF.
        origin = self.X[rows].median(0).values
        scale = self.betas[0].sqrt()
        sampled, centres = (((part - origin) * scale).float() for part in (self.X[self.sample], self.X[rows]))
        relative_betas = (betas / self.betas[0]).nan_to_num(0).float()
        self.kernel = _exponents(sampled, centres, relative_betas).clamp_(FARTHEST, 0).exp_()
        spread = weights if slopes.of_labels else slopes.steady_curvatures(ALONE).mean(0)
        spread = spread[self.sample] / spread.sum().clamp_min(TINY)
        self.norms = (self.kernel.square() @ spread.float()).sqrt_().clamp_min_(math.exp(FARTHEST / 2))
        if slopes.counts is not None:  # a row that is held out is no centre
            self.norms = self.norms.where(slopes.counts[:, rows] > 0, torch.inf)
