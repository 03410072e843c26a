"""Twins of kernels/walks.py."""

import numpy as np
from numba import prange

from torchbayes.kernels.compiled.jit import Array, parallel, unsigned
from torchbayes.kernels.layout import BY_BITS, BY_WORDS, COLUMN, WORD_BITS

ROUTED_ROWS, WALKED_ROWS = 4_096, 128  # at a time


@parallel
def route_rows(cells: Array, nodes: Array, right: Array, places: Array) -> None:
    blocks = -(-places.shape[1] // ROUTED_ROWS)
    for task in prange(len(places) * blocks):
        fold = np.intp(task) // blocks
        start = np.intp(task) % blocks * ROUTED_ROWS
        own = places[fold]
        columns = nodes[fold, :, COLUMN]
        sides = right[fold]
        for row in range(unsigned(start), unsigned(min(start + ROUTED_ROWS, len(own)))):
            node = unsigned(own[row])
            own[row] = node + node + sides[node, unsigned(cells[unsigned(np.intp(columns[node])), row])]


@parallel
def walk_trees(X: Array, thetas: Array, depth: int, votes: Array) -> None:
    """A level at a time for a block of rows, so that the processor has many to work on at once."""
    inner = 2**depth - 1
    last_column = X.shape[1] - 1
    last_word = thetas.shape[1] - 1
    for block in prange(-(-len(X) // WALKED_ROWS)):
        rows = X[block * WALKED_ROWS : (block + 1) * WALKED_ROWS]
        start = block * WALKED_ROWS
        places = np.empty(len(rows), np.intp)
        columns = np.empty(inner, np.intp)
        rules = np.empty(inner, np.intp)
        for tree in range(len(thetas)):
            theta = thetas[tree]
            for node in range(inner):  # nothing checks the indices below, and a theta may come from a file
                columns[node] = min(max(int(theta[node]), 0), last_column)
                rules[node] = int(theta[2 * inner + node])
            for row in range(len(rows)):
                places[row] = 0
            for _ in range(depth):
                for row in range(len(rows)):
                    place = unsigned(places[row])
                    value = rows[row, unsigned(columns[place])]
                    threshold = theta[unsigned(inner) + place]
                    rule = rules[place]
                    right = int(value > threshold)
                    if np.isnan(value):
                        right = rule % 2
                    elif rule >= BY_BITS:
                        level = max(int(value), 0)
                        if rule >= BY_WORDS:
                            threshold = theta[min(max(int(threshold) + level // WORD_BITS, 0), last_word)]
                        right = int(threshold) >> level % WORD_BITS & 1
                    places[row] = 2 * places[row] + 1 + right
            for row in range(len(rows)):
                votes[tree, start + row] = theta[unsigned(2 * inner + places[row])]
