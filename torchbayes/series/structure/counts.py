"""Small counts, and yes or no, by Laplace's method: iteratively reweighted least squares, with the noise as prior."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.evidence.conjugate import (
    beta_log_evidence,
    binomial_log_density,
    negative_binomial_log_density,
    poisson_log_density,
)
from torchbayes.series.structure.likelihoods import LOG, LOGIT, ChannelLikelihood, ChannelLink, Fitted
from torchbayes.series.structure.noise import Mixes, mixes_of_counts
from torchbayes.series.structure.posterior import MixPosterior, ScalePrior

# The prior over the dispersion: 0, or one of these squared coefficients of variation.
DISPERSIONS, LOG_PRIOR_OF_DISPERSION = tuple(2 ** (power / 2) for power in range(-12, 11)), -4.0
MOST_LATENT = 1.0  # the variance of a shock to the predictor. Beyond it, Laplace's method fails for counts near 0
SETTLED = 0.2  # the chi-square of a move of the predictor that is not worth following
FURTHEST = 30.0  # of the predictor from 0
REACH = 11.0  # of the linearisation from the mean rate. Further out, the rows' variances would differ beyond rounding


@dataclass(frozen=True)
class ObservedCounts:
    """Counts (n,) for so much exposure (n,) with the log link, or among so many trials with the logit."""

    link: ChannelLink
    counts: Tensor
    exposure: Tensor
    dispersion: float = 0.0

    @property
    def name(self) -> str:
        if self.link is LOG:
            return "negative binomial" if self.dispersion else "Poisson"
        return "beta-binomial" if self.dispersion else "binomial" if self.exposure.max() > 1 else "Bernoulli"

    @cached_property
    def rate(self) -> Tensor:
        return (self.counts.sum() + 0.5) / (self.exposure.sum() + 1)

    def information(self, rates: Tensor) -> Tensor:
        """Fisher's, about the predictor: (n,) -> (n,)."""
        if self.link is LOG:
            return 1 / (1 / (self.exposure * rates) + self.dispersion)
        correlation = 1 / (1 + self.concentration(self.dispersion)) if self.dispersion else 0
        return self.exposure * rates * (1 - rates) / (1 + (self.exposure - 1) * correlation)

    def log_probabilities(self, predictor: Tensor, dispersion: Tensor | float) -> Tensor:
        """Of each count, less a term of the counts alone. The predictor (n,) and the dispersion broadcast."""
        counts, predictor = self.counts, predictor.clamp(-FURTHEST, FURTHEST)
        is_plain = isinstance(dispersion, float) and dispersion == 0
        if self.link is LOG:
            log_means = predictor + self.exposure.log()
            if is_plain:
                return poisson_log_density(counts, log_means)
            shape = 1 / torch.as_tensor(dispersion, dtype=counts.dtype, device=counts.device)
            return negative_binomial_log_density(counts, log_means, shape)
        failures = self.exposure - counts
        if is_plain:
            return binomial_log_density(counts, failures, predictor)
        total = self.concentration(dispersion)
        return beta_log_evidence(counts, failures, total * predictor.sigmoid(), total * (-predictor).sigmoid())

    def concentration(self, dispersion: Tensor | float) -> Tensor:
        return 1 / (dispersion * self.rate * (1 - self.rate))


