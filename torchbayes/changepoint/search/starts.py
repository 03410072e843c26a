"""Candidates for the start of the last segment, as the dynamic programme carries them through blocks of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.scoring import Scoring
from torchbayes.core.devices import chunk_rows, is_accelerator, row_chunks
from torchbayes.core.jobs import tracked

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


@dataclass(frozen=True)
class Block:
    """Rows [first, first + B). Its stops are first + 1 ... first + B, and its starts are the same positions."""

    first: int
    stops: Tensor  # (B, 1) float64
    inner: Tensor  # (B, B) the score to the block's stop i from its start j; -inf if that is too short
    anchor: Tensor  # (d, 1, 1) the row before the block, which every earlier start's segment holds
    prefix: Tensor  # (terms, B, 1) sums from `first` to each stop, about the anchor
    starts: Tensor  # (3 + terms, B) the block's own starts, with sums to its end about its last row
    step: Tensor  # (d, 1) the anchor less that last row


def block_size(scoring: Scoring) -> int:
    """Larger blocks spread the cost of each call; smaller ones waste less on the empty half of `inner`."""
    if is_accelerator(scoring.values.device):
        return 256
    return 128 if scoring.term_count <= 9 and scoring.rows > 1_000 else 64


def blocks(scoring: Scoring, min_size: int, label: str | None) -> Iterator[Block]:
    size = min(block_size(scoring), scoring.rows)
    device = scoring.values.device
    span = size * chunk_rows(size * scoring.term_count, device)
    whole = scoring.rows - scoring.rows % size
    spans = [(first, min(first + span, whole), size) for first in range(0, whole, span)]
    spans += [(whole, scoring.rows, scoring.rows - whole)] if whole < scoring.rows else []
    every_block = (block for first, stop, rows in spans for block in _span(scoring, min_size, first, stop, rows))
    return (block for _, block in zip(tracked(range(0, scoring.rows, size), label), every_block, strict=True))


def _span(scoring: Scoring, min_size: int, first: int, stop: int, size: int) -> Iterator[Block]:
    """The blocks of rows [first, stop), prepared together."""
    values = scoring.values[:, first:stop].unflatten(1, (-1, size))  # (d, blocks, B)
    stops = torch.arange(first + 1, stop + 1, dtype=torch.float64, device=values.device).view(-1, size)
    anchors = scoring.anchor(scoring.values[:, (stops[:, :1].long() - 2).clamp_min(0)])
    last_rows = scoring.anchor(values[..., -1:])
    prefix = scoring.terms(values - anchors).cumsum_(-1)
    suffix = pad(scoring.terms(values[..., 1:] - last_rows), (0, 1)).flip(-1).cumsum_(-1).flip(-1)
    starts = torch.cat([stops.expand(3, -1, -1), suffix])
    starts[EXPIRY] = torch.inf
    by_block = (part.unbind(1) for part in (anchors[..., None], prefix[..., None], starts, anchors - last_rows))
    for index, parts in enumerate(zip(stops[..., None], _inner(scoring, min_size, values), *by_block, strict=True)):
        yield Block(first + index * size, *parts)


def _inner(scoring: Scoring, min_size: int, values: Tensor) -> Iterator[Tensor]:
    """(d, blocks, B) -> for each block, the score from each of its starts to each of its stops (B, B)."""
    size = values.shape[-1]
    offsets = torch.arange(size, dtype=values.dtype, device=values.device)
    lengths = offsets - offsets[:, None]
    inside, count = (lengths > 0).double(), lengths.clamp_min(1)
    too_short = torch.zeros_like(lengths).masked_fill_(lengths < min_size, -torch.inf)
    first_rows = scoring.anchor(values.roll(-1, -1)[..., None])  # start j is the position after row j
    for chunk in row_chunks(values.shape[1], size * size * scoring.term_count, values.device):
        sums = scoring.terms((values[:, chunk, None] - first_rows[:, chunk]).mul_(inside)).cumsum_(-1)
        yield from scoring.score(count, sums, first_rows[:, chunk]).add_(too_short).mT
