"""What the parts found out about each of the user's channels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.changepoint.sizes import Levels


@dataclass(frozen=True)
class Description:
    """Each part writes into its own columns."""

    adjusted: Tensor  # (n, d) without the season, in the user's units
    weights: Tensor  # (n, d) those of the levels
    levels: Levels
    models: list[str]

    @classmethod
    def of(cls, values: Tensor) -> "Description":
        weights = torch.ones_like(values)
        return cls(
            values.clone(),
            weights,
            Levels.plain(values.clone(), sloped=False, weights=weights),
            ["left out"] * values.shape[1],
        )
