"""problem=forecast: what comes next in a user's series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.core.bounds import TINY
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
from torchbayes.report.result import Grid, Picture, Result, spanned
from torchbayes.series.backtests import Backtest, backtest
from torchbayes.series.forecasts import LONGEST_HORIZON, forecast_of, with_rows_to_come
from torchbayes.series.given import Given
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
        if tested:
            share = f"{wins:,} of {len(tested):,}"
            result.answer += f" On its own past, {share} did as well as the naive forecast or better."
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
        given, words, names = self._given(series), TimeInWords(series), list(map(str, series.channels))
        ahead = forecast_of(given, self.horizon, self.level)
        tried = backtest(given, self.horizon, self.level, ahead.periods) if self.backtests else None
        values = {"mean": ahead.mean.cpu(), "low": ahead.low.cpu(), "high": ahead.high.cpu()}
        tables = [
            pd.DataFrame({"time": ahead.time, "channel": name} | {key: own[:, at] for key, own in values.items()})
            for at, name in enumerate(names)
        ]
        numbers = {
            "rows_read": len(series.channels),
            "channels": names,
            "times": tables[0].time.astype(str).tolist(),
            **values,
            "level": self.level,
            "periods": ahead.periods,
            "backtest": tried and tried._asdict(),
        }
        sentences = "; ".join(_sentence(table, words) for table in tables[:MOST_TOLD])
        result = Result("", f"{sentences}. The intervals hold {100 * self.level:g}%.", numbers)
        result.notes = [*words.reading_notes(), *words.season_note(ahead.periods)]
        if tried:
            result.body.append(_backtest_grid(tried, names))
            result.notes.append(
                _backtest_note(tried, names, f"repeating the last {'season or ' * bool(ahead.periods)}value")
            )
        elif self.backtests:
            result.notes.append("The past is too short for a backtest.")
        result.csv_files[FILE] = table = pd.concat(tables)
        result.body.append(listed("The forecast", table))
        return result

    def _given(self, series: Series) -> Given:
        """Rows after the last value give the times to come, and the covariates and the exposure then."""
        (X, time, covariates, exposure), past = arguments_of(series, self.device), series.rows_to_last_value
        is_covered = len(X) >= past + self.horizon
        if not is_covered and (covariates is not None or exposure is not None):
            raise InputError(
                f"The future of data.covariates or data.exposure is missing: {len(X) - past} rows follow the last "
                f"value, and problem.horizon is {self.horizon}. Add rows that have only their time and those columns."
            )
        stop = past + self.horizon * is_covered
        time, covariates, exposure = (None if own is None else own.iloc[:stop] for own in (time, covariates, exposure))
        return with_rows_to_come(X[:past], self.horizon, self.period, time, covariates, exposure, self.holidays)

    def picture(self, series: Series, result: Result) -> Picture:
        table, past = result.csv_files[FILE], series.rows_to_last_value
        assert isinstance(table, pd.DataFrame)
        figure = forecast_figure(
            series.channels[:past], None if series.clock is None else series.clock[:past], table, series.time_name
        )
        return Picture(
            "forecast", f"The latest rows, and the forecast with its {100 * self.level:g}% interval.", figure
        )


def _sentence(table: pd.DataFrame, words: TimeInWords) -> str:
    """Of one channel's first row and its last."""
    ends = table.iloc[sorted({0, len(table) - 1})].itertuples(index=False, name=None)
    each = (f"{spanned(mean, (low, high))} {words.at(time)}" for time, _, mean, low, high in ends)
    return f"{table.channel[0]} is expected to be {', and '.join(each)}"


def _backtest_grid(tried: Backtest, names: list[str]) -> Grid:
    rows = [[name, own, naive, f"{share:.0%}"] for name, own, naive, share in zip(names, *tried[2:], strict=True)]
    caption = f"Backtest: {len(tried.starts)} forecasts of {tried.horizon:,} rows, each from the rows before it alone"
    return Grid(caption, ["channel", "mean absolute error", "that of the naive forecast", "within the interval"], rows)


def _backtest_note(tried: Backtest, names: list[str], naive: str) -> str:
    if lost := [name for name, own, other in zip(names, tried.errors, tried.naive_errors, strict=True) if own > other]:
        return f"Warning: on the series' own past, the forecast of {listing(lost)} lost to {naive}."
    gain = 1 - np.nanmax(np.divide(tried.errors, np.maximum(tried.naive_errors, TINY)))
    return (
        f"On the series' own past, its error was {'at least ' * (len(names) > 1)}{gain:.0%} below that of {naive}, "
        f"and its intervals held {np.nanmean(tried.coverage):.0%} of the values."
    )
