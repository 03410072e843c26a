"""Metropolis chains over subsets of terms, many at once."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchbayes.comparison.posterior import SETTLED

CHAINS, SNAPSHOTS, FIRST_STEPS = 128, 64, 128
LEAST_STEPS = 3 * FIRST_STEPS  # two runs
MOST_CLIMBS = 30
PAIRED_SHARE = 1 / 3  # of the steps, which flip two terms
LEAST_LIKENESS = 0.05  # spread over all terms, so that any two can be paired
FLIP_COUNTS = 6  # a climb tries up to 2^(this - 1) flips at once
StepLimit = Callable[[Tensor], float]  # for chains in these states
LogPosterior = Callable[[Tensor], Tensor]  # (m, terms) bool -> (m,)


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


class Chains:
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
        """Each chain's share of time with each term (chains, terms), and some of the states (m, terms)."""
        visits, snapshots = torch.zeros_like(self.states, dtype=torch.int32), []
        for step, (pairs, threshold) in enumerate(zip(*self._proposals(steps), strict=True), 1):
            proposed = self.states.scatter(1, pairs, ~self.states.gather(1, pairs))
            heights = self.log_posterior(proposed)
            accepted = heights - self.heights > threshold
            self.states = proposed.where(accepted[:, None], self.states)
            self.heights = heights.where(accepted, self.heights)
            visits += self.states
            if step % (steps // SNAPSHOTS) == 0:
                snapshots.append(self.states)
        return visits.double() / steps, torch.cat(snapshots)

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
