"""The evidence for a sinusoid at any frequency, against noise of whatever colour."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.sizes import detrended
from torchbayes.core.bounds import TINY
from torchbayes.core.sampling import sample_rows

PADDING = 4
MOST_HARMONICS = 100
# An innovation beyond this many times the size of 90% of them is a spike, and is cut to that.
LARGEST_INNOVATION = 3.0
LARGEST_STEP = 6.0  # the same limit on a difference between rows, which beyond it is a change
# The noise at a frequency is read from those within this factor of it, and from at least so many.
NEIGHBOURHOOD, FEWEST_NEIGHBOURS = 1.5, 16
# A sinusoid's power over the noise's is one of these a priori.
POWERS = tuple(4.0**exponent for exponent in range(10))
# Rows that are spread more thinly than this over their span are pooled in cells of several steps.
MOST_CELLS_A_ROW = 4
LONG_GAP = 0.03  # of the span
LONGEST_BRIDGE = 8  # in cells
# With at most so many turns, the noise is read only from frequencies this many Fourier steps from any harmonic.
CROWDED_TURNS, CLEARANCE = 6.5, 0.8


class Periodogram:
    """Whittle's likelihood, on the innovations of AR(1). Frequencies are in cycles for each step."""

    def __init__(self, values: Tensor, ticks: Tensor) -> None:
        self.span = float(ticks[-1] - ticks[0]) + 1
        # A channel may have every other row.
        usual_step = math.floor(ticks.diff()[sample_rows(len(ticks) - 1, 10_000)].median())
        self.cell = max(math.ceil(self.span / (MOST_CELLS_A_ROW * len(values))), usual_step)
        level = without_jumps(values, ticks)
        cells = ((ticks - ticks[0]) / self.cell).round().long()
        even = _on_a_grid(level, cells)
        correlation = (even[1:] @ even[:-1] / (even @ even).clamp_min(TINY)).clamp_min(0)

        gaps = cells.diff()
        bridged = (gaps <= LONGEST_BRIDGE).repeat_interleave(gaps)  # a line across a longer gap would be a signal

        def innovations(even: Tensor) -> Tensor:
            kept = clipped((even[1:] - correlation * even[:-1])[bridged], LARGEST_INNOVATION)
            return torch.zeros_like(even[1:]).masked_scatter_(bridged, kept - kept.mean())

        self.innovations = innovations(even)
        self.size = fft_size(PADDING * math.ceil(self.span / self.cell + 1))
        self.power = self._power(self.innovations)
        self._weigh_against(self.power[::PADDING])
        if ticks.diff().max() > max(LONG_GAP * self.span, 3 * self.cell):
            # A long gap smears each peak over its neighbours, so the noise is read without the highest.
            angles = 2 * math.pi * ticks[:, None] * self.peaks(1, 2 / self.span)
            waves = torch.cat([angles.cos(), angles.sin()], dim=1)
            left = level - waves @ (torch.linalg.pinv(waves.T @ waves) @ (level @ waves))
            self._weigh_against(self._power(innovations(_on_a_grid(left, cells)))[::PADDING])

    def for_period(self, period: float) -> "Periodogram":
        """The harmonics of a cycle with few turns crowd the periodogram, so the noise is read from between them."""
        if self.span / period > CROWDED_TURNS:
            return self
        phases = max(round(period / self.cell), 1)
        cells = torch.arange(len(self.innovations), device=self.power.device)
        phase = (cells.double() * (self.cell * phases / period)).round().long() % phases
        left = self.innovations - (phase.bincount(self.innovations) / phase.bincount().clamp_min(1))[phase]
        # Of each PADDING frequencies, the furthest from a harmonic.
        orders = torch.arange(len(self.power), dtype=left.dtype, device=left.device)
        orders *= period / (self.size * self.cell)
        distances = pad((orders - orders.round()).abs() * (self.span / period), (PADDING // 2, PADDING))
        distances, offsets = distances.unfold(0, PADDING, PADDING)[: len(self.power[::PADDING])].max(1)
        index = torch.arange(len(offsets), device=left.device) * PADDING + offsets - PADDING // 2
        between = self._power(left)[index.clamp(0, len(orders) - 1)].where(distances > CLEARANCE, math.nan)
        periodogram = copy.copy(self)
        periodogram._weigh_against(between)
        return periodogram

    def _power(self, innovations: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfft(innovations, self.size)).square_().sum(-1)

    def _weigh_against(self, power: Tensor) -> None:
        noise, self.neighbours = _background(power)
        self.ratios = self.power / noise.exp().repeat_interleave(PADDING)[: len(self.power)]

    @property
    def highest(self) -> float:
        return 0.5 / self.cell

    def peaks(self, count: int, lowest: float) -> Tensor:
        """The frequencies at which the power stands highest above the noise: (at most count,)."""
        left = self.ratios[:-2]
        middle = self.ratios[1:-1]
        right = self.ratios[2:]
        heights = middle.where((middle > left) & (middle >= right), 0.0)
        heights[: max(round(lowest * self.size * self.cell) - 2, 0)] = 0
        tops, index = heights.topk(min(count, len(heights)))
        index = index[tops > 0]
        left = left[index]
        middle = middle[index]
        right = right[index]
        return (index + 1 + (right - left) / (2 * (2 * middle - left - right))) / (self.size * self.cell)

    def log_bayes_factors(self, frequencies: Tensor) -> tuple[Tensor, Tensor]:
        """For a sinusoid at each (...), and the share of its estimate that the posterior keeps if it is there (...)."""
        index = (frequencies * (self.size * self.cell)).round().long().clamp(0, len(self.ratios) - 1)
        # The median of m powers is as precise as the mean of m / 2, and the ratio to such a mean has an F distribution.
        degrees = self.neighbours[(index // PADDING).clamp_max(len(self.neighbours) - 1), None] / 2
        ratio = self.ratios[index, None] / degrees
        powers = self.ratios.new_tensor(POWERS)
        by_power = (degrees + 1) * (ratio.log1p() - (ratio / (1 + powers)).log1p()) - powers.log1p()
        # Only a cosine can be seen at half the sampling rate, so there is half the evidence.
        by_power = by_power.where(frequencies[..., None] < self.highest - 0.5 / self.span, by_power / 2)
        return by_power.logsumexp(-1) - math.log(len(POWERS)), by_power.softmax(-1) @ (powers / (1 + powers))


def harmonics(periodogram: Periodogram, periods: Tensor, known: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Each period's log Bayes factor (k,), and the share of each of its harmonics to keep (k, harmonics).

    A smooth cycle has the fewer harmonics the higher they are, and a rough one has most. Those of `known`
    periods are accounted for already.
    """
    count = min(max(int(periods.max() * periodogram.highest + 1e-6), 1), MOST_HARMONICS)
    orders = torch.arange(1, count + 1, dtype=periods.dtype, device=periods.device)
    frequencies = orders / periods[:, None]
    seen = frequencies <= periodogram.highest + 1e-9
    for period in known:
        nearest = (frequencies * period).round().clamp_min(1)
        seen &= ((frequencies - nearest / period).abs() * periodogram.span > 1.5) | (nearest > MOST_HARMONICS)
    log_bayes_factors, shares = periodogram.log_bayes_factors(frequencies)
    prior = torch.stack([0.9 / orders, torch.full_like(orders, 0.8)])[:, None]
    present = log_bayes_factors + prior.log()
    either = present.logaddexp((1 - prior).log())
    by_shape = (either * seen).sum(-1) - math.log(2)
    chances = (by_shape.softmax(0)[..., None] * (present - either).exp()).sum(0)
    return by_shape.logsumexp(0), shares * chances * seen


def _on_a_grid(values: Tensor, cells: Tensor) -> Tensor:
    """The mean in each cell, with straight lines across the empty ones: (n,), (n,) rising -> (cells,)."""
    counts = cells.bincount()
    if len(counts) == len(values) and counts.all():
        return values
    filled = counts.nonzero()[:, 0]
    means = cells.bincount(values)[filled] / counts[filled]
    return _interpolated(filled.double(), means, len(counts))[0]


def _interpolated(places: Tensor, heights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At 0 ... count - 1, and the index of the next place from each."""
    at = torch.arange(count, dtype=places.dtype, device=places.device)
    right = torch.searchsorted(places, at).clamp_(1, len(places) - 1)
    return heights[right - 1].lerp(heights[right], (at - places[right - 1]) / places.diff()[right - 1]), right


def _background(power: Tensor) -> tuple[Tensor, Tensor]:
    """At each frequency, the log of the noise's power and how many neighbours, NaN aside, tell of it: (m,), (m,)."""
    count = len(power)
    knots = sorted({round(count ** (index / 24)) - 1 for index in range(25)} | set(range(0, count, count // 8 + 1)))
    medians, sizes = [], []
    for knot in knots:
        size = max(round(knot * (NEIGHBOURHOOD - 1 / NEIGHBOURHOOD)), FEWEST_NEIGHBOURS)
        size = min(size, count // 4 + FEWEST_NEIGHBOURS)
        first = max(min(knot - size // 2, count - size), 1)
        neighbours = power[first : first + size]
        medians.append(neighbours[:: size // 2_000 + 1].nanmedian())
        sizes.append(neighbours[:200].isfinite().sum())
    noise = (torch.stack(medians).nan_to_num(1e300) / math.log(2)).clamp_min(1e-20 * power.nansum() + TINY).log()
    noise, right = _interpolated(power.new_tensor(knots), noise, count)
    return noise, torch.stack(sizes).double().clamp_min(1)[right]


def fft_size(least: int) -> int:
    """A multiple of 2 PADDING with small factors, for which the FFT is quick."""
    power_of_two = max(2 ** (least.bit_length() - 4), 2 * PADDING)
    return -(-least // power_of_two) * power_of_two


def clipped(values: Tensor, most: float) -> Tensor:
    """(n,) -> (n,), with none further from the median than `most` times the distance that holds 90%."""
    if not len(values):
        return values
    sample = values[sample_rows(len(values), 10_000)]
    median = sample.median()
    distances = (sample - median).abs()
    reach = most * distances.kthvalue(math.ceil(0.9 * len(sample))).values
    return values.clamp(median - reach, median + reach) if reach > 1e-9 * distances.max() else values


def without_jumps(values: Tensor, ticks: Tensor) -> Tensor:
    """(n,) -> (n,), without its largest steps and its trend, which would hide a cycle."""
    level = detrended(values, ticks)  # or the rise over a gap in time would be a jump
    return detrended(clipped(level.diff(prepend=level[:1]), LARGEST_STEP).cumsum(0), ticks)
