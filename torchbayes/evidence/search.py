"""The global maximum of an evidence over one positive hyperparameter."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

ZOOM_POINTS = 33


def maximise(
    function: Callable[[Tensor], Tensor],
    low: float,
    high: float,
    device: torch.device,
    *,
    step: float,
    precision: float,
) -> Tensor:
    """A grid of this `step` in the logarithm, zoomed in on to a relative `precision`. `function` maps (k,) to (k,)."""
    low, high = math.log(low), math.log(high)
    points = math.ceil((high - low) / step) + 1
    while True:
        grid = torch.linspace(low, high, points, dtype=torch.float64, device=device)
        best = int(function(grid.exp()).argmax())
        low = float(grid[max(best - 1, 0)])
        high = float(grid[min(best + 1, points - 1)])
        if high - low <= precision:
            return grid[best].exp()
        points = ZOOM_POINTS
