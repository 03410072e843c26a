"""A posterior over models as a weighted sample, the chains that draw one, and coefficients averaged over it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchbayes.comparison.evidence import Components, Evidence

NEGLIGIBLE = 1e-7  # of a column's posterior

# An estimate from a sample cannot tell a probability from 0 or 1 more finely than this.
RESOLUTION = 1e-4
# It has settled if no inclusion probability has a greater Monte Carlo error.
SETTLED = 0.01
CHAINS, FIRST_STEPS = 128, 128
LEAST_STEPS = 3 * FIRST_STEPS  # two runs
MOST_CLIMBS = 30
PAIRED_SHARE = 1 / 3  # of the steps, which flip two terms
LEAST_LIKENESS = 0.05  # spread over all terms, so that any two can be paired
FLIP_COUNTS = 6  # a climb tries up to 2^(this - 1) flips at once
StepLimit = Callable[[Tensor], float]  # for chains in these states
LogPosterior = Callable[[Tensor], Tensor]  # (m, terms) bool -> (m,)


def averaged(components: Components, inclusion: Tensor, degrees: float, level: float) -> tuple[Tensor, Tensor]:
    """Each column's mean and the ends of its interval (d, 2, 3); and its chance of being above 0, if included (d,).

    First over all models, where it is 0 unless included, which has these probabilities (d,). Then given inclusion.
    """
    size = len(inclusion)
    columns, weights, means, scales = (field[components.columns < size] for field in components)

    def by_column(values: Tensor) -> Tensor:
        return values.new_zeros(size, *values.shape[1:]).index_add_(0, columns, values)

    weights = weights / by_column(weights)[columns]
    mean = by_column(weights * means)
    spread = by_column(weights * (scales.square() + (means - mean[columns]).square())).sqrt()
    matters = (weights > NEGLIGIBLE) & (scales > 0)
    columns, weights, means, scales = (field[matters] for field in (columns, weights, means, scales))

    def share_below(values: Tensor) -> Tensor:
        """Given inclusion: (d, q) -> (d, q)."""
        return by_column(weights[:, None] * _t_cdf((values[columns] - means[:, None]) / scales[:, None], degrees))

    # Over all models, an end lies below 0, at it or above it. Either way it is a quantile given inclusion.
    tails, chances = mean.new_tensor([(1 - level) / 2, (1 + level) / 2]), inclusion[:, None]
    below_zero = share_below(mean.new_zeros(size, 1))
    negative = chances * below_zero
    is_zero = (negative <= tails) & (tails <= negative + 1 - chances)
    shares = torch.where(tails < negative, tails, tails - 1 + chances) / chances
    wanted = torch.cat([shares, tails.expand(size, 2)], dim=1)

    places, step = torch.zeros_like(wanted), 4.0  # in asinh of standard deviations
    for _ in range(24):
        places += step * (wanted - share_below(mean[:, None] + spread[:, None] * places.sinh())).sign()
        step /= 2
    ends = mean[:, None] + spread[:, None] * places.sinh()
    over_all = torch.column_stack([inclusion * mean, ends[:, :2].masked_fill(is_zero, 0)])
    return torch.stack([over_all, torch.column_stack([mean, ends[:, 2:]])], dim=1), 1 - below_zero[:, 0]


def _t_cdf(values: Tensor, degrees: float) -> Tensor:
    """By Wallace's (1959) transformation to a normal deviate, since torch has no incomplete beta function."""
    if degrees < 1e6:
        squares = degrees * (values.square() / degrees).log1p()
        fading = (-((0.184 * (8 * degrees + 3)) ** 2) / (degrees * squares)).expm1().neg().sqrt()
        values = values.sign() * squares.sqrt() * (1 - 2 * fading / (8 * degrees + 3))
    return torch.special.ndtr(values)


@dataclass(frozen=True)
class ModelPosterior:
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

    def thinned(self, most: int, seed: int) -> "ModelPosterior":
        kept, chances = thinning(self.log_weights, most, seed)
        return replace(
            self,
            subsets=self.subsets[kept],
            log_evidence=self.log_evidence[kept],
            log_probabilities=self.log_probabilities[kept],
            log_weights=self.log_weights[kept] - chances.log(),
            weight_variances=self.weight_variances[kept] + 1 - chances,
        )

    def refitted(self, evidence: Evidence) -> "ModelPosterior":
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


def neighbours(subset: Tensor, free: Tensor) -> Tensor:
    """(terms,) with each of the terms at the positions `free` (p,) flipped: (p, terms)."""
    return subset ^ (free[:, None] == torch.arange(len(subset), device=subset.device))


