"""Candidates for the start of the last segment, as the dynamic programme carries them along."""

import math
from dataclasses import dataclass
from itertools import compress

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring

# A set of starts is one matrix with a column for each, so that it is cut and joined in one operation.
# Its rows: the position, the score up to it, when it may be dropped, then the sums from it to the present.
POSITION, SCORE, EXPIRY, SUMS = 0, 1, 2, slice(3, None)


def advanced(scoring: Scoring, starts: Tensor, stop: int, block_sums: Tensor, by: Tensor) -> Tensor:
    """The starts with one more block's sums (terms, 1), about an anchor that is lower by `by` (d, 1)."""
    starts[SUMS] = scoring.moved(stop - starts[POSITION], starts[SUMS] + block_sums, by)
    return starts


@dataclass
class Group:
    """Starts that were set aside together, with their sums as they stood then."""

    members: Tensor  # a set of starts, the least promising first
    ceilings: Tensor  # (members,) the best, or the sum, of the members' scores up to each


class Deferred:
    """Starts that trail the best by far, and are not scored while a bound shows that they cannot matter.

    For a start s that was set aside at a, score(s, t) <= score(s, a) + bound(a, t). So one sentinel at a
    stands for a whole group. Groups of like size merge, which leaves about log N of them: that is what
    keeps a long stretch without a change, where PELT prunes nothing, from costing N^2.
    """

    def __init__(self, scoring: Scoring, summing: bool) -> None:
        self.scoring, self.summing = scoring, summing
        self.groups: list[Group] = []
        self.sentinels = scoring.values.new_empty(3 + scoring.term_count, 0)

    def add(self, starts: Tensor, now: int) -> None:
        while self.groups and self.groups[-1].members.shape[1] <= starts.shape[1]:
            starts = torch.cat([self._present(len(self.groups) - 1, 0, now), starts], dim=1)
            self.groups.pop()
            self.sentinels = self.sentinels[:, :-1]
        scores, order = scores_at(self.scoring, starts, now).sort()
        ceilings = scores.logcumsumexp(0) if self.summing else scores
        self.groups.append(Group(starts[:, order], ceilings))
        sentinel = torch.zeros_like(starts[:, :1])
        sentinel[POSITION] = now
        sentinel[SCORE] = ceilings[-1]
        sentinel[EXPIRY] = math.inf
        self.sentinels = torch.cat([self.sentinels, sentinel], dim=1)

    def recall(self, now: int, stops: Tensor, prefix: Tensor, needed: Tensor, margin: float) -> list[Tensor]:
        """The starts that might reach `needed` (B,) at one of the `stops` (B, 1), and those within the margin.

        `prefix` (terms, B, 1) holds the sums from `now` to each stop.
        """
        if not self.groups:
            return []
        anchor = anchor_at(self.scoring, now)[..., None]
        bounds = self.scoring.bound(stops - self.sentinels[POSITION], self.sentinels[SUMS, None] + prefix, anchor)
        harmless = (needed[:, None] - bounds).amin(0)
        recalled = []
        for index in reversed((self.sentinels[SCORE] > harmless).nonzero()[:, 0].tolist()):
            group = self.groups[index]
            kept = int(torch.searchsorted(group.ceilings, harmless[index] - margin))
            recalled.append(self._present(index, kept, now))
            self.groups[index] = Group(group.members[:, :kept], group.ceilings[:kept])
            self.sentinels[SCORE, index] = group.ceilings[kept - 1] if kept else -math.inf
        return recalled

    def prune(self, now: int, score: Tensor, slack: float, min_size: int) -> None:
        """PELT for whole groups, given F(now): a beaten sentinel's members are all beaten."""
        sentinels = self.sentinels
        beaten = scores_at(self.scoring, sentinels, now) + 2 * slack < score
        sentinels[EXPIRY].masked_fill_(beaten & (sentinels[EXPIRY] == math.inf), now + min_size)
        alive = sentinels[EXPIRY] > now + 1
        self.groups = list(compress(self.groups, alive.tolist()))
        self.sentinels = sentinels[:, alive]

    def _present(self, index: int, first: int, now: int) -> Tensor:
        """A group's members from `first` on, with their sums brought up to now."""
        members = self.groups[index].members[:, first:].clone()
        sentinel = self.sentinels[:, index, None]
        then = int(sentinel[POSITION])
        by = anchor_at(self.scoring, then) - anchor_at(self.scoring, now)
        members[SUMS] = self.scoring.moved(then - members[POSITION], members[SUMS], by) + sentinel[SUMS]
        return members


def anchor_at(scoring: Scoring, stop: int) -> Tensor:
    """The anchor of the segments that end at `stop`: (d, 1)."""
    return scoring.anchor(scoring.values[:, stop - 1, None])


def scores_at(scoring: Scoring, starts: Tensor, now: int) -> Tensor:
    """Each start's score with its last segment ending now: (starts,)."""
    return starts[SCORE] + scoring.score(now - starts[POSITION], starts[SUMS].clone(), anchor_at(scoring, now))
