"""Counts: Poisson, with a rate that is exp(predictor) times a Gamma variable of mean 1."""

import math

from torch import Tensor, distributions

from torchbayes.core.errors import InputError
from torchbayes.core.table import Table
from torchbayes.evidence.counts import negative_binomial_log_density, negative_binomial_slopes
from torchbayes.regression.likelihoods.base import Latent
from torchbayes.regression.likelihoods.dispersed import Dispersed
from torchbayes.regression.likelihoods.outcomes import Outcomes

LARGEST_COUNT = 1e12
# The shape stays above LEAST_SHAPE, and below POISSON times the greatest count, where counts are as good as Poisson.
LEAST_SHAPE, POISSON = 1e-3, 1e3


class NegativeBinomial(Dispersed):
    """The variance is mean + mean^2 / shape."""

    name = "negative_binomial"

    def learn(self, outcomes: Outcomes) -> None:
        super().learn(outcomes)
        if not 0 < outcomes.greatest[0] <= LARGEST_COUNT:
            raise InputError(
                f'The greatest y is {outcomes.greatest[0]:g}, and likelihood="negative_binomial" needs one from 1 to '
                f"{LARGEST_COUNT:g}."
            )
        self.least_shape, self.largest_shape = LEAST_SHAPE, POISSON * outcomes.greatest[0]

    def encode(self, y: Table) -> Tensor:
        targets = super().encode(y).double()
        if (wrong := (targets < 0) | (targets != targets.round())).any():
            row, column = wrong.nonzero()[0].tolist()
            raise InputError(
                f'y, row {row}: {targets[row, column]:g} is not a count, as likelihood="negative_binomial" needs. '
                'Use likelihood="auto".'
            )
        return targets

    @staticmethod
    def log_density(targets: Tensor, predictor: Tensor, shape: Tensor) -> Tensor:
        return negative_binomial_log_density(targets, predictor, shape) - (targets + 1).lgamma()

    slopes = staticmethod(negative_binomial_slopes)

    def of_new_targets(self, latent: Latent) -> distributions.Distribution:
        shape = self._widened_shape(latent)[:, 0]
        return distributions.NegativeBinomial(shape, logits=self.centre_of(latent)[:, 0] - shape.log())

    def quantiles(self, latent: Latent, shares: Tensor) -> Tensor:
        from scipy.stats import nbinom  # only those who ask for an interval wait for SciPy

        shape = self._widened_shape(latent)
        mean = self.mean(self.centre_of(latent)).clamp_max(LARGEST_COUNT)
        arguments = (part.detach().cpu().numpy() for part in (shares, shape, shape / (shape + mean)))
        return mean.new_tensor(nbinom.ppf(*arguments))

    def _widened_shape(self, latent: Latent) -> Tensor:
        """Of the Gamma variable whose variance also holds the doubt about the predictor: (n, 1)."""
        return (1 / (math.log1p(1 / self.shape) + latent.variance).expm1()).clamp_min(min(self.shape, 0.1))
