"""Convex, decreasing losses of the margin."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks

LossFunction = Callable[[Tensor], Tensor]
# Beyond this margin, float64 cannot tell the logistic loss from the exponential, so a shift only scales it.
ALIKE_FROM = 40.0
CHECKED_MARGINS = (-10, 10, 401)


class Loss(ABC):
    """Of one number for each row: its margin, or its score."""

    of_log_odds = False  # whether it is minus a log-likelihood, and that number is log odds
    is_quadratic = False
    longest_step = math.inf  # that a round may take in that number
    unit = 1.0  # a typical size of that number

    @abstractmethod
    def __call__(self, margins: Tensor) -> Tensor:
        """Elementwise."""

    def log_slope(self, margins: Tensor) -> Tensor:
        """log |Loss'(z)|, elementwise."""
        return self.derivatives(margins)[0].abs().log()

    @abstractmethod
    def derivatives(self, margins: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        """-Loss'(z) and Loss''(z), elementwise. One factor, the same on all ranks, keeps them in range."""


class Exponential(Loss):
    def __call__(self, margins: Tensor) -> Tensor:
        return (-margins).exp()

    def log_slope(self, margins: Tensor) -> Tensor:
        return -margins

    def derivatives(self, margins: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        slopes = (ranks.least(margins) - margins).exp_()
        return slopes, slopes


class Logistic(Loss):
    of_log_odds = True

    def __call__(self, margins: Tensor) -> Tensor:
        return -logsigmoid(margins)

    def log_slope(self, margins: Tensor) -> Tensor:
        return logsigmoid(-margins)

    def derivatives(self, margins: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        slopes = ((ranks.least(margins) - ALIKE_FROM).clamp_min(0) - margins).sigmoid_()
        return slopes, slopes.addcmul(slopes, slopes, value=-1)


class Differentiated(Loss):
    """A user's function, with its derivatives by autograd."""

    def __init__(self, function: LossFunction) -> None:
        self.function = function

    def __call__(self, margins: Tensor) -> Tensor:
        return self.function(margins)

    def derivatives(self, margins: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        return by_autograd(self.function, margins)

    def require_convex_and_decreasing(self, device: torch.device) -> None:
        # Off the round numbers, where autograd's choice at a kink could hide the slope on either side.
        margins = torch.linspace(*CHECKED_MARGINS, dtype=torch.float64, device=device) + 1e-3
        slopes = self.derivatives(margins)[0]
        values = self(margins).detach()
        second_differences = values.diff(
            2, prepend=2 * values[:1] - values[1:2], append=2 * values[-1:] - values[-2:-1]
        )
        faults = {
            "is not finite": ~(values.isfinite() & slopes.isfinite()),
            "is not decreasing": (slopes < -1e-12) | (values.diff(prepend=values[:1]) > 1e-9),
            "is not convex": second_differences < -1e-7 * (1 + values.abs()),
            "is flat, so boosting could never start,": (margins.abs() < 0.01) & (slopes <= 0),
        }
        for fault, where in faults.items():
            if where.any():
                raise InputError(
                    f"loss {fault} at the margin {float(margins[where][0]):.2f}. It must be convex and decreasing."
                )


@torch.inference_mode(False)
@torch.enable_grad()
def by_autograd(function: LossFunction, margins: Tensor) -> tuple[Tensor, Tensor]:
    """Minus the slope of an elementwise function, and its curvature."""
    margins = margins.detach().clone().requires_grad_()
    values = function(margins)
    if not isinstance(values, Tensor) or values.shape != margins.shape or not values.requires_grad:
        raise InputError("loss must map a tensor to one of the same shape, by torch operations.")
    (slopes,) = torch.autograd.grad(values.sum(), margins, create_graph=True)
    curvatures = torch.zeros_like(slopes)
    if slopes.requires_grad:
        (curvatures,) = torch.autograd.grad(slopes.sum(), margins, materialize_grads=True)
    return -slopes.detach(), curvatures.detach().nan_to_num(0)


LOSSES: dict[str, Loss] = {"logistic": Logistic(), "exponential": Exponential()}
