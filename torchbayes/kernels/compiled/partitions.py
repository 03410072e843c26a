"""The twin of changepoint/search/exact.py, for the best hypothesis.

Stops go a block of LANES at a time. A block's anchor a is `min_size` rows before its first stop. For every start
s <= a, F(s) + score(s, t) <= ceiling(s) + max log L(a, t), where ceiling(s) = F(s) + score(s, a). Only the few starts
that this leaves a chance are scored. Those that trail far are deferred in groups, which keep the ceilings of an older
anchor, so that they cost nothing until their group's bound comes near.
"""

import math
from typing import NamedTuple

import numpy as np

from torchbayes.kernels.compiled.jit import Array, borrowing, cached, contracted
from torchbayes.kernels.compiled.segments import LANES, PackedModel, at, join, merge, score
from torchbayes.kernels.partitions import CompiledFamily

# A start is a row of these, and then its segment's record up to the anchor.
POSITION, BEFORE, CEILING, RECORD = 0, 1, 2, 3
# A group is a row of these, and then the record from its own anchor to the present one. Its CEILING is its best.
FIRST, STOP = 0, 1
DEFER_THRESHOLD = 96
MOST_GROUPS = 64
# Room for deferred starts costs nothing until it is used, and growing it costs a copy.
RESERVED_CELLS = 1 << 24


class Scratch(NamedTuple):
    """Working memory for one block of stops."""

    since_anchor: Array  # lanes
    joined: Array  # lanes
    work: Array  # lanes
    scores: Array  # (LANES,)
    inner: Array  # (LANES * LANES,) the score from the start that is i rows after the anchor, to each stop
    best: Array  # (LANES,) F, before the penalty
    source: Array  # (LANES,) the start that gives it


