"""problem=forecast: what comes next in a user's series."""

from functools import partial
from typing import Any

from torchbayes.core.settings import fraction, several, whole_number
from torchbayes.data.source import DataSource
from torchbayes.problems.series import answered, of_file
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.report.views.forecasts import ForecastView
from torchbayes.report.views.many import ManyForecastsView
from torchbayes.series import forecast
from torchbayes.series.forecasting.model import LONGEST_HORIZON


def run(
    data: DataSource,
    workspace: Workspace,
    horizon: int,
    level: float,
    period: Any,
    backtest: bool,
    quantiles: Any = (),
    bounds: Any = None,
    totals: bool = False,
    pretrained: str | None = None,
) -> Result:
    horizon, level = whole_number("problem.horizon", horizon, 1, LONGEST_HORIZON), fraction("problem.level", level)
    levels = [fraction("problem.quantiles", each) for each in several(quantiles)]
    question = partial(
        forecast, horizon=horizon, level=level, period=period, bounds=bounds, totals=totals, pretrained=pretrained
    )
    ahead, notes = answered(question, data, workspace)
    for each in [] if backtest else ahead.values() if data.by else [ahead]:
        vars(each)["conditions"] = None
    view = ManyForecastsView(ahead, levels) if data.by else ForecastView(ahead, levels)
    return of_file(view.result(), f"What comes next in {data.file.name}", notes)
