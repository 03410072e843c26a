"""The twin of kernels/splits.py."""

import math

import numpy as np
from numba import prange

from torchbayes.kernels import layout
from torchbayes.kernels.compiled.jit import Array, borrowing, helper, parallel
from torchbayes.kernels.layout import CURVATURE, HIGH, LOW, RESIDUAL, STATE, TIED, VALUE

# A node's residual and curvature, the ridge, the bounds on a value, and the curvature of an empty bin.
Node = tuple[float, float, float, float, float, float]
# The gain, the penalty, the residual and curvature that go left, the last code or key that does, and if gaps do not.
Cut = tuple[float, float, float, float, float, bool]
FEW_LEVELS = 40  # that are sorted by insertion


@parallel
def split_nodes(
    sums: Array,
    offsets: Array,
    thresholds: Array,
    directions: Array,
    tried: Array,
    prior: Array,
    nodes: Array,
    right: Array,
) -> None:
    folds, first = sums.shape[:2]
    for task in prange(folds * first):
        fold, index = np.intp(task) // first, np.intp(task) % first
        rules = offsets, thresholds, directions, tried[fold, first + index]
        _split(sums[fold, index], *rules, prior[fold], nodes[fold], first + index, right[fold, first + index])


@helper
def _split(
    sums: Array,
    offsets: Array,
    thresholds: Array,
    directions: Array,
    tried: Array,
    prior: Array,
    nodes: Array,
    place: int,
    right: Array,
) -> None:
    record = nodes[place]
    ridge = prior[0]
    dispersion = prior[1]
    leaf_penalty = prior[2]
    if place == 1:
        record[RESIDUAL] = sums[: offsets[1], 0].sum()
        record[CURVATURE] = sums[: offsets[1], 1].sum()
        record[VALUE] = record[RESIDUAL] / (record[CURVATURE] + ridge)
    node = record[RESIDUAL], record[CURVATURE], ridge, record[LOW], record[HIGH], layout.EMPTY * nodes[1, CURVATURE]
    score = -np.inf
    chosen = 0
    best = 0.0, 0.0, 0.0, 0.0, 0.0, False
    keys = np.empty(len(right))
    codes = np.empty(len(right), np.intp)
    for column in range(len(directions) if record[STATE] != layout.CLOSED else 0):
        if not tried[column]:
            continue
        counts = sums[offsets[column] : offsets[column + 1]]
        if column < len(thresholds):
            cut = _number_cut(counts, node, directions[column])
        else:
            cut = _level_cut(counts, node, record[VALUE], keys, codes)
        if cut[0] / dispersion > score:  # or it could not win even without its penalties
            occam = math.log1p(cut[3] / ridge) + math.log1p((record[CURVATURE] - cut[3]) / ridge)
            candidate = cut[0] / dispersion - cut[1] - leaf_penalty * occam
            if _beats(candidate, score):
                score, chosen, best = candidate, column, cut
    evidence = (
        score
        + leaf_penalty * math.log1p(record[CURVATURE] / ridge)
        - _fit(record[RESIDUAL], record[CURVATURE], node) / dispersion
    ) / 2
    splits = evidence > (0 if place > 1 else -np.inf)
    column, residual, curvature = (chosen, best[2], best[3]) if splits else (0, record[RESIDUAL], record[CURVATURE])
    heavier_right = record[CURVATURE] - curvature > curvature * (1 + TIED)

    counts = sums[offsets[column] : offsets[column + 1]]
    is_number = column < len(thresholds)
    bits = 0.0
    for code in range(len(counts)):
        if not splits:
            right[code] = False
        elif is_number and code:
            right[code] = code > best[4]
        elif counts[code, 1] <= node[5]:
            right[code] = heavier_right
        else:
            right[code] = (
                best[5] if is_number else _key(counts[code, 0], counts[code, 1], record[VALUE], ridge) > best[4]
            )
        if not is_number and 0 < code <= layout.WORD_BITS:
            bits += float(np.intp(right[code]) << code - 1)
    rule = layout.BY_NUMBER if is_number else layout.BY_BITS if len(counts) <= 1 + layout.WORD_BITS else layout.BY_WORDS
    record[layout.COLUMN], record[layout.THRESHOLD], record[layout.RULE], record[layout.EVIDENCE] = column, np.inf, 0, 0
    if splits:
        record[layout.THRESHOLD] = thresholds[column, int(best[4]) - 1] if is_number else bits
        record[layout.RULE] = rule + right[0]
        record[layout.EVIDENCE] = evidence

    for side in range(2):
        child = nodes[2 * place + side]
        child[RESIDUAL], child[CURVATURE] = (
            (record[RESIDUAL] - residual, record[CURVATURE] - curvature) if side else (residual, curvature)
        )
        child[VALUE] = _value(child[RESIDUAL], child[CURVATURE], node) if splits else record[VALUE]
        child[STATE] = (layout.DERIVED if side == heavier_right else layout.COUNTED) if splits else layout.CLOSED
    middle = (nodes[2 * place, VALUE] + nodes[2 * place + 1, VALUE]) / 2
    for side in range(2):
        upper = (2 * side - 1) * directions[column] * splits
        nodes[2 * place + side, LOW] = middle if upper > 0 else record[LOW]
        nodes[2 * place + side, HIGH] = middle if upper < 0 else record[HIGH]


