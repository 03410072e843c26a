"""The best of all hypotheses, and the sum over them."""

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring
from torchbayes.changepoint.search.approximate import binary_search
from torchbayes.changepoint.search.hypotheses import Splitter, hypothesis_score, with_ends
from torchbayes.changepoint.search.starts import POSITION, SUMS, advanced, blocks
from torchbayes.changepoint.search.sweep import Sweep, deferral_margin
from torchbayes.core.devices import is_accelerator, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.kernels.dispatch import call_twin, expect, has_twins

# Up to this many rows, the table for a fixed number of changes is quicker than a hunt for the right penalty.
TABLE_ROWS = 2_000
MOST_PENALTIES = 40
# What torch takes for each row and sum, on a CPU.
SECONDS_A_TERM = 5e-6
# The compiled search's time grows with the least segment length.
LARGEST_COMPILED_MIN_SIZE = 1_024
# Quadratic work is refused past this many operations, which take a CPU up to a minute. A GPU is allowed more.
MOST_OPERATIONS, ACCELERATION = 1.5e10, 50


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
        expect(SECONDS_A_TERM * scoring.rows * scoring.term_count, scoring.values)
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
