"""problem=forecast: what comes next in a user's series."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchbayes.core.errors import InputError
from torchbayes.core.settings import fraction, whole_number
from torchbayes.data.series import FileSeries, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.series import ManySeries, channels_of, together, with_reading_notes
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.report.views.forecasts import ForecastView
from torchbayes.series.forecasts import LONGEST_HORIZON, forecast
from torchbayes.series.holidays import checked_holidays


def run(data: DataSource, workspace: Workspace, horizon: int, level: float, period: Any, backtest: bool) -> Result:
    horizon, level = whole_number("problem.horizon", horizon, 1, LONGEST_HORIZON), fraction("problem.level", level)
    holidays = checked_holidays(data.holidays)

    def ask(series: FileSeries) -> ForecastView:
        """Rows after the last value give the times to come, and the covariates and the exposure then."""
        past, given = series.rows_to_last_value, (series.clock, series.covariates, series.exposure)
        is_covered = len(series.channels) >= past + horizon
        if not is_covered and (series.covariates is not None or series.exposure is not None):
            raise InputError(
                f"The future of data.covariates or data.exposure is missing: {len(series.channels) - past} rows follow "
                f"the last value, and problem.horizon is {horizon}. Add rows with only their time and those columns."
            )
        stop = past + horizon if is_covered else past
        time, covariates, exposure = (None if column is None else column.iloc[:stop] for column in given)
        X = channels_of(replace(series, channels=series.channels[:past]), workspace.device)
        ahead = forecast(X, horizon, period, level, time, covariates, exposure, holidays)
        return ForecastView(ahead if backtest else replace(ahead, conditions=None))

    if data.by:
        many = ManySeries(data, lambda series: ask(series).brief(), workspace.ranks, "forecast")
        result = together(many.results, many.notes)
        result.answer = f"Forecast {horizon:,} rows of {len(many.solved):,} series."
        if tests := [one.numbers["backtest"] for one in many.solved.values() if one.numbers["backtest"]]:
            wins = sum(all(np.less_equal(test["errors"], test["naive_errors"])) for test in tests)
            result.answer += (
                f" On its own past, {wins:,} of {len(tests):,} did as well as the naive forecast or better."
            )
        result.body += many.pictures(list(many.solved), ask)
    else:
        result = with_reading_notes(ask(series := read_series(data)).result(), series)
    return replace(result, title=f"What comes next in {data.file.name}")
