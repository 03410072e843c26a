"""A series taken apart: its changes, its parts and its effects, in the user's rows and units."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.changepoint import Segmentation
from torchbayes.changepoint.search.hypotheses import with_ends
from torchbayes.changepoint.segmentation import Candidate, named_sizes
from torchbayes.changepoint.sizes import QUANTILES, SegmentValues, Sides
from torchbayes.core.clock import Clock
from torchbayes.core.series import Series
from torchbayes.series.calendar import Calendar
from torchbayes.series.inputs import with_values
from torchbayes.series.structure.additions import SHORTEST
from torchbayes.series.structure.channels import MeanFactor, factors_of
from torchbayes.series.structure.decomposition import Decomposition
from torchbayes.series.structure.events import Spread, Step
from torchbayes.series.structure.likelihoods import IDENTITY, ChannelLikelihood
from torchbayes.series.structure.summary import changes_that_matter
from torchbayes.series.structure.terms import Covariates
from torchbayes.series.structure.windows import decomposed, predictor

TAIL = 0.01  # changes are one if their rows overlap but for so much chance at either end
NEGLIGIBLE = 1e-9

SEPARATE_FROM = 7  # a cycle that fits fewer times than this into another is only its harmonic


class FactorChange(NamedTuple):
    """One factor's change, among the rows of all."""

    factor: int
    position: int  # among its factor's own rows
    kind: str
    log_odds: float
    row: int
    first_row: int  # of the `chances`
    chances: Tensor
    span: tuple[int, int]
    end: int  # the last row that it takes


@dataclass(frozen=True)
class Merged:
    members: list[FactorChange]

    @property
    def sharpest(self) -> FactorChange:
        return min(self.members, key=lambda member: member.span[1] - member.span[0])

    @property
    def surest(self) -> FactorChange:
        return max(self.members, key=lambda member: member.log_odds)

    @property
    def chief(self) -> FactorChange:
        """The one that names the change: a step before a gradual move, and any of those before a spread."""
        return max(self.members, key=lambda each: (each.kind == Step.kind, each.kind != Spread.kind, each.log_odds))

    @property
    def end(self) -> int:
        return self.sharpest.row if self.chief.end == self.chief.row else max(self.sharpest.row, self.chief.end)

    def admits(self, other: FactorChange) -> bool:
        anchor = self.sharpest
        is_near = abs(other.row - anchor.row) < SHORTEST or (
            other.span[0] <= anchor.span[1] and anchor.span[0] <= other.span[1]
        )
        is_second = any(
            member.factor == other.factor and (member.kind == Spread.kind) == (other.kind == Spread.kind)
            for member in self.members
        )
        return other.row == anchor.row or (is_near and not is_second)


def merged(series: Series, factors: Sequence[MeanFactor], found: Sequence[Decomposition]) -> list[Merged]:
    members = [each for at, factor in enumerate(factors) for each in _members(at, factor.rows, factor.clock, found[at])]
    if (common := _common_part(series, factors, found)) is not None:
        every_row = torch.arange(len(common.trend), device=common.trend.device)
        members += [each for each in _members(len(factors), every_row, series.clock, common) if each.kind == Step.kind]
    changes = list[Merged]()
    for member in sorted(members, key=lambda member: member.row):
        if changes and changes[-1].admits(member):
            changes[-1].members.append(member)
        else:
            changes.append(Merged([member]))
    return changes


def _members(factor: int, rows: Tensor, clock: Clock, found: Decomposition) -> list[FactorChange]:
    """A change may have come in any of the rows that its channel lacks, before the first that shows it."""
    members = []
    for kind, position, log_odds, first, chances, end in changes_that_matter(found, clock.ticks):
        low, high = (chances > NEGLIGIBLE).nonzero()[[0, -1], 0].tolist()
        edges = rows[first + low - 1 : first + high + 1]
        spread = (chances[low : high + 1] / edges.diff()).repeat_interleave(edges.diff())
        start, row = int(edges[0]) + 1, int(rows[position])
        ends = (start + torch.searchsorted(spread.cumsum(0), spread.new_tensor([TAIL, 1 - TAIL]))).tolist()
        members.append(
            FactorChange(
                factor,
                position,
                kind,
                log_odds,
                row,
                start,
                spread,
                (min(ends[0], row), max(ends[1], row)),
                int(rows[max(end, position)]),
            )
        )
    return members


