"""Twins of an additive basis's `Axes` and `Functions`, whose many small steps are most of what one row costs."""

import math

import numpy as np

from torchbayes.kernels.compiled.jit import Array, checked, helper


@checked
def place_numbers(
    columns: Array, knots: Array, lines: Array, places: Array, lengths: Array, reach: float, found: Array
) -> None:
    """`found` (2, d, n) gets the lines and the places."""
    for column in range(len(columns)):
        of_column = knots[column]
        for row in range(columns.shape[1]):
            value = columns[column, row]
            if math.isnan(value):
                found[0, column, row] = found[1, column, row] = value
                continue
            within = min(max(value, of_column[0]), of_column[-1])
            upper = 1
            while upper < len(of_column) - 1 and of_column[upper] <= within:
                upper += 1
            low, high = of_column[upper - 1], of_column[upper]
            share = (within - low) / (high - low if high > low else 1.0)
            beyond = min(max((value - within) / lengths[column], -reach), reach)
            found[0, column, row] = _between(lines[column, upper - 1], lines[column, upper], share) + beyond
            found[1, column, row] = _between(places[column, upper - 1], places[column, upper], share)


@checked
def additive_functions(
    lines: Array,
    places: Array,
    codes: Array,
    scales: Array,
    waves: Array,
    shapes: Array,
    indicators: Array,
    first_detail: int,
    factors: Array,
    centres: Array,
    functions: Array,
) -> None:
    """All but the kernel's: (p, n). The `waves` from `first_detail` on come after the `indicators` (2, k)."""
    first_wave = 1 + len(lines)
    first_indicator = first_wave + first_detail
    first_pair = first_wave + len(waves) + indicators.shape[1]
    for row in range(functions.shape[1]):
        of_row = functions[:, row]
        of_row[0] = 1.0
        for line in range(len(lines)):
            of_row[1 + line] = lines[line, row] * scales[line, 0]
        for wave in range(len(waves)):
            angle = shapes[1, wave, 0] + places[waves[wave], row] * shapes[0, wave, 0]
            of_row[first_wave + wave + indicators.shape[1] * (wave >= first_detail)] = (
                math.cos(angle) * shapes[2, wave, 0]
            )
        for index in range(indicators.shape[1]):
            of_row[first_indicator + index] = codes[indicators[0, index], row] == indicators[1, index]
        for function in range(1, len(of_row)):
            if function >= first_pair:
                of_row[function] = of_row[factors[function - first_pair, 0]] * of_row[factors[function - first_pair, 1]]
            of_row[function] = 0.0 if np.isnan(of_row[function]) else of_row[function] - centres[function - 1]


@helper
def _between(low: float, high: float, share: float) -> float:
    return low + share * (high - low)
