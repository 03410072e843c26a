"""problem=forecast: what comes next in a user's series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.core.errors import InputError
from torchbayes.core.settings import fraction, listing, whole_number
from torchbayes.data.series import Series, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.series.arguments import arguments_of
from torchbayes.problems.series.changes import listed
from torchbayes.problems.series.groups import for_each_series, pictures_of_first, together
from torchbayes.problems.series.times import TimeInWords
from torchbayes.problems.workspace import Workspace
from torchbayes.report.plots.forecasts import forecast_figure
from torchbayes.report.result import Grid, Picture, Result, rounded
from torchbayes.series.backtests import Backtest, backtest
from torchbayes.series.forecasts import LONGEST_HORIZON, forecast_of, with_rows_to_come
from torchbayes.series.holidays import HolidaySetting, checked_holidays

FILE, MOST_TOLD = "forecast.csv", 3


def run(data: DataSource, workspace: Workspace, horizon: int, level: float, period: Any, backtest: bool) -> Result:
    horizon, level = whole_number("problem.horizon", horizon, 1, LONGEST_HORIZON), fraction("problem.level", level)
    job = Job(horizon, level, period, checked_holidays(data.holidays), backtest, workspace.device)
    if data.by:
        each, results, notes = for_each_series(data, job.solve, workspace.ranks, "forecast")
        result = together(results, notes, FILE)
        tested = [own["backtest"] for own in result.numbers["series"].values() if own["backtest"]]
        wins = sum(all(np.less_equal(own["errors"], own["naive_errors"])) for own in tested)
        result.answer = f"Forecast {horizon:,} rows of {len(result.numbers['series']):,} series."
        result.answer += (
            f" On its own past, {wins:,} of {len(tested):,} did as well as the naive forecast or better." * bool(tested)
        )
        result.body += pictures_of_first(each, results, job.picture) if workspace.ranks.index == 0 else []
    else:
        result = job.solve(series := read_series(data))
        result.body.insert(0, job.picture(series, result))
    result.title = f"What comes next in {data.file.name}"
    return result


@dataclass(frozen=True)
class Job:
    horizon: int
    level: float
    period: Any
    holidays: HolidaySetting
    backtests: bool
    device: torch.device

    def solve(self, series: Series) -> Result:
        (X, time, covariates, exposure), past = arguments_of(series, self.device), _rows_of_past(series)
        if len(X) < past + self.horizon and (covariates is not None or exposure is not None):
            raise InputError(
                f"The future of data.covariates or data.exposure is missing: {len(X) - past} rows follow the last value, "
                f"and problem.horizon is {self.horizon}. Add rows that have their time and those columns, and nothing else."
            )
        stop = past + self.horizon * (len(X) >= past + self.horizon)
        own = (None if each is None else each.iloc[:stop] for each in (time, covariates, exposure))
        given = with_rows_to_come(X[:past], self.horizon, self.period, *own, self.holidays)  # type: ignore[call-arg]
        ahead, words = forecast_of(given, self.horizon, self.level), TimeInWords(series)
        tried = backtest(given, self.horizon, self.level, ahead.periods) if self.backtests else None
        names, values = (
            list(map(str, series.channels)),
            {key: getattr(ahead, key).cpu() for key in ("mean", "low", "high")},
        )
        table = pd.concat(
            pd.DataFrame(
                {"time": ahead.time, "channel": name} | {key: own[:, at].numpy() for key, own in values.items()}
            )
            for at, name in enumerate(names)
        )
        sentences = [
            f"{name} is expected to be "
            + ", and ".join(
                f"{rounded(mean)} ({rounded(low)} to {rounded(high)}) {words.at(ahead.time[row])}"
                for row in dict.fromkeys((0, self.horizon - 1))
                for mean, low, high in [[float(own[row, at]) for own in values.values()]]
            )
            for at, name in enumerate(names[:MOST_TOLD])
        ]
        numbers = {
            "rows_read": len(X),
            "channels": names,
            "times": list(map(str, pd.Series(ahead.time).astype(str))),
            **values,
        }
        numbers |= {"level": self.level, "periods": ahead.periods, "backtest": tried and tried._asdict()}
        notes = [*words.reading_notes(), *words.season_note(ahead.periods)]
        result = Result(
            "", f"{'; '.join(sentences)}. The intervals hold {100 * self.level:g}%.", numbers, [], notes, {FILE: table}
        )
        if tried:
            result.body.append(_backtest_grid(tried, names))
            result.notes.append(
                _verdict(
                    tried, names, "repeating the last season or value" if ahead.periods else "repeating the last value"
                )
            )
        elif self.backtests:
            result.notes.append("The past is too short for a backtest.")
        result.body.append(listed("The forecast", table))
        return result

    def picture(self, series: Series, result: Result) -> Picture:
        table, past = result.csv_files[FILE], _rows_of_past(series)
        assert isinstance(table, pd.DataFrame)
        figure = forecast_figure(
            series.channels[:past], None if series.clock is None else series.clock[:past], table, series.time_name
        )
        return Picture(
            "forecast", f"The latest rows, and the forecast with its {100 * self.level:g}% interval.", figure
        )


def _rows_of_past(series: Series) -> int:
    """Up to the last that has a value."""
    return int(series.channels.notna().any(axis=1).cumsum().argmax()) + 1


def _backtest_grid(tried: Backtest, names: list[str]) -> Grid:
    rows = [[name, own, naive, f"{share:.0%}"] for name, own, naive, share in zip(names, *tried[2:], strict=True)]
    caption = f"Backtest: {len(tried.starts)} forecasts of {tried.horizon:,} rows, each from the rows before it alone"
    return Grid(caption, ["channel", "mean absolute error", "that of the naive forecast", "within the interval"], rows)


def _verdict(tried: Backtest, names: list[str], naive: str) -> str:
    if lost := [name for name, own, other in zip(names, tried.errors, tried.naive_errors, strict=True) if own > other]:
        return f"Warning: on the series' own past, the forecast of {listing(lost)} lost to {naive}."
    ratio = np.nanmax(np.divide(tried.errors, np.maximum(tried.naive_errors, 1e-300)))
    return (
        f"On the series' own past, its error was {'at least ' * (len(names) > 1)}{1 - ratio:.0%} below that of {naive}, "
        f"and its intervals held {np.nanmean(tried.coverage):.0%} of the values."
    )
