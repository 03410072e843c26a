"""Log densities of counts in a linear predictor. Each lacks its term of the counts alone, and all shapes broadcast."""

from torch import Tensor
from torch.nn.functional import logsigmoid

from torchbayes.core.bounds import LARGEST_EXPONENT
from torchbayes.evidence.conjugate import log_rising_factorial


def poisson_log_density(counts: Tensor, log_means: Tensor) -> Tensor:
    return counts * log_means - log_means.clamp_max(LARGEST_EXPONENT).exp()


def binomial_log_density(successes: Tensor, failures: Tensor, log_odds: Tensor) -> Tensor:
    return successes * logsigmoid(log_odds) + failures * logsigmoid(-log_odds)


def negative_binomial_log_density(counts: Tensor, log_means: Tensor, shape: Tensor) -> Tensor:
    """The variance is mean + mean^2 / shape. It lacks log(counts!), as the Poisson's does."""
    return log_rising_factorial(shape, counts) + binomial_log_density(counts, shape, log_means - shape.log())


def negative_binomial_slopes(counts: Tensor, log_means: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """The first derivative of that in the log means, and minus the second."""
    log_odds = log_means - shape.log()
    success, failure = log_odds.sigmoid(), (-log_odds).sigmoid()
    return counts * failure - shape * success, (counts + shape) * success * failure
