"""Gaussian noise whose variance is a smooth function of the inputs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchbayes.core.batches import Batches
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.table import Table
from torchbayes.regression.bases.fixed import Basis, LinearBasis, RBFBasis
from torchbayes.regression.factor import Factor
from torchbayes.regression.features import Features
from torchbayes.regression.likelihoods.base import Latent, Likelihood
from torchbayes.regression.likelihoods.gaussian import Gaussian
from torchbayes.regression.likelihoods.links import Link
from torchbayes.regression.posterior import Solver
from torchbayes.regression.priors import GroupPrior
from torchbayes.regression.rows import Chunk, Rows

ROUNDS, FIRST_ROUNDS = 30, 3
# A squared Gaussian residual over its variance is chi-square, with this variance.
SCORE_VARIANCE = 2.0
LOG_SQUARE_VARIANCE = math.pi**2 / 2  # and its logarithm has this one
# Keeps one wild residual from throwing a step far out.
LARGEST_STEP = 10.0
# The variance stays within exp(this) of its typical value, so a noiseless stretch keeps a finite weight.
LOG_RANGE = 12.0
SETTLED = 0.02


class VaryingNoise(Gaussian):
    """The log of the relative variance is a regression of its own, with its prior chosen by the evidence.

    `covariates` gives what the noise may depend on: (n, k) in [-1, 1].
    """

    weights: Tensor  # (functions,)
    root: Tensor  # (functions, k) of their covariance

    def __init__(self, link: Link, covariates: Callable[[Table], Tensor]) -> None:
        super().__init__(link, None, "weights", "root")
        self.covariates = covariates

    def readable(self, batches: Batches, ranks: Ranks) -> Batches:
        if not ranks.alone:
            self.require_one_pass()
        whole = batches.whole()
        if whole.y.width > 1:
            raise InputError('noise_variance="varying" takes one target. Fit a model for each.')
        return Batches(whole.table, whole.y, whole.weights)

    def require_one_pass(self) -> None:
        raise InputError(
            'noise_variance="varying" needs all rows at once, so it has no partial_fit or '
            "merge, and cannot be shared among ranks."
        )

    def for_search(self) -> Likelihood:
        with self.device:
            return Gaussian(self.link, None)

    def fit(self, rows: Rows, solver: Solver) -> None:
        """Fit the curve with each row weighted by its precision, then the noise to the residuals, in turn."""
        parts = rows.each(lambda chunk: (self._functions(chunk.table), chunk.weighted(torch.ones_like(chunk.targets))))
        functions, counts = (torch.cat(part) for part in zip(*parts, strict=True))
        self.weights = functions.new_zeros(functions.shape[1])
        super().fit(rows, solver)
        for done in range(ROUNDS):
            first = done < FIRST_ROUNDS
            settled = self._update(functions, _expected_squares(rows, solver, self.link, first), counts[:, 0], first)
            super().fit(rows, solver)
            if settled:
                break
        self.log_jacobian = self.log_jacobian - (counts[:, 0] @ self._log_variance(functions)) / 2

    def precisions(self, chunk: Chunk) -> Tensor:
        return chunk.weighted((-self._log_variance(self._functions(chunk.table))).exp()[:, None])[:, 0]

    def response_variance(self, latent: Latent, noise: bool) -> Tensor:
        """The noise's is raised by how unsure its logarithm is."""
        if not noise:
            return latent.variance
        functions = self._functions(latent.table)
        relative = (self._log_variance(functions) + (functions @ self.root).square().sum(1) / 2).exp()
        return latent.variance + latent.posterior.noise * relative[:, None]

    def _functions(self, table: Table) -> Tensor:
        covariates = self.covariates(table).detach()
        basis: Basis = RBFBasis(12, width=1.5) if covariates.shape[1] == 1 else LinearBasis()
        return basis(covariates)

    def _log_variance(self, functions: Tensor) -> Tensor:
        return (functions @ self.weights).clamp(-LOG_RANGE, LOG_RANGE)

    def _update(self, functions: Tensor, squares: Tensor, counts: Tensor, first: bool) -> bool:
        """One step of Fisher scoring towards these expected squared residuals (n,); whether it was small."""
        before = self._log_variance(functions)
        working = before + (squares / before.exp() - 1).clamp_max(LARGEST_STEP)
        variance = SCORE_VARIANCE
        if first:  # a scoring step can fall by at most 1, so from a constant it would hardly see a quiet stretch
            working = squares.log().clamp_min(-LOG_RANGE)
            variance = LOG_SQUARE_VARIANCE
        with self.device:
            solver = Factor(GroupPrior(flat=True))
        solver.clear()
        solver.take(Features(functions), working[:, None], counts, counts.sum())
        solver.reduce(ALONE)
        solver.solve(variance)
        posterior = solver.posterior()
        weights = posterior.weights[:, 0].clone()
        weights[0] -= counts @ functions @ weights / counts.sum()  # the overall level is the model's noise_variance
        self.weights, self.root = weights, posterior.root[0]
        return not first and bool((self._log_variance(functions) - before).abs().max() < SETTLED)


@torch.no_grad()
def _expected_squares(rows: Rows, solver: Solver, link: Link, first: bool) -> Tensor:
    """Of the residuals, over the noise variance: (n,)."""
    posterior = solver.posterior()

    def of_chunk(chunk: Chunk) -> Tensor:
        squares = (link(chunk.targets) - chunk.features @ posterior.weights).square() / posterior.noise
        # They hold the curve's own doubt; the start leaves it out, as it reflects constant noise.
        return squares if first else squares + posterior.leverage(chunk.features)

    return torch.cat(rows.each(of_chunk))[:, 0]
