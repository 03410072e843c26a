"""Draws of what one fit expects in rows that follow its own."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.clock import Clock
from torchbayes.series.events import Pulse, Step
from torchbayes.series.fit import Fit
from torchbayes.series.noise import Noise

MOST_MIXES = 8
TEMPERATURE = 2.0  # no mix is true, so their log evidence is divided by this


def drawn_paths(fit: Fit, whole: Clock, relative: Tensor, count: int, random: np.random.Generator) -> Tensor:
    """Draws of the working values in h rows, whose white noise has these `relative` variances (h,): (count, h).

    Each has its own mix of noise, scale, weights and shocks. They come in pairs that mirror one another.
    """
    horizon, screening = len(relative), fit.screening
    best = screening.log_chances[:, 0].topk(min(MOST_MIXES, len(screening.log_chances))).indices
    posterior = fit.under(screening.mixes.take(best))
    # The rows to come hold 0. Whitening is linear and causal, so the mean is what would whiten to 0 there.
    likelihood = replace(fit.likelihood, relative=torch.cat([fit.likelihood.relative, relative]))
    ahead = whole.take(slice(-horizon, None))
    longer = replace(fit, clock=whole.take(torch.cat([fit.clock.rows, ahead.rows])), likelihood=likelihood)
    shocks, events = longer.sparse
    columns = [event.column(longer.ticks)[None] for event in events]
    columns += [torch.cat([term.columns, term.basis.columns(ahead)], dim=1) for term in fit.terms]
    values = torch.cat([fit.likelihood.values, torch.zeros_like(relative)])
    noise = Noise(posterior.mixes, shocks)
    whitened = noise.whiten(torch.cat([values[None], *columns]))[..., -horizon:]
    paths, shares = [], shares_of(posterior.chances[:, 0] ** (1 / TEMPERATURE), count // 2)
    for mix, pairs in ((mix, pairs) for mix, pairs in enumerate(shares) if pairs):
        design = whitened[mix, 1:] * posterior.deviations[:, None]
        normals = relative.new_tensor(random.normal(size=(pairs, len(design) + horizon)))
        weights = torch.linalg.solve_triangular(posterior.factor[mix], normals[:, horizon:], upper=False, left=False)
        variances = posterior.squares[mix] / relative.new_tensor(random.chisquare(posterior.degrees, (pairs, 1)))
        mean = posterior.standardised[mix, :, 0] @ design - whitened[mix, 0]
        apart = variances.sqrt() * (weights @ design + normals[:, :horizon])
        paths.append(noise.coloured(mix, torch.cat([mean + apart, mean - apart])))
    return torch.cat(paths) + _events_to_come(fit, (count // 2 * 2, horizon), random)


def shares_of(chances: Tensor, count: int) -> list[int]:
    """So many draws, shared out: (k,) -> k whole numbers."""
    ends = (chances.cumsum(0) / chances.sum() * count).round().long()
    return ends.diff(prepend=ends.new_zeros(1)).tolist()


def _events_to_come(fit: Fit, shape: tuple[int, int], random: np.random.Generator) -> Tensor:
    """Steps and pulses as often as in the past, and as large, in either direction: `shape` is (S, h)."""
    steps, passing = [], torch.zeros_like(fit.ticks)
    for event, size in zip(fit.events, fit.sizes, strict=True):
        if event.kind == Step.kind:
            steps.append(size)
        elif event.kind == Pulse.kind:
            passing += size * event.column(fit.ticks)
    added = np.zeros(shape)
    for sizes, lasts in ((np.array(steps), True), (passing[passing != 0].cpu().numpy(), False)):
        if len(sizes):
            half = (shape[0] // 2, shape[1])
            drawn = random.choice(sizes, half) * (random.random(half) < len(sizes) / fit.rows)
            drawn = np.concatenate([drawn, -drawn])[random.permutation(shape[0])]
            added += drawn.cumsum(1) if lasts else drawn
    return fit.ticks.new_tensor(added)
