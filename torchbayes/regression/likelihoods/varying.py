"""Gaussian noise whose variance is a smooth function of the inputs, or of the mean."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchbayes.core.batches import Batches
from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.table import Table
from torchbayes.regression.bases.fixed import Basis, LinearBasis, RBFBasis
from torchbayes.regression.equations import Equations
from torchbayes.regression.features import DesignRows, Groups
from torchbayes.regression.likelihoods.base import Latent, Likelihood
from torchbayes.regression.likelihoods.contaminated import Contaminated
from torchbayes.regression.likelihoods.gaussian import GaussianLikelihood
from torchbayes.regression.likelihoods.generalised import find_mode
from torchbayes.regression.likelihoods.links import Link, bounded_exp
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.priors import GroupPrior
from torchbayes.regression.rows import DesignChunk, HeldRows, Rows

COSINES, DECAY = 6, 1.5
# The curve spans the predictors but for this share at each end.
TAIL = 0.005
# In nats, for the curve's own prior variance.
PENALTY = 1.0
# Squared errors are raised to this share of their expectation, so that an exact fit cannot pull the curve to -inf.
LEAST_SQUARE = 1e-4

ROUNDS = 30
# The variance stays within exp(this) of its typical value, so a noiseless stretch keeps a finite weight.
LOG_RANGE = 12.0
SETTLED = 0.02


class GrowingNoise(Contaminated):
    """The weights are fitted with one variance. A smooth curve in the predictor then scales it, for the error bars.

    The curve is fitted to leave-one-out errors, so it also makes up for a basis that fits some rows better than
    others. Weighting the rows by it would spend the basis on the quiet ones, and raise the squared error.
    """

    curve: Tensor  # (COSINES,) the weights of the log of the relative variance
    ends: Tensor  # (2,) of the predictor

    def __init__(self, link: Link) -> None:
        super().__init__(link, None, "curve", "ends")
        self.gain = 0.0  # in log evidence, by the curve

    def learn_noise_curve(self, sample: DesignChunk, solver: Solver) -> None:
        sample = self.without_wild_rows(sample, solver.posterior())
        predictor, variance = self._forecasts(sample, solver.posterior())
        errors = self.link(sample.targets) - predictor
        # Leaving a row out moves the intercept away from it. Where little else moves, that would give its error away.
        self.gain = self._fit_curve(sample, predictor + errors / sample.count, errors.square() / variance)

    def comparable_evidence(self, sample: DesignChunk, posterior: Posterior) -> float:
        return super().comparable_evidence(sample, posterior) + self.gain

    def mean(self, predictor: Tensor) -> Tensor:
        return self.floored(self.link.mean(predictor, self.typical_variance * self._relative_variance(predictor)))

    def response_variance(self, latent: Latent, noise: bool) -> Tensor:
        return super().response_variance(latent, noise) * self._relative_variance(latent.mean)

    def _functions(self, predictor: Tensor) -> Tensor:
        """(..., 1) -> (..., COSINES)."""
        low, high = self.ends
        place = ((predictor - low) / (high - low).clamp_min(TINY)).clamp(0, 1)
        orders = torch.arange(COSINES, dtype=predictor.dtype, device=predictor.device)
        return (math.pi * orders * place).cos() / orders.clamp_min(1) ** DECAY

    def _relative_variance(self, predictor: Tensor) -> Tensor:
        return (self._functions(predictor) @ self.curve).exp()[..., None]

    def _fit_curve(self, sample: DesignChunk, predictor: Tensor, squares: Tensor) -> float:
        """To squared errors (n, 1) over their variance. Returns the gain in log evidence over no curve."""
        self.ends = predictor.quantile(predictor.new_tensor([TAIL, 1 - TAIL]))
        chunk = DesignChunk(sample.table, DesignRows(self._functions(predictor)), squares + LEAST_SQUARE, sample.counts)
        solver = _log_variance_fit(chunk)
        constant = chunk.weighted(_Squares().log_likelihood(chunk.targets, _log_mean(chunk))).sum()
        # With its one weight integrated out, and the normalising constants that the solver's evidence has.
        constant += ((4 * math.pi / solver.rows).log() - solver.rows * math.log(2 * math.pi)) / 2
        gain = float(solver.posterior().log_evidence() - constant) - PENALTY
        self.curve = solver.origin[:, 0] * (gain > 0)
        return max(gain, 0.0)


class _Squares:
    """Squares of Gaussian errors, whose log variance is the predictor."""

    def adapt(self, rows: Rows, solver: Equations) -> float:
        return 0.0

    def log_likelihood(self, targets: Tensor, predictor: Tensor) -> Tensor:
        return -(predictor + targets / bounded_exp(predictor)) / 2

    def derivatives(self, chunk: DesignChunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        """With the expected curvature, which one wild error does not disturb."""
        gradients = (chunk.targets / bounded_exp(predictor) - 1) / 2
        return chunk.weighted(gradients), chunk.weighted(torch.full_like(gradients, 0.5))


def _log_mean(chunk: DesignChunk) -> Tensor:
    return (chunk.weighted(chunk.targets).sum(0) / chunk.count).log()


def _log_variance_fit(chunk: DesignChunk) -> Equations:
    """A regression of squared errors on functions of which the first is 1. The evidence chooses its prior."""
    with chunk.targets.device:
        solver = Equations(GroupPrior(flat=True))
        groups = Groups(torch.arange(chunk.features.dense.shape[1]).clamp_max(1), torch.arange(2))
    solver.start(_log_mean(chunk), groups, tolerance=0.01)
    find_mode(_Squares(), HeldRows(chunk), solver)
    return solver


class VaryingNoise(GaussianLikelihood):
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
            return GaussianLikelihood(self.link, None)

    def fit(self, rows: Rows, solver: Solver) -> None:
        """Fit the curve with each row weighted by its precision, then the noise to the residuals, in turn."""
        parts = rows.each(lambda chunk: (self._functions(chunk.table), chunk.weighted(torch.ones_like(chunk.targets))))
        functions, counts = (torch.cat(part) for part in zip(*parts, strict=True))
        counts, self.weights = counts[:, 0], functions.new_zeros(functions.shape[1])
        super().fit(rows, solver)
        for done in range(ROUNDS):
            before, first = self._log_variance(functions), done < 3
            squares = _expected_squares(rows, solver, self.link, first).clamp_min(math.exp(-LOG_RANGE))
            noise = _log_variance_fit(DesignChunk(Table(functions), DesignRows(functions), squares, counts)).posterior()
            self.weights, self.root = noise.weights[:, 0].clone(), noise.root[0]
            self.weights[0] -= counts @ functions @ self.weights / counts.sum()  # the level is `noise_variance`
            super().fit(rows, solver)
            if not first and (self._log_variance(functions) - before).abs().max() < SETTLED:
                break
        self.log_jacobian = self.log_jacobian - (counts @ self._log_variance(functions)) / 2

    def precisions(self, chunk: DesignChunk) -> Tensor:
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


@torch.no_grad()
def _expected_squares(rows: Rows, solver: Solver, link: Link, first: bool) -> Tensor:
    """Of the residuals, over the noise variance: (n, 1)."""
    posterior = solver.posterior()

    def of_chunk(chunk: DesignChunk) -> Tensor:
        squares = (link(chunk.targets) - chunk.features @ posterior.weights).square() / posterior.noise
        # They hold the curve's own doubt; the start leaves it out, as it reflects constant noise.
        return squares if first else squares + posterior.leverage(chunk.features)

    return torch.cat(rows.each(of_chunk))
