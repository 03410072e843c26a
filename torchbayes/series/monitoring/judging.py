"""Which of a series' changes still hold, and which of its values are odd."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint import Segmentation
from torchbayes.core.clock import Clock
from torchbayes.series.calendar import Calendar

Told = tuple[float, float, int]  # as in a Memory


def lasting_changes(found: Segmentation, clock: Clock, odds: float) -> tuple[list[int], Tensor]:
    """Those that have these odds and probably last; and how far each value lies from all that lasts (N, d).

    A change near the end may be a departure that is not over yet. It must outlast a day, and be less like the earlier
    departures than like the earlier changes.
    """
    left, lasting = found.parts["pulses"] + found.parts["noise"], []
    longest, departures = Calendar.of(clock, None).longest_pulse(len(left), found.periods), left.clone()
    for at, (row, log_odds) in enumerate(zip(found.changepoints, found.log_bayes_factors.tolist(), strict=True)):
        age, channel, shares = len(left) - row, clearest_channel(found, at), left.new_zeros(1)
        if is_young := found.kinds[at] != "spread" and age <= min(longest, row):
            shares = (left[:row, channel] / found.sizes[at, channel]).nan_to_num(0).unfold(0, age, 1).amin(1)
        elif found.kinds[at] == "spread" and 2 * age <= row:
            sums = pad(left.abs().nan_to_num(0).cumsum(0), (0, 0, 1, 0))
            ratios = ((sums[age:] - sums[:-age]) / (sums[row] * age / row)).log().nan_to_num(0)
            shares = (ratios[: row - age + 1] / ratios[-1])[:, ratios[-1].abs().argmax()]
        is_brief = is_young and age * (clock.days or 1) < 1
        if log_odds >= math.log(odds) and len(_runs(shares > 0.75)) <= at and not is_brief:
            lasting.append(at)
        elif is_young:
            departures[row:] += found.fitted[row:] - found.fitted[row - 1]
    return lasting, departures


def untold(found: Segmentation, lasting: list[int], clock: Clock, told: list[Told]) -> dict[int, Told]:
    """Those that are still in force, and are not among the `told`, though their dates may have moved a little.

    A return to where the series was is news only if the departure had been told.
    """
    times, new, was_told = clock.instants.tolist(), {}, False
    for at, (kind, (first, last), end) in enumerate(zip(found.kinds, found.intervals, found.ends, strict=True)):
        channel, last = clearest_channel(found, at), max(last, end)
        size, trend = float(found.sizes[at, channel]), found.fitted[end:, channel]
        is_in_force, direction = kind not in found.kinds[at + 1 :], int(math.copysign(1, size)) * (kind != "spread")
        if kind in ("level", "gradual"):
            is_return = at and not was_told and -1.5 < found.sizes[at - 1, channel] / size < -0.5
            is_in_force = not is_return and not ((trend - trend[0]) / size < -0.5).any()
        earliest, latest = times[max(first - 5, 0)], times[min(last + 5, len(times) - 1)]
        was_told = any(start <= latest and earliest <= stop and way * direction >= 0 for start, stop, way in told)
        if at in lasting and is_in_force and not was_told:
            # A move that is not over must not hide the changes that come during it.
            last = found.intervals[at][1] if end >= len(times) - 2 else last
            new[at], was_told = (times[first], times[last], direction), True
    return new


def odd_values(departures: Tensor, scores: Tensor) -> Iterator[dict[str, Any]]:
    """The first row, the stop and the oddest row of each run in a channel (N,) that began in the new values.

    Their `scores` are their distances from the forecast, where 1 is the end of its 99% interval. An odd value is far
    beyond that, and further out than the series has often been.
    """
    for start, stop in _runs(scores.abs() > 1).tolist():
        row = start + int(scores[start:stop].abs().argmax())
        shares = (departures / departures[row]).nan_to_num(0)
        further = len(_runs(shares[:start] > 1))  # earlier runs
        is_odd = further <= 2 + len(shares) // 1_000 and scores[row].abs() > (2 if further else 1.8)
        if is_odd and scores[row] * departures[row] > 0 and shares[start - 1] < 0.6:
            yield {"row": row, "start": start, "stop": stop}


def clearest_channel(found: Segmentation, change: int) -> int:
    return int((found.sizes[change].abs() / found.size_intervals[change].diff()[:, 0]).nan_to_num(0).argmax())


def _runs(is_in: Tensor) -> Tensor:
    """The start and the stop of each: (n,) -> (runs, 2)."""
    return pad(is_in.to(torch.int8), (1, 1)).diff().nonzero().view(-1, 2)
