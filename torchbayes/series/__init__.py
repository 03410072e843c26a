"""One structural model of a series."""

from torchbayes.core.pickling import export
from torchbayes.series.effects import Effect, estimate_effect
from torchbayes.series.forecasts import Forecast, forecast
from torchbayes.series.many import Answers
from torchbayes.series.model import SeriesModel, find_changepoints

__all__ = ["Answers", "Effect", "Forecast", "SeriesModel", "estimate_effect", "find_changepoints", "forecast"]

export("torchbayes", Answers, Effect, Forecast, SeriesModel)
