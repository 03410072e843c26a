"""The statistics and scores of segments, LANES of them at a time, in loops that the compiler vectorises.

A segment is a record: its count, each channel's mean, and the scatter of some pairs of channels about their means.
Lanes are records side by side, flat: entry e of lane l is at e * LANES + l.
"""

import math
from typing import NamedTuple

import numpy as np

from torchbayes.core.bounds import TINY
from torchbayes.kernels.compiled.jit import Array, borrowing, unsigned
from torchbayes.kernels.partitions import CompiledFamily

LANES = 32
# As in changepoint/models.
ROUNDING, LEAST_VARIANCE = 1e-14, 1e-12
# So many variances can be multiplied before one logarithm without overflow.
FACTORS = 4
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


class PackedModel(NamedTuple):
    family: int
    width: int
    covariates: int
    pairs: Array  # (products, 2) the channels of each
    floors: Array
    prior: Array
    by_count: Array
    lanes: int  # LANES; a loop to a constant would be unrolled, and then not vectorised


@borrowing
def log(x: float) -> float:
    """Of a positive, normal number, to the last digit or so. Unlike the library's, it has no branch."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - ROOT_HALF_BITS + (1024 << 52)) >> 52
    mantissa = np.int64(bits - ((exponent - 1024) << 52)).view(np.float64)
    power = np.int64(exponent & 0xFFF | 0x4330000000000000).view(np.float64) - (2.0**52 + 1024)
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    high = 2 / 11 + z * (2 / 13 + z * (2 / 15 + z * (2 / 17 + z * (2 / 19))))
    low = 2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9))))
    return power * math.log(2) + s * (low + z * z * z * z * z * high)


@borrowing
def at(entry: int, lane: int) -> int:
    return unsigned(entry * LANES + lane)  # type: ignore[return-value]


@borrowing
def merge(record: Array, other: Array, model: PackedModel) -> None:
    """Add the other segment's rows to this one's (Chan, Golub and LeVeque, 1983)."""
    share = other[0] / max(record[0] + other[0], 1.0)
    for product in range(len(model.pairs)):
        i = 1 + model.pairs[product, 0]
        j = 1 + model.pairs[product, 1]
        entry = 1 + model.width + product
        record[entry] += other[entry] + share * record[0] * (other[i] - record[i]) * (other[j] - record[j])
    for i in range(1, 1 + model.width):
        record[i] += share * (other[i] - record[i])
    record[0] += other[0]


@borrowing
def join(record: Array, first_lane: int, lanes: Array, joined: Array, work: Array, model: PackedModel) -> None:
    """`merge` one record into each of the lanes. A record of one row may pass over those before `first_lane`."""
    width, count = model.width, record[0]
    for lane in range(model.lanes):
        lane_count = count if lane >= first_lane else 0.0
        joined[lane] = lane_count + lanes[lane]
        work[lane] = lane_count / max(lane_count + lanes[lane], 1.0)
    for i in range(1, 1 + width):
        mean = record[i]
        for lane in range(model.lanes):
            work[at(i, lane)] = mean - lanes[at(i, lane)]
            joined[at(i, lane)] = lanes[at(i, lane)] + work[lane] * (mean - lanes[at(i, lane)])
    for lane in range(model.lanes):
        work[lane] *= lanes[lane]
    for product in range(len(model.pairs)):
        i = 1 + model.pairs[product, 0]
        j = 1 + model.pairs[product, 1]
        entry = 1 + width + product
        scatter = record[entry]
        for lane in range(model.lanes):
            between = work[lane] * work[at(i, lane)] * work[at(j, lane)]
            joined[at(entry, lane)] = lanes[at(entry, lane)] + scatter + between


@borrowing
def score(lanes: Array, scores: Array, work: Array, model: PackedModel, greatest: bool) -> None:
    """Each lane's evidence or, if there is no prior or the `greatest` is asked for, its greatest log-likelihood."""
    evidence = model.prior.size > 0 and not greatest
    for lane in range(model.lanes):
        scores[lane] = 0.0
    if model.family >= CompiledFamily.POISSON:
        if evidence:
            _count_evidence(lanes, scores, model)
        else:
            _count_likelihood(lanes, scores, model)
    elif evidence:
        _gaussian_evidence(lanes, scores, work, model)
    else:
        _gaussian_likelihood(lanes, scores, work, model)
    if evidence:
        for lane in range(model.lanes):
            scores[lane] += model.by_count[unsigned(lanes[lane])]


@borrowing
def _count_likelihood(lanes: Array, scores: Array, model: PackedModel) -> None:
    channels = model.width // 2
    for channel in range(1, 1 + channels):
        if model.family == CompiledFamily.POISSON:
            for lane in range(model.lanes):
                events = lanes[at(channel, lane)]
                exposure = lanes[at(channel + channels, lane)]
                scores[lane] += lanes[lane] * events * (log(max(events / max(exposure, TINY), TINY)) - 1)
        else:
            for lane in range(model.lanes):
                yes = lanes[at(channel, lane)]
                no = lanes[at(channel + channels, lane)]
                each = 1 / max(yes + no, TINY)
                scores[lane] += lanes[lane] * (yes * log(max(yes * each, TINY)) + no * log(max(no * each, TINY)))


