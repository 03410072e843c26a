"""The forward recursion F(t) = max or log-sum over s of F(s) + score(s, t) - penalty, a block of t at a time."""

import math

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.starts import (
    EXPIRY,
    POSITION,
    SCORE,
    SUMS,
    Block,
    Deferred,
    advanced,
    blocks,
    scores_at,
)
from torchbayes.core.devices import row_chunks

# Setting starts aside has a cost of its own, so it waits until this many more have gathered.
DEFER_THRESHOLD = 1024
SETTLED = 1e-13


def deferral_margin(scoring: Scoring) -> float:
    """How far a start must trail. A sentinel's bound is loose by about half a chi-square for each parameter."""
    return (scoring.parameters + 1) / 4 * math.log(scoring.rows)


class Sweep:
    """With `tolerance` None, the best hypothesis. Otherwise the sum over all, in which the starts that are
    passed over at any one stop hold at most that share of its weight."""

    def __init__(self, scoring: Scoring, min_size: int, tolerance: float | None = None) -> None:
        self.scoring = scoring
        self.min_size = min_size
        self.summing = tolerance is not None
        self.margin = deferral_margin(scoring)
        self.negligible = 0.0 if tolerance is None else math.log(tolerance / (1 + math.log2(scoring.rows)))
        self.active = scoring.values.new_zeros(3 + scoring.term_count, 1)
        self.active[EXPIRY] = torch.inf
        self.deferred = Deferred(scoring, self.summing)
        self.threshold = DEFER_THRESHOLD
        self.scores = [scoring.values.new_zeros(1)]
        self.previous = [scoring.values.new_zeros(1)]

    @torch.inference_mode()  # a quarter off the cost of each small operation
    def run(self, label: str | None = None) -> Tensor:
        """F(0 ... N), in which every segment has paid the penalty: (N + 1,)."""
        for block in blocks(self.scoring, self.min_size, label):
            scores, previous, probe = self._reach(block)
            needed = scores + (self.scoring.penalty + self.negligible)
            if recalled := self.deferred.recall(block.first, block.stops, block.prefix, needed, self.margin / 2):
                self.active = torch.cat([*recalled, self.active], dim=1)
                scores, previous, probe = self._reach(block)
            self._prune(block, scores, probe)
            self._advance(block, scores)
            self.scores.append(scores)
            self.previous.append(previous)
        return torch.cat(self.scores)

    def last_changes(self) -> Tensor:
        """After `run`, the last change of the best hypothesis up to each stop: (N + 1,)."""
        return torch.cat(self.previous).long()

    def _probe_row(self, block: Block) -> int:
        """The last stop that can itself start a segment which ends in the next block."""
        return max(len(block.stops) - self.min_size, 0)

    def _reach(self, block: Block) -> tuple[Tensor, Tensor, Tensor]:
        """F at the block's stops (B,), the start that each comes from (B,), and each start's score at the probe row."""
        scoring, starts = self.scoring, self.active
        best, sources, probes = [], [], []
        for chunk in row_chunks(starts.shape[1], block.prefix.numel(), starts.device, least=256):
            part = starts[:, chunk]
            count = block.stops - part[POSITION]
            scores = scoring.score(count, part[SUMS, None] + block.prefix, block.anchor).add_(part[SCORE])
            if chunk.stop + self.min_size > starts.shape[1]:  # the newest starts stand last
                corner = (slice(self.min_size), slice(-self.min_size, None))
                scores[corner].masked_fill_(count[corner] < self.min_size, -torch.inf)
            probes.append(scores[self._probe_row(block)])
            top, source = self._reduce(scores, part[POSITION])
            best.append(top)
            sources.append(source)
        if len(best) > 1:
            top, which = self._reduce(torch.stack(best, dim=1), None)
            source = torch.stack(sources, dim=1).gather(1, which[:, None].long())[:, 0]
        return *self._settle(block, top - scoring.penalty, source), torch.cat(probes)

    def _reduce(self, scores: Tensor, positions: Tensor | None) -> tuple[Tensor, Tensor]:
        """(B, starts) -> the best or the sum (B,), and where the best is (B,)."""
        if self.summing:
            return scores.logsumexp(1), torch.zeros_like(scores[:, 0])
        top, which = scores.max(1)
        return top, which if positions is None else positions[which]

    def _settle(self, block: Block, outside: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """Let segments start inside the block too. Each pass allows one more of them, until none helps."""
        scores, penalty = outside, self.scoring.penalty
        for _ in range(len(outside) // self.min_size):
            inside = block.inner + (scores - penalty)
            better = outside.logaddexp(inside.logsumexp(1)) if self.summing else outside.maximum(inside.amax(1))
            settled = not (better - scores > SETTLED).any() if self.summing else torch.equal(better, scores)
            if settled:
                break
            scores = better
        if scores is outside or self.summing:
            return scores, source
        return scores, source.where(scores == outside, block.stops[:, 0][inside.argmax(1)])

    def _prune(self, block: Block, scores: Tensor, probe: Tensor) -> None:
        """PELT: a start that trails F(t) never wins once t itself may start a segment, `min_size` rows later."""
        if self.summing or self.scoring.slack == math.inf:
            return
        row, starts = self._probe_row(block), self.active
        stop = block.first + row + 1
        beaten = (probe + self.scoring.slack < scores[row]) & (starts[POSITION] <= stop - self.min_size)
        starts[EXPIRY].masked_fill_(beaten & (starts[EXPIRY] == torch.inf), stop + self.min_size)
        alive = starts[EXPIRY] > block.first + len(scores) + 1
        if not alive.all():
            self.active = starts[:, alive]
            if self.deferred.groups:  # only a change can have beaten them
                self.deferred.prune(block.first, self.scores[-1][-1], self.scoring.slack, self.min_size)

    def _advance(self, block: Block, scores: Tensor) -> None:
        if self.active.shape[1] > self.threshold:
            self._defer(block.first)
        stop, sums = block.first + len(scores), block.prefix[:, -1]
        if self.deferred.groups:
            advanced(self.scoring, self.deferred.sentinels, stop, sums, block.step)
        block.starts[SCORE] = scores
        self.active = torch.cat([advanced(self.scoring, self.active, stop, sums, block.step), block.starts], dim=1)

    def _defer(self, now: int) -> None:
        starts = self.active
        best = self.scores[-1][-1] + self.scoring.penalty
        below = self.margin - self.negligible + (math.log(starts.shape[1]) if self.summing else 0.0)
        trailing = (scores_at(self.scoring, starts, now) < best - below) & (starts[POSITION] <= now - self.min_size)
        if trailing.any():
            self.deferred.add(starts[:, trailing], now)
            self.active = starts[:, ~trailing]
        self.threshold = self.active.shape[1] + max(DEFER_THRESHOLD, self.active.shape[1] // 4)
