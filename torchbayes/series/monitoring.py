"""What is new in a series that grows: changes that have become probable, and odd values."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint import Segmentation
from torchbayes.series.structure.events import Spread, Step

SIMILAR_SHARE = 0.75  # a past departure is like a change if it kept up this share of its size, for as long
MOST_ODDER = 2  # earlier rows that may be further out than an odd one
DATE_SLACK = 5  # rows by which a change's date may leave its interval, and be the same change


class ReportedChange(NamedTuple):
    """A change, by the times of its interval."""

    earliest: float
    latest: float
    direction: int  # of its step in the clearest channel, or 0 for a slope or a spread


def probable_changes(found: Segmentation, left: Tensor, longest_pulse: int, least_odds: float) -> list[int]:
    """The positions of those that have these odds, and probably last. `left` (N, d) is the series' pulses and noise.

    A change near the end may be a departure that is not over yet. The odds of that are as the earlier departures that
    were as large for as long, to one more than the earlier changes.
    """
    probable = []
    for at, (row, log_odds) in enumerate(zip(found.changepoints, found.log_bayes_factors.tolist(), strict=True)):
        age, is_like = len(left) - row, left.new_zeros(1, dtype=torch.bool)
        if found.kinds[at] == Step.kind and age <= min(longest_pulse, row):
            channel = clearest_channel(found, at)
            is_like = (left[:row, channel] / found.sizes[at, channel]).nan_to_num(0).unfold(0, age, 1).amin(
                1
            ) > SIMILAR_SHARE
        elif found.kinds[at] == Spread.kind and 2 * age <= row:
            is_like = _as_spread_out(left, row)
        alike = int((is_like[1:] & ~is_like[:-1]).sum() + is_like[0])
        if log_odds >= math.log(least_odds) and alike <= at:
            probable.append(at)
    return probable


def _as_spread_out(left: Tensor, row: int) -> Tensor:
    """Which earlier stretches were nearly as far from the usual spread as the one from `row` on: (stretches,) bool."""
    age, sums = len(left) - row, pad(left.abs().nan_to_num(0).cumsum(0), (0, 0, 1, 0))
    ratios = ((sums[age:] - sums[:-age]) / (sums[row] * age / row)).log().nan_to_num(0)
    channel = int(ratios[-1].abs().argmax())
    return ratios[: row - age + 1, channel] / ratios[-1, channel] > SIMILAR_SHARE


def clearest_channel(found: Segmentation, change: int) -> int:
    return int((found.sizes[change].abs() / found.size_intervals[change].diff()[:, 0]).nan_to_num(0).argmax())


def unreported(
    found: Segmentation, probable: list[int], instants: Tensor, told: list[ReportedChange]
) -> dict[int, ReportedChange]:
    """Those of the `probable` changes that none of the `told` stands for. Each of those stands for one at most."""
    times, open_ones, new = instants.tolist(), list(told), {}
    for at in sorted(probable, key=lambda own: -float(found.log_bayes_factors[own])):
        (first, last), size = found.intervals[at], float(found.sizes[at, clearest_channel(found, at)])
        own = ReportedChange(times[first], times[last], int(math.copysign(1, size)) * (found.kinds[at] == Step.kind))
        earliest, latest = times[max(first - DATE_SLACK, 0)], times[min(last + DATE_SLACK, len(times) - 1)]
        same = [
            each
            for each in open_ones
            if each.earliest <= latest and earliest <= each.latest and each.direction * own.direction >= 0
        ]
        if same:
            open_ones.remove(min(same, key=lambda each: abs(each.earliest - own.earliest)))
        else:
            new[at] = own
    return dict(sorted(new.items()))


def odd_values(found: Segmentation, left: Tensor, first_new: int) -> list[tuple[int, int]]:
    """The row and the channel of each pulse that, from `first_new` on, goes further out than nearly all before it."""
    odd = []
    for pulse in (each for each in found.pulses if each["stop"] > first_new):
        sizes, start = left[:, pulse["channel"]].abs().nan_to_num(0), max(pulse["start"], first_new)
        bar = pad(sizes[: pulse["start"]], (MOST_ODDER + 1, 0)).topk(MOST_ODDER + 1).values[-1]
        row, was_told = start + int(sizes[start : pulse["stop"]].argmax()), (sizes[pulse["start"] : start] > bar).any()
        if sizes[row] > bar and not was_told:
            odd.append((row, pulse["channel"]))
    return odd
