"""The questions about a series: what changed, what comes next, whether an action worked, and what is new."""

from torchbayes.core.pickling import export
from torchbayes.series.effects import Effect, estimate_effect
from torchbayes.series.forecasting.backtests import Backtest
from torchbayes.series.forecasting.forecasts import Forecast
from torchbayes.series.forecasting.model import Forecaster, backtest, forecast
from torchbayes.series.many import Answers
from torchbayes.series.monitoring.news import News, monitor
from torchbayes.series.structure.model import SeriesModel, find_changepoints

__all__ = [
    "Answers",
    "Backtest",
    "Effect",
    "Forecast",
    "Forecaster",
    "News",
    "SeriesModel",
    "backtest",
    "estimate_effect",
    "find_changepoints",
    "forecast",
    "monitor",
]

export("torchbayes", Answers, Backtest, Effect, Forecast, Forecaster, News, SeriesModel)
