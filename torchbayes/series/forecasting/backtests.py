"""How forecasts from a series' own past would have done, beside the seasonal naive forecast."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.answers import History, RecordOfSeries
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.series import Series
from torchbayes.series.forecasting.engine import Settings, predicted


@dataclass(frozen=True, repr=False)
class Backtest(RecordOfSeries):
    """Forecasts of h rows from each of some origins, each from the rows before it. Tensors are (origins, h, d)."""

    starts: list[int]  # the first row that each was of
    actual: Tensor
    mean: Tensor
    low: Tensor
    high: Tensor
    naive: Tensor  # the latest value of the same season, or else the latest
    scales: Tensor  # (origins, 1, d) that forecast's mean absolute error, one season ahead, in the rows before
    level: float
    history: History
    warnings: Sequence[str] = ()

    _shown_by = "forecasts:BacktestView"

    @property
    def scores(self) -> dict[str, float]:
        """mase, wape, bias and coverage; and naive_mase, naive_wape and naive_bias."""
        return scores_of([self])


def scores_of(every: Iterable[Backtest]) -> dict[str, float]:
    """Over all their rows that have a value. A score is NaN if its divisor is 0."""
    names = ("actual", "mean", "naive", "low", "high", "scales")
    rows = torch.cat(
        [torch.stack([getattr(each, name).expand_as(each.mean) for name in names]).flatten(1) for each in every], 1
    )
    actual, mean, naive, low, high, scales = rows[:, ~rows[0].isnan()]
    scores, size = {"coverage": ((low <= actual) & (actual <= high)).double().mean()}, actual.abs().sum()
    for prefix, errors in (("", mean - actual), ("naive_", naive - actual)):
        scores |= {
            f"{prefix}mase": (errors.abs() / scales)[scales > 0].mean(),
            f"{prefix}wape": errors.abs().sum() / size,
            f"{prefix}bias": errors.sum() / size,
        }
    return {name: float(score) if score.isfinite() else math.nan for name, score in scores.items()}


def hidden_from(series: Series, start: int, stop: int) -> tuple[Series, int]:
    """Its rows up to `stop`, without their values from `start` on; and how many those are."""
    part = series.take(slice(stop)).alone()
    values = part.values.index_fill(0, part.clock.rows[start:], math.nan)
    return replace(part, values=values, to_come=stop - start), stop - start


def backtests(
    each: Mapping[Any, Series], horizon: int, origins: int, settings: Settings, ranks: Ranks = ALONE
) -> tuple[dict[Any, Backtest], dict[Any, str]]:
    """Stretches follow one another up to the last value, but overlap or shrink to stay within the later half."""
    trials = dict[Any, tuple[Series, int]]()
    for name, series in each.items():
        known = (~series.values.isnan().all(1)).nonzero()[:, 0].tolist() or [0]
        half, stop = (known[-1] + 1 - known[0]) // 2, known[-1] + 1
        length = min(horizon, half)
        shift = min(length, max((half - length) // max(origins - 1, 1), 1))
        starts = [stop - length - shift * order for order in range(origins)][::-1] if half > 1 else []
        trials |= {
            (name, start): hidden_from(series, start, start + length) for start in starts if start > known[0] + 1
        }
    found, causes = predicted(trials, settings, ranks)
    results = dict[Any, dict[int, Any]]()
    for (name, start), result in found.items():
        results.setdefault(name, {})[start] = result
    failed = dict.fromkeys(each.keys() - results, "The past is too short for a backtest.") | {
        key[0]: cause for key, cause in causes.items() if key[0] not in results
    }
    return {name: _backtest(each[name], by_start, settings.level) for name, by_start in results.items()}, failed


def _backtest(series: Series, results: dict[int, Any], level: float) -> Backtest:
    mean, low, high = (torch.stack([each[key].T for each in results.values()]) for key in ("mean", "low", "high"))
    starts, ticks, rates = list(results), series.clock.ticks, series.rates
    rows = series.clock.rows.new_tensor(starts)[:, None] + series.clock.rows[: mean.shape[1]]
    lags = ticks.new_tensor(
        [[round((*channel.periods, 1)[0]) for channel in each["channels"]] for each in results.values()]
    )[:, None]
    latest = series.clock.rows[:, None].where(~rates.isnan(), 0).cummax(0).values

    def at(earlier: Tensor) -> Tensor:
        """The last known rates by these ticks (..., d)."""
        places = (torch.searchsorted(ticks, earlier.contiguous() + 1e-6) - 1).clamp_min(0)
        return rates.gather(0, latest).gather(0, places.flatten(0, 1)).view_as(earlier)

    exposure, last = (
        torch.ones_like(ticks) if series.exposure is None else series.exposure,
        ticks[rows[:, :1] - 1, None],
    )
    naive = (
        at(ticks[rows, None] - ((ticks[rows, None] - last) / lags).ceil().clamp_min(1) * lags) * exposure[rows, None]
    )
    before = ticks[:, None] - lags
    changes = (series.values - at(before) * exposure[:, None]).abs()
    scales = changes.where((before >= ticks[0]) & (ticks[:, None] <= last), math.nan).nanmean(1, keepdim=True)
    return Backtest(starts, series.values[rows], mean, low, high, naive, scales, level, series.history())
