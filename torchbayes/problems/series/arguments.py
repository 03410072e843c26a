"""A file's series as the library takes it."""

from typing import Any

from torchbayes.data.series import Series


def arguments_of(series: Series) -> tuple[Any, Any, Any, Any]:
    """X, time, covariates and exposure."""
    has_covariates = series.covariates is not None and not series.covariates.empty
    return series.channels.to_numpy(float), series.clock, series.covariates if has_covariates else None, series.exposure
