"""What a fit says of a series, on the scale of its link."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.kernels.noise import solve_banded
from torchbayes.series.estimates import Change, best_candidate, estimates
from torchbayes.series.events import Event, Pulse
from torchbayes.series.fit import MOST_WORK, Fit
from torchbayes.series.likelihoods import Likelihood
from torchbayes.series.terms import Basis


class FittedTerm(NamedTuple):
    basis: Basis
    weights: Tensor  # (k,)
    effects: dict[str, tuple[float, float]]  # each with its standard error


@dataclass(frozen=True)
class Decomposition:
    likelihood: Likelihood
    terms: list[FittedTerm]
    trend: Tensor  # (n,) the line, the bends, the steps and the noise that lasts
    jumps: Tensor  # (2, n) as in Estimates
    precisions: Tensor  # (n,) of the rows, up to a factor
    changes: list[Change]
    pulses: list[tuple[int, int]]  # start and stop
    candidate: tuple[int, float] | None  # if there is no change, the row that came nearest and its log odds
    log_posterior: float

    @classmethod
    def of(cls, fit: Fit) -> "Decomposition":
        exact = replace(fit, most_work=20 * MOST_WORK) if fit.posterior is not fit.joint else fit
        likelihood, (changes, jumps) = fit.likelihood, estimates(fit, exact)
        return cls(
            likelihood,
            fitted_terms(exact),
            _trend(exact) * likelihood.unit + likelihood.centre,
            jumps * likelihood.unit,
            1 / (likelihood.relative * fit.sparse[0].scales),
            changes,
            _stretches(fit.passing),
            None if changes else best_candidate(fit),
            fit.log_posterior,
        )


def fitted_terms(fit: Fit) -> list[FittedTerm]:
    if not fit.terms:
        return []
    joint, unit, terms = fit.joint, fit.likelihood.unit, []
    covariance = joint.covariance()
    for term, columns in zip(fit.terms, fit.by_term(torch.arange(len(covariance), device=fit.device)), strict=True):
        effects = {}
        for name, shares in term.basis.effects().items():
            own, factors = columns[list(shares)], covariance.new_tensor(list(shares.values()))
            variance = factors @ covariance[own][:, own] @ factors
            effects[name] = unit * float(joint.weights[own] @ factors), unit * float(variance.sqrt())
        terms.append(FittedTerm(term.basis, joint.weights[columns] * unit, effects))
    return terms


def _trend(fit: Fit) -> Tensor:
    """The working values less all that passes, under the likeliest mix: (n,)."""
    joint, (shocks, events) = fit.joint, fit.sparse
    rho, white, autoregressive = joint.mixes.table[joint.likeliest, :3]
    gradients = joint.spike_gradients[joint.likeliest]
    passing = (white * shocks.scales * shocks.relative + shocks.white) * gradients
    # The mean of the AR(1) noise is its covariance times the gradients: a filter backwards, and one forwards.
    recursion = torch.stack([torch.ones_like(gradients), -rho.expand_as(gradients)], dim=1)
    innovations = solve_banded(recursion, gradients[None], "T") * (autoregressive * shocks.scales)
    innovations[:, 0] /= 1 - rho**2
    passing += solve_banded(recursion, innovations)[0]
    weights = joint.standardised[joint.likeliest, :, 0] * joint.deviations
    for event, weight in zip(events, weights, strict=False):
        passing += weight * event.column(fit.ticks) * (event.kind == Pulse.kind)
    for term, own in zip(fit.terms, fit.by_term(weights), strict=True):
        passing += own @ term.columns
    return fit.likelihood.values - fit.offset / fit.likelihood.unit - passing


def _stretches(pulses: list[Event]) -> list[tuple[int, int]]:
    """The start and stop of each pulse, with those that touch joined."""
    joined = list[tuple[int, int]]()
    for pulse in pulses:
        if joined and pulse.row <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], pulse.stop)
        else:
            joined.append((pulse.row, pulse.stop))
    return joined
