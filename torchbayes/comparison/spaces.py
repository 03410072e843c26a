"""The models that are compared: named candidates, or every subset of the terms."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.comparison.evidence import Evidence, ModelPrior, Screen, size_prior
from torchbayes.comparison.gram import subset_sums
from torchbayes.comparison.posterior import (
    CHAINS,
    LEAST_STEPS,
    RESOLUTION,
    SETTLED,
    LogPosterior,
    MetropolisChains,
    ModelPosterior,
    StepLimit,
    climbed,
    inclusion_log_odds,
    neighbours,
    thinning,
)

# Limits of enumeration: the terms, and the operations, which wide categories and groups multiply.
MOST_ENUMERATED, MOST_OPERATIONS = 22, 3e9
MOST_CLIMBED_DOWN = 300  # columns
EFFORT = 30_000  # of the sampler, in steps among small models
TRIALS = (0.125, 0.25, 1.0)  # their shares of that, and of the models that may be fitted
LEAST_FITTED, USUAL_WIDTH = 32, 16  # a wider model costs more to fit, as the square of its columns
HOPELESS = 5 * SETTLED  # an error that the last trial would not mend
PATIENCE = 16  # how many times more models are then fitted


class Space(ABC):
    kept: Tensor  # (terms,) bool: the smallest model
    count: int  # of models
    has_every_subset = False

    @abstractmethod
    def good_model(self, evidence: Evidence, prior: ModelPrior, start: Tensor) -> Tensor:
        """Found quickly, from a model (terms,): (terms,)."""

    @abstractmethod
    def posterior(self, evidence: Evidence, prior: ModelPrior, seed: int, effort: float = EFFORT) -> ModelPosterior: ...

    @abstractmethod
    def prior_log_odds(self, prior: ModelPrior) -> Tensor:
        """That each term is in the model: (terms,)."""

    @abstractmethod
    def holding(self, terms: Tensor, best: Tensor) -> Tensor:
        """Good models (m, terms), such that each of these terms (terms,) is in one."""

    @abstractmethod
    def keeping(self, widths: Tensor) -> "Space":
        """With further terms of these widths in every model."""

    def names_of(self, subsets: Tensor) -> list[str]:
        return [""] * len(subsets)


class NamedModels(Space):
    """They are equally likely beforehand, whatever their sizes."""

    def __init__(self, names: Sequence[str], subsets: Tensor) -> None:
        self.names, self.subsets = names, subsets
        self.kept, self.count = subsets.all(0), len(subsets)

    def good_model(self, evidence: Evidence, prior: ModelPrior, start: Tensor) -> Tensor:
        return self.subsets[evidence(self.subsets).argmax()]

    def posterior(self, evidence: Evidence, prior: ModelPrior, seed: int, effort: float = EFFORT) -> ModelPosterior:
        log_evidence = evidence(self.subsets)
        logs = log_evidence.log_softmax(0)
        log_odds = inclusion_log_odds(self.subsets, logs)
        zeros = torch.zeros_like
        return ModelPosterior(
            self.subsets, log_evidence, logs, logs, zeros(logs), log_odds, zeros(log_odds), "enumeration"
        )

    def prior_log_odds(self, prior: ModelPrior) -> Tensor:
        return self.subsets.double().mean(0).logit()

    def holding(self, terms: Tensor, best: Tensor) -> Tensor:
        return self.subsets[self.subsets[:, terms].any(1)]

    def keeping(self, widths: Tensor) -> Space:
        return NamedModels(self.names, pad(self.subsets, (0, len(widths)), value=True))

    def names_of(self, subsets: Tensor) -> list[str]:
        return [self.names[at] for at in (subsets[:, None] == self.subsets).all(2).long().argmax(1).tolist()]


@dataclass
class Subsets(Space):
    kept: Tensor
    free: Tensor  # (p,) positions of terms, the widest first, which makes enumeration quickest
    widths: Tensor  # (terms,) how many columns each has
    most: int  # of the free terms in one model
    has_every_subset = True

    def __post_init__(self) -> None:
        self.count = sum(math.comb(len(self.free), size) for size in range(min(self.most, len(self.free)) + 1))

    def prior_log_odds(self, prior: ModelPrior) -> Tensor:
        chance = size_prior(prior, len(self.free), self.most, self.free.device)[1]
        return self.kept.double().index_fill(0, self.free, chance).logit()

    def holding(self, terms: Tensor, best: Tensor) -> Tensor:
        return neighbours(best, terms.nonzero()[:, 0]) | best

    def keeping(self, widths: Tensor) -> Space:
        kept = pad(self.kept, (0, len(widths)), value=True)
        return Subsets(kept, self.free, torch.cat([self.widths, widths]), max(self.most - int(widths.sum()), 1))

    def _log_prior(self, prior: ModelPrior) -> LogPosterior:
        by_size, kept = size_prior(prior, len(self.free), self.most, self.free.device)[0], int(self.kept.sum())
        return lambda subsets: by_size[subsets.sum(1) - kept]

    def _peaks(self, screen: Screen, prior: ModelPrior, start: Tensor) -> Tensor:
        """Best first: (s, terms). Terms that help only together are found from above."""
        log_prior, starts = self._log_prior(prior), [start]
        if len(self.free) <= self.most and self.widths.sum() <= MOST_CLIMBED_DOWN:
            starts.append(self.kept.index_fill(0, self.free, True))
        peaks = torch.stack(
            [climbed(lambda subsets: screen(subsets) + log_prior(subsets), each, self.free) for each in starts]
        )
        return peaks[(screen(peaks) + log_prior(peaks)).argsort(descending=True, stable=True)]

    def good_model(self, evidence: Evidence, prior: ModelPrior, start: Tensor) -> Tensor:
        tried = torch.cat([start[None], self._peaks(evidence.screen, prior, start)])
        return tried[(evidence(tried) + self._log_prior(prior)(tried)).argmax()]

    def posterior(self, evidence: Evidence, prior: ModelPrior, seed: int, effort: float = EFFORT) -> ModelPosterior:
        if evidence.is_screen_exact:
            found = self._searched(evidence.screen, prior, seed, effort, evidence.affordable)
        else:
            found = self._corrected(evidence, prior, seed, effort)
        if found.method == "sampling":
            limit = -math.log(RESOLUTION)
            log_odds = found.log_odds.index_copy(0, self.free, found.log_odds[self.free].clamp(-limit, limit))
            found = replace(found, log_odds=log_odds)
        return found

    def _searched(self, screen: Screen, prior: ModelPrior, seed: int, effort: float, most: int) -> ModelPosterior:
        if self._can_enumerate(screen):
            return self._enumerated(screen, prior, seed, most)

        def step_cost(states: Tensor) -> float:
            width = float((states * self.widths).sum(1).max())
            return 1 + len(screen.log_weights) * (0.2 + (width / 25) ** 2) + len(self.widths) / 300

        return self._sampled(screen, screen, prior, seed, lambda states: effort / step_cost(states)).thinned(most, seed)

    def _corrected(self, evidence: Evidence, prior: ModelPrior, seed: int, effort: float) -> ModelPosterior:
        """The screen picks the models to fit. Unless a trial settles, its fits teach the screen for the next.

        Where that fails, as it does near separation, the chains fit every model that they propose.
        """
        screen, error, allowed = evidence.screen, 0.0, SETTLED / 2 * math.sqrt(EFFORT / effort)
        steps = PATIENCE * evidence.affordable / CHAINS if effort == EFFORT else 0
        for trial, share in enumerate(TRIALS if self.count > evidence.affordable else [1.0]):
            if share == 1 and error > HOPELESS and steps >= LEAST_STEPS:
                return self._sampled(evidence, screen, prior, seed, lambda _: steps)
            most = max(round(share * evidence.affordable), LEAST_FITTED)
            screened = self._searched(screen, prior, seed + trial, share * effort, most)
            cost = max(float((screened.subsets * self.widths).sum(1).double().mean()) / USUAL_WIDTH, 1) ** 2
            screened = screened.thinned(max(round(most / cost * effort / EFFORT), LEAST_FITTED), seed)
            found = screened.refitted(evidence)
            if (error := found.error) < math.hypot(allowed / 2, min(screened.error, allowed)):
                break
            screen = evidence.screen.calibrated(found.subsets, found.log_evidence, (found.log_weights / 3).softmax(0))
        return found

    def _can_enumerate(self, screen: Screen) -> bool:
        if len(self.free) > MOST_ENUMERATED:
            return False
        widths = self.widths[self.free].double()
        remaining = widths.sum() - widths.cumsum(0) + widths + 1
        models = 2 ** torch.arange(len(widths), device=widths.device)
        return len(screen.log_weights) * float((models * widths * remaining**2).sum()) <= MOST_OPERATIONS

    def _enumerated(self, screen: Screen, prior: ModelPrior, seed: int, most: int) -> ModelPosterior:
        sizes, log_evidence = subset_sums(torch.ones_like(self.free)), screen.of_all(self.kept, self.free)
        logs = (log_evidence + size_prior(prior, len(self.free), self.most, sizes.device)[0][sizes]).log_softmax(0)

        log_odds, marginal = self.kept.double().logit(), logs
        for term in self.free:  # each is summed out once its odds are known, which halves the work for the next
            without, with_term = marginal.view(2, -1)
            log_odds[term] = with_term.logsumexp(0) - without.logsumexp(0)
            marginal = without.logaddexp(with_term)

        drawn, chances = thinning(logs, most, seed)
        subsets = self.kept.repeat(len(drawn), 1)
        subsets[:, self.free] = (drawn[:, None] >> torch.arange(len(self.free), device=drawn.device).flip(0)) & 1 > 0
        weights, errors = logs[drawn] - chances.log(), torch.zeros_like(log_odds)
        return ModelPosterior(
            subsets, log_evidence[drawn], logs[drawn], weights, 1 - chances, log_odds, errors, "enumeration"
        )

    def _sampled(
        self, log_evidence_of: LogPosterior, screen: Screen, prior: ModelPrior, seed: int, most_steps: StepLimit
    ) -> ModelPosterior:
        log_prior, peaks = self._log_prior(prior), self._peaks(screen, prior, self.kept)
        likeness = self._likeness(screen)
        chains = MetropolisChains(
            lambda subsets: log_evidence_of(subsets) + log_prior(subsets), peaks, self.free, likeness, seed
        )
        inclusion, errors, states, earlier = chains.settle(most_steps)

        subsets, which = torch.cat([states, earlier, peaks]).unique(dim=0, return_inverse=True)
        visits = which[: len(states)].bincount(minlength=len(subsets)).double()
        log_evidence = log_evidence_of(subsets)
        logs = log_evidence + log_prior(subsets)
        # The share of the last run that was spent in models known before it gives their mass (George and McCulloch).
        known = which[len(states) :].unique()
        log_total = logs[known].logsumexp(0) - (visits[known].sum().clamp_min(1) / len(states)).log()
        log_probabilities = logs - log_total.maximum(logs.logsumexp(0))
        best = logs.argmax()
        visits[best] = visits[best].clamp_min(1)  # so that it is listed
        log_weights, variances = (visits / visits.sum()).log(), 1 / visits.clamp_min(1)
        return ModelPosterior(
            subsets, log_evidence, log_probabilities, log_weights, variances, inclusion.logit(), errors, "sampling"
        )

    def _likeness(self, screen: Screen) -> Tensor:
        """The fourth powers of the correlations between the free terms' columns, summed: (p, p)."""
        owners, terms = screen.gram.owners, len(self.widths)
        powers = screen.gram.correlations[0, :-2, :-2] ** 4
        by_row = powers.new_zeros(terms, len(owners)).index_add_(0, owners, powers)[self.free]
        return powers.new_zeros(len(self.free), terms).index_add_(1, owners, by_row)[:, self.free]
