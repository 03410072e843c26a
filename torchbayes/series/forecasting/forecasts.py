"""What comes next."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.answers import History, RecordOfSeries
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.series import Series
from torchbayes.core.settings import fraction, fractions
from torchbayes.series.forecasting.backtests import Backtest, backtests
from torchbayes.series.forecasting.engine import Settings, predicted
from torchbayes.series.forecasting.paths import Distribution, ordered_draws, paths, quantiles_of

SHORT = 18  # a series with fewer rows is marked so
USES_A_CYCLE = 0.9  # the share of the smoothers' weight from which a cycle is told of


@dataclass(frozen=True, repr=False)
class Forecast(RecordOfSeries):
    """The rows to come, as `paths`, with their `mean`, `low` and `high`: (horizon,), or (horizon, d) for (N, d)."""

    mean: Tensor
    low: Tensor
    high: Tensor
    time: Any  # (horizon,) pandas' dates, or NumPy's numbers; without a time, the rows' numbers
    periods: list[float]
    level: float | None
    history: History  # the rows before
    conditions: dict[str, Any] | None  # all else that was given of those rows; without it there is no backtest
    distribution: dict[str, Tensor] | None = None  # from which the paths are drawn, or else the paths themselves
    added: dict[str, list[float]] | None = None  # to each channel's total, by "holidays" and by "covariates"
    mark: str = ""  # "short" or "ended"
    warnings: Sequence[str] = ()

    _shown_by = "forecasts:ForecastView"

    @property
    def paths(self) -> Tensor:
        """Equally likely futures, the same at each call: (draws, horizon), or (draws, horizon, d)."""
        return self._drawn(as_paths=True).permute(2, 1, 0).reshape(-1, *self.mean.shape)

    def quantile(self, levels: Any) -> Tensor:
        """Of each row: a level -> the shape of `mean`, and k levels -> (k, ...)."""
        each, shape = fractions("levels", levels)
        return quantiles_of(self._drawn(as_paths=False), each).mT.reshape(*shape, *self.mean.shape)

    def total(self, start: Any = None, stop: Any = None, level: float | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The mean of the sum over some rows, and the ends of its interval: () each, or (d,).

        Numbers count the rows to come, as in a slice. Dates are the first and the last, as in pandas.
        """
        rows, share = slice(start, stop), fraction("level", level or self.level or 0.95)
        if not all(isinstance(each, int | np.integer | None) for each in (start, stop)):
            if not hasattr(self.time, "slice_indexer"):
                raise InputError(
                    f"start and stop must count the rows to come, as there are no dates: {start!r}, {stop!r}."
                )
            rows = self.time.slice_indexer(start, stop)
        if not len(self.mean[rows]):
            raise InputError(
                f"There is no row from start={start!r} to stop={stop!r}, in {self.time[0]} to {self.time[-1]}."
            )
        low, high = quantiles_of(self.paths[:, rows].sum(1).movedim(0, -1), [(1 - share) / 2, (1 + share) / 2])
        return self.mean[rows].sum(0), low, high

    @cached_property
    def backtest(self) -> Backtest | None:
        """How it would have done on its own past. That takes three more fits, which wait until it is first shown."""
        return backtests_of({"": self}).get("")

    def _drawn(self, as_paths: bool) -> Tensor:
        """(d, horizon, draws)."""
        if (found := self.distribution) is None:
            raise InputError("This forecast was stored before forecasts had paths. Make it again.")
        if "paths" in found:
            return found["paths"]
        parts = Distribution(*(found[name] for name in Distribution._fields))
        return paths(parts, found["is_whole"]) if as_paths else ordered_draws(parts.knots, found["is_whole"])


