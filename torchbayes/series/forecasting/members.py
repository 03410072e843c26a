"""The simple models over which a forecast averages."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import product

import torch
from torch import Tensor

from torchbayes.kernels.dispatch import expect
from torchbayes.kernels.smoothing import follow_mixes, smooth
from torchbayes.series.forecasting.batches import Candidates, ChannelBatch, ForecastMember
from torchbayes.series.forecasting.regression import Regression

LEVEL_RATES, SEASON_RATES, DECAYS = (0.005, 0.03, 0.1, 0.3, 0.6, 0.95), (0.03, 0.15, 0.5, 0.95), (0.8, 0.97)
# The rate of the slope, and its damping. At a rate near 0 it is the mean slope so far.
TRENDS = ((0, 1), (0.1, 0.9), (0.15, 0.995), (1e-9, 1))
# An error is cut to so many times the errors' running size, plus so many typical steps.
CLIPS = ((2, 0.05), (4, 4))
# The log prior of a candidate that has each of these: in general, and what is added if the channel is erratic.
LOG_PRIORS = {
    "slope": (-0.5, -2),
    "season": (0, -3),
    "quick level": (0, -7),
    "remainder": (0, -3),
    "tight clip": (0, -5),
    "structure": (5.5, -7),
    "calendar": (1, -4),
    "known causes": (4, 0),
    "logs": (0, -3),
}
STRUCTURAL_ROWS = 200  # at most
KNEE = 0.3  # in logs, above the highest value so far


def _log_prior(batch: ChannelBatch, name: str) -> Tensor:
    """(B, 1). A very few rows show a trend that is chance."""
    usual, if_erratic = LOG_PRIORS[name]
    return (
        usual + if_erratic * batch.is_erratic[:, None].double() - 40 / batch.rows**2 * (name in ("slope", "structure"))
    )


def smoothers(batch: ChannelBatch) -> list[Candidates]:
    """Exponential smoothing on a grid: a level, with a slope or with a remainder that decays, and up to two seasons."""
    settings, (origins, targets), values = _grid(len(batch.periods), batch.values.device), batch.queries, batch.values
    rate, slope_rate, damping, first, second, decay, _, leeway, waits = settings
    turn, other_turn = (values[:, : round(period)].nanmean(1, keepdim=True) for period in (*batch.periods, 1, 1)[:2])
    starts = turn.where(first > 0, other_turn).where(waits > 0, values[:, :1])
    leads = torch.arange(1, batch.horizon + 1, device=values.device)[:, None]
    # No slope is followed much further than the rows that it was learnt from.
    trust = ((2.5 / slope_rate).clamp_max(batch.rows / 2) / leads).clamp_max(1).square()
    reach = torch.stack([(trust * damping**leads).cumsum(0), decay**leads])
    forecasts = values.new_empty(len(values), len(targets), len(damping))
    expect(batch.rows * (3e-4 + 1e-7 * starts.numel()), values)
    smooth(forecasts, values, starts, batch.steps, batch.phases, settings, origins, targets, reach)
    has = {"slope": slope_rate > 0, "season": first + second > 0, "quick level": rate.sqrt(), "remainder": decay > 0}
    log_priors = sum(
        (_log_prior(batch, name) * each for name, each in has.items()), _log_prior(batch, "tight clip") * (leeway < 1)
    )
    return [Candidates(forecasts, log_priors, (settings[[3, 4, 0]] > 0).double())]


@lru_cache
def _grid(cycles: int, device: torch.device) -> Tensor:
    """(9, M). A level would take a season for itself, so most `wait` through its first turn."""
    seasons = [(0.0, 0.0), *[(rate, 0.0) for rate in SEASON_RATES] * (cycles > 0)]
    seasons += [*((0.0, rate) for rate in SEASON_RATES), (0.1, 0.1), (0.3, 0.3)] * (cycles > 1)
    levels = [(rate, *trend, 0.0) for rate in LEVEL_RATES for trend in TRENDS]
    levels += [(rate, 0, 1, decay) for rate in LEVEL_RATES[:3] for decay in DECAYS]
    rows = [
        (rate, slope, damping, *season, decay, *clip, any(season) and not 0.01 < rate < 0.2)
        for season, clip, (rate, slope, damping, decay) in product(seasons, CLIPS, levels)
    ]
    return torch.tensor(rows, dtype=torch.float64, device=device).T.contiguous()


def structural(batch: ChannelBatch) -> list[Candidates]:
    """The posterior over mixes of noise, trend and season, without events. It learns the most from few rows."""
    (origins, targets), ticks, period = batch.queries, batch.clock.ticks, (*batch.periods, 0)[0]
    first = int(torch.searchsorted(ticks, ticks[batch.rows - 1] - STRUCTURAL_ROWS + 1))
    places, values = ticks[first:] - ticks[first], batch.values[:, first:]
    if (
        not batch.is_slow
        or batch.horizon > 2 * batch.rows
        or first >= origins[0]
        or places[-1] > 2 * STRUCTURAL_ROWS
        or ((places % 1 > 0).any() or (places.diff() == 0).any())
    ):
        return []
    factors, log_priors = _mixes(period, (int(places[-1]) // 32 + 1) * 32, values.device)
    forecasts, starts = values.new_empty(len(values), len(targets)), values.nanmean(1).nan_to_num(0)
    starts = values[:, : round(period or 1)].nanmean(1).where(~values[:, 0].isnan(), starts)
    follow_mixes(
        forecasts, values, starts, batch.steps, places.long(), factors, log_priors, origins - first, targets - first
    )
    return [Candidates(forecasts[..., None], _log_prior(batch, "structure"), starts.new_zeros(3, 1))]


@lru_cache(4)
def _mixes(period: float, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The transposed Cholesky factors (size, size, G) of their covariances, and their log priors (G,)."""
    times = torch.arange(1.0, size + 1, dtype=torch.float64, device=device)
    walk, apart, line = times[:, None].minimum(times), (times[:, None] - times).abs(), times[:, None] * times
    white, same = (apart == 0).double(), (apart % round(period or size) == 0).double()

    def slope(rho: float) -> Tensor:
        return (rho**apart).cumsum(0).cumsum(1)

    noises = [white + share * walk for share in (0, 0.01, 0.06, 0.3)] + [share * white + walk for share in (0.5, 0.02)]
    noises += [1.5 * 0.6**apart + 0.01 * walk, 0.3 * white + 2.5 * 0.85**apart + 0.01 * walk]
    trends = [0 * white, 0.02 * line, 2 * line, 0.02 * slope(0.92), 0.1 * slope(0.97), slope(0.8) + line]
    seasons = [0 * white] + [
        same * (size + drift * walk / period) for size, drift in ((0.5, 0), (8, 0.15), (30, 1)) if period
    ]
    covariances = torch.stack(
        [noise + trend + season + 1e4 for noise, trend, season in product(noises, trends, seasons)]
    )  # the level is free
    log_priors = times.new_tensor([1.0, 0, 0, 0][: len(seasons)] * (len(noises) * len(trends)))
    return torch.linalg.cholesky(covariances, upper=True).permute(1, 2, 0).contiguous(), log_priors