def _common_part(series: Series, factors: Sequence[MeanFactor], found: Sequence[Decomposition]) -> Decomposition | None:
    """A step that is too small for any channel alone may show in the first principal component of what they left."""
    if len(factors) < 2:
        return None
    left = []
    for factor, explained in zip(factors, found, strict=True):
        if len(factor.rows) == len(series.values) and explained.likelihood.has_own_spread:
            whole = next(rival for rival, _ in factor.rivals if rival.link is explained.likelihood.link)
            steps, rows = (
                torch.zeros_like(explained.trend),
                [each.row for each in explained.changes if each.kind == Step.kind],
            )
            steps[rows] = explained.jumps[0, rows]
            values = whole.values - predictor(explained.terms, factor.clock) / whole.unit
            for start, stop in explained.pulses:
                values[start:stop] = (explained.trend[start:stop] - whole.centre) / whole.unit
            values -= steps.cumsum(0) / whole.unit
            left.append((values - values.mean()) / values.std().clamp_min(NEGLIGIBLE))
    if len(left) < 2:
        return None
    component = torch.linalg.svd(torch.stack(left), full_matrices=False).Vh[0]
    likelihood, clock = ChannelLikelihood.of("", IDENTITY, component), replace(series.clock, dates=None)
    return decomposed(clock, [(likelihood, ())], Calendar.of(series.clock, None), 2 * len(component))


