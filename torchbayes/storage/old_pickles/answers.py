"""An old pickle's answer. A Segmentation held its scoring, and a Forecast or an Effect kept no series and no level."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint import Gaussian, SegmentModel
from torchbayes.changepoint.models.base import scoring_of
from torchbayes.changepoint.models.counts import binomial_log_likelihood
from torchbayes.changepoint.models.gaussian import misfit
from torchbayes.changepoint.scoring import MomentScoring, Scoring, aligned, total
from torchbayes.changepoint.search.hypotheses import with_ends
from torchbayes.changepoint.segmentation import Candidate, ScoredSegmentation, named_sizes
from torchbayes.changepoint.sizes import CLEARLY, QUANTILES, SegmentValues
from torchbayes.core.clock import Clock
from torchbayes.core.pickling import State
from torchbayes.core.series import Series


class WithGaps(Scoring):
    """A scoring of some rows, laid out over all of them. The last value, and the last sum, count the rows present."""

    inner: Scoring

    def anchor(self, values: Tensor) -> Tensor:
        return torch.cat([self.inner.anchor(values[:-1]), torch.zeros_like(values[-1:])])

    def terms(self, deviations: Tensor) -> Tensor:
        return torch.cat([self.inner.terms(deviations[:-1] * deviations[-1]), deviations[-1:]])

    def moved(self, count: Tensor, sums: Tensor, by: Tensor) -> Tensor:
        return torch.cat([self.inner.moved(sums[-1], sums[:-1], by[:-1]), sums[-1:]])

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return self.inner.score(sums[-1].clamp_min(1), sums[:-1], anchor[:-1]).where(sums[-1] > 0, 0.0)

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return self.inner.bound(sums[-1].clamp_min(1), sums[:-1], anchor[:-1]).where(sums[-1] > 0, 0.0)


class Joint(Scoring):
    """The sum of several scorings."""

    parts: Sequence[Scoring]

    def anchor(self, values: Tensor) -> Tensor:
        return torch.cat([part.anchor(piece) for part, piece in zip(self.parts, self._split(values), strict=True)])

    def terms(self, deviations: Tensor) -> Tensor:
        return torch.cat([part.terms(piece) for part, piece in zip(self.parts, self._split(deviations), strict=True)])

    def moved(self, count: Tensor, sums: Tensor, by: Tensor) -> Tensor:
        return torch.cat([part.moved(count, *pieces) for part, *pieces in self._each(sums, by)])

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return torch.stack([part.score(count, *pieces) for part, *pieces in self._each(sums, anchor)]).sum(0)

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return torch.stack([part.bound(count, *pieces) for part, *pieces in self._each(sums, anchor)]).sum(0)

    def _split(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split([len(part.values) for part in self.parts])

    def _each(self, sums: Tensor, values: Tensor) -> Iterator[tuple[Scoring, Tensor, Tensor]]:
        return zip(self.parts, sums.split([part.term_count for part in self.parts]), self._split(values), strict=True)


class TwoOutcomes(SegmentModel):
    """Successes and failures, each of which counts for a `fraction`."""

    fraction: Tensor

    def parameters(self, channels: int) -> int:
        return 1

    def statistics(self, x: Tensor) -> Tensor:
        return x

    def log_likelihood(self, count: Tensor, sums: Tensor) -> Tensor:
        return self.fraction * binomial_log_likelihood(sums[0], sums[1])


def upgraded(kind: type, state: State) -> State:
    return {"Segmentation": _segmentation, "Forecast": _forecast, "Effect": _effect}[kind.__name__](state)


def _forecast(state: State) -> State:
    no_rows = state["mean"].reshape(len(state["time"]), -1)[:0]
    return state | {"level": None, "conditions": None, "history": Series(no_rows).history()}


def _effect(state: State) -> State:
    start = max((placebo["stop"] for placebo in state["placebos"]), default=0)  # the last one ends there
    actual = pad(state["effects"] + state["counterfactual"], (start, 0), value=math.nan)
    labels = [*(f"row {row}" for row in range(start)), *map(str, state["time"])]
    return state | {"level": None, "history": Series(actual[:, None], labels=labels).history()}


def _segmentation(state: State) -> State:
    seen, cost, positions = state["_observed"], state.get("_cost"), state["_positions"]  # only format 1 had a cost
    whole = Series(seen.series) if cost else Series(seen.series.values, seen.series.names)
    if not cost and (clock := seen.series.times):  # which kept no times, but only their distances
        whole = replace(whole, times=Clock(clock.ticks, whole.clock.rows, clock.step, times=clock.ticks * clock.step))
    series = whole if seen.rows is None else whole.take(seen.rows)
    scoring = _scoring(cost, replace(series, values=seen.values)) if cost else state["_scoring"]
    found = ScoredSegmentation(
        series, scoring, state["_min_size"], positions.tolist(), SegmentValues(series.values), ""
    )
    known = (
        _findings(found, series, with_ends(positions, len(series)), state["_findings"]) if not cost else {"models": []}
    )
    vars(found).update(known | {name: value for name, value in state.items() if not name.startswith("_")})
    return found.__reduce__()[2] | {"history": Series(whole.values, whole.names).history()}


def _findings(found: ScoredSegmentation, series: Series, bounds: Tensor, findings: Any) -> State:
    """Format 2's `find_changepoints` knew more than its scoring, and took sizes in logs for some channels."""
    levels = findings.levels
    fitted, sides = SegmentValues(levels.values, levels.sloped, levels.weights).fitted(series.clock.ticks, bounds)
    (before, after), (doubt, _), units = *sides, 1 if levels.units is None else levels.units
    steps = torch.stack([after - before, sides.errors[0].hypot(sides.errors[1])])
    step, error = steps if levels.steps is None else steps.where(levels.steps.isnan(), levels.steps)
    quantiles, share = step.new_tensor(QUANTILES)[:, None, None], step / before
    spanned, variance = step + error * quantiles, error**2 + (doubt**2).minimum(error**2 / 2) * share * (share + 2)
    is_clear = (before > CLEARLY * doubt) & ~(levels.values < 0).any(0)
    shares = (share + variance.sqrt() / before * quantiles).where(is_clear, math.nan)
    sizes = (before.exp() * spanned.expm1()).where(levels.logged, spanned) * units
    answers: State = named_sizes(
        torch.stack([sizes, 100 * spanned.expm1().where(levels.logged, shares)]).movedim(1, -1)
    )
    answers["fitted"] = series.in_all_rows(fitted.exp().where(levels.logged, fitted) * units)
    if findings.adjusted is not None:
        answers["adjusted"] = series.in_all_rows(findings.adjusted)
    if findings.log_bayes_factors is not None:
        answers["log_bayes_factors"] = findings.log_bayes_factors
    if (reach := findings.reach) is not None:
        starts, stops = bounds[:-2].maximum(bounds[1:-1] - reach), bounds[2:].minimum(bounds[1:-1] + reach)
        answers["_conditionals"] = found.placed_between(starts, stops)
    if findings.best_rejected and found.best_candidate:
        answers["best_candidate"] = Candidate(
            int(series.clock.rows[findings.best_rejected[0]]), findings.best_rejected[1]
        )
    return answers