def forecasts(
    each: Mapping[Any, tuple[Series, int]], settings: Settings, is_flat: bool = False, ranks: Ranks = ALONE
) -> tuple[dict[Any, Forecast], dict[Any, str]]:
    """Of so many last rows of each series, which have no values; and why any other failed."""
    found, failed = predicted(each, settings, ranks)
    answers, times = {}, dict[bytes, Any]()
    for name, result in found.items():
        (series, horizon), channels = each[name], result["channels"]
        clock, past = series.clock, series.take(slice(len(series) - series.to_come)).alone()
        if (key := clock.instants[-horizon:].cpu().numpy().tobytes()) not in times:  # most series have the same
            times[key] = clock.shown(clock.instants[-horizon:])
        uses = zip(channels, result["cycles"].tolist(), strict=True)
        periods = {
            period
            for each, shares in uses
            for period, share in zip(each.periods, shares, strict=False)
            if share > USES_A_CYCLE
        }
        notes = list(dict.fromkeys(note for each in channels for note in each.notes))
        conditions = {key: getattr(past, key) for key in ("covariates", "exposure", "period", "holidays")}
        answers[name] = Forecast(
            **{key: result[key][0] if is_flat else result[key].T for key in ("mean", "low", "high")},
            time=times[key],
            periods=[period * clock.step for period in sorted(periods)],
            level=settings.level,
            history=replace(past, labels=series.labels, notes=[*series.notes, *notes]).history(),
            conditions=conditions | {"settings": tuple(settings)},
            distribution={key: result[key] for key in (*Distribution._fields, "is_whole")},
            added={key: result[key].tolist() for key in ("holidays", "covariates") if key in result},
            mark="ended"
            if series.to_come > horizon
            else "short"
            if min(each.stop - each.start for each in channels) < SHORT
            else "",
        )
    return answers, failed


def backtests_of(every: Mapping[Any, Forecast]) -> dict[Any, Backtest]:
    """Of all at once, which is far quicker. They share their settings."""
    pasts, settings, horizon = {}, Settings(), 0
    for name, ahead in every.items():
        if conditions := dict(ahead.conditions or {}):
            settings, horizon = Settings(*conditions.pop("settings")), len(ahead.mean)
            pasts[name] = replace(Series.of(ahead.history, ahead.mean.device), **conditions)
    return backtests(pasts, horizon, 3, settings)[0]


def totals_of(every: Mapping[Any, Forecast]) -> dict[tuple[Any, ...], Forecast]:
    """For each leading part of the names, which are tuples, down to (). Paths add up, and so keep their correlation."""
    sums, members = defaultdict[Any, Any](float), defaultdict(list)
    for name, ahead in every.items():
        drawn = ahead.paths
        for part in (name[:size] for size in range(len(name))):
            sums[part] = sums[part] + drawn
            members[part].append(ahead)
    return {part: _total(members[part], drawn) for part, drawn in sums.items()}


def _total(members: list[Forecast], drawn: Tensor) -> Forecast:
    first, level = members[0], members[0].level or 0.95
    if any(
        len(each.time) != len(first.time) or (each.time is not first.time and (each.time != first.time).any())
        for each in members
    ):
        raise InputError("totals needs series that have the same times to come. Give them a time, with one spacing.")
    clocks = [
        Series.of(each.history, drawn.device).clock.instants if each.history["times"] is None else each.history["times"]
        for each in members
    ]
    times, places = torch.cat(clocks).unique(return_inverse=True)
    values = drawn.new_zeros(len(times), drawn.shape[2]).index_add_(
        0, places, torch.cat([each.history["values"] for each in members]).nan_to_num(0)
    )
    history: Any = first.history | {
        "values": values,
        "times": None if first.history["times"] is None else times,
        "labels": None,
        "notes": [],
    }
    low, high = quantiles_of(drawn.movedim(0, -1), [(1 - level) / 2, (1 + level) / 2])
    mean = torch.stack([each.mean for each in members]).sum(0)
    return Forecast(
        mean, low, high, first.time, [], level, history, None, {"paths": drawn.permute(2, 1, 0)}, mark="total"
    )
