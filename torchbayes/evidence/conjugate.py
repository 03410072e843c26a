"""Exact marginal likelihoods under conjugate priors, and log densities of counts, up to a term in the counts."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchbayes.core.arrays import sums_by
from torchbayes.core.bounds import LARGEST_EXPONENT


def log_rising_factorial(start: Tensor, steps: Tensor) -> Tensor:
    """log of start (start + 1) ... (start + steps - 1), for any real steps >= 0."""
    return torch.lgamma(start + steps) - torch.lgamma(start)


def dirichlet_log_evidence(counts: Tensor, concentration: Tensor | float) -> Tensor:
    """Log probability of a sequence with these counts, B(n + a) / B(a): (..., levels) -> (...)."""
    prior = torch.as_tensor(concentration, dtype=torch.float64, device=counts.device)
    counts, prior = torch.broadcast_tensors(counts.double(), prior)
    return log_rising_factorial(prior, counts).sum(-1) - log_rising_factorial(prior.sum(-1), counts.sum(-1))


def ragged_dirichlet_log_evidence(counts: Tensor, sizes: Tensor, concentration: float, dim: int = 0) -> Tensor:
    """The same for vectors of these `sizes` (vectors,), which lie end to end along `dim`, where they leave one each."""
    counts, prior = counts.movedim(dim, -1), counts.new_tensor(concentration)
    owners = torch.repeat_interleave(sizes, output_size=counts.shape[-1])

    totals = log_rising_factorial(prior * sizes.clamp_min(1), sums_by(counts, owners, len(sizes)))
    return (sums_by(log_rising_factorial(prior, counts), owners, len(sizes)) - totals).movedim(-1, dim)


def beta_log_evidence(successes: Tensor, failures: Tensor, prior_successes: Tensor, prior_failures: Tensor) -> Tensor:
    """The Dirichlet's evidence for two levels, without stacking them: (...) -> (...)."""
    each = log_rising_factorial(prior_successes, successes) + log_rising_factorial(prior_failures, failures)
    return each - log_rising_factorial(prior_successes + prior_failures, successes + failures)


def gamma_poisson_log_evidence(events: Tensor, exposure: Tensor, shape: Tensor, rate: Tensor) -> Tensor:
    """log of the mean of x^events exp(-x exposure) over x ~ Gamma(shape, rate): (...) -> (...)."""
    return log_rising_factorial(shape, events) + shape * rate.log() - (shape + events) * (rate + exposure).log()


def wishart_log_normaliser(count: Tensor, degrees_of_freedom: float, dimensions: int) -> Tensor:
    """The part of the Normal-inverse-Wishart evidence that depends on the count alone: (...) -> (...).

    With mean precision k, scale matrix P and their posterior values k_n and P_n, the log evidence is this
    plus (d / 2) log(k / k_n) + (v / 2) log det P - ((v + count) / 2) log det P_n, for v degrees of freedom.
    """
    halves = (degrees_of_freedom - torch.arange(dimensions, dtype=count.dtype, device=count.device)) / 2
    return log_rising_factorial(halves, count[..., None] / 2).sum(-1) - count * dimensions / 2 * math.log(math.pi)


def normal_inverse_gamma_log_evidence(count: Tensor, prior_scale: Tensor, posterior_scale: Tensor) -> Tensor:
    """Under a prior that is worth one row, in its mean and in its variance. A scale is a sum of squares."""
    logs = prior_scale.log() - count.log1p() - (count + 1) * posterior_scale.log()
    return wishart_log_normaliser(count, 1.0, 1) + logs / 2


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
