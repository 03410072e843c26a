"""What the parts found out about each of the user's channels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchbayes.changepoint.sizes import Levels


@dataclass(frozen=True)
class Description:
    """Each part writes into its own columns."""

    adjusted: Tensor  # (n, d) without the season, and not in logs
    weights: Tensor  # (n, d) those of the levels
    levels: Levels
    models: list[str]

    @classmethod
    def of(cls, values: Tensor, units: Tensor) -> "Description":
        weights = torch.ones_like(values)
        return cls(
            values.clone(),
            weights,
            replace(Levels.plain(values.clone(), sloped=False, weights=weights), units=units),
            ["left out"] * values.shape[1],
        )
