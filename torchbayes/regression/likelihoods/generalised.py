"""Likelihoods without a closed form, whose posterior Laplace's method takes to be Gaussian about its mode."""

import math
from abc import abstractmethod
from typing import Protocol

import torch
from torch import Tensor

from torchbayes.core.notes import tell
from torchbayes.evidence.optimisation import climb
from torchbayes.regression.equations import Equations, shrinkage
from torchbayes.regression.likelihoods.base import Likelihood
from torchbayes.regression.rows import DesignChunk, Rows

MOST_ROUNDS = 60
# The most that a prior variance may grow on one expansion. Far from the mode, a rare class has a steep slope and
# hardly any curvature, so the quadratic asks for weights that are far too large.
REACH = 30.0


class Smooth(Protocol):
    """A log-likelihood that is concave in the linear predictor."""

    def log_likelihood(self, targets: Tensor, predictor: Tensor) -> Tensor:
        """(n, T), (n, T) -> (n, 1)."""

    def derivatives(self, chunk: DesignChunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        """Its gradient and curvature in the predictor, times the rows' weights: (n, T) each."""

    def adapt(self, rows: Rows, solver: Equations) -> float:
        """Improve any parameters of its own. Returns the gain in log evidence."""


@torch.no_grad()
def find_mode(likelihood: Smooth, rows: Rows, solver: Equations) -> None:
    """Expand the log-likelihood, tune the prior to that quadratic, and climb, until there is little to gain."""
    adapted = 0.0
    for left in reversed(range(MOST_ROUNDS)):
        _expand(likelihood, rows, solver)
        step = solver.tune(noise=1.0, updates=3, reach=REACH) - solver.origin
        gain = float((step * (solver.gradient - shrinkage(solver.precisions, solver.origin))).sum().abs()) / 2
        settled = gain + adapted + solver.last_gain / 2 < solver.tolerance
        settled = settled and not solver.origin[solver.precisions.isinf()].any()
        # Ranks must agree on when to stop, even if their processors round differently.
        if rows.ranks.gather(settled)[0] or not left:
            return
        solver.origin = _climb(likelihood, rows, solver)
        adapted = likelihood.adapt(rows, solver)


def _expand(likelihood: Smooth, rows: Rows, solver: Equations) -> None:
    def take(chunk: DesignChunk) -> None:
        predictor = chunk.features @ solver.origin
        value = chunk.weighted(likelihood.log_likelihood(chunk.targets, predictor)).sum()
        solver.take_derivatives(chunk.features, value, *likelihood.derivatives(chunk, predictor), chunk.count)

    solver.clear()
    rows.each(take)
    solver.reduce(rows.ranks)


def _climb(likelihood: Smooth, rows: Rows, solver: Equations) -> Tensor:
    alpha = solver.precisions
    precision = solver.posterior().precision

    def with_prior(weights: Tensor, value: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        slope = shrinkage(alpha, weights)
        return value - (weights * slope).sum() / 2, gradient - slope

    def height(weights: Tensor) -> tuple[Tensor, Tensor]:
        value = weights.new_zeros(())
        gradient = torch.zeros_like(weights)

        def add(chunk: DesignChunk) -> None:
            predictor = chunk.features @ weights
            value.add_(chunk.weighted(likelihood.log_likelihood(chunk.targets, predictor)).sum())
            gradient.add_(chunk.features.sums(likelihood.derivatives(chunk, predictor)[0], len(weights)))

        rows.each(add)
        rows.ranks.gather(None)  # hear of another rank's bad rows before waiting for its sums
        return with_prior(weights, rows.ranks.sum(value), rows.ranks.sum(gradient))

    def precondition(gradient: Tensor) -> Tensor:
        return solver.tied(precision.solve(gradient))

    start = solver.origin.where(alpha.isfinite()[:, None], 0.0)
    here = with_prior(start, solver.value, solver.gradient) if start.equal(solver.origin) else height(start)
    return climb(height, (start, *here), precondition, solver.tolerance / 4, steps=6)


class Generalised(Likelihood):
    @abstractmethod
    def log_likelihood(self, targets: Tensor, predictor: Tensor) -> Tensor:
        """(n, T), (n, T) -> (n, 1)."""

    def adapt(self, rows: Rows, solver: Equations) -> float:
        """Improve the likelihood's own parameters. Returns the gain in log evidence."""
        return 0.0

    def held_out_score(self, chunk: DesignChunk, predictor: Tensor) -> float:
        return float(chunk.weighted(self.log_likelihood(chunk.targets, predictor)).sum())

    def fit(self, rows: Rows, solver: Equations) -> None:
        find_mode(self, rows, solver)
        if not solver.prior.proper and solver.value > -1e-6 * solver.rows:
            tell('Maximum likelihood has no answer: every row can be fitted exactly. Use alpha="evidence".')
        # The solver's evidence has a Gaussian's normalising constant for each row.
        self.log_jacobian = solver.rows * math.log(2 * math.pi) / 2