def regressed(member: ForecastMember, batch: ChannelBatch) -> list[Candidates]:
    """A member's forecasts of what the calendar, holidays and covariates leave, if there is any of those."""
    if (regression := Regression.of(batch)) is None:
        return []
    found = member(replace(batch, values=batch.values - regression.fitted[:, : batch.rows]))
    added = regression.at_queries(batch)[..., None]
    log_prior = _log_prior(batch, "known causes" if batch.without[1:] else "calendar")
    return [Candidates(each.add_(added), prior + log_prior, cycles) for each, prior, cycles in found]


def in_logs(member: ForecastMember, batch: ChannelBatch) -> list[Candidates]:
    """For channels that are mostly above 0, and never below. Growth goes on in a straight line beyond what was seen."""
    is_mostly_positive = (batch.values > 0).sum(1) > 2 * (batch.values == 0).sum(1)
    if not (is_usable := ~(batch.values < 0).any(1) & (batch.bounds[:, 0] >= 0) & is_mostly_positive).any():
        return []
    values = batch.values.where(is_usable[:, None], 1.0)
    offset = values.nanmean(1, keepdim=True) / 20
    logs = (values + offset).log()
    found = member(replace(batch, values=logs, in_logs=True))
    highest = logs.nan_to_num(-math.inf).amax(1)[:, None, None] + KNEE
    for forecasts, _, _ in found:
        beyond = (forecasts - highest).clamp_min_(0).add_(1)
        forecasts.clamp_max_(highest).exp_().mul_(beyond).sub_(offset[..., None])
    log_prior = _log_prior(batch, "logs") + is_usable[:, None].double().log()
    return [each._replace(log_priors=each.log_priors + log_prior) for each in found]


def every_member(batch: ChannelBatch) -> list[Candidates]:
    return _on_one_scale(batch) + in_logs(_on_one_scale, batch)


def _on_one_scale(batch: ChannelBatch) -> list[Candidates]:
    return _plain(batch) + regressed(_plain, batch)


def _plain(batch: ChannelBatch) -> list[Candidates]:
    return smoothers(batch) + structural(batch)
