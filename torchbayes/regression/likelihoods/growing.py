"""Gaussian noise whose variance follows the mean, if the evidence wants that."""

import math

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.regression.equations import Equations
from torchbayes.regression.features import Features, Groups
from torchbayes.regression.laplace import find_mode
from torchbayes.regression.likelihoods.base import Latent
from torchbayes.regression.likelihoods.contaminated import Contaminated
from torchbayes.regression.likelihoods.links import Link, bounded_exp
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.priors import GroupPrior
from torchbayes.regression.rows import Chunk, HeldRows, Rows

COSINES, DECAY = 6, 1.5
# The curve spans the predictors but for this share at each end.
TAIL = 0.005
# In nats, for the curve's own prior variance.
PENALTY = 1.0
# Squared errors are raised to this share of their expectation, so that an exact fit cannot pull the curve to -inf.
LEAST_SQUARE = 1e-4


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

    def learn_noise_curve(self, sample: Chunk, solver: Solver) -> None:
        sample = self.without_wild_rows(sample, solver.posterior())
        predictor, variance = self._forecasts(sample, solver.posterior())
        errors = self.link(sample.targets) - predictor
        # Leaving a row out moves the intercept away from it. Where little else moves, that would give its error away.
        self.gain = self._fit_curve(sample, predictor + errors / sample.count, errors.square() / variance)

    def comparable_evidence(self, sample: Chunk, posterior: Posterior) -> float:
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

    def _fit_curve(self, sample: Chunk, predictor: Tensor, squares: Tensor) -> float:
        """To squared errors (n, 1) over their variance. Returns the gain in log evidence over no curve."""
        self.ends = predictor.quantile(predictor.new_tensor([TAIL, 1 - TAIL]))
        chunk = Chunk(sample.table, Features(self._functions(predictor)), squares + LEAST_SQUARE, sample.counts)
        with self.device:
            likelihood = _Squares()
            solver = Equations(GroupPrior(flat=True))
            groups = Groups(torch.arange(COSINES).clamp_max(1), torch.arange(2))
        level = (chunk.weighted(chunk.targets).sum(0) / chunk.count).log()
        solver.start(level, groups, tolerance=0.01)
        find_mode(likelihood, HeldRows(chunk), solver)
        constant = chunk.weighted(likelihood.log_likelihood(chunk.targets, level)).sum()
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

    def derivatives(self, chunk: Chunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        """With the expected curvature, which one wild error does not disturb."""
        gradients = (chunk.targets / bounded_exp(predictor) - 1) / 2
        return chunk.weighted(gradients), chunk.weighted(torch.full_like(gradients, 0.5))
