"""The twins of kernels/smoothing.py."""

import math

import numba
import numpy as np

from torchbayes.core.bounds import TINY
from torchbayes.kernels.compiled.jit import Array, borrowing, parallel, reordered
from torchbayes.kernels.smoothing import TEMPERATURE


@parallel
def smooth(
    forecasts: Array,
    values: Array,
    starts: Array,
    steps: Array,
    phases: Array,
    settings: Array,
    origins: Array,
    targets: Array,
    reach: Array,
) -> None:
    members, longest = starts.shape[1], phases.max() + 1
    for series in numba.prange(len(values)):
        level, size, slope, remainder = (
            starts[series].copy(),
            np.full(members, steps[series]),
            np.zeros(members),
            np.zeros(members),
        )
        seasons, visits, errors = np.zeros((2, longest, members)), np.zeros((2, longest)), np.empty((2, members))
        count, query = 0.0, 0
        for row in range(values.shape[1]):
            value, first, second = values[series, row], phases[0, row], phases[1, row]
            _carry(level, slope, remainder, settings[2], settings[5])
            if not math.isnan(value):
                count += 1
                visits[0, first] += 1
                visits[1, second] += 1
                of_first, of_second, turns = (
                    seasons[0, first],
                    seasons[1, second],
                    (visits[0, first], visits[1, second]),
                )
                for at in range(members):
                    errors[0, at] = value - level[at] - of_first[at] - of_second[at]
                _clip(errors[0], errors[1], remainder, size, settings[6], settings[7], steps[series], count)
                _move_level(errors, level, slope, settings, turns, count)
                _move_seasons(errors, of_first, of_second, remainder, settings, turns)
            while query < len(origins) and origins[query] == row + 1:
                target, found = targets[query], forecasts[series, query]
                of_slope, of_remainder = reach[0, target - row - 1], reach[1, target - row - 1]
                of_first, of_second = seasons[0, phases[0, target]], seasons[1, phases[1, target]]
                for at in range(members):
                    found[at] = (
                        level[at]
                        + slope[at] * of_slope[at]
                        + remainder[at] * of_remainder[at]
                        + of_first[at]
                        + of_second[at]
                    )
                query += 1


# Each of these loops is small enough for the compiler to take several smoothers at once.
@borrowing
def _carry(level: Array, slope: Array, remainder: Array, damping: Array, decay: Array) -> None:
    for at in range(len(level)):
        slope[at] *= damping[at]
        level[at] += slope[at]
        remainder[at] *= decay[at]


@borrowing
def _clip(
    left: Array, clipped: Array, remainder: Array, size: Array, clip: Array, leeway: Array, step: float, count: float
) -> None:
    rate = max(1 / (count + 1), 0.1)
    for at in range(len(left)):
        error, limit = left[at] - remainder[at], clip[at] * size[at] + leeway[at] * step
        size[at] += (min(abs(error), 3 * limit) - size[at]) * rate
        clipped[at] = remainder[at] + min(max(error, -limit), limit)


@borrowing
def _move_level(
    errors: Array, level: Array, slope: Array, settings: Array, turns: tuple[float, float], count: float
) -> None:
    least, least_of_slope, is_later = 1 / count, 1 / max(count - 1, 1), 1.0 * (count > 1)
    for at in range(len(level)):
        is_new = turns[0] == 1 if settings[3, at] > 0 else (turns[1] == 1) & (settings[4, at] > 0)
        moved = max(settings[0, at], least) * errors[1, at] * (1 - settings[8, at] * is_new)
        level[at] += moved
        slope[at] += max(settings[1, at], least_of_slope) * (settings[1, at] > 0) * is_later * moved
        errors[0, at] -= moved
        errors[1, at] -= moved


@borrowing
def _move_seasons(
    errors: Array, first: Array, second: Array, remainder: Array, settings: Array, turns: tuple[float, float]
) -> None:
    least, alone, beside = 1 / turns[0], 1 / turns[1], 1 / (turns[1] + 1)
    for at in range(len(first)):
        left, clipped, has_first, has_second = errors[0, at], errors[1, at], settings[3, at] > 0, settings[4, at] > 0
        is_first, is_second = has_first & (turns[0] == 1), (not has_first) & has_second & (turns[1] == 1)
        to_first = max(settings[3, at], least) * has_first * clipped
        clipped = 0.0 if is_first | is_second else clipped - to_first
        to_second = max(settings[4, at], beside if has_first else alone) * has_second * clipped
        first[at] += left if is_first else to_first
        second[at] += left if is_second else to_second
        remainder[at] = clipped - to_second


@parallel
def follow_mixes(
    forecasts: Array,
    values: Array,
    starts: Array,
    steps: Array,
    places: Array,
    factors: Array,
    log_priors: Array,
    origins: Array,
    targets: Array,
) -> None:
    size, mixes = places[-1] + 1, factors.shape[2]
    for series in numba.prange(len(values)):
        expected, squares, log_scales = np.full((size, mixes), starts[series]), np.zeros(mixes), np.zeros(mixes)
        chances, errors, seen, query = np.empty(mixes), np.empty(mixes), 0, 0
        for row in range(values.shape[1]):
            place, value = places[row], values[series, row]
            if not math.isnan(value):
                for mix in range(mixes):
                    errors[mix] = (value - expected[place, mix]) / factors[place, place, mix]
                for mix in range(mixes if seen else 0):
                    limit = 4 * (
                        math.sqrt(squares[mix] / max(seen - 1, 1)) + steps[series] / factors[place, place, mix]
                    )
                    squares[mix] += min(errors[mix] ** 2, 4 * limit**2)
                    log_scales[mix] += math.log(factors[place, place, mix])
                    errors[mix] = min(max(errors[mix], -limit), limit)
                for later in range(place, size):
                    _add_product(expected[later], errors, factors[place, later])
                seen += 1
            if query < len(origins) and origins[query] == row + 1:
                for mix in range(mixes):
                    chances[mix] = (
                        log_priors[mix]
                        - (log_scales[mix] + max(seen - 1, 0) / 2 * math.log(squares[mix] + TINY)) / TEMPERATURE
                    )
                chances[:] = np.exp(chances - chances.max())
                chances /= chances.sum()
            while query < len(origins) and origins[query] == row + 1:
                forecasts[series, query] = _dot(chances, expected[places[targets[query]]])
                query += 1


@borrowing
def _add_product(total: Array, left: Array, right: Array) -> None:
    for at in range(len(total)):
        total[at] += left[at] * right[at]


@reordered
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for at in range(len(left)):
        total += left[at] * right[at]
    return total
