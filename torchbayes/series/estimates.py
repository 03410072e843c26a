"""The size, the odds and the place of each step, from the one posterior."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.series.events import Step
from torchbayes.series.fit import Fit
from torchbayes.series.moves import leeway
from torchbayes.series.removal import Removal
from torchbayes.series.revisions import step_in_place_of


class StepEstimate(NamedTuple):
    row: int
    log_odds: float  # of a step between its neighbours, against none
    size: float  # in the units of the series, or of its logs
    standard_error: float  # which allows for the doubt about its row, the noise and every other term
    first_row: int  # of the `chances`
    chances: Tensor  # of each row between its neighbours


def step_estimates(fit: Fit) -> list[StepEstimate]:
    if not (steps := fit.of_kind(Step)):
        return []
    removal, posterior, estimates = Removal.of(fit, steps), fit.posterior, []
    for at, step in enumerate(steps):
        first, score, joint = step_in_place_of(fit, removal, steps, at)[:3]
        gains, chances = joint.logsumexp(0), joint.flatten().softmax(0).view_as(joint)
        information = score.information.where(chances > 0, 1.0)
        sizes = score.gradient / information
        variances = (score.squares - sizes * score.gradient).clamp_min(posterior.floor) / (posterior.degrees - 3)
        size = (chances * sizes).sum()
        error = (chances * (variances / information + (sizes - size).square())).sum().sqrt()
        prior = Step(step.row, 0, leeway=leeway(gains, gains.max())).log_prior(fit.rows, len(steps) - 1)
        odds = float(gains.max() + removal.log_bayes_factors[at]) + prior
        size, error = (fit.scale.unit * torch.stack([size, error])).tolist()
        estimates.append(StepEstimate(step.row, odds, size, error, first, chances.sum(0)))
    return estimates
