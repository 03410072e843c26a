"""A pretrained Chronos model, whose quantiles are averaged with the pool's."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.series.forecasting.batches import ChannelBatch
from torchbayes.series.forecasting.paths import interpolation, knot_levels
from torchbayes.series.forecasting.regression import Regression

SHARE = 0.4  # of the weight
DECILES = tuple(level / 10 for level in range(1, 10))  # which every Chronos model gives


@lru_cache(1)
def loaded(name: str, device: torch.device) -> Any:
    try:
        from chronos import BaseChronosPipeline
    except ImportError as error:
        raise InputError(
            'pretrained needs the package chronos-forecasting: pip install "torchbayes[chronos]".'
        ) from error
    try:
        return BaseChronosPipeline.from_pretrained(name, device_map=str(device), use_safetensors=True)
    except Exception as error:  # the hub, the folder and the model's files each fail in their own ways
        raise InputError(
            f'pretrained: "{name}" is no Chronos model that can be loaded, from the hub or from a folder '
            f'({str(error).splitlines()[0][:200]}). Try "amazon/chronos-2".'
        ) from error


def averaged_with(name: str, batch: ChannelBatch, knots: Tensor) -> Tensor:
    """(B, H, KNOTS) -> the same. Beyond the deciles, the pool's tails move with the nearest.

    It would take the model too long to try it at every origin, so its weight is fixed. It is given what the holidays
    and covariates leave.
    """
    regression = Regression.of(batch) if batch.without[1:] else None
    known = (
        sum(regression.parts.values(), torch.zeros_like(batch.exposure))
        if regression
        else 0 * batch.exposure.nan_to_num(1)
    )
    left = batch.values - known[:, : batch.rows]
    centres = left.nanmedian(1, keepdim=True).values * (batch.bounds[:, :1] < 0)  # since it computes in float32
    deciles, _ = loaded(name, knots.device).predict_quantiles(
        list((left - centres).float().cpu()), prediction_length=batch.horizon, quantile_levels=list(DECILES)
    )
    theirs = (
        torch.stack(list(deciles)).to(knots).view(len(knots), batch.horizon, -1)
        + (known[:, batch.rows :] + centres)[..., None]
    )
    levels, every = knots.new_tensor(DECILES), knot_levels(knots.device)
    return knots + (theirs - knots @ interpolation(every, levels)) @ interpolation(levels, every) * SHARE
