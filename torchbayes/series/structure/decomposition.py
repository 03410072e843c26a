"""What a fit says of a series, on the scale of its link."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.sizes import Sides
from torchbayes.kernels.noise import solve_banded
from torchbayes.series.structure.estimates import Change, best_candidate, estimates
from torchbayes.series.structure.events import Event, Pulse
from torchbayes.series.structure.fit import MOST_WORK, Fit
from torchbayes.series.structure.likelihoods import IDENTITY, Likelihood
from torchbayes.series.structure.terms import Basis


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

    def sides(self, positions: Tensor, covariates: Tensor) -> Sides:
        """Of changes at these positions (k,), where the covariates add (n,). NaN at the ends of the rows."""
        rows, link = len(self.trend), self.likelihood.link
        at, bounds = positions.clamp(1, rows - 1), pad(pad(positions, (1, 0)), (0, 1), value=rows).cummax(0).values
        totals = pad(torch.stack([self.precisions, covariates]).cumsum(1), (1, 0))[:, bounds].diff()
        (jump, error), known = self.jumps[:, at], totals[0].clamp_min(self.precisions.min())
        before = self.trend[at - 1] + totals[1, 1:] / bounds.diff()[1:].clamp_min(1)
        means = link.mean(torch.stack([before, before + jump])).where(at == positions, math.nan)
        # The jump's variance falls to each side as far as less is known of it.
        shares = torch.stack([known[1:], known[:-1]]) / (known[1:] + known[:-1])
        errors = link.slope(means) * error * shares.sqrt()
        # A rate that has fallen to nothing may have any log, but is near 0 for all that.
        return Sides(means, errors if link is IDENTITY else errors.minimum(means.amax(0) * shares.sqrt() * 2))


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
