"""The passes over a batch of series that give forecasts from every origin."""

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY
from torchbayes.kernels.dispatch import twinned

TEMPERATURE = 1.5  # no mix of noise is true, so their log evidence is divided by this


@twinned
def smooth(
    forecasts: Tensor,
    values: Tensor,
    starts: Tensor,
    steps: Tensor,
    phases: Tensor,
    settings: Tensor,
    origins: Tensor,
    targets: Tensor,
    reach: Tensor,
) -> None:
    """By M robust exponential smoothers, fill `forecasts` (B, Q, M).

    They are of the rows `targets` (Q,), each from as many rows as its rising `origins` (Q,) say.

    Args:
        values: (B, n), with NaN for a gap.
        starts: each smoother's first level (B, M).
        steps: a typical step between rows (B,).
        phases: of each row and of those to come, in two cycles (2, N).
        settings: (9, M), as in series/forecasting/members.py.
        reach: how much of the slope and of the remainder each lead gets (2, leads, M).
    """
    rate, slope_rate, damping, first_rate, second_rate, decay, clip, leeway, waits = settings
    level, size = starts.clone(), steps[:, None].expand_as(starts)
    slope, remainder = torch.zeros_like(level), torch.zeros_like(level)
    seasons = level.new_zeros(2, int(phases.max()) + 1, *level.shape)
    visits, seen = torch.zeros_like(seasons[..., :1]), torch.zeros_like(level[:, :1])
    ends = torch.searchsorted(origins, torch.arange(values.shape[1] + 1, device=values.device), right=True).tolist()
    for row, (first, second) in enumerate(phases.T[: values.shape[1]].tolist()):
        is_known = ~values[:, row, None].isnan()
        seen, slope = seen + is_known, slope * damping
        level, count = level + slope, seen.clamp_min(1)
        visits[0, first] += is_known
        visits[1, second] += is_known
        left = (values[:, row, None] - level - seasons[0, first] - seasons[1, second]).where(is_known, 0.0)
        error, limit = left - decay * remainder, clip * size + leeway * steps[:, None]
        size = size + is_known * (error.abs().minimum(3 * limit) - size) * (1 / (count + 1)).clamp_min(0.1)
        clipped = (left + error.clamp(-limit, limit) - error) * is_known
        # At its first visit, a phase takes all that the level leaves.
        is_first = (first_rate > 0) & (visits[0, first] == 1)
        is_second = (first_rate == 0) & (second_rate > 0) & (visits[1, second] == 1)
        moved = rate.maximum(1 / count) * clipped * (1 - waits * (is_first | is_second))
        gain = slope_rate.maximum(1 / (count - 1).clamp_min(1)) * (slope_rate > 0) * (count > 1)
        level, slope, clipped = level + moved, slope + gain * moved, clipped - moved
        to_first = first_rate.maximum(1 / visits[0, first].clamp_min(1)) * (first_rate > 0) * clipped
        clipped = (clipped - to_first) * ~is_first
        to_second = second_rate.maximum(1 / (visits[1, second] + (first_rate > 0)).clamp_min(1)) * (second_rate > 0)
        seasons[0, first] += (left - moved).where(is_first, to_first)
        seasons[1, second] += (left - moved).where(is_second, to_second * clipped)
        remainder = (clipped * (1 - to_second) * ~is_second).where(is_known, decay * remainder)
        if ends[row] < ends[row + 1]:
            due = targets[ends[row] : ends[row + 1]]
            of_slope, of_remainder = reach[:, due - row - 1, None]
            ahead = level + slope * of_slope + remainder * of_remainder
            ahead += seasons[0, phases[0, due]] + seasons[1, phases[1, due]]
            forecasts[:, ends[row] : ends[row + 1]] = ahead.transpose(0, 1)


@twinned
def follow_mixes(
    forecasts: Tensor,
    values: Tensor,
    starts: Tensor,
    steps: Tensor,
    places: Tensor,
    factors: Tensor,
    log_priors: Tensor,
    origins: Tensor,
    targets: Tensor,
) -> None:
    """As `smooth`, but `forecasts` (B, Q) are the posterior mean over G Gaussian processes, each of unknown scale.

    A row of a covariance's Cholesky factor says what that time's innovation adds to the later ones. So one pass gives
    the evidence and the forecasts at every origin, and can cut an innovation that is wild.

    Args:
        starts: the prior means (B,).
        places: of each row and of those to come, among the times that the `factors` (times, times, G) are of.
    """
    size = int(places[-1]) + 1
    expected = starts[:, None, None].repeat(1, factors.shape[2], size)
    squares, log_scales = values.new_zeros(2, len(values), factors.shape[2])
    seen = torch.zeros_like(values[:, :1])
    ends = torch.searchsorted(origins, torch.arange(values.shape[1] + 1, device=values.device), right=True).tolist()
    for row, place in enumerate(places[: values.shape[1]].tolist()):
        column, is_known = factors[place, place:size].T, ~values[:, row, None].isnan()
        errors = (values[:, row, None] - expected[..., place]).nan_to_num(0) / column[:, 0]
        limit = 4 * ((squares / (seen - 1).clamp_min(1)).sqrt() + steps[:, None] / column[:, 0])
        is_judged = is_known & (seen > 0)  # the first value only tells the level
        squares = squares + is_judged * errors.square().minimum(4 * limit.square())
        log_scales, seen = log_scales + is_judged * column[:, 0].log(), seen + is_known
        expected[..., place:].addcmul_(errors.clamp(-limit, limit).where(is_judged, errors)[..., None], column)
        if ends[row] < ends[row + 1]:
            evidence = -log_scales - (seen - 1).clamp_min(0) / 2 * (squares + TINY).log()
            chances, due = (evidence / TEMPERATURE + log_priors).softmax(1), slice(ends[row], ends[row + 1])
            forecasts[:, due] = (chances[:, None] @ expected[..., places[targets[due]]])[:, 0]
