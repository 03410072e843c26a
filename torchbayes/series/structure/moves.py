"""A move adds, drops or replaces events. Its gain is foreseen from the present posterior, and then put to the test."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.series.structure.events import Event, Pulse, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.posterior import Posterior, Score

SHORTEST = 3  # rows between two steps, or a step and an end


class Move(NamedTuple):
    gain: float  # in log posterior
    gone: tuple[Event, ...] = ()
    new: tuple[Event, ...] = ()


def adding(fit: Fit, log_bayes_factor: float, event: Event) -> Move:
    return Move(log_bayes_factor + event.log_prior(fit.places, len(fit.of_kind(type(event)))), (), (event,))


def moved(fit: Fit, batch: Sequence[Move]) -> Fit:
    return fit.changed([each for move in batch for each in move.gone], [each for move in batch for each in move.new])


def weighed(posterior: Posterior, score: Score, log_chances: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each column's log Bayes factor over all mixes, and its best prior variance under the likeliest: (k,) each."""
    factors, variances = posterior.log_bayes_factors(score)
    joint = factors + (posterior.log_chances if log_chances is None else log_chances)
    return joint.logsumexp(0), variances.where(joint == joint.amax(0), 0.0).amax(0)  # argmax is slow along this axis


def log_positions(gains: Tensor, best: Tensor) -> float:
    """The log of how many positions are as good as the best, from the gains (k,) around it."""
    return float((gains.clamp_max(best) - best).logsumexp(0))


def free_rows(fit: Fit, but: Event | None = None) -> Tensor:
    """Where one more step may lie: (n + 1,) bool."""
    rows = torch.tensor([0, fit.rows, *(each.row for each in fit.of_kind(Step) if each is not but)], device=fit.device)
    near = (rows[:, None] + torch.arange(1 - SHORTEST, SHORTEST, device=fit.device)).clamp(0, fit.rows)
    return torch.ones(fit.rows + 1, dtype=torch.bool, device=fit.device).index_fill_(0, near.flatten(), False)


def pulses_before(fit: Fit, but: Event | None = None) -> Tensor:
    """How many rows before each are within pulses of several rows: (n + 1,)."""
    within = torch.zeros(fit.rows + 1, dtype=torch.int64, device=fit.device)
    for pulse in fit.of_kind(Pulse):
        if pulse.length > 1 and pulse is not but:
            within[pulse.row + 1 : pulse.stop + 1] = 1
    return within.cumsum(0)
