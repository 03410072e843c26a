"""The twin of kernels/matern.py."""

import math

import numpy as np
from numba import prange

from torchbayes.kernels.compiled.jit import Array, contracted, parallel, reordered
from torchbayes.kernels.compiled.losses import exp_as_ratio
from torchbayes.kernels.matern import FARTHEST, SOFTENING


@parallel
def sum_rbfs(
    points: Array, known: Array, centres: Array, rows: Array, weights: Array, smoothness: Array, sums: Array
) -> None:
    homes = _homes(points, centres)
    for cell in range(len(centres)):
        own = _rows_of(homes, cell)
        if len(own):
            others, by_output = _transposed(known, rows[cell]), _by_output(weights[cell])
            for index in prange(len(own)):
                _sum_at(_rbfs_at(points[own[index]], others, smoothness[0, 0]), by_output, sums[own[index]])


@reordered
def _homes(points: Array, centres: Array) -> Array:
    homes = np.zeros(len(points), np.intp)
    for row in range(len(points)):
        least = np.inf
        for cell in range(len(centres)):
            square = 0.0
            for coordinate in range(points.shape[1]):
                square += (points[row, coordinate] - centres[cell, coordinate]) ** 2
            if square < least:
                least, homes[row] = square, cell
    return homes


@contracted
def _rows_of(homes: Array, cell: int) -> Array:
    rows, count = np.empty(len(homes), np.intp), 0
    for row in range(len(homes)):
        rows[count] = row
        count += homes[row] == cell
    return rows[:count]


@contracted
def _by_output(weights: Array) -> Array:
    return _transposed(weights, np.arange(len(weights)))


@contracted
def _transposed(table: Array, rows: Array) -> Array:
    found = np.empty((table.shape[1], len(rows)))
    for index in range(len(rows)):
        row = table[min(max(rows[index], 0), len(table) - 1)]  # nothing checks an index, and it may come from a file
        for column in range(len(row)):
            found[column, index] = row[column]
    return found


@contracted
def _rbfs_at(point: Array, centres: Array, smoothness: float) -> Array:
    values = np.full(centres.shape[1], SOFTENING)
    fours = len(centres) // 4 * 4
    for first in range(0, fours, 4):  # four coordinates at once, since storing the sums is what takes the time
        own, others = point[first : first + 4], centres[first : first + 4]
        a, b, c, d = own[0], own[1], own[2], own[3]
        for index in range(len(values)):
            near = (a - others[0, index]) ** 2 + (b - others[1, index]) ** 2
            values[index] += near + (c - others[2, index]) ** 2 + (d - others[3, index]) ** 2
    for coordinate in range(fours, len(centres)):
        last, row = point[coordinate], centres[coordinate]
        for index in range(len(values)):
            values[index] += (last - row[index]) ** 2
    cube = smoothness**3 / 3
    for index in range(len(values)):
        apart = math.sqrt(values[index])
        apart = FARTHEST if apart > FARTHEST else apart
        above, below = exp_as_ratio(-apart)
        values[index] = (1 + apart * (smoothness + apart * cube)) * above / below
    return values


@reordered
def _sum_at(values: Array, weights: Array, sums: Array) -> None:
    for output in range(len(weights)):
        total = 0.0
        for index in range(len(values)):
            total += values[index] * weights[output, index]
        sums[output] = total
