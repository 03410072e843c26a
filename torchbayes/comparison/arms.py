"""The outcome on its own scale, by arm or by level: an experiment's effects, and survival curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.comparison.expansion import Expansion
from torchbayes.comparison.question import Question
from torchbayes.comparison.rows import ComparedRows
from torchbayes.core.bounds import TINY

Curve = tuple[list[float], list[float]]  # times, and the share that is free of the event from each on


class Arm(NamedTuple):
    """What all rows would average in this arm, against what they would in the control."""

    mean: float
    control_mean: float
    difference: float
    difference_interval: tuple[float, float]
    percent: float | None  # unless the control's mean may be 0 or less
    percent_interval: tuple[float, float] | None
    probability_better: float  # that it is higher or, of a time to an event, that the event comes later


def arm_effects(expansion: Expansion, columns: Tensor, slopes: Tensor, chances: Tensor) -> list[Arm]:
    """By standardisation: each row is put into the arm and into the control, with its other columns as they are.

    For the arms' `columns` (a,), from each one's coefficient with its interval (a, 3) and its chance of being above 0.
    """
    rows, members = expansion.rows, (expansion.fitter.columns[columns + 1] > 0).double()  # (a, n)
    untreated = expansion.predictor - expansion.coefficients()[columns] @ members
    weights = rows.frequencies / rows.count

    informations = weights * expansion.weights
    of_arms = members @ informations
    shares = of_arms / (of_arms + informations.sum() - of_arms.sum())  # of what each and the control have

    def mean_at(shift: float) -> float:
        return float(expansion.point.mean(untreated + shift) @ weights)

    def effect(ends: list[float], chance: float, share: float) -> Arm:
        # The pair's mean, weighted by information, is independent of its difference, and has this margin of error.
        margin = (ends[2] - ends[1]) / 2 * math.sqrt(share * (1 - share))
        shifts = [(offset - share * (slope - ends[0]), slope) for slope in ends for offset in (0, -margin, margin)]
        means = weights.new_tensor([(mean_at(shift), mean_at(shift + slope)) for shift, slope in shifts])
        control, treated = means.T.reshape(2, 3, 3)
        differences, percent, ends_of_percent = treated - control, None, None
        if control.min() > 0:
            percent, ends_of_percent = _with_interval(100 * (treated / control - 1))
        if means.min() > 0:  # far from the estimate, the shifts alone would let the pair's mean drift
            of_control, of_treated = means[2] - means[1] + TINY
            pair = (1 - share) * of_treated * control + share * of_control * treated
            differences *= pair[0] / pair
        better = chance if rows.events is None else 1 - chance
        difference, interval = _with_interval(differences)
        return Arm(float(means[0, 1]), float(means[0, 0]), difference, interval, percent, ends_of_percent, better)

    return list(map(effect, slopes.tolist(), chances.tolist(), shares.tolist()))


def _with_interval(values: Tensor) -> tuple[float, tuple[float, float]]:
    """Rows are at the slope's estimate and its two ends; columns, likewise, at the mean's. The errors add in square."""
    estimate, of_mean = values[0, 0], (values[1:, 1] - values[1:, 2]) / 2
    below, above = (values[1:, 0] - estimate).hypot(of_mean)
    return float(estimate), (float(estimate - below), float(estimate + above))


def strata_of(question: Question, term: int) -> dict[str, Tensor]:
    """The rows (n,) bool of each level of a category, or of each half of a number. Those with a gap are in none."""
    design, name = question.design, question.names[term]
    columns = (design.owners == term).nonzero()[:, 0]
    values = design(slice(None))[:, columns].T
    strata = {"all rows": torch.ones_like(question.rows.y).bool()}
    if values.shape[1] != len(question.rows.y):  # the groups have become the rows
        return strata
    if name in design.first_levels:
        strata = {f"{name}={design.first_levels[name]}": values.sum(0) == 0}
        strata |= {design.names[at]: members == 1 for at, members in zip(columns.tolist(), values, strict=True)}
    elif len(columns) == 1:
        known = values[values.isfinite()]
        middle = known.median().minimum(known[known < known.max()].max())
        strata = {_span(name, values[0, half]): half for half in (values[0] <= middle, values[0] > middle)}
    return strata


def _span(name: str, values: Tensor) -> str:
    low, high = map(float, values.aminmax())
    return f"{name}={low:g}" if low == high else f"{name} {low:.4g} to {high:.4g}"


def survival_curves(rows: ComparedRows, times: Sequence[Any], strata: Mapping[str, Tensor]) -> dict[str, Curve]:
    """Kaplan and Meier's, for each of some sets of rows (n,) bool."""
    assert rows.events is not None
    of_events = rows.frequencies * rows.events

    def curve(members: Tensor) -> Curve:
        seen, positions = rows.y[members].long().unique(return_inverse=True)
        leaving, events = (positions.bincount(each[members]) for each in (rows.frequencies, of_events))
        free = (1 - events / leaving.flip(0).cumsum(0).flip(0)).cumprod(0)
        kept = torch.linspace(0, len(seen) - 1, 200, device=seen.device).round().long().unique()
        return [0.0, *(times[at] for at in seen[kept].tolist())], pad(free[kept], (1, 0), value=1.0).tolist()

    return {name: curve(members) for name, members in strata.items()}
