"""An old pickle's answer. A Segmentation held its scoring, and a Forecast or an Effect kept no series and no level."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint import Gaussian, Segmentation
from torchbayes.changepoint.models.base import scoring_of
from torchbayes.changepoint.models.gaussian_bic import misfit
from torchbayes.changepoint.scoring import MomentScoring, Scoring, aligned, total
from torchbayes.changepoint.series import Observed, Series
from torchbayes.core.pickling import State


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
    if "_cost" in state:  # format 1
        old, cost = state.pop("_observed"), state.pop("_cost")
        observed = Observed(Series(old.series), old.values, old.rows)
        found = Segmentation(observed, _scoring(cost, observed), state["_min_size"], state["_positions"])
        state = vars(found) | state
    found = Segmentation.__new__(Segmentation)
    vars(found).update(state)
    return found.__getstate__()


def _scoring(cost: Any, observed: Observed) -> Scoring:
    if type(cost).__name__ == "TrendCost":
        return _LevelOrLine(cost)
    gaussian = getattr(cost, "gaussian", cost)
    model = Gaussian(type(gaussian).__name__.removesuffix("Cost").lower())
    return scoring_of(model, observed, "bic" if gaussian is cost else "evidence", gaussian.penalty)


class _LevelOrLine(MomentScoring):
    """The BIC by which format 1's `find_changepoints` scored. Time is channel 0."""

    def __init__(self, cost: Any) -> None:
        self.cost, self.values, self.baseline = cost, cost.values, cost.baseline
        self.penalty, self.term_count = cost.price, cost.term_count

    def values_of(self, observed: Observed) -> Tensor:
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
