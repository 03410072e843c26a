"""How far off a pool's forecasts may be, from its own errors in the trials."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.bounds import TINY
from torchbayes.series.forecasting.batches import ORIGINS, Batch
from torchbayes.series.forecasting.paths import Distribution, knot_levels, mean_of_knots
from torchbayes.series.forecasting.pooling import Pool

FADING = 2.0  # the log of how much more the latest trial counts than the first
SIZE_POWER = 0.6  # errors grow as the forecast to this power
PRIOR_TRIALS = 15  # that a logistic shape of the errors is worth


def distribution(batch: Batch, pool: Pool) -> Distribution:
    """For each unit of exposure. The errors have one shape at every lead, and their size follows a power of it."""
    actual, trials, to_come = batch.actual, batch.trials, slice(batch.trials, batch.trials + batch.horizon)
    usual = batch.values[:, -int(batch.ages[0]) - 1 :].abs().nanmean(1, keepdim=True) + TINY
    zeros, weights = _zeros_apart(batch, pool, usual)
    amounts, is_signed = pool.forecasts / (1 - zeros), batch.bounds[:, :1] < 0
    exposure = (batch.exposure / batch.exposure[:, : batch.rows].nanmean(1, keepdim=True))[:, batch.queries[1]]
    units = ((amounts / usual + 0.1) ** SIZE_POWER).where(~is_signed, 1.0) / exposure.nan_to_num(1).clamp_min(
        1e-3
    ).sqrt()
    misses = (actual - amounts[:, :trials].view_as(actual)).where(weights > 0, 0.0)
    errors = misses / units[:, :trials].view_as(actual)
    growth = _growth(batch, errors, weights) * (zeros < 0.3)
    errors = _tamed(errors / (batch.leads + 1) ** growth[..., None], weights, batch.steps)

    # With few rows, a rough guess stands for the errors that have not been seen.
    size, seen = _mean(errors.abs(), weights), (weights[..., 0] > 0).sum(1, keepdim=True)
    guess = 2 * (-(~batch.values.isnan()).sum(1, keepdim=True) / 3).exp() + TINY
    leads = torch.arange(1, batch.horizon + 1, dtype=usual.dtype, device=usual.device)
    spreads = (seen * size + guess * 0.3 * usual) / (seen + guess) * leads**growth * units[:, to_come]
    sizes = spreads.hypot(DIS * pool.disagreement)
    levels = ((knot_levels(usual.device) - zeros) / (1 - zeros)).clamp_min(0)
    found = (_quantiles(errors, weights, levels) - _mean(errors, weights)) / (size + TINY)
    shape = (seen * found + PRIOR_TRIALS * levels.clamp_min(1e-4).logit() / 1.386) / (seen + PRIOR_TRIALS)
    knots = (amounts[:, to_come, None] + sizes[..., None] * shape[:, None]) * (levels > 0)[:, None]
    knots = knots.where(is_signed[..., None], knots.clamp_min(0))
    # Cutting at 0 would raise an erratic channel's mean.
    shrinking = (
        (pool.forecasts[:, to_come] / mean_of_knots(knots))
        .nan_to_num(1)
        .clamp_max(1)
        .where(pool.is_erratic[:, None], 1)
    )
    knots = knots * shrinking[..., None] + _surprise(misses, spreads[:, :1] * (1 + 9 * zeros))[:, None]

    first, later = errors[..., 0], (errors * (batch.leads + 1) ** growth[..., None])[..., 1:].mean(2).nan_to_num(0)
    lasting = ((first * later).sum(1) / (first.square().sum(1) + TINY)).clamp(1 / (batch.rows + 1), 1)[:, None]
    passing = (1 - lasting) * (spreads / leads**growth / (sizes + TINY)).square()
    together = (torch.stack([first, errors.sum(2)], 1) * weights[:, None, :, 0].sqrt()).flip(2)
    return Distribution(
        knots, passing, leads ** (2 * growth) - 1 + lasting, pad(together, (0, ORIGINS - len(batch.ages)))
    )


DIS = 0.85


def _zeros_apart(batch: Batch, pool: Pool, usual: Tensor) -> tuple[Tensor, Tensor]:
    """An erratic channel's chance of a 0 where something is expected (B, 1), and the other rows' weights (B, O, J)."""
    weights, is_zero = batch.trial_weights(FADING), (batch.actual == 0) & pool.is_erratic[:, None, None]
    expected = weights * (pool.forecasts[:, : batch.trials] / usual + 0.01).view_as(weights)
    zeros = (expected * is_zero).sum((1, 2)) / (expected.sum((1, 2)) + 0.5 * weights.amax((1, 2)) + TINY)
    return zeros[:, None], weights * ~is_zero


def _tamed(errors: Tensor, weights: Tensor, steps: Tensor) -> Tensor:
    """Cut to six times the size of most. If most are none, it is a typical step."""
    most = _quantiles(errors.abs(), weights, steps.new_full((len(steps), 1), 0.8))[:, 0]
    limit = (6 * most).where(most > 1e-3 * steps, steps)[:, None, None]
    return errors.clamp(-limit, limit)


def _surprise(misses: Tensor, spread: Tensor) -> Tensor:
    """If the two last rows were far out on one side, that may last. So that side's quantiles reach them: (B, KNOTS)."""
    latest = misses[:, -2:, 0]
    size, side = latest.abs().amin(1, keepdim=True), latest.sign().mean(1, keepdim=True).trunc()
    return (4 * (knot_levels(size.device) - 0.5) * side - 1).clamp(0, 1) * size * side * (size > 4 * spread)


def _growth(batch: Batch, errors: Tensor, weights: Tensor) -> Tensor:
    """The power of the lead with which errors (B, O, J) grow, from 0 to 1. A priori it is a walk's: (B, 1)."""
    logs, largest = (
        (batch.leads + 1).double().log(),
        8 * _quantiles(errors.abs(), weights, errors.new_full((len(errors), 1), 0.9)),
    )
    sizes = (errors.abs().minimum(largest[..., None]) * weights).sum(1) / (weights.sum(1) + TINY)
    shares = weights.sum(1) / (batch.leads + 1).sqrt()
    shares, prior = shares / (shares.sum(1, keepdim=True) + TINY), 3 / len(batch.ages)
    apart = logs - (shares * logs).sum(1, keepdim=True)
    covariance = (shares * apart * (sizes + 1e-9 * batch.steps[:, None] + TINY).log()).sum(1)
    return ((covariance + 0.5 * prior) / ((shares * apart.square()).sum(1) + prior)).clamp(0, 1)[:, None]


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """(B, O, J) -> (B, 1)."""
    return ((weights * values).sum((1, 2)) / (weights.sum((1, 2)) + TINY))[:, None]


def _quantiles(values: Tensor, weights: Tensor, levels: Tensor) -> Tensor:
    """Of weighted values (B, O, J), at levels (B, K): (B, K)."""
    ordered, order = values.flatten(1).sort(1)
    totals = weights.flatten(1).gather(1, order).cumsum(1)
    places = torch.searchsorted(totals, levels.clamp_min(1e-9) * totals[:, -1:])
    return ordered.gather(1, places.clamp_max(order.shape[1] - 1))
