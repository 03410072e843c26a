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
        own = knots[column]
        for row in range(columns.shape[1]):
            value = columns[column, row]
            if math.isnan(value):
                found[0, column, row] = found[1, column, row] = value
                continue
            within = min(max(value, own[0]), own[-1])
            upper = 1
            while upper < len(own) - 1 and own[upper] <= within:
                upper += 1
            low, high = own[upper - 1], own[upper]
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
        own = functions[:, row]
        own[0] = 1.0
        for line in range(len(lines)):
            own[1 + line] = lines[line, row] * scales[line, 0]
        for wave in range(len(waves)):
            angle = shapes[1, wave, 0] + places[waves[wave], row] * shapes[0, wave, 0]
            own[first_wave + wave + indicators.shape[1] * (wave >= first_detail)] = math.cos(angle) * shapes[2, wave, 0]
        for index in range(indicators.shape[1]):
            own[first_indicator + index] = codes[indicators[0, index], row] == indicators[1, index]
        for function in range(1, len(own)):
            if function >= first_pair:
                own[function] = own[factors[function - first_pair, 0]] * own[factors[function - first_pair, 1]]
            own[function] = 0.0 if np.isnan(own[function]) else own[function] - centres[function - 1]


@helper
def _between(low: float, high: float, share: float) -> float:
    return low + share * (high - low)
