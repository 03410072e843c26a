"""Learners that vote for one label near one training row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.boosting.learners.base import Picker
from torchbayes.core.devices import can_peek
from torchbayes.core.errors import InputError
from torchbayes.core.settings import number_or, whole_number

# Up to this many rows every centre is tried each round, from a kernel matrix of 32 MB for each width.
EXACT_ROWS = 2_000
POOL, POOL_ROUNDS, POOL_ROWS = 128, 12, 50_000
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

    def __post_init__(self) -> None:
        number_or(["auto"], "beta", self.beta)
        whole_number("seed", self.seed, 0)

    def prepare(self, X: Tensor, y: Tensor) -> Picker:
        if isinstance(self.beta, str):
            varies = X.amax(0) > X.amin(0)
            betas = X.new_tensor(AUTO_BETAS)[:, None] * (1 / varies.sum().double() / X.var(0)).where(varies, 0.0)
            if (extreme := varies & ~((betas > 0) & betas.isfinite()).all(0)).any():
                raise InputError(
                    f"X, column {int(extreme.nonzero()[0])}: float64 cannot hold its variance. Give it in other units."
                )
        else:
            betas = torch.full_like(X[:1], self.beta)
        if len(X) > EXACT_ROWS:
            return _Pool(X, y, betas, self.seed)
        rows = torch.arange(len(X), device=X.device).repeat(len(betas))
        thetas = _thetas(X, rows, y[rows], betas.repeat_interleave(len(X), 0))
        votes = self.votes(X, thetas)
        if len(betas) > 1:  # a wide RBF has the larger edge merely by reaching more rows
            votes /= votes.norm(dim=1, keepdim=True)
        return lambda weights: thetas[(votes @ (weights * y)).argmax(0, keepdim=True)][0]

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
    own = -(betas * centres.square()).sum(1, keepdim=True)
    return torch.cat([2 * betas * centres, -betas, own], 1) @ torch.cat([X.T, X.T.square(), torch.ones_like(X.T[:1])])


class _Pool:
    """Chooses among centres that are redrawn by weight every few rounds, judged on a bounded sample of rows."""

    def __init__(self, X: Tensor, y: Tensor, betas: Tensor, seed: int) -> None:
        self.X, self.y, self.betas, self.round = X, y, betas, 0
        self.generator = torch.Generator().manual_seed(seed)

    def __call__(self, weights: Tensor) -> Tensor:
        if self.round % POOL_ROUNDS == 0:
            self._draw(weights)
        self.round += 1
        edges = self.kernel @ (weights * self.y)[self.sample].float() / self.norms
        best = edges.abs().argmax(0, keepdim=True)
        theta, edge = self.thetas[best][0], edges[best][0]
        # The sign comes from all rows, so that a sample's noise cannot leave the learner without an edge.
        if not (len(self.y) <= POOL_ROWS and can_peek(edge) and edge.abs() > 1e-4):
            edge = RBFLearner().votes(self.X, theta[None])[0] @ (weights * self.y)
        theta[1] = edge.sign()
        return theta

    def _draw(self, weights: Tensor) -> None:
        chances = torch.rand(POOL, generator=self.generator, dtype=torch.float64, device="cpu").to(weights)
        rows = torch.searchsorted(weights.cumsum(0), chances).clamp_max_(len(weights) - 1)
        betas = self.betas.repeat(POOL // len(self.betas), 1)
        self.thetas = _thetas(self.X, rows, torch.ones_like(chances), betas)
        self.sample: Tensor | slice = slice(None)
        if len(weights) > POOL_ROWS:
            self.sample = torch.randint(len(weights), (POOL_ROWS,), generator=self.generator, device="cpu").to(
                weights.device
            )
        # Only the choice is made in float32, about a median row and in units of the widest RBF.
        origin, scale = self.X[rows].median(0).values, self.betas[0].sqrt()
        sampled, centres = (((part - origin) * scale).float() for part in (self.X[self.sample], self.X[rows]))
        self.kernel = (
            _exponents(sampled, centres, (betas / self.betas[0]).nan_to_num(0).float()).clamp_(FARTHEST, 0).exp_()
        )
        self.norms = (self.kernel.square() @ weights[self.sample].float()).sqrt_().clamp_min_(math.exp(FARTHEST / 2))
