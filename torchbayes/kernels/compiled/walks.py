"""Twins of kernels/walks.py."""

import numpy as np
from numba import prange

from torchbayes.kernels.compiled.jit import Array, borrowing, helper, parallel, unsigned
from torchbayes.kernels.layout import BY_BITS, BY_WORDS, COLUMN, WORD_BITS

ROUTED_ROWS, WALKED_ROWS = 4_096, 128  # at a time


@parallel
def route_rows(cells: Array, nodes: Array, right: Array, places: Array) -> None:
    blocks = -(-places.shape[1] // ROUTED_ROWS)
    for task in prange(len(places) * blocks):
        fold = np.intp(task) // blocks
        start = np.intp(task) % blocks * ROUTED_ROWS
        of_fold = places[fold]
        columns = nodes[fold, :, COLUMN]
        sides = right[fold]
        for row in range(unsigned(start), unsigned(min(start + ROUTED_ROWS, len(of_fold)))):
            node = unsigned(of_fold[row])
            of_fold[row] = node + node + sides[node, unsigned(cells[unsigned(np.intp(columns[node])), row])]


@parallel
def walk_trees(X: Array, thetas: Array, depth: int, votes: Array) -> None:
    inner = 2**depth - 1
    for block in prange(-(-len(X) // WALKED_ROWS)):
        start = block * WALKED_ROWS
        rows = X[start : start + WALKED_ROWS]
        leaves = np.empty(len(rows), np.intp)
        for tree in range(len(thetas)):
            theta = thetas[tree]
            _descend(rows, theta[:inner], theta[inner:], theta[2 * inner :], theta[5 * inner + 2 :], leaves)
            for row in range(len(rows)):
                votes[tree, start + row] = theta[unsigned(3 * inner + leaves[row])]


@parallel
def sum_trees(
    X: Array,
    alphas: Array,
    size: int,
    columns: Array,
    thresholds: Array,
    rules: Array,
    words: Array,
    starts: Array,
    which: Array,
    values: Array,
    totals: Array,
) -> None:
    outputs = alphas.shape[1]
    for block in prange(-(-len(X) // WALKED_ROWS)):
        start = block * WALKED_ROWS
        rows = X[start : start + WALKED_ROWS]
        leaves = np.empty(len(rows), np.intp)
        sums = _zeros(outputs, len(rows))
        for member in range(len(which)):
            tree = which[member]
            if not member or tree != which[member - 1]:
                tree_words = words[starts[tree] : starts[tree + 1]]
                _descend(rows, columns[tree], thresholds[tree], rules[tree], tree_words, leaves)
            output = member % outputs
            alpha = alphas[member // outputs, output]
            for row in range(len(rows)):
                sums[output, row] += alpha * values[member, unsigned(leaves[row])]
        for row in range(len(rows)):
            for output in range(outputs):
                totals[start + row, output] = sums[output, row]


@helper
def _zeros(rows: int, columns: int) -> Array:
    """Outside the parallel function, where numba would start threads to fill it."""
    return np.zeros((rows, columns))


@borrowing
def _descend(rows: Array, columns: Array, thresholds: Array, rules: Array, words: Array, leaves: Array) -> None:
    """A level at a time for a block of rows, so that the processor has many to work on at once."""
    inner, last = len(columns), unsigned(rows.shape[1] - 1)
    for row in range(len(rows)):
        leaves[row] = 0
    passed = 0
    while passed < inner:
        for row in range(len(rows)):
            place = unsigned(leaves[row])
            # Nothing checks an index, and a tree may come from a file.
            value = rows[row, min(unsigned(np.intp(columns[place])), last)]
            rule = int(rules[place])
            right = int(value > thresholds[place])
            if np.isnan(value):
                right = rule % 2
            elif rule >= BY_BITS:
                level, bits = max(int(value), 0), int(thresholds[place])
                if rule >= BY_WORDS:
                    word = bits - (5 * inner + 2) + level // WORD_BITS
                    bits = int(words[word]) if 0 <= word < len(words) else 0
                right = bits >> level % WORD_BITS & 1
            leaves[row] = 2 * leaves[row] + 1 + right
        passed = 2 * passed + 1
    for row in range(len(rows)):
        leaves[row] -= inner
