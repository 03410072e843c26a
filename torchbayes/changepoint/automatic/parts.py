"""The parts into which `find_changepoints` takes a series, and the search that settles them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.changepoint.automatic.description import Description
from torchbayes.changepoint.models.joint import Joint, WithGaps
from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.binary import binary_search
from torchbayes.changepoint.search.exact import exact_search
from torchbayes.changepoint.search.hypotheses import Splitter, with_ends
from torchbayes.changepoint.seasons.season import Season

# Above this many values, the binary search takes over from the exact one.
EXACT_VALUES = 5_000
MOST_SEARCHES = 8


@dataclass(frozen=True)
class Verdict:
    """What one channel says of each of k candidates."""

    gains: Tensor  # (k,) log Bayes factors, before any prior on the position
    wanders: Tensor  # (k,) bool: whether the level does, around it
    column: int | None = None  # of the user's series, if there are steps
    steps: Tensor | None = None  # (2, k) and their standard errors, or NaN


class Part(ABC):
    """Channels of one kind that have values in the same rows, with what is known so far of their season and noise."""

    present: Tensor  # (N,) bool
    width: int
    seasons: Sequence[Season]
    longest_holiday = 0  # in rows

    @property
    def needs_review(self) -> bool:
        return False

    @abstractmethod
    def scoring(self) -> Scoring:
        """Of the rows that are present. A position costs log n in it."""

    @abstractmethod
    def learn(self, changes: Tensor, searches: int) -> bool:
        """From the changes (m,) among its own rows that the latest of so many searches found. True if that mattered."""

    def learn_season(self, changes: Tensor) -> bool:
        """From changes among its own rows. False if it has no season to learn again."""
        return False

    @abstractmethod
    def describe(self, description: Description) -> None: ...

    def sharpest_steps(self) -> Tensor:
        """Candidates that the search may have missed, among all rows: (k,)."""
        return self.present.new_empty(0, dtype=torch.int64)

    def verdicts(self, candidates: Tensor, changes: Tensor, penalty: float) -> list[Verdict]:
        """On the candidates (k,), for each channel. By default, each is tried between the search's changes."""
        gains = self._gains_between(candidates, changes, self.scoring())
        return [Verdict(gains, torch.zeros_like(gains, dtype=torch.bool))]

    def for_positions(self) -> "Part":
        """As it should be for placing a change that is known to be there."""
        return self

    def _gains_between(self, candidates: Tensor, changes: Tensor, scoring: Scoring) -> Tensor:
        """What each candidate gains in place of any change beside it, less its parameters' penalty: (k,)."""
        at = self.positions(candidates)
        bounds = with_ends(self.own(changes), scoring.rows)
        starts = bounds[(torch.searchsorted(bounds, at - MIN_SIZE, right=True) - 1).clamp_min(0)]
        stops = bounds[torch.searchsorted(bounds, at + MIN_SIZE).clamp_max(len(bounds) - 1)]
        fits = (at - starts >= MIN_SIZE) & (stops - at >= MIN_SIZE)
        gains = scoring.values.new_zeros(len(at))
        gains[fits] = Splitter(scoring, MIN_SIZE).at(starts[fits], at[fits], stops[fits])
        return gains - scoring.penalty + math.log(scoring.rows)

    def positions(self, rows: Tensor) -> Tensor:
        """Changes among all rows, as positions among those that are present: (m,) -> (m,)."""
        return self.present.cumsum(0)[rows - 1]

    def own(self, changes: Tensor) -> Tensor:
        """The same, without those that coincide or have no row on one side: (m,) -> (at most m,)."""
        positions = self.positions(changes).unique()
        return positions[(positions > 0) & (positions < self.present.sum())]


def settle(parts: Sequence[Part], most_searches: int = MOST_SEARCHES) -> tuple[Scoring, Tensor]:
    """Search for changes and learn the rest, in turn, until neither moves the other."""
    for searches in range(1, most_searches + 1):
        scoring = joined(parts)
        if scoring.rows * sum(part.width for part in parts) > EXACT_VALUES:
            changes = binary_search(scoring, MIN_SIZE)
        else:
            changes = torch.tensor(exact_search(scoring, MIN_SIZE, None), device=scoring.values.device).long()
        if searches == most_searches:
            break
        moved = [part.learn(part.own(changes), searches) for part in parts]
        if not any(moved):
            break
    return scoring, changes


def joined(parts: Sequence[Part]) -> Scoring:
    own = [part.scoring() for part in parts]
    laid_out = [
        one if part.present.all() else WithGaps(one, part.present) for part, one in zip(parts, own, strict=True)
    ]
    return laid_out[0] if len(parts) == 1 else Joint(laid_out, [math.log(one.rows) for one in own])