@cached
def best_partition(
    family: int,
    values: Array,
    floors: Array,
    prior: Array,
    by_count: Array,
    covariates: int,
    penalty: float,
    margin: float,
    min_size: int,
    previous: Array,
) -> None:
    """Writes the last change before each stop, (N + 1,). A start is deferred if it trails by the `margin`."""
    width, rows = values.shape
    model = PackedModel(family, width, covariates, _pairs(family, width), floors, prior, by_count, LANES)
    entries = 1 + width + len(model.pairs)
    size = entries * LANES
    block = Scratch(
        np.zeros(size),
        np.zeros(size),
        np.zeros(size),
        np.zeros(LANES),
        np.zeros(LANES * LANES),
        np.zeros(LANES),
        np.zeros(LANES),
    )
    best = np.full(rows + LANES + 1, -math.inf)
    best[0] = 0.0
    active = np.zeros((4 * LANES, RECORD + entries))
    deferred = np.empty((min(rows + 4 * LANES, RESERVED_CELLS // entries), RECORD + entries))
    groups = np.zeros((MOST_GROUPS, RECORD + entries))
    bounds = np.zeros(LANES)
    row, chunk = np.zeros(entries), np.zeros(entries)
    count, group_count, threshold = 1, 0, DEFER_THRESHOLD
    for anchor in range(0, rows - min_size + 1, LANES):
        _score_inner(values, anchor, min_size, row, block, model)
        score(block.since_anchor, bounds, block.work, model, True)
        leader = _leader(active, count)
        block.best[:] = -math.inf
        _offer(active[leader], block, model)
        _settle(anchor, min_size, penalty, best, block)
        improved, harmless = False, _harmless(block.best, bounds)
        for start in range(count):
            if active[start, CEILING] > harmless and start != leader and _offer(active[start], block, model):
                improved, harmless = True, _harmless(block.best, bounds)
        for group in groups[:group_count]:
            join(group[RECORD:], 0, block.since_anchor, block.joined, block.work, model)
            score(block.joined, block.scores, block.work, model, True)
            harmless = _harmless(block.best, block.scores)
            if group[CEILING] > harmless:
                active = _with_room(active, count + int(group[STOP] - group[FIRST]))
                before = count
                count = _recall(group, deferred, harmless - margin / 2, active, count, model)
                for start in range(before, count):
                    improved |= _offer(active[start], block, model)
        if improved:
            _settle(anchor, min_size, penalty, best, block)
        for lane in range(min(LANES, rows + 1 - anchor - min_size)):
            best[anchor + min_size + lane] = block.best[lane] - penalty
            previous[anchor + min_size + lane] = block.source[lane]
        now = anchor + LANES
        if now + min_size > rows:
            break

        active = _with_room(active, count + LANES)
        count = _advance(values, now, best, active, count, groups[:group_count], row, chunk, model)
        _set_ceilings(active[:count], block, model)
        if not prior.size:  # PELT
            count = _without_beaten(active, count, best[now])
            group_count = _without_beaten_groups(groups, group_count, best[now], block, model)
        if count > threshold:
            deferred = _with_room(deferred, count + int(groups[group_count - 1, STOP] if group_count else 0))
            count, group_count = _defer(
                active, count, best[now] + penalty - margin, deferred, groups, group_count, block, model
            )
            threshold = count + max(DEFER_THRESHOLD, count // 4)


@contracted
def _pairs(family: int, width: int) -> Array:
    pairs = np.empty((width * (width + 1) // 2 if family == CompiledFamily.FULL else width, 2), np.intp)
    count = 0
    for i in range(width if family < CompiledFamily.POISSON else 0):
        for j in range(i, width if family == CompiledFamily.FULL else i + 1):
            pairs[count, 0], pairs[count, 1] = i, j
            count += 1
    return pairs[:count]


@borrowing
def _copy(source: Array, target: Array) -> None:
    for entry in range(len(source)):
        target[entry] = source[entry]


@contracted
def _with_room(table: Array, rows: int) -> Array:
    if rows <= len(table):
        return table
    larger = np.empty((2 * rows, table.shape[1]))
    _copy(table.ravel(), larger.ravel())
    return larger


@borrowing
def _read(values: Array, index: int, row: Array) -> None:
    row[0] = 1.0
    for channel in range(len(values)):
        row[1 + channel] = values[channel, index]


@borrowing
def _score_inner(values: Array, anchor: int, min_size: int, row: Array, block: Scratch, model: PackedModel) -> None:
    """Add rows backwards from the last stop. Lanes past the series' end stay equal to the last that is not."""
    last = min(anchor + min_size + LANES - 1, values.shape[1])
    lanes, other = (block.joined, block.since_anchor) if (last - anchor) % 2 else (block.since_anchor, block.joined)
    lanes[:] = 0.0
    for start in range(last - 1, anchor - 1, -1):
        _read(values, start, row)
        join(row, start + 1 - anchor - min_size, lanes, other, block.work, model)
        lanes, other = other, lanes
        if 0 < start - anchor < LANES:
            score(lanes, block.inner[(start - anchor) * LANES :], block.work, model, False)


@borrowing
def _leader(active: Array, count: int) -> int:
    leader, highest = 0, -math.inf
    for start in range(count):
        if highest < active[start, CEILING] < math.inf:
            leader, highest = start, active[start, CEILING]
    return leader


@borrowing
def _offer(start: Array, block: Scratch, model: PackedModel) -> bool:
    join(start[RECORD:], 0, block.since_anchor, block.joined, block.work, model)
    score(block.joined, block.scores, block.work, model, False)
    return _take_better(block.scores, 0, start[BEFORE], start[POSITION], block)


@borrowing
def _take_better(scores: Array, first_lane: int, before: float, position: float, block: Scratch) -> bool:
    best, source, improved = block.best, block.source, 0
    for lane in range(len(best)):
        better = (before + scores[lane] > best[lane]) & (lane >= first_lane)
        best[lane] = before + scores[lane] if better else best[lane]
        source[lane] = position if better else source[lane]
        improved += better
    return improved > 0


@borrowing
def _settle(anchor: int, min_size: int, penalty: float, best: Array, block: Scratch) -> None:
    """Let segments start after the anchor too."""
    for offset in range(1, min(LANES, len(best) - LANES - anchor - min_size)):
        before = best[anchor + offset] if offset < min_size else block.best[offset - min_size] - penalty
        _take_better(block.inner[offset * LANES :], offset, before, float(anchor + offset), block)


@borrowing
def _harmless(best: Array, bounds: Array) -> float:
    """The ceiling up to which a start cannot win at any stop."""
    least = math.inf
    for lane in range(LANES):
        least = min(least, best[lane] - bounds[lane])
    return least


@borrowing
def _recall(group: Array, deferred: Array, above: float, active: Array, count: int, model: PackedModel) -> int:
    """Move the members whose ceilings are above this to the active starts, and return the number of those."""
    kept, group[CEILING] = int(group[FIRST]), -math.inf
    for member in deferred[int(group[FIRST]) : int(group[STOP])]:
        if member[CEILING] > above:
            _copy(member, active[count])
            merge(active[count, RECORD:], group[RECORD:], model)
            count += 1
        else:
            group[CEILING] = max(group[CEILING], member[CEILING])
            _copy(member, deferred[kept])
            kept += 1
    group[STOP] = kept
    return count


@borrowing
def _advance(
    values: Array,
    now: int,
    best: Array,
    active: Array,
    count: int,
    groups: Array,
    row: Array,
    chunk: Array,
    model: PackedModel,
) -> int:
    """Move the anchor on to `now`, and add the starts that it passes."""
    chunk[:], added = 0.0, count
    for start in range(now, now - LANES, -1):
        if best[start] > -math.inf:
            active[added, POSITION] = start
            active[added, BEFORE] = best[start]
            _copy(chunk, active[added, RECORD:])
            added += 1
        _read(values, start - 1, row)
        merge(chunk, row, model)
    for start in range(count):
        merge(active[start, RECORD:], chunk, model)
    for group in range(len(groups)):
        merge(groups[group, RECORD:], chunk, model)
    return added


@borrowing
def _score_records(table: Array, block: Scratch, model: PackedModel) -> None:
    """Score the segments of up to LANES starts or groups, into `block.scores`."""
    for lane in range(len(table)):
        for entry in range(table.shape[1] - RECORD):
            block.joined[at(entry, lane)] = table[lane, RECORD + entry]
    score(block.joined, block.scores, block.work, model, False)


@borrowing
def _set_ceilings(starts: Array, block: Scratch, model: PackedModel) -> None:
    # A full covariance of too few rows has no greatest likelihood that rounding could be trusted with.
    fewest = model.width + 2 if model.family == CompiledFamily.FULL and model.width > 1 and not model.prior.size else 0
    for first in range(0, len(starts), LANES):
        part = starts[first : first + LANES]
        _score_records(part, block, model)
        for lane in range(len(part)):
            part[lane, CEILING] = part[lane, BEFORE] + block.scores[lane] if part[lane, RECORD] >= fewest else math.inf


@borrowing
def _without_beaten(active: Array, count: int, best: float) -> int:
    kept = 0
    for start in range(count):
        if active[start, CEILING] >= best:
            if kept < start:
                _copy(active[start], active[kept])
            kept += 1
    return kept


@borrowing
def _without_beaten_groups(groups: Array, count: int, best: float, block: Scratch, model: PackedModel) -> int:
    if count == 0 or count > LANES:
        return count
    _score_records(groups[:count], block, model)
    kept = 0
    for group in range(count):
        if groups[group, CEILING] + block.scores[group] >= best:
            _copy(groups[group], groups[kept])
            kept += 1
    return kept


@borrowing
def _defer(
    active: Array,
    count: int,
    below: float,
    deferred: Array,
    groups: Array,
    group_count: int,
    block: Scratch,
    model: PackedModel,
) -> tuple[int, int]:
    """Make a group of the starts whose ceilings are below this. Groups of like size merge, which leaves log N."""
    first = stop = int(groups[group_count - 1, STOP]) if group_count else 0
    kept = 0
    for start in range(count):
        if active[start, CEILING] < below:
            _copy(active[start], deferred[stop])
            stop += 1
        else:
            _copy(active[start], active[kept])
            kept += 1
    if stop == first:
        return kept, group_count
    while group_count:
        group = groups[group_count - 1]
        begin, end = int(group[FIRST]), int(group[STOP])
        if end - begin > 2 * (stop - first):
            break
        for member in range(begin, end):
            merge(deferred[member, RECORD:], group[RECORD:], model)
        _set_ceilings(deferred[begin:end], block, model)
        for member in range(first, stop):  # closes the hole that recalls left
            _copy(deferred[member], deferred[end + member - first])
        first, stop, group_count = begin, end + stop - first, group_count - 1
    group = groups[group_count]
    group[:] = 0.0
    group[FIRST], group[STOP], group[CEILING] = first, stop, -math.inf
    for member in range(first, stop):
        group[CEILING] = max(group[CEILING], deferred[member, CEILING])
    return kept, group_count + 1
