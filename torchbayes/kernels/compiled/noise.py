"""The twins of kernels/noise.py."""

import math

import numpy as np

from torchbayes.kernels.compiled.jit import Array, cached


@cached
def factor_noise(mixes: Array, shocks: Array, lower: Array) -> None:
    count, rows = lower.shape[:2]
    # Each row waits for a root and a division, so four mixes take turns.
    for start in range(0, count, 4):
        for row in range(rows):
            for mix in range(start, min(start + 4, count)):
                rho, white, ar = mixes[mix, 0], mixes[mix, 1], mixes[mix, 2]
                scale, earlier_scale = shocks[1, row + 1], shocks[1, row]
                now = white * scale * shocks[2, row + 1] + shocks[3, row + 1]
                before = white * earlier_scale * shocks[2, row] + shocks[3, row]
                walk = mixes[mix, 3] * shocks[0, row + 1] + shocks[4, row + 1]
                diagonal = now + walk + ar * scale
                first = -(1 + rho) * now - rho * (before + walk) - ar * scale
                if row == 0:
                    diagonal += before + ar * earlier_scale * (1 - rho) / (1 + rho)
                    diagonal += mixes[mix, 4] / (1 - rho**2)
                else:
                    older = white * shocks[1, row - 1] * shocks[2, row - 1] + shocks[3, row - 1]
                    older += mixes[mix, 3] * shocks[0, row] + shocks[4, row]
                    diagonal += (1 + rho) ** 2 * before + ar * earlier_scale + mixes[mix, 4] + rho**2 * older
                    diagonal -= lower[mix, row - 1, 1] ** 2 + (lower[mix, row - 2, 2] ** 2 if row > 1 else 0.0)
                    first -= rho**2 * before + lower[mix, row - 1, 1] * lower[mix, row - 1, 2]
                root = math.sqrt(diagonal)
                inverse = 1 / root
                lower[mix, row, 0] = root
                lower[mix, row, 1] = first * inverse if row < rows - 1 else 0.0
                lower[mix, row, 2] = rho * now * inverse if row < rows - 2 else 0.0


@cached
def whiten(lower: Array, rho: Array, columns: Array, whitened: Array) -> None:
    rows = lower.shape[1]
    inverse, first, second = np.empty(rows), np.zeros(rows), np.zeros(rows)
    for mix in range(len(lower)):
        decay = rho[mix, 0]
        for row in range(rows):
            inverse[row] = 1 / lower[mix, row, 0]
            first[row] = lower[mix, row - 1, 1] * inverse[row] if row > 0 else 0.0
            second[row] = lower[mix, row - 2, 2] * inverse[row] if row > 1 else 0.0
        for index in range(len(columns)):
            column, found = columns[index], whitened[mix, index]
            last_step = last = older = 0.0
            for row in range(rows):
                step = column[row + 1] - column[row]
                # The tail of a pulse would decay into subnormal numbers, which are slow.
                known = (step - decay * last_step) * inverse[row] + 1e-100 - second[row] * older
                last_step, last, older = step, known - first[row] * last, last
                found[row] = last


@cached
def dot_steps(lower: Array, rho: Array, whitened: Array, products: Array) -> None:
    rows = lower.shape[1]
    inverse, first, second = np.empty(rows), np.empty(rows), np.empty(rows)
    for mix in range(len(lower)):
        decay = rho[mix, 0]
        for row in range(rows):
            inverse[row] = 1 / lower[mix, row, 0]
            first[row], second[row] = lower[mix, row, 1] * inverse[row], lower[mix, row, 2] * inverse[row]
        for index in range(whitened.shape[1]):
            column, found = whitened[mix, index], products[mix, index]
            found[0] = found[rows + 1] = last = older = 0.0
            for row in range(rows - 1, -1, -1):
                last, older = column[row] * inverse[row] - second[row] * older - first[row] * last, last
                found[row + 1] = last - decay * older


@cached
def dot_among_steps(lower: Array, rho: Array, products: Array) -> None:
    rows = lower.shape[1]
    for mix in range(len(lower)):
        decay, with_self, with_next = rho[mix, 0], products[0, mix], products[1, mix]
        with_self[0] = with_self[rows + 1] = with_next[0] = with_next[rows + 1] = 0.0
        next_on = next_beside = further_on = 0.0
        for row in range(rows - 1, -1, -1):
            inverse = 1 / lower[mix, row, 0]
            a, b = lower[mix, row, 1] * inverse, lower[mix, row, 2] * inverse
            beside, apart = -a * next_on - b * next_beside, -a * next_beside - b * further_on
            on = inverse**2 - a * beside - b * apart
            with_self[row + 1] = on - 2 * decay * beside + decay**2 * next_on
            with_next[row + 1] = beside - decay * (next_on + apart) + decay**2 * next_beside
            next_on, next_beside, further_on = on, beside, next_on
