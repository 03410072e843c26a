"""The candidates' weights, from how they did in the trials."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.bounds import TINY
from torchbayes.series.forecasting.batches import Batch, Candidates

SHARPNESS = 15  # a weight goes as the loss to minus this power,
HALF_SHARP_AT = 30  # or to half of it, if the trials span so few rows
FADING = 0.5  # the log of how much more the latest trial counts than the first


class Pool(NamedTuple):
    forecasts: Tensor  # (B, Q)
    disagreement: Tensor  # (B, H) the candidates' standard deviation
    cycles: Tensor  # (B, 2) among the smoothers, the weight of those that use each
    is_erratic: Tensor  # (B,) whether the mean is far from the median, so that squared errors must judge


def pooled(batch: Batch, every: list[Candidates]) -> Pool:
    recent = batch.values[:, -int(batch.ages[0]) - 1 :]
    is_jumpy = pad(recent.diff().abs(), (1, 0)).nanmedian(1).values > 0.4 * recent.nanmedian(1).values
    is_erratic = (is_jumpy | ((recent == 0).double().mean(1) > 1 / 3)) & (batch.bounds[:, 0] >= 0)
    for candidates in every:
        candidates.forecasts.clamp_(batch.bounds[:, :1, None], batch.bounds[:, 1:, None])
    weights = _weights(batch, every, is_erratic).split([each.forecasts.shape[2] for each in every], 1)
    pairs, to_come = list(zip(every, weights, strict=True)), slice(batch.trials, batch.trials + batch.horizon)
    forecasts = torch.stack([each.forecasts @ share[..., None] for each, share in pairs]).sum(0)
    squares = [
        (each.forecasts[:, to_come] - forecasts[:, to_come]).square() @ share[..., None] for each, share in pairs
    ]
    using, of_all = torch.stack([share @ each.cycles.T for each, share in pairs]).sum(0).split([2, 1], 1)
    return Pool(forecasts[..., 0], torch.stack(squares).sum(0)[..., 0].sqrt(), using / (of_all + TINY), is_erratic)


def _weights(batch: Batch, every: list[Candidates], is_erratic: Tensor) -> Tensor:
    """(B, M)."""
    actual, power = batch.actual.flatten(1), 1 + is_erratic[:, None]
    errors = [(each.forecasts[:, : batch.trials] - actual.nan_to_num(0)[..., None]).abs_() for each in every]
    # A row that every candidate missed by far says little of which is best, so it counts only as a large error.
    nearest = torch.stack([each.amin(2) for each in errors]).amin(0)
    counts = (6 * batch.steps[:, None] / nearest).nan_to_num(1).clamp_max(1) ** power
    counts = (counts * batch.trial_weights(FADING).flatten(1))[:, None]
    for each in errors if is_erratic.any() else []:
        each[is_erratic] **= 2
    losses = torch.cat([(counts @ each)[:, 0] for each in errors], 1) + TINY
    sharpness = SHARPNESS * batch.ages[0] / (batch.ages[0] + HALF_SHARP_AT) / power.sqrt()
    log_priors = torch.cat([each.log_priors.expand(len(actual), -1) for each in every], 1)
    return (log_priors - sharpness * losses.log()).softmax(1)
