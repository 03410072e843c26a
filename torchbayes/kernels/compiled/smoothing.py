"""The twin of kernels/smoothing.py."""

import math

import numba
import numpy as np

from torchbayes.core.bounds import TINY
from torchbayes.kernels.compiled.jit import Array, parallel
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
        level, size = starts[series].copy(), np.full(members, steps[series])
        slope, remainder, seasons = np.zeros(members), np.zeros(members), np.zeros((2, longest, members))
        visits, count, query = np.zeros((2, longest)), 0, 0
        for row in range(values.shape[1]):
            value, first, second = values[series, row], phases[0, row], phases[1, row]
            for at in range(members):
                slope[at] *= settings[2, at]
                level[at] += slope[at]
                remainder[at] *= settings[5, at]
            if not math.isnan(value):
                count += 1
                visits[0, first] += 1
                visits[1, second] += 1
                of_first, of_second, turn, other_turn = (
                    seasons[0, first],
                    seasons[1, second],
                    visits[0, first],
                    visits[1, second],
                )
                for at in range(members):
                    first_rate, second_rate = settings[3, at], settings[4, at]
                    left = value - level[at] - of_first[at] - of_second[at]
                    error, limit = left - remainder[at], settings[6, at] * size[at] + settings[7, at] * steps[series]
                    size[at] += (min(abs(error), 3 * limit) - size[at]) * max(1 / (count + 1), 0.1)
                    clipped = left + min(max(error, -limit), limit) - error
                    is_first = (first_rate > 0) & (turn == 1)
                    is_second = (first_rate == 0) & (second_rate > 0) & (other_turn == 1)
                    moved = max(settings[0, at], 1 / count) * clipped * (1 - settings[8, at] * (is_first | is_second))
                    level[at] += moved
                    slope[at] += (
                        max(settings[1, at], 1 / max(count - 1, 1)) * (settings[1, at] > 0) * (count > 1) * moved
                    )
                    to_first = max(first_rate, 1 / turn) * (first_rate > 0) * (clipped - moved)
                    clipped = 0.0 if is_first else clipped - moved - to_first
                    to_second = max(second_rate, 1 / (other_turn + (first_rate > 0))) * (second_rate > 0)
                    of_first[at] += left - moved if is_first else to_first
                    of_second[at] += left - moved if is_second else to_second * clipped
                    remainder[at] = 0.0 if is_second else clipped * (1 - to_second)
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
    size, mixes = places[-1] + 1, len(factors)
    for series in numba.prange(len(values)):
        expected, squares, log_scales = np.full((mixes, size), starts[series]), np.zeros(mixes), np.zeros(mixes)
        chances, seen, query = np.empty(mixes), 0, 0
        for row in range(values.shape[1]):
            place, is_known = places[row], not math.isnan(values[series, row])
            for mix in range(mixes * is_known):
                column, later = factors[mix, place, place:size], expected[mix, place:]
                error = (values[series, row] - later[0]) / column[0]
                if seen:
                    limit = 4 * (math.sqrt(squares[mix] / max(seen - 1, 1)) + steps[series] / column[0])
                    squares[mix] += min(error**2, 4 * limit**2)
                    log_scales[mix] += math.log(column[0])
                    error = min(max(error, -limit), limit)
                for at in range(len(later)):
                    later[at] += error * column[at]
            seen += is_known
            if query < len(origins) and origins[query] == row + 1:
                chances[:] = (-log_scales - max(seen - 1, 0) / 2 * np.log(squares + TINY)) / TEMPERATURE + log_priors
                chances[:] = np.exp(chances - chances.max())
            while query < len(origins) and origins[query] == row + 1:
                total, target = 0.0, places[targets[query]]
                for mix in range(mixes):
                    total += chances[mix] * expected[mix, target]
                forecasts[series, query] = total / chances.sum()
                query += 1
