"""Learners that vote for one training row's label near that row."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.core.chunks import row_chunks
from torchbayes.core.settings import number_or

# Up to this many rows, the kernel matrix is kept between rounds (200 MB).
KEPT_ROWS = 5_000


@dataclass(frozen=True)
class RBFLearner:
    """h(x; t) = y_t exp(-beta |x - x_t|^2), one for each training row t.

    A number for `beta` applies to X as it is; "auto" is 8 / d on columns scaled to unit variance.
    Its theta is (t, y_t, x_t, beta for each column).
    """

    beta: float | str = "auto"

    def __post_init__(self) -> None:
        number_or(["auto"], "beta", self.beta)

    def prepare(self, X: Tensor, y: Tensor) -> Callable[[Tensor], Tensor]:
        if isinstance(self.beta, str):
            variance = X.var(0)
            betas = (8 / (variance > 0).sum().double() / variance).where(variance > 0, 0.0)
        else:
            betas = torch.full_like(X[0], self.beta)
        rows = torch.arange(len(X), dtype=X.dtype, device=X.device)
        thetas = torch.cat([rows[:, None], y[:, None], X, betas.expand_as(X)], dim=1)
        kept = self.votes(X, thetas) if len(X) <= KEPT_ROWS else None

        def pick(weights: Tensor) -> Tensor:
            if kept is not None:
                return thetas[(kept @ (weights * y)).argmax()]
            chunks = row_chunks(len(X), len(X), X.device, least=64)
            return thetas[torch.cat([self.votes(X, thetas[chunk]) @ (weights * y) for chunk in chunks]).argmax()]

        return pick

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        centres, betas = thetas[:, 2:].chunk(2, dim=1)
        # The expanded square cancels badly far from the origin, so the origin moves to the centres.
        origin = centres.mean(0)
        X, centres = X - origin, centres - origin
        exponents = torch.cat([2 * betas * centres, -betas], dim=1) @ torch.cat([X, X.square()], dim=1).T
        exponents -= (betas * centres.square()).sum(1, keepdim=True)
        return exponents.clamp_max_(0).exp_().mul_(thetas[:, 1:2])