def climbed(log_posterior: LogPosterior, subset: Tensor, free: Tensor) -> Tensor:
    """Uphill from a subset (terms,), by its best 1, 2, 4, ... flips at a time."""
    counts = 2 ** torch.arange(len(free).bit_length(), device=free.device)
    for _ in range(MOST_CLIMBS if len(free) else 0):
        flipped = neighbours(subset, free)
        flips = (flipped ^ subset)[log_posterior(flipped).argsort(descending=True, stable=True)]
        tried = torch.cat([subset[None], subset ^ flips.cumsum(0)[counts[:FLIP_COUNTS] - 1].bool()])
        if not (best := int(log_posterior(tried).argmax())):
            break
        subset = tried[best]
    return subset


class MetropolisChains:
    """A step flips one term, or a term and one that resembles it: a swap, if just one of them is in.

    Neither choice depends on the state, so the proposal is symmetric. Likelier terms are chosen more often.
    """

    def __init__(self, log_posterior: LogPosterior, peaks: Tensor, free: Tensor, likeness: Tensor, seed: int) -> None:
        """From good subsets (s, terms), each with half its free terms (p,) dropped. `likeness` is (p, p)."""
        self.log_posterior, self.free = log_posterior, free
        self.generator = torch.Generator().manual_seed(seed)
        self.partners = (likeness + LEAST_LIKENESS / len(free)).fill_diagonal_(0).cumsum(1).cpu()
        self.states = peaks[torch.arange(CHAINS, device=free.device) % len(peaks)]
        self.states[:, free] &= (self._uniform(CHAINS, len(free)) < 0.5).to(free.device)
        self.heights = log_posterior(self.states)
        gains = log_posterior(neighbours(peaks[0], free)) - log_posterior(peaks[:1])
        self.inclusion = gains.sigmoid().maximum(peaks[:, free].any(0))

    def _uniform(self, *shape: int) -> Tensor:
        """Drawn on the CPU, so that every device takes the same steps."""
        return torch.rand(*shape, generator=self.generator, dtype=torch.float64, device="cpu")

    def _proposals(self, steps: int) -> tuple[Tensor, Tensor]:
        """The two terms that each step of each chain flips, which may be one: (steps, chains, 2); and log uniforms."""
        attention = self.inclusion.cpu().sqrt()
        attention = (attention + attention.mean() / 2 + 1e-3).cumsum(0)
        first = torch.searchsorted(attention, self._uniform(steps, CHAINS) * attention[-1])
        # One search in all the rows laid end to end.
        ends = self.partners / self.partners[:, -1:] + torch.arange(len(attention), device="cpu")[:, None]
        second = torch.searchsorted(ends.flatten(), first + self._uniform(steps, CHAINS)) % len(attention)
        pairs = torch.stack([first, second.where(self._uniform(steps, CHAINS) < PAIRED_SHARE, first)], dim=2)
        return self.free[pairs.to(self.free.device)], self._uniform(steps, CHAINS).log().to(self.free.device)

    def run(self, steps: int) -> tuple[Tensor, Tensor]:
        """Each chain's estimate of the inclusion probabilities (chains, terms), and some of the states (m, terms).

        A flip of one term shows its probability given the others, which varies far less than whether it is in.
        """
        visits, snapshots = torch.zeros_like(self.states, dtype=torch.int32), []
        pairs, thresholds = self._proposals(steps)
        log_odds = torch.empty_like(thresholds)
        for step, (pair, threshold) in enumerate(zip(pairs, thresholds, strict=True)):
            had = self.states.gather(1, pair)
            proposed = self.states.scatter(1, pair, ~had)
            heights = self.log_posterior(proposed)
            gains = heights - self.heights
            log_odds[step], accepted = gains.where(~had[:, 0], -gains), gains > threshold
            self.states = proposed.where(accepted[:, None], self.states)
            self.heights = heights.where(accepted, self.heights)
            visits += self.states
            if (step + 1) % (steps // 64) == 0:
                snapshots.append(self.states)
        shown = ((pairs[..., 0] == pairs[..., 1]) & ~log_odds.isnan()).double()
        shares = (visits.double() / steps).scatter_add_(1, pairs[..., 0].T, (log_odds.sigmoid().nan_to_num() * shown).T)
        return shares / torch.ones_like(shares).scatter_add_(1, pairs[..., 0].T, shown.T), torch.cat(snapshots)

    def settle(self, most_steps: StepLimit) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Runs of doubling length, until two agree or the next would pass the limit. Only the last one counts.

        Returns the inclusion probabilities and their errors (terms,), and the states of the last two runs.
        """
        steps = FIRST_STEPS
        shares, states = self.run(steps)
        while True:
            before, earlier = shares.mean(0), states
            self.inclusion = before[self.free]
            steps *= 2
            shares, states = self.run(steps)
            inclusion = shares.mean(0)
            # Chains that still drift together agree with one another, but not with their own past.
            errors = (shares.std(0) / math.sqrt(CHAINS)).maximum((inclusion - before).abs() / 4)
            if errors.max() < SETTLED / 2 or 4 * steps > most_steps(self.states):
                return inclusion, errors, states, earlier
