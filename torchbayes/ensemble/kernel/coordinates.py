"""Rows as points, before any metric: a coordinate for each number, and indicators of gaps and common levels."""

import torch
from torch import Tensor

from torchbayes.core.state import Stateful
from torchbayes.regression.bases.additive.axes import Axes
from torchbayes.regression.bases.additive.blocks import Standardised

MOST_LEVELS = 20  # of one column, that get an indicator
# Two different levels are then about as far apart as two rows are along a number.
INDICATOR_SIZE = 1.2


class Coordinates(Stateful):
    sources: Tensor  # (k,) of each indicator: a number, whose gaps it marks, or after those a category
    codes: Tensor  # (k,)

    def __init__(self) -> None:
        super().__init__(sources=torch.int64, codes=torch.int64)
        self.axes, self.places = Axes(), Standardised()

    def learn(self, numbers: Tensor, codes: Tensor, counts: Tensor) -> Tensor:
        """From numbers (n, d), codes (n, c) and weights (n,). Returns which coordinates share a scale: (q,) codes."""
        self.axes.learn(numbers.T, counts)
        self.places.learn(self.axes(numbers.T)[1], counts)
        pairs = [(source, 1) for source in numbers.isnan().any(0).nonzero()[:, 0].tolist()]
        for source, column in enumerate(codes.T, numbers.shape[1]):
            levels, rows = column.unique(return_counts=True)
            pairs += [
                (source, code) for code in levels[rows.argsort(descending=True, stable=True)][:MOST_LEVELS].tolist()
            ]
        self.sources, self.codes = codes.new_tensor(pairs).reshape(-1, 2).T.contiguous()
        own = torch.arange(numbers.shape[1], device=self.device)
        return torch.cat([own, len(own) + self.sources.unique(return_inverse=True)[1]])

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(n, q). A missing number lies at its column's mean."""
        places = self.places(self.axes(numbers.T)[1]).T
        indicators = torch.cat([numbers.isnan(), codes], dim=1)[:, self.sources] == self.codes
        return torch.cat([places, indicators.double() * INDICATOR_SIZE], dim=1)
