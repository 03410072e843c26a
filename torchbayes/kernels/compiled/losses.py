"""Twins of kernels/losses.py. Sums go by fixed blocks, so they do not depend on the number of threads."""

import math

import numpy as np
from numba import prange

from torchbayes.kernels.compiled.jit import Array, contracted, parallel, reordered, unsigned

BLOCK_ROWS = 4_096
LARGEST_MARGIN = 700.0
# log 2, as a part whose multiples are exact and the rest.
LOG_2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
LOG_2_LOW = 1.9082149292705877e-10
# Adding this rounds a number to a whole k, and leaves the exponent of 2^k in the last bits.
ROUNDER = 1.5 * 2.0**52 + 1023


@parallel
def logistic_slopes(scores: Array, signs: Array, counts: Array, residuals: Array, curvatures: Array) -> None:
    blocks = -(-len(signs) // BLOCK_ROWS)
    ones = _ones(min(BLOCK_ROWS, len(signs)))
    for task in prange(len(scores) * blocks):
        fold = np.intp(task) // blocks
        start = np.intp(task) % blocks * BLOCK_ROWS
        rows = slice(start, start + BLOCK_ROWS)
        block_scores = scores[fold, rows]
        labels = signs[rows]
        residual = residuals[fold, rows]
        curvature = curvatures[fold, rows]
        weights = counts[fold, rows] if counts.size else ones
        for row in range(len(block_scores)):
            slope = _slope(block_scores[row] * labels[row])
            residual[row] = slope * weights[row] * labels[row]
            curvature[row] = slope * weights[row] * (1 - slope)


@parallel
def logistic_sums(scores: Array, signs: Array, counts: Array, votes: Array, alphas: Array, sums: Array) -> None:
    blocks = -(-len(signs) // BLOCK_ROWS)
    parts = np.empty((len(scores), blocks, sums.shape[1]))
    ones = _ones(min(BLOCK_ROWS, len(signs)))
    for task in prange(len(scores) * blocks):
        fold = np.intp(task) // blocks
        block = np.intp(task) % blocks
        rows = slice(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS)
        block_scores = scores[fold, rows]
        labels = signs[rows]
        moves = votes[fold, rows]
        alpha = alphas[fold]
        slopes = np.empty(len(block_scores))
        for row in range(len(block_scores)):
            slopes[row] = _slope((block_scores[row] + alpha * moves[row]) * labels[row])
        _sum_block(slopes, labels, moves, counts[fold, rows] if counts.size else ones, parts[fold, block])
    for model in range(len(sums)):
        for index in range(sums.shape[1]):
            sums[model, index] = 0
            for part in range(blocks):
                sums[model, index] += parts[model, part, index]


@reordered
def _sum_block(slopes: Array, signs: Array, votes: Array, weights: Array, sums: Array) -> None:
    total = wrong = still = residual = curvature = third = 0.0
    for row in range(len(slopes)):
        slope = slopes[row]
        weight = weights[row]
        move = votes[row] * signs[row]
        row_curvature = slope * weight * move * move * (1 - slope)
        total = total + slope * weight
        residual = residual + slope * weight * move
        curvature = curvature + row_curvature
        third = third + row_curvature * move * (1 - 2 * slope)
        wrong = wrong + (1.0 if move * weight < 0 else 0.0)
        still = still + (1.0 if move * weight == 0 else 0.0)
    sums[0], sums[1], sums[2], sums[3], sums[4], sums[5] = total, wrong, still, residual, curvature, third


@contracted
def _ones(size: int) -> Array:
    """Outside the parallel function, where numba would start threads to fill it."""
    return np.ones(size)


@contracted
def _slope(margin: float) -> float:
    """1 / (1 + exp(margin))."""
    above, below = exp_as_ratio(
        LARGEST_MARGIN if margin > LARGEST_MARGIN else -LARGEST_MARGIN if margin < -LARGEST_MARGIN else margin
    )
    return below / (below + above)


@contracted
def exp_as_ratio(bounded: float) -> tuple[float, float]:
    """Within `LARGEST_MARGIN`, by arithmetic that the compiler can do for several rows at once, unlike libm's."""
    rounded = bounded * (1 / math.log(2)) + ROUNDER
    power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    rest = bounded - (rounded - ROUNDER) * LOG_2_HIGH - (rounded - ROUNDER) * LOG_2_LOW
    # Pade's approximant of degree 6, exp(rest) = (even + odd) / (even - odd), is exact to float64 in this range.
    square = rest * rest
    even = 1 + square * (5 / 44 + square * (1 / 792 + square * (1 / 665_280)))
    odd = rest * (1 / 2 + square * (1 / 66 + square * (1 / 15_840)))
    return (even + odd) * power, even - odd


@parallel
def count_classes(probabilities: Array, labels: Array, counts: Array, leaves: Array, sums: Array) -> None:
    for label in prange(len(probabilities)):
        for fold in range(len(leaves)):
            residuals, curvatures = sums[0, label, fold], sums[1, label, fold]
            for row in range(len(labels)):
                chance, leaf = probabilities[label, fold, row], unsigned(leaves[fold, row])
                residuals[leaf] += ((1.0 if labels[row] == label else 0.0) - chance) * counts[fold, row]
                curvatures[leaf] += chance * (1 - chance) * counts[fold, row]


@parallel
def add_leaves(leaves: Array, steps: Array, scores: Array) -> None:
    for label in prange(len(scores)):
        for fold in range(len(leaves)):
            for row in range(leaves.shape[1]):
                scores[label, fold, row] += steps[label, fold, unsigned(leaves[fold, row])]
