"""One structural model of a series."""

from torchbayes.core.pickling import export
from torchbayes.series.model import SeriesModel, find_changepoints

__all__ = ["SeriesModel", "find_changepoints"]

export("torchbayes", SeriesModel)