class Explanation:
    def __init__(self, whole: Series) -> None:
        self.series = series = with_values(whole)
        self.factors, self.rates, calendar = factors_of(series), series.rates, Calendar.of(series.clock, series.period)
        self.rows, self.width = series.values.shape
        self.seen = series.clock.rows.sort().values  # in the user's order
        # A channel is charged for twice, since a level that wanders a little has many near misses.
        places = self.rows * len({factor.column for factor in self.factors}) ** 2
        self.found = [decomposed(factor.clock, factor.rivals, calendar, places) for factor in self.factors]
        self.changes = merged(series, self.factors, self.found)
        self.positions = self.seen.new_tensor([change.sharpest.row for change in self.changes])
        self.ends = self.seen.new_tensor([change.end for change in self.changes])

    def segmentation(self) -> Segmentation:
        series, whole, is_falling = self.series, self.series.whole, self.series.whole.clock.is_falling
        changes, conditionals = self.changes[::-1] if is_falling else self.changes, []
        for which, change in enumerate(changes):
            rows = change.sharpest.first_row + torch.arange(len(change.sharpest.chances), device=self.seen.device)
            conditionals.append((rows.new_tensor([which]), self._turned(rows)[None], change.sharpest.chances[None]))
        if whole.exposure is not None:
            names = whole.names and [f"{name} / {whole.exposure_name}" for name in whole.names]
            whole = replace(whole, values=whole.rates, names=names)
        return Segmentation(
            whole.history(),
            self.seen,
            self._turned(self.positions).sort().values,
            conditionals,
            score=self.rates.new_tensor(sum(found.log_posterior for found in self.found)),
            log_bayes_factors=self.rates.new_tensor([change.surest.log_odds for change in changes]),
            best_candidate=self._best_candidate(),
            adjusted=series.in_all_rows(self._adjusted()),
            fitted=series.in_all_rows(self.parts["trend"]),
            models=self._models(),
            periods=[period * series.clock.step for period in self.periods],
            kinds=[change.chief.kind for change in changes],
            ends=(series.clock.rows[self.ends].flip(0) if is_falling else series.clock.rows[self.ends]).tolist(),
            pulses=self._pulses(),
            parts={name: series.in_all_rows(part) for name, part in self.parts.items()},
            **named_sizes(self._sizes().flip(1) if is_falling else self._sizes()),
            **self._effects(),
        )

    @cached_property
    def periods(self) -> list[float]:
        every = sorted({term.basis.period for explained in self.found for term in explained.terms} - {0})
        multiples = range(2, SEPARATE_FROM)
        return [one for one in every if all(abs(other / one - k) > 0.01 for other in every for k in multiples)]

    @cached_property
    def parts(self) -> dict[str, Tensor]:
        """What each adds to the mean of those before it, and then the pulses and the noise: (n, d) each."""
        names = sorted(
            {name for by_name in self._predictors for name in by_name}, key=lambda name: (name[0] != "season", name)
        )
        predictors = [explained.trend[self._positions_of_factor(at)] for at, explained in enumerate(self.found)]
        parts = {"trend": (mean := self._mean(predictors))}
        for name in names:
            predictors = [
                summed + added.get(name, 0) for summed, added in zip(predictors, self._predictors, strict=True)
            ]
            label = f"season {name[1] * self.series.clock.step:.5g}" if name[1] else name[0]
            parts[label], mean = (grown := self._mean(predictors)) - mean, grown
        in_pulse = torch.zeros_like(mean, dtype=torch.bool)
        for column, start, stop in self._pulse_rows:
            in_pulse[start:stop, column] = True
        left = self.rates - mean
        return parts | {"pulses": left.where(in_pulse, 0.0).nan_to_num(0), "noise": left.where(~in_pulse, 0.0)}

    @cached_property
    def _predictors(self) -> list[dict[tuple[str, float], Tensor]]:
        """What each kind of term, and each period, adds to each factor's predictor in all the rows."""
        each = []
        for found in self.found:
            sums = defaultdict[tuple[str, float], Any](float)
            for basis, weights, _ in found.terms:
                sums[basis.part, basis.period] += basis.times(weights, self.series.clock)
            each.append(dict(sums))
        return each

    def _positions_of_factor(self, factor: int) -> Tensor:
        """For each row, the factor's own at or after it: (n,)."""
        rows = self.factors[factor].rows
        return torch.searchsorted(rows, torch.arange(self.rows, device=rows.device)).clamp_max(len(rows) - 1)

    def _mean(self, predictors: list[Tensor]) -> Tensor:
        """Each channel's mean (n, d), from a predictor (n,) for each factor."""
        means = self._plain[0].clone() if self._left_out else torch.empty_like(self.rates)
        means[:, [factor.column for factor in self.factors]] = 1
        for factor, found, linear in zip(self.factors, self.found, predictors, strict=True):
            means[:, factor.column] *= found.likelihood.link.mean(linear) * factor.multiple
        return means

    def _adjusted(self) -> Tensor:
        trend, adjusted, models = self.parts["trend"], self.rates.clone(), self._models()
        terms = sum(part for name, part in self.parts.items() if name not in ("trend", "pulses", "noise"))
        for column, found in {
            factor.column: found for factor, found in zip(self.factors, self.found, strict=True)
        }.items():
            if isinstance(terms, Tensor) and found.likelihood.name != "Bernoulli":
                rates_given, added = self.rates[:, column], terms[:, column]
                is_added = found.likelihood.link is IDENTITY and models[column] != "zero-heavy"
                adjusted[:, column] = rates_given - added if is_added else rates_given / (1 + added / trend[:, column])
        return adjusted

    @cached_property
    def _left_out(self) -> list[int]:
        return sorted(set(range(self.width)) - {factor.column for factor in self.factors})

    @cached_property
    def _plain(self) -> tuple[Tensor, Sides]:
        """From each segment's mean, for the channels that have no model."""
        return SegmentValues(self.rates).fitted(self.series.clock.ticks, with_ends(self.positions, self.rows))

    def _sizes(self) -> Tensor:
        """Each change's size and its per cent, each with the ends of its interval: (2, changes, d, 3)."""
        table, is_signed = self.rates.new_empty(2, len(self.changes), self.width, 3), (self.rates < 0).any(0)
        table, sides = self._plain[1].sizes_and_percents(is_signed) if self._left_out else table, defaultdict(list)
        for at, (factor, found) in enumerate(zip(self.factors, self.found, strict=True)):
            positions = torch.searchsorted(factor.rows, self.positions).tolist()
            for which, change in enumerate(self.changes):
                steps = (each.position for each in change.members if each.factor == at and each.kind == "level")
                positions[which] = next(steps, positions[which])
            starts = self.positions.new_tensor(positions)
            covariates = self._predictors[at].get((Covariates.part, 0), torch.zeros_like(self.rates[:, 0]))
            plain = found.sides(
                starts,
                starts.where(self.ends == self.positions, torch.searchsorted(factor.rows, self.ends)),
                covariates[factor.rows],
            )
            sides[factor.column].append(Sides(*(each * factor.multiple for each in plain)))
        for column, of_factors in sides.items():
            table[:, :, column] = reduce(Sides.times, of_factors).sizes_and_percents(is_signed[column])
        return table

    def _models(self) -> list[str]:
        pairs = zip(self.factors, self.found, strict=True)
        names = {factor.column: factor.name.format(found.likelihood.name) for factor, found in pairs}
        return [names.get(column, "left out") for column in range(self.width)]

    def _best_candidate(self) -> Candidate | None:
        pairs = zip(self.factors, self.found, strict=True)
        each = [(found.candidate[1], factor.rows[found.candidate[0]]) for factor, found in pairs]
        if self.changes or not each:
            return None
        log_odds, row = max(each, key=lambda candidate: candidate[0])
        return Candidate(int(self.seen[self._turned(row)]), log_odds)

    def _turned(self, positions: Tensor) -> Tensor:
        """Positions between rows, counted in the user's order instead of from the oldest."""
        return self.rows - positions if self.series.whole.clock.is_falling else positions

    @cached_property
    def _pulse_rows(self) -> list[tuple[int, int, int]]:
        """The channel, start and stop of each."""
        pulses = []
        for factor, found in zip(self.factors, self.found, strict=True):
            ends = factor.rows[factor.rows.new_tensor([(start, stop - 1) for start, stop in found.pulses])].tolist()
            pulses += [(factor.column, first, last + 1) for first, last in ends]
        return pulses

    def _pulses(self) -> list[dict[str, Any]]:
        pulses, left = [], self.parts["pulses"]
        for column, start, stop in self._pulse_rows:
            is_known = ~self.rates[start:stop, column].isnan()
            size, rate = (float(each[start:stop, column][is_known].mean()) for each in (left, self.rates))
            ends = self._turned(self.positions.new_tensor([start, stop])).sort().values - self.positions.new_tensor(
                [0, 1]
            )
            first, last = self.seen[ends].tolist()
            percent = self._percent(column, size, rate - size)
            pulses.append({"start": first, "stop": last + 1, "channel": column, "size": size, "percent": percent})
        return sorted(pulses, key=lambda pulse: (pulse["start"], pulse["channel"]))

    def _effects(self) -> dict[str, Any]:
        """Each covariate's coefficient, and at the median level the effect of each holiday that has a clear one."""
        coefficients, holidays = list[dict[str, Any]](), list[dict[str, Any]]()
        for factor, found in zip(self.factors, self.found, strict=True):
            link, level = found.likelihood.link, found.trend.median()
            usual = float(self.parts["trend"][:, factor.column].median())
            for basis, _, effects in found.terms:
                for name, (effect, error) in effects.items():
                    named, ends = (
                        {"name": name, "channel": factor.column},
                        [effect + error * each for each in QUANTILES],
                    )
                    if basis.part == Covariates.part:
                        coefficients.append(named | {"link": link.name, "coefficient": effect, "interval": ends[1:]})
                    elif ends[1] > 0 or ends[2] < 0:
                        means = link.mean(level + level.new_tensor(ends))
                        sizes = (means - level if link is IDENTITY else usual * (means / link.mean(level) - 1)).tolist()
                        percent = self._percent(factor.column, sizes[0], usual)
                        holidays.append(named | {"size": sizes[0], "interval": sizes[1:], "percent": percent})
        return {"coefficients": coefficients, "holidays": sorted(holidays, key=lambda each: -abs(each["size"]))}

    def _percent(self, column: int, size: float, usual: float) -> float | None:
        return 100 * size / usual if usual > 0 and self._is_never_negative[column] and math.isfinite(size) else None

    @cached_property
    def _is_never_negative(self) -> list[bool]:
        return (~(self.rates < 0).any(0)).tolist()
