"""Twins of kernels/histograms.py. Threads share out the columns, so no sum depends on how many there are."""

import numpy as np
from numba import prange

from torchbayes.kernels.compiled.jit import Array, helper, parallel, unsigned
from torchbayes.kernels.layout import COUNTED, DERIVED, STATE

CODED_ROWS, LISTED_ROWS = 256, 8_192  # at a time, so that they stay in cache


@parallel
def code_cells(X: Array, thresholds: Array, cells: Array) -> None:
    for block in prange(-(-len(X) // CODED_ROWS)):
        rows = X[block * CODED_ROWS : (block + 1) * CODED_ROWS]
        start = block * CODED_ROWS
        below = np.empty(len(rows), np.uintp)
        for column in range(X.shape[1]):
            if column < len(thresholds):
                cuts, size = thresholds[column], thresholds.shape[1]
                for row in range(len(rows)):
                    below[row] = 0
                while size > 1:  # bisection without a branch, in all rows side by side
                    half = unsigned(size // 2)
                    for row in range(len(rows)):
                        below[row] += half * unsigned(cuts[below[row] + half - unsigned(1)] < rows[row, column])
                    size -= size // 2
            for row in range(len(rows)):
                value = rows[row, column]
                code = float(below[row]) if column < len(thresholds) else value
                cells[column, start + row] = 0 if np.isnan(value) else int(code) + 1


@parallel
def coarsen_cells(cells: Array, thresholds: Array, strides: Array, shifts: Array, fewer: Array, coarse: Array) -> None:
    for column in prange(len(cells)):
        stride, shift = strides[column], shifts[column]
        for index in range(fewer.shape[1]):
            fewer[column, index] = thresholds[column, min((index + 1) * stride - shift, thresholds.shape[1]) - 1]
        # In floats, since the processor cannot divide many whole numbers at once.
        start, step = np.float32(shift + stride - 0.5), np.float32(1 / stride)
        codes, into = cells[column], coarse[column]
        for row in range(len(codes)):
            into[row] = np.int32((np.float32(codes[row]) + start) * step) if codes[row] else np.int32(0)


@parallel
def count_rows(cells: Array, offsets: Array, columns: Array, residuals: Array, curvatures: Array, sums: Array) -> None:
    pairs = (len(columns) + 1) // 2
    for task in prange(len(residuals) * pairs):
        fold = np.intp(task) // pairs
        index = 2 * (np.intp(task) % pairs)
        first = columns[index]
        residual = residuals[fold]
        curvature = curvatures[fold]
        codes, into = cells[first], sums[fold, offsets[first] :]
        if index + 1 == len(columns):
            for row in range(len(residual)):
                _add(into, unsigned(codes[row]), residual[row], curvature[row])
            continue
        other_codes = cells[columns[index + 1]]
        other = sums[fold, offsets[columns[index + 1]] :]
        for row in range(len(residual)):
            row_residual, row_curvature = residual[row], curvature[row]
            _add(into, unsigned(codes[row]), row_residual, row_curvature)
            _add(other, unsigned(other_codes[row]), row_residual, row_curvature)


@parallel
def count_children(
    threads: int,
    cells: Array,
    offsets: Array,
    residuals: Array,
    curvatures: Array,
    places: Array,
    nodes: Array,
    parents: Array,
    sums: Array,
) -> None:
    """It is told the number of threads, since asking for that would keep it out of the cache."""
    folds, first, bins, _ = sums.shape
    groups = min(len(cells), threads)
    for task in prange(folds * groups):
        fold = np.intp(task) // groups
        group = np.intp(task) % groups
        columns = range(len(cells) * group // groups, len(cells) * (group + 1) // groups)
        low = 2 * offsets[columns.start]
        high = 2 * offsets[columns.stop]
        by_node = sums[fold].reshape(first, 2 * bins)
        by_parent = parents[fold].reshape(first // 2, 2 * bins)
        states = nodes[fold, :, STATE]
        for node in range(first):
            if states[first + node] == COUNTED:
                cleared = by_node[node, low:high]
                for index in range(len(cleared)):
                    cleared[index] = 0
        _count_listed(cells, offsets, columns, residuals[fold], curvatures[fold], places[fold], states, sums[fold])
        for node in range(first):
            if states[first + node] == DERIVED:
                of_node = by_node[node, low:high]
                whole = by_parent[node // 2, low:high]
                part = by_node[node ^ 1, low:high]
                for index in range(len(of_node)):
                    of_node[index] = whole[index] - part[index]


@parallel
def look_up(tables: Array, codes: Array, values: Array) -> None:
    for fold in range(len(codes)):
        for row in prange(codes.shape[1]):
            values[fold, row] = tables[fold, unsigned(codes[fold, row])]


@helper
def _count_listed(
    cells: Array,
    offsets: Array,
    columns: range,
    residuals: Array,
    curvatures: Array,
    places: Array,
    states: Array,
    sums: Array,
) -> None:
    """List the rows that are to be counted, without a branch, and then count them two columns at a time."""
    first, bins, _ = sums.shape
    flat = sums.reshape(first * bins, 2)
    size = min(LISTED_ROWS, len(places))
    rows = np.empty(size, np.uint32)
    starts = np.empty(size, np.uint32)
    values = np.empty((size, 2))
    for start in range(0, len(places), LISTED_ROWS):
        listed = unsigned(0)
        for row in range(unsigned(start), unsigned(min(start + LISTED_ROWS, len(places)))):
            rows[listed] = row
            listed += unsigned(
                (states[unsigned(places[row])] == COUNTED) & ((curvatures[row] != 0) | (residuals[row] != 0))
            )
        for index in range(listed):
            row = rows[index]
            starts[index] = (places[row] - first) * bins
            values[index, 0] = residuals[row]
            values[index, 1] = curvatures[row]
        for column in range(columns.start, columns.stop, 2):
            codes, into = cells[column], flat[offsets[column] :]
            if column + 1 == columns.stop:
                for index in range(listed):
                    _add(into, starts[index] + unsigned(codes[rows[index]]), values[index, 0], values[index, 1])
                continue
            other_codes = cells[column + 1]
            other = flat[offsets[column + 1] :]
            for index in range(listed):
                row = rows[index]
                node = starts[index]
                residual = values[index, 0]
                curvature = values[index, 1]
                _add(into, node + unsigned(codes[row]), residual, curvature)
                _add(other, node + unsigned(other_codes[row]), residual, curvature)


@helper
def _add(sums: Array, place: np.uintp, residual: float, curvature: float) -> None:
    sums[place, 0] += residual
    sums[place, 1] += curvature