@borrowing
def _count_evidence(lanes: Array, scores: Array, model: PackedModel) -> None:
    channels = model.width // 2
    for channel in range(channels):
        for lane in range(model.lanes):
            first = model.prior[0, channel] + lanes[lane] * lanes[at(1 + channel, lane)]
            second = model.prior[0, channel + channels] + lanes[lane] * lanes[at(1 + channel + channels, lane)]
            if model.family == CompiledFamily.POISSON:
                scores[lane] += math.lgamma(first) - first * math.log(second)
            else:
                scores[lane] += math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)


@borrowing
def _gaussian_likelihood(lanes: Array, scores: Array, work: Array, model: PackedModel) -> None:
    width, entry = model.width, 1 + model.width
    if model.family == CompiledFamily.SHARED:
        for product in range(entry, entry + width):
            for lane in range(model.lanes):
                scores[lane] -= lanes[at(product, lane)] / 2
        return
    if width == 1:  # the same, in one loop
        floor = model.floors[0]
        for lane in range(model.lanes):
            allowed = max(lanes[at(entry, lane)] / max(lanes[lane], 1.0), floor)
            scores[lane] = -(lanes[lane] * log(allowed) + lanes[at(entry, lane)] / allowed) / 2
        return
    for lane in range(model.lanes):
        work[lane] = 1 / max(lanes[lane], 1.0)
    for product in range(entry, entry + len(model.pairs)):
        for lane in range(model.lanes):
            work[at(product, lane)] = lanes[at(product, lane)] * work[lane]
    _pivots(work, model, model.floors)
    for lane in range(model.lanes):
        work[lane] = 1.0
    for channel in range(model.covariates, width):
        for lane in range(model.lanes):
            scores[lane] += max(work[at(entry + channel, lane)], 0.0) / work[at(1 + channel, lane)]
            work[lane] *= work[at(1 + channel, lane)]
        if channel % FACTORS == FACTORS - 1 or channel == width - 1:
            for lane in range(model.lanes):
                scores[lane] += log(work[lane])
                work[lane] = 1.0
    for lane in range(model.lanes):
        scores[lane] *= -lanes[lane] / 2


@borrowing
def _gaussian_evidence(lanes: Array, scores: Array, work: Array, model: PackedModel) -> None:
    width = model.width
    centre = model.prior[0]
    diagonal = model.prior[1]
    kappa = model.prior[2, 0]
    for lane in range(model.lanes):
        work[lane] = kappa * lanes[lane] / (kappa + lanes[lane])
    for product in range(len(model.pairs)):
        i = model.pairs[product, 0]
        j = model.pairs[product, 1]
        entry = 1 + width + product
        prior = diagonal[i] if i == j else 0.0
        left = centre[i]
        right = centre[j]
        for lane in range(model.lanes):
            offsets = (lanes[at(1 + i, lane)] - left) * (lanes[at(1 + j, lane)] - right)
            work[at(entry, lane)] = lanes[at(entry, lane)] + prior + work[lane] * offsets
    if model.family == CompiledFamily.SHARED:
        for product in range(1 + width, 1 + 2 * width):
            for lane in range(model.lanes):
                scores[lane] -= work[at(product, lane)] / 2
        return
    _pivots(work, model, diagonal)
    targets = width - model.covariates
    degrees_of_freedom = targets + 2 if model.family == CompiledFamily.FULL else 3
    for channel in range(width):
        given = channel < model.covariates
        for lane in range(model.lanes):
            scores[lane] -= (
                (targets if given else lanes[lane] + degrees_of_freedom) / 2 * log(work[at(1 + channel, lane)])
            )


@borrowing
def _pivots(work: Array, model: PackedModel, floors: Array) -> None:
    """From the products, each channel's variance given the earlier ones: raised to its floor in place of the
    means, and as it is in place of the first products. The same elimination as in changepoint/models."""
    width = model.width
    full = model.family == CompiledFamily.FULL and width > 1
    row = 1 + width
    for channel in range(width if full else 0):  # the rounding error of each
        for lane in range(model.lanes):
            work[at(1 + channel, lane)] = ROUNDING * work[at(row, lane)] + LEAST_VARIANCE
        row += width - channel
    row = 1 + width
    for channel in range(width):
        length = width - channel if full else 1
        floor = floors[channel]
        noisy = full and channel > 0
        later = row + length
        if length > 1:
            for lane in range(model.lanes):
                work[lane] = 1 / max(abs(work[at(row, lane)]), work[at(1 + channel, lane)])
        for j in range(1, length):
            for k in range(j, length):
                for lane in range(model.lanes):
                    work[at(later, lane)] -= work[at(row + j, lane)] * work[lane] * work[at(row + k, lane)]
                later += 1
        for lane in range(model.lanes):
            pivot = work[at(row, lane)]
            work[at(1 + channel, lane)] = max(pivot, floor, work[at(1 + channel, lane)] if noisy else 0.0)
        if row != 1 + width + channel:
            for lane in range(model.lanes):
                work[at(1 + width + channel, lane)] = work[at(row, lane)]
        row += length
