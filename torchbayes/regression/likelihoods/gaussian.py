"""Gaussian noise of one variance: the case with a closed form."""

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

from torchbayes.core.errors import InputError
from torchbayes.regression.likelihoods.base import Latent, Likelihood
from torchbayes.regression.posterior import Solver
from torchbayes.regression.rows import Chunk, Rows


class Gaussian(Likelihood):
    """`variance` is the noise's, or None for the evidence to choose."""

    def __init__(self, variance: float | None, *buffers: str) -> None:
        super().__init__(*buffers)
        self.variance = variance

    def fit(self, rows: Rows, solver: Solver) -> None:
        solver.clear()
        self.log_jacobian = solver.rows.new_zeros(())
        self._take(rows, solver)

    def extend(self, rows: Rows, solver: Solver) -> None:
        self._take(rows, solver)

    def merge(self, other: Likelihood, solver: Solver) -> None:
        self.log_jacobian = solver.rows.new_zeros(())
        self._solve(solver)

    def require_one_pass(self) -> None:
        return

    def precisions(self, chunk: Chunk) -> Tensor | None:
        """Of the rows, relative to the noise's: (n,)."""
        return chunk.counts

    def relative_variance(self, latent: Latent) -> Tensor | float:
        """Of each row's noise: (n, T)."""
        return 1.0

    def derivatives(self, chunk: Chunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        residuals, precisions = chunk.targets - predictor, self.precisions(chunk)
        if precisions is None:
            return residuals, torch.ones_like(chunk.targets)
        return residuals.mul_(precisions[:, None]), precisions[:, None]

    def mean(self, predictor: Tensor) -> Tensor:
        return predictor

    def predictive(self, latent: Latent, noise: bool) -> Distribution:
        return Normal(latent.mean.squeeze(1), self._deviation(latent, noise).squeeze(1))

    def interval(self, latent: Latent, level: float, noise: bool) -> tuple[Tensor, Tensor]:
        half = self._deviation(latent, noise) * torch.special.ndtri(latent.noise.new_tensor((1 + level) / 2))
        return latent.mean - half, latent.mean + half

    def _deviation(self, latent: Latent, noise: bool) -> Tensor:
        variance = latent.variance + noise * latent.noise * self.relative_variance(latent)
        return variance.clamp_min(1e-300).sqrt()

    def _take(self, rows: Rows, solver: Solver) -> None:
        rows.each(lambda chunk: solver.take(chunk.features, chunk.targets, self.precisions(chunk), chunk.count))
        solver.reduce(rows.ranks)
        self._solve(solver)

    def _solve(self, solver: Solver) -> None:
        if solver.rows <= solver.prior.flat:
            raise InputError("The rows' weights sum to 1 or less. A weight says how many rows it stands for.")
        solver.solve(self.variance)
