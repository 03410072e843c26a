"""Convex, decreasing losses of the margin.

The loop needs only the slope, and takes its logarithm: weights then stay finite at any margin.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchbayes.core.errors import InputError
from torchbayes.core.settings import one_of

LossFunction = Callable[[Tensor], Tensor]


class Loss(ABC):
    @abstractmethod
    def log_slope(self, margins: Tensor) -> Tensor:
        """log -Loss'(z), elementwise."""

    @abstractmethod
    def decay(self, margins: Tensor) -> Tensor:
        """Loss''(z) / -Loss'(z), elementwise: how fast the log slope falls."""


class Logistic(Loss):
    def log_slope(self, margins: Tensor) -> Tensor:
        return logsigmoid(-margins)

    def decay(self, margins: Tensor) -> Tensor:
        return margins.sigmoid()


class Exponential(Loss):
    def log_slope(self, margins: Tensor) -> Tensor:
        return -margins

    def decay(self, margins: Tensor) -> Tensor:
        return torch.ones_like(margins)


class Differentiated(Loss):
    """A user's function, with its derivatives by autograd."""

    def __init__(self, function: LossFunction) -> None:
        self.function = function

    def log_slope(self, margins: Tensor) -> Tensor:
        return (-self._derivatives(margins)[0]).log()

    def decay(self, margins: Tensor) -> Tensor:
        slope, curvature = self._derivatives(margins)
        return (curvature / -slope).where(slope < 0, 0.0)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _derivatives(self, margins: Tensor) -> tuple[Tensor, Tensor]:
        margins = margins.clone().requires_grad_()
        values = self.function(margins)
        if not isinstance(values, Tensor) or values.shape != margins.shape or not values.requires_grad:
            raise InputError("loss must map a tensor of margins to one of the same shape, by torch operations.")
        (slope,) = torch.autograd.grad(values.sum(), margins, create_graph=True)
        curvature = torch.zeros_like(slope)
        if slope.requires_grad:
            (curvature,) = torch.autograd.grad(slope.sum(), margins, materialize_grads=True)
        for bad, fault in ((slope.isnan(), "has a NaN slope"), (slope > 0, "is not decreasing")):
            if bad.any():
                raise InputError(f"loss {fault} at the margin {float(margins.detach()[bad][0]):g}.")
        return slope.detach(), curvature.detach()


LOSSES: dict[str, Loss] = {"logistic": Logistic(), "exponential": Exponential()}


def as_loss(loss: str | LossFunction) -> Loss:
    return Differentiated(loss) if callable(loss) else LOSSES[one_of("loss", loss, LOSSES)]
