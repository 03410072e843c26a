"""Counts: Poisson, with a rate that is exp(predictor) times a Gamma variable of mean 1."""

import math

import torch
from torch import Tensor, distributions
from torch.nn.functional import softplus

from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.table import Table
from torchbayes.regression.equations import Equations
from torchbayes.regression.likelihoods.base import Latent
from torchbayes.regression.likelihoods.generalised import Generalised
from torchbayes.regression.likelihoods.links import bounded_exp
from torchbayes.regression.likelihoods.outcomes import Outcomes
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.rows import Chunk, Rows

LARGEST_COUNT = 1e12
# The shape stays between this and so many times the greatest count, where the counts are as good as Poisson.
LEAST_SHAPE, POISSON = 1e-3, 1e3
# Changes to try in the log shape. The middle three give the derivatives for Newton's step.
SPAN = 0.01
TRIED = (-4, -2, -0.7, -SPAN, 0, SPAN, 0.7, 2, 4)


class NegativeBinomial(Generalised):
    """The variance is mean + mean^2 / shape."""

    name = "negative_binomial"
    _described_by = (*Generalised._described_by, "shape")

    def __init__(self) -> None:
        super().__init__()
        self.shape, self.largest_shape = 2.0, math.inf

    def learn(self, outcomes: Outcomes) -> None:
        super().learn(outcomes)
        if not 0 < outcomes.greatest[0] <= LARGEST_COUNT:
            raise InputError(
                f'The greatest y is {outcomes.greatest[0]:g}, and likelihood="negative_binomial" needs one from 1 to '
                f"{LARGEST_COUNT:g}."
            )
        self.largest_shape = POISSON * outcomes.greatest[0]

    def encode(self, y: Table) -> Tensor:
        targets = super().encode(y).double()
        if (wrong := (targets < 0) | (targets != targets.round())).any():
            row, column = wrong.nonzero()[0].tolist()
            raise InputError(
                f'y, row {row}: {targets[row, column]:g} is not a count, as likelihood="negative_binomial" needs. '
                'Use likelihood="auto".'
            )
        return targets

    def intercept(self, chunk: Chunk) -> Tensor:
        return (chunk.weighted(chunk.targets).sum(0).clamp_min(0.5) / chunk.count).log()

    def log_likelihood(self, targets: Tensor, predictor: Tensor) -> Tensor:
        return _log_probability(targets, predictor, targets.new_tensor(self.shape))

    def derivatives(self, chunk: Chunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        gradients, curvatures = _derivatives(chunk.targets, predictor, predictor.new_tensor(self.shape))
        return chunk.weighted(gradients), chunk.weighted(curvatures)

    def adapt(self, rows: Rows, solver: Equations) -> float:
        """Raise the evidence in the shape: the log-likelihood, less what its curvature adds to the determinant."""
        posterior = solver.posterior()
        shapes = self.shape * solver.rows.new_tensor(TRIED).exp()

        def scores(chunk: Chunk) -> Tensor:
            predictor = chunk.features @ posterior.weights
            occam = posterior.leverage(chunk.features) * _derivatives(chunk.targets, predictor, shapes)[1]
            return chunk.weighted(_log_probability(chunk.targets, predictor, shapes) - occam / 2).sum(0)

        totals = rows.ranks.sum(sum(rows.each(scores), torch.zeros_like(shapes))).tolist()
        below, here, above = totals[3:6]
        slope = (above - below) / (2 * SPAN)
        curvature = (2 * here - above - below) / SPAN**2
        near_peak = abs(slope) < TRIED[-3] * curvature
        step = slope / curvature if near_peak else TRIED[totals.index(max(totals))]
        before = self.shape
        self.shape = min(max(self.shape * math.exp(step), LEAST_SHAPE), self.largest_shape)
        return abs(slope * math.log(self.shape / before)) / 2

    def comparable_evidence(self, sample: Chunk, posterior: Posterior) -> float:
        return super().comparable_evidence(sample, posterior) + float(self.intercept(sample))

    def mean(self, predictor: Tensor) -> Tensor:
        return bounded_exp(predictor)

    def noise_variance(self, solver: Solver) -> Tensor:
        """Of the Gamma variable."""
        return solver.noise.new_tensor(1 / self.shape)

    def predictive(self, latent: Latent, noise: bool) -> distributions.Distribution:
        if not noise:
            return distributions.LogNormal(latent.mean[:, 0], latent.variance[:, 0].clamp_min(TINY).sqrt())
        shape = self._widened_shape(latent)[:, 0]
        return distributions.NegativeBinomial(shape, logits=latent.mean[:, 0] - shape.log())

    def interval(self, latent: Latent, level: float, noise: bool) -> tuple[Tensor, Tensor]:
        tails = latent.mean.new_tensor([(1 - level) / 2, (1 + level) / 2])
        if not noise:
            ends = self.mean(latent.mean + latent.variance.sqrt() * torch.special.ndtri(tails))
        else:
            from scipy.stats import nbinom  # only those who ask for an interval wait for SciPy

            shape = self._widened_shape(latent)
            mean = self.mean(latent.mean).clamp_max(LARGEST_COUNT)
            arguments = (part.detach().cpu().numpy() for part in (tails, shape, shape / (shape + mean)))
            ends = mean.new_tensor(nbinom.ppf(*arguments))
        return ends[:, :1], ends[:, 1:]

    def _widened_shape(self, latent: Latent) -> Tensor:
        """Of the Gamma variable whose variance also holds the doubt about the predictor: (n, 1)."""
        return (1 / (math.log1p(1 / self.shape) + latent.variance).expm1()).clamp_min(min(self.shape, 0.1))


def _log_probability(counts: Tensor, predictor: Tensor, shape: Tensor) -> Tensor:
    logits = predictor - shape.log()
    ways = (counts + shape).lgamma() - shape.lgamma() - (counts + 1).lgamma()
    return ways - shape * softplus(logits, threshold=40) - counts * softplus(-logits, threshold=40)


def _derivatives(counts: Tensor, predictor: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    logits = predictor - shape.log()
    success, failure = logits.sigmoid(), (-logits).sigmoid()
    return counts * failure - shape * success, (counts + shape) * success * failure
