"""The best of all hypotheses, and the sum over them."""

import math

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.approximate import binary_search
from torchbayes.changepoint.search.hypotheses import Splitter, hypothesis_score, with_ends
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
from torchbayes.core.devices import is_accelerator, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.kernels.dispatch import call_twin, expect, has_twins

# Setting starts aside has a cost of its own, so it waits until this many more have gathered.
DEFER_THRESHOLD = 1024

# Up to this many rows, the table for a fixed number of changes is quicker than a hunt for the right penalty.
TABLE_ROWS = 2_000
MOST_PENALTIES = 40
# The compiled search's time grows with the least segment length.
LARGEST_COMPILED_MIN_SIZE = 1_024
# Quadratic work is refused past this many operations, which take a CPU up to a minute. A GPU is allowed more.
MOST_OPERATIONS, ACCELERATION = 1.5e10, 50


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
            settled = not (better - scores > 1e-13).any() if self.summing else torch.equal(better, scores)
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


def exact_search(scoring: Scoring, min_size: int, changes: int | None, label: str | None = None) -> list[int]:
    """The best changepoints, of any number or of exactly `changes`."""
    if changes is None:
        return _traced(_last_changes(scoring, min_size, label))
    if changes == 0:
        return []
    if changes == 1:
        ends = with_ends(scoring.values.new_empty(0, dtype=torch.int64), scoring.rows)
        return Splitter(scoring, min_size).best(ends[:1], ends[1:])[0].tolist()
    found = _by_penalty(scoring, min_size, changes, label) if scoring.rows > TABLE_ROWS else None
    if found is not None:
        return found
    previous = by_count(scoring, min_size, changes, label)[1].cpu().numpy()
    found = [scoring.rows]
    for layer in range(changes, 0, -1):
        found.append(int(previous[layer, found[-1]]))
    return found[:0:-1]


def _last_changes(scoring: Scoring, min_size: int, label: str | None) -> Tensor:
    if min_size <= LARGEST_COMPILED_MIN_SIZE and (recipe := scoring.recipe()) is not None:
        expect(5e-6 * scoring.rows * scoring.term_count, scoring.values)
        if has_twins(scoring.values):
            previous = scoring.values.new_zeros(scoring.rows + 1, dtype=torch.int64)
            settings = float(scoring.penalty), deferral_margin(scoring), min_size
            call_twin("best_partition", int(recipe.family), *recipe[1:], *settings, previous)
            return previous
    sweep = Sweep(scoring, min_size)
    sweep.run(label)
    return sweep.last_changes()


def _traced(last_changes: Tensor) -> list[int]:
    previous = last_changes.cpu().numpy()
    found: list[int] = []
    stop = len(previous) - 1
    while stop := int(previous[stop]):
        if found and stop >= found[-1]:
            raise InputError("The scores of this series are not numbers. Look for values of extreme size in it.")
        found.append(stop)
    return found[::-1]


def _by_penalty(scoring: Scoring, min_size: int, changes: int, label: str | None) -> list[int] | None:
    """The free search at a penalty where it finds just so many changes, if there is such a penalty.

    What is best of all hypotheses at any penalty is best of those with its own number of changes.
    """

    def fit(found: list[int]) -> float:
        positions = torch.tensor(found, device=scoring.values.device).long()
        return float(hypothesis_score(scoring.replace(penalty=0.0), positions))

    fewer: list[int] = []
    more: list[int] | None = None
    penalty = max(scoring.penalty, 1.0)
    for _ in range(MOST_PENALTIES):
        found = exact_search(scoring.replace(penalty=penalty), min_size, None, label)
        if len(found) == changes:
            return found
        if penalty < 0.1 or (more is not None and not len(fewer) < len(found) < len(more)):
            break
        fewer, more = (found, more) if len(found) < changes else (fewer, found)
        penalty = penalty / 2 if more is None else (fit(more) - fit(fewer)) / (len(more) - len(fewer))
    return None


def by_count(scoring: Scoring, min_size: int, most: int, label: str | None = None) -> tuple[Tensor, Tensor]:
    """For 0 ... `most` changes in rows [0, t): the best unpenalised score, and the last change. Both (most + 1, N + 1).

    Nothing can be pruned with the number fixed, so this costs `most` N^2.
    """
    _require_feasible(
        scoring,
        scoring.rows**2 / 2 * (2 * scoring.term_count + most),
        f"The best of exactly {most} changes in these {scoring.rows:,} rows needs a table of all pairs of rows",
        'Use segment(X, method="binary", n_changepoints=...), leave the number free, or search a shorter stretch.',
    )
    best = scoring.values.new_full((most + 1, scoring.rows + 1), -torch.inf)
    previous = torch.zeros_like(best, dtype=torch.int64)
    starts = scoring.values.new_zeros(3 + scoring.term_count, 1)
    for block in blocks(scoring, min_size, label):
        stops = slice(block.first + 1, block.first + 1 + len(block.stops))

        def offer(scores: Tensor, first: int, stops: slice = stops) -> None:
            for layer in range(1, most + 1):
                top, which = (scores + best[layer - 1, first : first + scores.shape[1]]).max(1)
                previous[layer, stops] = previous[layer, stops].where(best[layer, stops] >= top, which + first)
                best[layer, stops] = best[layer, stops].maximum(top)

        for chunk in row_chunks(starts.shape[1], block.prefix.numel(), starts.device, least=256):
            count = block.stops - starts[POSITION, chunk]
            scores = scoring.score(count, starts[SUMS, None, chunk] + block.prefix, block.anchor)
            scores.masked_fill_(count < min_size, -torch.inf)
            if chunk.start == 0:
                best[0, stops] = scores[:, 0]
            offer(scores, chunk.start)
        offer(block.inner, stops.start)
        starts = torch.cat(
            [advanced(scoring, starts, stops.stop - 1, block.prefix[:, -1], block.step), block.starts], 1
        )
    return best, previous


def change_probabilities(scoring: Scoring, min_size: int, tolerance: float, label: str | None = None) -> Tensor:
    """The share of all hypotheses' weight, exp(score), that has a change at each row: (N,)."""
    if not _is_feasible(scoring, 2 * scoring.term_count * scoring.rows**2):
        lengths = with_ends(binary_search(scoring, min_size), scoring.rows).diff().double()
        _require_feasible(
            scoring,
            2 * scoring.term_count * float(lengths @ lengths),
            f"The posterior sums over all pairs of rows in a segment, and one here has {int(lengths.max()):,} rows",
            "Use segment(X).probabilities, which places each change given its neighbours, or a shorter stretch.",
        )
    # Each sum is short by at most N times its tolerance at one stop, and a probability uses three.
    forward, backward = (
        Sweep(scoring.replace(values=values), min_size, tolerance / (2 * scoring.rows)).run(label)
        for values in (scoring.values, scoring.values.flip(-1))
    )
    probabilities = (forward + backward.flip(0) - forward[-1])[:-1].exp().clamp_max(1)
    probabilities[0] = 0
    return probabilities


def _is_feasible(scoring: Scoring, operations: float) -> bool:
    return operations <= MOST_OPERATIONS * (ACCELERATION if is_accelerator(scoring.values.device) else 1)


def _require_feasible(scoring: Scoring, operations: float, cause: str, advice: str) -> None:
    if not _is_feasible(scoring, operations):
        raise InputError(f"{cause}, which would take too long. {advice}")
