"""The questions about a series: what changed, what comes next, and whether an action worked."""

from torchbayes.core.pickling import export
from torchbayes.series.effects import Effect, estimate_effect
from torchbayes.series.forecasting.backtests import Backtest
from torchbayes.series.forecasting.forecasts import Forecast
from torchbayes.series.forecasting.model import Forecaster, backtest, forecast
from torchbayes.series.many import Answers
from torchbayes.series.structure.model import SeriesModel, find_changepoints

__all__ = [
    "Answers",
    "Backtest",
    "Effect",
    "Forecast",
    "Forecaster",
    "SeriesModel",
    "backtest",
    "estimate_effect",
    "find_changepoints",
    "forecast",
]

export("torchbayes", Answers, Backtest, Effect, Forecast, Forecaster, SeriesModel)
