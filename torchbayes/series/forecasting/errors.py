"""The candidates' weights, and how far off their pool may be, both from how they did in the trials."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.bounds import TINY
from torchbayes.series.forecasting.batches import ORIGINS, Candidates, ChannelBatch
from torchbayes.series.forecasting.paths import KNOTS, Distribution, knot_levels, mean_of_knots

SHARPNESS = 15  # a weight goes as the loss to minus this power,
HALF_SHARP_AT = 30  # or to half of it, if the trials span so few rows
TRIAL_FADING = 0.5  # the log of how much more the latest trial counts than the first
LEAD_REACH = 1.3  # in logs, of the leads whose errors count for one

FADING = 2.0  # the log of how much more the latest trial counts than the first
SIZE_POWER = 0.6  # errors grow as the forecast to this power
PRIOR_TRIALS = 15  # that a logistic shape of the errors is worth


class Pool(NamedTuple):
    forecasts: Tensor  # (B, Q)
    disagreement: Tensor  # (B, H) the candidates' standard deviation
    cycles: Tensor  # (B, 2) among the smoothers, the weight of those that use each


def pooled(batch: ChannelBatch, every: list[Candidates]) -> Pool:
    for candidates in every:
        candidates.forecasts.clamp_(batch.bounds[:, :1, None], batch.bounds[:, 1:, None])
    weights = _weights(batch, every).split([each.forecasts.shape[2] for each in every], 2)
    pairs, leads = list(zip(every, weights, strict=True)), torch.arange(batch.horizon, device=batch.values.device)
    nearest = (leads[:, None] - batch.leads).abs().argmin(1)
    tried, to_come = [], []
    for candidates, share in pairs:
        trials, ahead = candidates.forecasts.tensor_split([batch.trials], 1)
        tried.append((trials.unflatten(1, (len(batch.ages), -1)) * share[:, None]).sum(3).flatten(1))
        ahead = ahead.unflatten(1, (-1, batch.horizon))
        squares = (ahead[:, :1] - batch.values[:, -1:, None, None]).square()  # about the last value, which keeps digits
        to_come.append(torch.einsum("bwhm,bhm->bwh", torch.cat([ahead, squares], 1), share[:, nearest]))
    means, squares = torch.stack(to_come).sum(0).tensor_split([-1], 1)
    using, of_all = torch.stack([share.mean(1) @ each.cycles.T for each, share in pairs]).sum(0).split([2, 1], 1)
    disagreement = (squares[:, 0] - (means[:, 0] - batch.values[:, -1:]).square()).clamp_min(0).sqrt()
    return Pool(torch.cat([torch.stack(tried).sum(0), means.flatten(1)], 1), disagreement, using / (of_all + TINY))


def _weights(batch: ChannelBatch, every: list[Candidates]) -> Tensor:
    """For each lead, by the errors at it and at those of about its size: (B, J, M)."""
    actual, weights, steps = batch.actual, batch.trial_weights(TRIAL_FADING), batch.steps[:, None, None]
    power, known = 1 + batch.is_erratic[:, None, None], actual.nan_to_num(0)[..., None]
    errors = [(each.forecasts[:, : batch.trials].view(*actual.shape, -1) - known).abs_() for each in every]
    # A row that all the plain smoothers missed by far says little of which is best, so it counts only as a large error.
    nearest = errors[0].amin(3)
    counts = weights * (6 * steps / nearest).nan_to_num(1).clamp_max(1) ** power
    for each in errors if batch.is_erratic.any() else []:
        each[batch.is_erratic] **= 2
    losses = torch.cat([each.mul_(counts[..., None]).sum(1) for each in errors], 2)
    # Each lead's are taken beside its best, or the far leads' would drown the near ones'.
    counted, logs = weights.sum(1)[..., None], (batch.leads + 1).double().log()
    losses = losses * counted / (losses.amin(2, keepdim=True) + 0.1 * counted * steps**power + TINY)
    losses = (-((logs[:, None] - logs) / LEAD_REACH).square() / 2).exp() @ losses.clamp_max(1e100) + TINY
    log_priors = torch.cat([each.log_priors.expand(len(actual), -1) for each in every], 1)
    return (log_priors[:, None] - SHARPNESS * batch.ages[0] / (batch.ages[0] + HALF_SHARP_AT) * losses.log()).softmax(2)


def distribution(batch: ChannelBatch, pool: Pool) -> Distribution:
    """For each unit of exposure. The errors have one shape at every lead, and their size follows a power of it."""
    actual, trials, to_come = batch.actual, batch.trials, slice(batch.trials, batch.trials + batch.horizon)
    usual = batch.values[:, -int(batch.ages[0]) - 1 :].abs().nanmean(1, keepdim=True).clamp_min(1e-6)
    zeros, weights = _zeros_apart(batch, pool, usual)
    amounts, is_signed = pool.forecasts / (1 - zeros), batch.bounds[:, :1] < 0
    exposure = (batch.exposure / batch.exposure[:, : batch.rows].nanmean(1, keepdim=True)).nan_to_num(1).clamp_min(1e-3)
    units = ((amounts / usual + 0.1) ** SIZE_POWER).where(~is_signed, 1.0) / exposure[:, batch.queries[1]].sqrt()
    misses = (actual - amounts[:, :trials].view_as(actual)).where(weights > 0, 0.0)
    relative = misses / units[:, :trials].view_as(actual)
    growth = _growth(batch, relative, weights) * (zeros < 0.3)
    errors = _tamed(relative / (batch.leads + 1) ** growth[..., None], weights, batch.steps)

    # With few rows, a rough guess stands for the errors that have not been seen.
    size, seen = _mean(errors.abs(), weights), (weights[..., 0] > 0).sum(1, keepdim=True)
    guess = 2 * (-(~batch.values.isnan()).double().sum(1, keepdim=True) / 3).exp() + TINY
    leads = torch.arange(1, batch.horizon + 1, dtype=usual.dtype, device=usual.device)
    noise = (seen * size + guess * 0.3 * usual) / (seen + guess) * units[:, to_come]
    sizes = (noise * leads**growth).hypot(0.85 * pool.disagreement)  # the errors hold some of that already

    levels = ((knot_levels(usual.device) - zeros) / (1 - zeros)).clamp_min(0)
    found = (_quantiles(errors, weights, levels) - _mean(errors, weights)) / (size + TINY)
    logistic = levels.clamp_min(1e-4).logit() / 1.386  # whose mean size is then 1
    shape = (seen * found + PRIOR_TRIALS * logistic) / (seen + PRIOR_TRIALS)
    knots = (amounts[:, to_come, None] + sizes[..., None] * shape[:, None]) * (levels > 0)[:, None]
    knots = knots.where(is_signed[..., None], _cut_at_zero(knots, pool.forecasts[:, to_come], batch.is_erratic))
    is_surprise = (relative[:, -2:, 0].abs().amin(1) > 4 * size[:, 0]) & (relative[:, -2:, 0].prod(1) > 0)
    reaching = _reaching_both(knots, misses[:, -2:, 0], batch.values[:, -1:], noise[:, :1])
    knots = reaching.where((is_surprise & ~batch.is_erratic & (seen[:, 0] > 2))[:, None, None], knots)

    first, later = errors[..., 0], (errors * (batch.leads + 1) ** growth[..., None])[..., 1:].mean(2).nan_to_num(0)
    lasting = ((first * later).sum(1) / (first.square().sum(1) + TINY)).clamp(1 / (batch.rows + 1), 1)[:, None]
    together = (torch.stack([first, errors.sum(2)], 1) * weights[:, None, :, 0].sqrt()).flip(2)
    passing, walk = (1 - lasting) * (noise / (sizes + TINY)).square(), leads ** (2 * growth) - 1 + lasting
    # A little growth by chance would add up over many rows, so no more lasts than the leads' errors had in common.
    scaled, counts = errors * weights.sqrt(), weights.sqrt()
    common = _pairs(scaled) / (_pairs(counts) * _mean(errors.square(), weights) + TINY)
    passing = passing.maximum(1 - common.clamp_min(0) * (1.6 + 4 * common) - 1 / seen.clamp_min(1))
    return Distribution(knots, passing, walk, pad(together, (0, ORIGINS - len(batch.ages))))


def _zeros_apart(batch: ChannelBatch, pool: Pool, usual: Tensor) -> tuple[Tensor, Tensor]:
    """An erratic channel's chance of a 0 where something is expected (B, 1), and the other rows' weights (B, O, J)."""
    weights, is_zero = batch.trial_weights(FADING), (batch.actual == 0) & batch.is_erratic[:, None, None]
    expected = weights * (pool.forecasts[:, : batch.trials] / usual + 0.01).view_as(weights)
    zeros = (expected * is_zero).sum((1, 2)) / (expected.sum((1, 2)) + 0.5 * weights.amax((1, 2)) + TINY)
    return zeros[:, None], weights * ~is_zero


def _tamed(errors: Tensor, weights: Tensor, steps: Tensor) -> Tensor:
    """Cut to six times the size of most. If most are none, it is a typical step."""
    most = _quantiles(errors.abs(), weights, steps.new_full((len(steps), 1), 0.8))[:, 0]
    limit = (6 * most).where(most > 1e-3 * steps, steps)[:, None, None]
    return errors.clamp(-limit, limit)


def _cut_at_zero(knots: Tensor, means: Tensor, is_erratic: Tensor) -> Tensor:
    """That raises the mean, so they are scaled back: wholly if it is the mean that was aimed at, and otherwise half."""
    shares = (means / mean_of_knots(knots := knots.clamp_min(0))).nan_to_num(1).clamp_max(1)
    return knots * shares.where(is_erratic[:, None], shares.sqrt().clamp_min(0.3))[..., None]


def _reaching_both(knots: Tensor, misses: Tensor, latest: Tensor, noise: Tensor) -> Tensor:
    """Two last `misses` (B, 2) that were far out on one side may last or pass. So the outer quantiles reach either.

    The `latest` value and the `noise` of one row are (B, 1).
    """
    levels, middle = knot_levels(knots.device), knots[:, :, KNOTS // 2, None]
    before = latest - misses.gather(1, misses.abs().argmax(1, keepdim=True))
    low, high = latest.minimum(before) - 1.5 * noise, latest.maximum(before) + 1.5 * noise
    ends = (high.where(levels > 0.5, low)[:, None] - middle[:, :1]) * (5 * (levels - 0.5).abs() - 1).clamp(0, 1)
    return knots.maximum(middle + ends).where(levels > 0.5, knots.minimum(middle + ends))


def _growth(batch: ChannelBatch, errors: Tensor, weights: Tensor) -> Tensor:
    """The power of the lead with which errors (B, O, J) grow, from 0 to 1. A priori it is a walk's: (B, 1)."""
    logs = (batch.leads + 1).double().log()
    largest = 8 * _quantiles(errors.abs(), weights, errors.new_full((len(errors), 1), 0.9))
    sizes = (errors.abs().minimum(largest[..., None]) * weights).sum(1) / (weights.sum(1) + TINY)
    shares = weights.sum(1) / (batch.leads + 1).sqrt()
    shares, prior = shares / (shares.sum(1, keepdim=True) + TINY), 3 / len(batch.ages)
    apart = logs - (shares * logs).sum(1, keepdim=True)
    covariance = (shares * apart * (sizes + 1e-9 * batch.steps[:, None] + TINY).log()).sum(1)
    return ((covariance + 0.5 * prior) / ((shares * apart.square()).sum(1) + prior)).clamp(0, 1)[:, None]


def _pairs(values: Tensor) -> Tensor:
    """The sum of the products of two different leads of one trial: (B, O, J) -> (B, 1)."""
    return (values.sum(2).square() - values.square().sum(2)).sum(1, keepdim=True)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """(B, O, J) -> (B, 1)."""
    return ((weights * values).sum((1, 2)) / (weights.sum((1, 2)) + TINY))[:, None]


def _quantiles(values: Tensor, weights: Tensor, levels: Tensor) -> Tensor:
    """Of weighted values (B, O, J), at levels (B, K): (B, K)."""
    ordered, order = values.flatten(1).sort(1)
    totals = weights.flatten(1).gather(1, order).cumsum(1)
    places = torch.searchsorted(totals, levels.clamp_min(1e-9) * totals[:, -1:])
    return ordered.gather(1, places.clamp_max(order.shape[1] - 1))