def _scoring(cost: Any, series: Series) -> Scoring:
    if type(cost).__name__ == "TrendCost":
        return _LevelOrLine(cost)
    gaussian = getattr(cost, "gaussian", cost)
    model = Gaussian(type(gaussian).__name__.removesuffix("Cost").lower())
    return scoring_of(model, series, "bic" if gaussian is cost else "evidence", gaussian.penalty)


class _LevelOrLine(MomentScoring):
    """The BIC by which format 1's `find_changepoints` scored. Time is channel 0."""

    def __init__(self, cost: Any) -> None:
        self.cost, self.values, self.baseline = cost, cost.values, cost.baseline
        self.penalty, self.term_count = cost.price, cost.term_count

    def values_of(self, series: Series) -> Tensor:
        return self.values

    def products(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.cat([left * right, left[1:] * right[:1]])

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        width = len(self.values)
        mean, square, cross = (sums / count).split([width, width, width - 1])
        variance = square - mean.square()
        explained = (cross - mean[1:] * mean[:1]).square() / variance[:1].clamp_min(0.1)
        floors, weight = aligned(self.cost.floors, mean), count * aligned(self.cost.worth / -2, mean)
        level = misfit(variance[1:], floors) * weight
        line = misfit((variance[1:] - explained).clamp_min(0), floors) * weight - math.log(self.rows) / 2
        return total(level.maximum(line))
