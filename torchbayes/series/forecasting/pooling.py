"""The candidates' weights, from how they did in the trials."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.series.forecasting.batches import Batch, Candidates

SHARPNESS = 15  # a weight goes as the loss to minus this power,
HALF_SHARP_AT = 30  # or to half of it, if the trials span so few rows
FADING = 0.5  # the log of how much more the latest trial counts than the first
LEAD_REACH = 1.3  # in logs, of the leads whose errors count for one


class Pool(NamedTuple):
    forecasts: Tensor  # (B, Q)
    disagreement: Tensor  # (B, H) the candidates' standard deviation
    cycles: Tensor  # (B, 2) among the smoothers, the weight of those that use each


def pooled(batch: Batch, every: list[Candidates]) -> Pool:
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


def _weights(batch: Batch, every: list[Candidates]) -> Tensor:
    """For each lead, by the errors at it and at those of about its size: (B, J, M)."""
    actual, weights, steps = batch.actual, batch.trial_weights(FADING), batch.steps[:, None, None]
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