@dataclass(frozen=True)
class CountLikelihood(ChannelLikelihood):
    """Its `unit` is a typical deviation of the working values, so the scale of their noise is known to be 1."""

    outcomes: ObservedCounts
    around: Tensor  # (n,) the predictor at which it is linearised

    has_own_spread = False

    @classmethod
    def at(cls, outcomes: ObservedCounts, around: Tensor | None = None) -> "CountLikelihood":
        link = outcomes.link
        around = link.of(outcomes.rate).expand_as(outcomes.counts) if around is None else around
        rates = link.mean(around)
        information = outcomes.information(rates)
        typical, centre = float(information.mean()), float(link.of(outcomes.rate))
        values = (around - centre + (outcomes.counts / outcomes.exposure - rates) / link.slope(rates)) * typical**0.5
        relative, log_prior = typical / information, LOG_PRIOR_OF_DISPERSION * bool(outcomes.dispersion)
        return cls(outcomes.name, link, values, relative, centre, typical**-0.5, log_prior, outcomes, around)

    @classmethod
    def of_events(cls, counts: Tensor, exposure: Tensor, are_trials: bool) -> "CountLikelihood":
        return cls.at(ObservedCounts(LOGIT if are_trials else LOG, counts, exposure))

    def take(self, rows: Tensor | slice) -> "CountLikelihood":
        seen = self.outcomes
        return CountLikelihood.at(ObservedCounts(seen.link, seen.counts[rows], seen.exposure[rows], seen.dispersion))

    @cached_property
    def mixes(self) -> Mixes:
        table, log_prior = mixes_of_counts(self.values.device)
        kept = table[:, 2:].sum(1) * self.unit**2 <= MOST_LATENT
        return Mixes(table[kept], log_prior[kept].log_softmax(0))

    @property
    def scale_prior(self) -> ScalePrior:
        return ScalePrior(1e6, 1e6)  # so strong that the scale is known

    def log_correction(self, posterior: MixPosterior) -> float:
        """The counts' probability at the posterior's predictor, in place of the working values'."""
        errors = self._errors(posterior)
        of_counts = self.outcomes.log_probabilities(self._predictor(errors), self.outcomes.dispersion).sum()
        return float(of_counts + (errors.square() / self.relative + self.relative.log()).sum() / 2) + math.log(
            self.unit
        )

    def relinearised(self, fit: Fitted) -> "CountLikelihood":
        predictor = self._predictor(self._errors(fit.posterior))
        move = predictor.clamp(self.centre - REACH, self.centre + REACH) - self.around
        if (move.square() / self.relative).sum() < SETTLED * self.unit**2:
            return self
        return CountLikelihood.at(
            self.outcomes, self.around + move.sign() * move.abs().log1p()
        )  # Newton's would overshoot

    def tuned(self, fit: Fitted, is_usual: Tensor) -> "CountLikelihood":
        """With the best dispersion, judged by leave-one-out predictions, since the fitted noise absorbs each count."""
        seen = self.outcomes
        if seen.link is LOGIT and seen.exposure.max() == 1:
            return self
        spikes = fit.posterior.spikes
        foretold = self._predictor((fit.posterior.chances * spikes.gradient / spikes.information).sum(0))
        dispersed = seen.log_probabilities(foretold, foretold.new_tensor(DISPERSIONS)[:, None])[:, is_usual].sum(1)
        gain = dispersed.max() + LOG_PRIOR_OF_DISPERSION - seen.log_probabilities(foretold, 0.0)[is_usual].sum()
        best = DISPERSIONS[int(dispersed.argmax())] if gain > 0 else 0.0
        return (
            self
            if best == seen.dispersion
            else CountLikelihood.at(ObservedCounts(seen.link, seen.counts, seen.exposure, best), self.around)
        )

    def moved_step(self, posterior: MixPosterior, row: int, size: float, near: slice) -> Tensor:
        predictor = self._predictor(self._errors(posterior))
        predictor[row:] -= size * self.unit
        both = torch.stack([predictor, predictor + size * self.unit])
        before, after = self.outcomes.log_probabilities(both, self.outcomes.dispersion)
        gains = pad((before - after).cumsum(0), (1, 0))
        return gains[near] - gains[row]

    def _errors(self, posterior: MixPosterior) -> Tensor:
        """The posterior mean of the working values' white noise: (n,)."""
        return self.relative * (posterior.chances * posterior.spike_gradients).sum(0)

    def _predictor(self, errors: Tensor) -> Tensor:
        return (self.values - errors) * self.unit + self.centre
