"""Channels of measurements: levels or lines, with a season, in noise that may be correlated or wander."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchbayes.changepoint import noise
from torchbayes.changepoint.automatic.description import Description
from torchbayes.changepoint.automatic.parts import Part, Verdict
from torchbayes.changepoint.automatic.scan import sharpest_steps
from torchbayes.changepoint.automatic.wandering import step_evidence
from torchbayes.changepoint.lines import Lines, fit_lines
from torchbayes.changepoint.models.channels import LEAST_VARIANCE, as_channels
from torchbayes.changepoint.models.gaussian_evidence import NOISE_VARIANCE
from torchbayes.changepoint.models.level_or_line import MIN_SIZE, LevelOrLineBIC
from torchbayes.changepoint.search.hypotheses import with_ends
from torchbayes.changepoint.seasons.season import Season

# What is left of a season is not known to better than this share of its spread.
SEASON_ERROR = 3e-3
# Where gaps can leave a segment two or three values, its variance is at least this share of the usual one.
LEAST_VARIANCE_WITH_GAPS = 1 / 400
SEASON_FITS = 2
# Above this correlation, discounting the rows is too rough a way to allow for it.
PERSISTENT = 0.6


@dataclass(frozen=True)
class Measured:
    column: int
    values: Tensor  # (n,)
    present: Tensor  # (N,) bool
    season: Season
    logged: bool = False
    is_amount: bool = False  # whether these are the values above 0 of a zero-heavy channel
    longest_holiday: int = 0


class Measurements(Part):
    """Channels that have values in the same rows, at `ticks` (n,)."""

    def __init__(self, measured: Sequence[Measured], ticks: Tensor) -> None:
        self.measured = measured
        self.ticks = ticks
        self.present = measured[0].present
        self.width = len(measured)
        self.longest_holiday = max(channel.longest_holiday for channel in measured)
        self.seasons = [channel.season for channel in measured]
        self.raw = values = torch.stack([channel.values for channel in measured], dim=1)
        self.channels = as_channels(values - self._season(), drop_collinear=False, keep_all=True)
        self._take_out_season()
        whole = fit_lines(self.values, ticks, torch.tensor([0, len(ticks)], device=ticks.device))
        self.detrended_variance = whole.scatter[0].square()
        self.floors = self._floors()
        self.usual = torch.full_like(self.floors, NOISE_VARIANCE)
        self.fraction = torch.ones_like(self.floors)
        self.wandering = torch.zeros_like(self.floors, dtype=torch.bool)
        self.correlation = self.by_steps = torch.zeros_like(self.floors)

    def scoring(self) -> LevelOrLineBIC:
        floors = self.floors.maximum(self.detrended_variance * self.wandering)
        if not self.present.all():
            floors = floors.maximum(self.usual * LEAST_VARIANCE_WITH_GAPS)
            # The anchor in a gap may be from another segment, so sums cancel as far as the whole range allows.
            floors = floors.maximum(LEAST_VARIANCE * self.values.square().amax(0))
        channels = replace(self.channels, values=self.values.T, floors=floors)
        return LevelOrLineBIC(channels, self.ticks, 1.0, self.usual.maximum(floors), self.fraction)

    def learn(self, changes: Tensor, searches: int) -> bool:
        rows = len(self.ticks)
        before = self.fraction / self.usual
        wandered = self.wandering
        seasonal = searches <= SEASON_FITS and self.learn_season(changes)
        lines = self.lines(changes)
        self.usual = noise.usual_variance(lines, changes)
        if searches == 1:
            # Taken for independent, the rows give too many changes; but the steps between those show the dependence.
            self.by_steps = noise.step_correlation(self.values, changes)
            self.fraction = noise.effective_fraction(self.by_steps - 2 / math.sqrt(rows))
            return True
        if searches == 2:
            self.wandering = noise.wanders(lines.standardised, self.by_steps)
        self.correlation = noise.residual_correlation(lines.standardised, len(changes) + 1)
        # The correlation of a wandering channel has no meaning, so its rows count in full against a high floor.
        self.fraction = noise.fraction_of_rows(lines).where(~self.wandering, 1.0)
        moved = (self.fraction / self.usual / before).log().abs() > 0.1
        if self._is_seasonal:  # the review takes over
            return seasonal
        return bool((self.wandering != wandered).any() or (moved & ~self.wandering).any())

    def learn_season(self, changes: Tensor) -> bool:
        if not self._is_seasonal:
            return False
        trend = (self.values - self.lines(changes).residuals) * self.channels.units + self.channels.origins
        for season, left in zip(self.seasons, (self.raw - trend).T, strict=True):
            season.refit(left)
        self._take_out_season()
        return True

    def lines(self, changes: Tensor) -> Lines:
        return fit_lines(self.values, self.ticks, with_ends(changes, len(self.ticks)))

    def describe(self, description: Description) -> None:
        cleaned = self.values * self.channels.units + self.channels.origins
        levels = description.levels
        for channel, values in zip(self.measured, cleaned.T, strict=True):
            cells = self.present, channel.column
            adjusted = channel.values - channel.season.fitted
            description.adjusted[cells] = adjusted.exp() if channel.logged else adjusted
            if channel.is_amount:  # its size is that of the mean of all rows, zeros and all
                levels.values[cells] = description.adjusted[cells]
                description.models[channel.column] = "zero-heavy"
            else:
                levels.values[cells] = values
                levels.sloped[channel.column], levels.logged[channel.column] = True, channel.logged
                description.models[channel.column] = "Gaussian in logs" if channel.logged else "Gaussian"

    @property
    def needs_review(self) -> bool:
        return self._is_seasonal or bool(((self.correlation > PERSISTENT) & ~self.wandering).any())

    @property
    def _is_seasonal(self) -> bool:
        return any(season.cycles for season in self.seasons)

    def sharpest_steps(self) -> Tensor:
        return self.present.nonzero()[sharpest_steps(self.values), 0]

    def verdicts(self, candidates: Tensor, changes: Tensor, penalty: float) -> list[Verdict]:
        own, at = self.own(changes), self.positions(candidates)
        by_spread = self._gains_in_spread(own)
        verdicts = []
        for index, channel in enumerate(self.measured):
            breaks = own[by_spread[:, index] > penalty]
            gains, wanders, steps = step_evidence(self.values[:, index], self.ticks, at, breaks, penalty)
            by_position = gains.new_full((len(self.ticks) + 1,), -math.inf).index_copy_(0, own, by_spread[:, index])
            gains = gains.maximum(by_position[at])
            if self.wandering[index]:  # the search has kept only what is large against the whole picture
                large = self._gains_between(candidates, changes, self.scoring()) + penalty - math.log(len(self.ticks))
                is_large = torch.isin(candidates, changes) & (gains <= penalty)
                gains = large.where(is_large, gains)
                steps = steps.where(~is_large, math.nan)
                wanders = wanders & ~is_large
            steps = steps * self.channels.units[index]
            verdicts.append(Verdict(gains, wanders, channel.column, None if channel.is_amount else steps))
        return verdicts

    def for_positions(self) -> Part:
        steady = copy.copy(self)
        steady.wandering = torch.zeros_like(self.wandering)
        return steady

    def _gains_in_spread(self, changes: Tensor) -> Tensor:
        """What a variance on each side of each change gains over one for both, less its penalty: (m, d)."""
        lines = self.lines(changes)
        counts = (lines.counts - 2).clamp_min(0)
        variances = lines.variances.maximum(self.floors)
        variances = variances * lines.counts / counts.clamp_min(1)
        pair = counts[:-1] + counts[1:]
        pooled = ((counts * variances)[:-1] + (counts * variances)[1:]) / pair.clamp_min(1)
        apart = (counts * variances.log())[:-1] + (counts * variances.log())[1:]
        fraction = noise.fraction_of_rows(lines)
        return fraction * (pair.xlogy(pooled) - apart) / 2 - math.log(len(self.ticks)) / 2

    def _season(self) -> Tensor:
        return torch.stack([season.fitted for season in self.seasons], dim=1)

    def _take_out_season(self) -> None:
        self.values = noise.without_spikes(self.channels.scaled(self.raw - self._season()).T)
        for index, channel in enumerate(self.measured):
            if channel.longest_holiday:
                self.values[:, index] = noise.without_holidays(self.values[:, index], channel.longest_holiday)

    def _floors(self) -> Tensor:
        floors, units = self.channels.floors, self.channels.units
        if self._is_seasonal:  # a season hides the ties that show the resolution
            raw = as_channels(self.raw, drop_collinear=False, keep_all=True)
            floors = (raw.floors * raw.units.square()).maximum(self._season().var(0) * SEASON_ERROR**2) / units.square()
        # What rounding leaves of a perfect ramp must not pass for noise.
        return (floors * ~noise.is_noiseless(self.values, MIN_SIZE)).clamp_min(min(1e-14 * len(self.ticks) ** 2, 0.01))
