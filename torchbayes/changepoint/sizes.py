"""How large each change is, with its uncertainty."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from torchbayes.changepoint import noise
from torchbayes.changepoint.lines import fit_lines


@dataclass(frozen=True)
class Levels:
    """What sizes are read from: the series without its season, in logs where `logged`."""

    values: Tensor  # (N, d), NaN where missing
    sloped: Tensor  # (d,) bool: whether a segment may be a line
    logged: Tensor  # (d,) bool
    weights: Tensor | None = None  # (N, d) such as exposures
    # Only pickles of model format 2's release set these two.
    # (2, changes, d): steps and their standard errors that are known better than lines tell them, or NaN.
    steps: Tensor | None = None
    units: Tensor | None = None  # (d,) of the values, if those are not the user's

    @classmethod
    def plain(cls, values: Tensor, *, sloped: bool, weights: Tensor | None = None) -> "Levels":
        none = torch.zeros_like(values[0], dtype=torch.bool)
        return cls(values, none | sloped, none, weights)


class Sizes:
    """The jump, at each change, from the level or line before it to the one after. `bounds` is (changes + 2,)."""

    def __init__(self, levels: Levels, ticks: Tensor, bounds: Tensor, is_falling: bool) -> None:
        self.logged = levels.logged
        self.is_signed = (levels.values < 0).any(0)
        self.units = torch.ones_like(levels.values[0]) if levels.units is None else levels.units
        lines = fit_lines(levels.values, ticks, bounds, levels.weights)
        counts = torch.zeros_like(lines.counts).index_add_(0, lines.segment, (~levels.values.isnan()).double())
        fraction = noise.effective_fraction(noise.residual_correlation(lines.standardised, len(counts)))
        gain = counts * fraction * (lines.spreads.square() / lines.variances).log() / 2
        is_line = levels.sloped & (lines.time_variances > 0) & (gain > math.log(len(ticks)) / 2)
        variances = lines.variances.where(is_line, lines.spreads.square())
        self.slopes = lines.slopes * is_line
        of_the_mean = variances / (fraction * (counts - 1 - is_line.long()).clamp_min(1))
        from_middle = ticks[:, None] - lines.middles[lines.segment]
        fitted = lines.means[lines.segment] + self.slopes[lines.segment] * from_middle
        self.fitted = fitted.exp().where(self.logged, fitted) * self.units

        def at_the_changes(side: slice) -> tuple[Tensor, Tensor]:
            away = (ticks[bounds[1:-1] - 1] + ticks[bounds[1:-1]])[:, None] / 2 - lines.middles[side]
            leverage = (away.square() / lines.time_variances[side]).where(is_line[side], 0.0)
            return lines.means[side] + self.slopes[side] * away, of_the_mean[side] * (1 + leverage)

        sides = [at_the_changes(slice(-1)), at_the_changes(slice(1, None))]
        (self.before, self.before_variance), (after, after_variance) = reversed(sides) if is_falling else sides
        self.steps = after - self.before
        self.errors = (self.before_variance + after_variance).sqrt()
        if levels.steps is not None:
            steps, errors = levels.steps
            self.steps = self.steps.where(steps.isnan(), -steps if is_falling else steps)
            self.errors = self.errors.where(errors.isnan(), errors)

    def in_units(self, level: float) -> Tensor:
        """Each size, and the ends of its interval: (changes, d, 3)."""
        steps = self.steps[..., None] + self.errors[..., None] * self._quantiles(level)
        return (self.before.exp()[..., None] * steps.expm1()).where(self.logged[:, None], steps) * self.units[:, None]

    def in_percent(self, level: float) -> Tensor:
        """The same, of the level before. NaN where that is not clearly above 0, or the channel goes below 0."""
        shares = self.steps / self.before
        # The level before is in both the step and the divisor (the delta method).
        of_before = self.before_variance.minimum(self.errors.square() / 2)
        variances = self.errors.square() + of_before * shares * (shares + 2)
        plain = shares[..., None] + (variances.sqrt() / self.before)[..., None] * self._quantiles(level)
        plain[self.is_signed | ~(self.before > 3 * self.before_variance.sqrt())] = math.nan
        of_logs = (self.steps[..., None] + self.errors[..., None] * self._quantiles(level)).expm1()
        return 100 * of_logs.where(self.logged[:, None], plain)

    def _quantiles(self, level: float) -> Tensor:
        return self.steps.new_tensor([0, -1, 1]) * NormalDist().inv_cdf((1 + level) / 2)
