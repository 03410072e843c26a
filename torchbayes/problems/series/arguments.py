"""A file's series as the library takes it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.data.series import Series


class Arguments(NamedTuple):
    X: Tensor
    time: Any
    covariates: Any
    exposure: Any


def arguments_of(series: Series, device: torch.device) -> Arguments:
    has_covariates = series.covariates is not None and not series.covariates.empty
    values = torch.tensor(series.channels.to_numpy(float), device=device)
    return Arguments(values, series.clock, series.covariates if has_covariates else None, series.exposure)
