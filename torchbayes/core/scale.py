"""Whether errors grow with the amount that is predicted."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.core.bounds import TINY


class Scale(NamedTuple):
    """An error's size goes as the prediction to a power: 0, a half as for counts, or 1 as for money."""

    power: float = 0.0
    least: float = 0.0  # a smaller prediction counts as this

    @classmethod
    def of(cls, predictions: Tensor, targets: Tensor) -> "Scale":
        """The likeliest for Laplace errors, from (n,) each."""
        if targets.min() < 0 or predictions.median() <= 0:
            return cls()
        least = float(predictions[predictions > 0].kthvalue(1 + int((predictions > 0).sum()) // 50).values)
        scales = [cls(power, float(f"{least:.2g}")) for power in (0.0, 0.5, 1.0)]
        sizes = torch.stack([each.at(predictions) for each in scales])
        losses = len(targets) * (((targets - predictions).abs() / sizes).mean(1) + TINY).log() + sizes.log().sum(1)
        return scales[int((losses + losses.new_tensor([0, 3, 3])).argmin())]  # to grow, they must gain three nats

    def at(self, predictions: Tensor) -> Tensor:
        return predictions.clamp_min(self.least) ** self.power
