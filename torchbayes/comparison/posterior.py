"""A posterior over models, held as a weighted sample of them."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchbayes.comparison.evidence import Evidence

# An estimate from a sample cannot tell a probability from 0 or 1 more finely than this.
RESOLUTION = 1e-4
# It has settled if no inclusion probability has a greater Monte Carlo error.
SETTLED = 0.01


@dataclass(frozen=True)
class Posterior:
    subsets: Tensor  # (m, terms) bool, all different
    log_evidence: Tensor  # (m,)
    log_probabilities: Tensor  # (m,) each model's own
    log_weights: Tensor  # (m,) with which these stand for all models
    weight_variances: Tensor  # (m,) relative, from the sampling
    log_odds: Tensor  # (terms,) of inclusion
    errors: Tensor  # (terms,) Monte Carlo errors of the inclusion probabilities
    method: str  # "enumeration" or "sampling"

    @property
    def best(self) -> Tensor:
        return self.subsets[self.log_probabilities.argmax()]

    @property
    def error(self) -> float:
        return max(self.errors.tolist(), default=0.0)

    def thinned(self, most: int, seed: int) -> "Posterior":
        kept, chances = thinning(self.log_weights, most, seed)
        return replace(
            self,
            subsets=self.subsets[kept],
            log_evidence=self.log_evidence[kept],
            log_probabilities=self.log_probabilities[kept],
            log_weights=self.log_weights[kept] - chances.log(),
            weight_variances=self.weight_variances[kept] + 1 - chances,
        )

    def refitted(self, evidence: Evidence) -> "Posterior":
        """From the screen's posterior to the true one, by importance weights."""
        log_evidence = evidence(self.subsets)
        gains = log_evidence - self.log_evidence
        before, after = self.log_weights.log_softmax(0), (self.log_weights + gains).log_softmax(0)
        shifts = inclusion_log_odds(self.subsets, after) - inclusion_log_odds(self.subsets, before)

        def influences(log_weights: Tensor) -> Tensor:
            weights, has = log_weights.exp(), self.subsets.double()
            return weights[:, None] * (has - weights @ has)

        variances = self.weight_variances @ (influences(after) - influences(before)).square()
        return replace(
            self,
            log_evidence=log_evidence,
            log_probabilities=self.log_probabilities + gains - (before + gains).logsumexp(0),
            log_weights=after,
            log_odds=self.log_odds + shifts.nan_to_num(0),
            errors=(self.errors.square() + variances).sqrt(),
            method="sampling" if self.weight_variances.any() else self.method,
        )

    def correlations(self) -> Tensor:
        """Of the terms' being in the model: (terms, terms)."""
        weights, has = self.log_weights.softmax(0), self.subsets.double()
        centred = has - weights @ has
        covariances = centred.T * weights @ centred
        spreads = covariances.diagonal().clamp_min(RESOLUTION).sqrt()
        return covariances / spreads / spreads[:, None]


def inclusion_log_odds(subsets: Tensor, log_weights: Tensor) -> Tensor:
    """(m, terms), (m,) -> (terms,)."""
    with_term, without = (log_weights[:, None].where(has, -math.inf).logsumexp(0) for has in (subsets, ~subsets))
    return with_term - without


def thinning(log_weights: Tensor, most: int, seed: int) -> tuple[Tensor, Tensor]:
    """The positions of about so many, and the chance that each had of being drawn.

    The heaviest quarter are certain. Other chances go by the root of the weight, which guards against a poor screen.
    """
    possible = (log_weights > -math.inf).nonzero()[:, 0]
    if len(possible) <= most:
        return possible, log_weights.new_ones(len(possible))
    heaviest = log_weights.topk(most // 4).indices
    chances = (log_weights / 2).index_fill(0, heaviest, -math.inf).softmax(0) * (most - len(heaviest))
    chances = chances.clamp_max_(1).index_fill_(0, heaviest, 1)
    generator = torch.Generator().manual_seed(seed)
    draws = torch.rand(len(chances), generator=generator, dtype=torch.float64, device="cpu").to(chances.device)
    kept = (draws < chances).nonzero()[:, 0]
    return kept, chances[kept]