@borrowing
def _number_cut(counts: Array, node: Node, direction: float) -> Cut:
    best = -np.inf, 0.0, 0.0, 0.0, 0.0, False
    residual = 0.0
    curvature = 0.0
    has_gaps = counts[0, 1] > node[5]
    for code in range(1, len(counts)):
        if code > 1 and counts[code, 0] == 0 and counts[code, 1] == 0:
            continue
        residual = residual + counts[code, 0]
        curvature = curvature + counts[code, 1]
        gain = _gain(residual, curvature, node, direction)
        if _beats(gain, best[0]):
            best = gain, 0.0, residual, curvature, float(code), True
        if has_gaps:
            gain = _gain(residual + counts[0, 0], curvature + counts[0, 1], node, direction)
            if _beats(gain, best[0]):
                best = gain, 0.0, residual + counts[0, 0], curvature + counts[0, 1], float(code), False
    return best


@helper
def _level_cut(counts: Array, node: Node, value: float, keys: Array, codes: Array) -> Cut:
    """`keys` and `codes` are room for those of the levels that are present, in order."""
    present = 0
    for code in range(len(counts)):
        if counts[code, 1] > node[5]:
            key = _key(counts[code, 0], counts[code, 1], value, node[2])
            place = present
            while place and len(counts) <= FEW_LEVELS and keys[place - 1] > key:
                keys[place], codes[place] = keys[place - 1], codes[place - 1]
                place -= 1
            keys[place], codes[place] = key, code
            present += 1
    if len(counts) > FEW_LEVELS:
        order = np.argsort(keys[:present], kind="mergesort")
        keys, codes = keys[order], codes[order]
    free = max(present - layout.FREE_LEVELS, 0)
    penalty = layout.GAIN_PER_LEVEL * free + layout.GAIN_PER_ROOT_LEVEL * math.sqrt(free)
    best = -np.inf, 0.0, 0.0, 0.0, 0.0, False
    residual = 0.0
    curvature = 0.0
    for rank in range(present - 1):
        residual = residual + counts[codes[rank], 0]
        curvature = curvature + counts[codes[rank], 1]
        gain = _gain(residual, curvature, node, 0.0)
        if keys[rank] < keys[rank + 1] and _beats(gain, best[0]):
            best = gain, penalty, residual, curvature, keys[rank], False
    return best


@helper
def _gain(residual: float, curvature: float, node: Node, direction: float) -> float:
    other_residual = node[0] - residual
    other_curvature = node[1] - curvature
    if curvature <= node[5] or other_curvature <= node[5]:
        return -np.inf
    if (
        direction
        and (_value(other_residual, other_curvature, node) - _value(residual, curvature, node)) * direction < 0
    ):
        return -np.inf
    return _fit(residual, curvature, node) + _fit(other_residual, other_curvature, node)


@helper
def _beats(gain: float, best: float) -> bool:
    return gain - TIED * abs(gain) > best


@helper
def _value(residual: float, curvature: float, node: Node) -> float:
    return min(max(residual / (curvature + node[2]), node[3]), node[4])


@helper
def _fit(residual: float, curvature: float, node: Node) -> float:
    value = _value(residual, curvature, node)
    return value * (2 * residual - (curvature + node[2]) * value)


@helper
def _key(residual: float, curvature: float, value: float, ridge: float) -> float:
    return np.float64(np.float32((residual - value * curvature) / (curvature + ridge)))
