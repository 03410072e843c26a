"""Convex losses of a margin, and of a score against a number."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchbayes.core.bounds import LARGEST_EXPONENT
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks

LossFunction = Callable[[Tensor], Tensor]
# Beyond this margin, float64 cannot tell the logistic loss from the exponential, so a shift only scales it.
ALIKE_FROM = 40.0
NumberFunction = Callable[[Tensor, Tensor], Tensor]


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
        margins = torch.linspace(-10, 10, 401, dtype=torch.float64, device=device) + 1e-3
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


class NumberLoss(Loss):
    """For targets (n,). `unit` is a typical size of a score, which `scale` gave for the training rows."""

    def __init__(self, targets: Tensor, unit: float) -> None:
        self.targets, self.unit = targets, unit

    @staticmethod
    def require_support(targets: Tensor) -> None:
        """Refuse targets (n,) that it cannot take."""

    @staticmethod
    @abstractmethod
    def scale(targets: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """A score to start from, and the unit, from all training targets (n,) and their weights."""

    @staticmethod
    def mean(scores: Tensor) -> Tensor:
        return scores


class Squared(NumberLoss):
    is_quadratic = True

    @staticmethod
    def scale(targets: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        mean = counts @ targets / counts.sum()
        return mean, (counts @ (targets - mean).square() / counts.sum()).sqrt()

    def __call__(self, scores: Tensor) -> Tensor:
        return (self.targets - scores).square() / 2

    def derivatives(self, scores: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        return self.targets - scores, torch.ones_like(scores)


class Huber(NumberLoss):
    """Squared up to an error of `unit`, and straight beyond."""

    @staticmethod
    def scale(targets: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        median = _median(targets, counts)
        distances = (targets - median).abs()
        # Targets that are mostly one value still have a scale.
        # 1.345 deviations, as is usual, and those of a Gaussian from its median distance.
        return median, 1.345 * 1.4826 * _median(distances, counts * (distances > 0))

    def __call__(self, scores: Tensor) -> Tensor:
        errors = (self.targets - scores).abs()
        within = errors.clamp_max(self.unit)
        return within * (errors - within / 2)

    def derivatives(self, scores: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        errors = self.targets - scores
        residuals = errors.clamp(-self.unit, self.unit)
        return residuals, (residuals == errors).to(residuals)


class PoissonLoss(NumberLoss):
    """Half the deviance. The score is the log of the mean."""

    longest_step = 10.0  # among counts that are all 0, the loss falls for ever

    @staticmethod
    def require_support(targets: Tensor) -> None:
        if (targets < 0).any():
            row = int((targets < 0).nonzero()[0])
            raise InputError(f'y, row {row}: {targets[row]:g} is negative, which loss="poisson" cannot take.')

    @staticmethod
    def scale(targets: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        return (counts @ targets / counts.sum()).log(), targets.new_ones(())

    @staticmethod
    def mean(scores: Tensor) -> Tensor:
        return scores.clamp_max(LARGEST_EXPONENT).exp()

    def __call__(self, scores: Tensor) -> Tensor:
        return self.mean(scores) + self.targets.xlogy(self.targets) - self.targets * (scores + 1)

    def derivatives(self, scores: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        means = self.mean(scores)
        return self.targets - means, means


class Gamma(PoissonLoss):
    """Half the deviance, for amounts whose errors are in proportion to them. The score is the log of the mean."""

    @staticmethod
    def require_support(targets: Tensor) -> None:
        if (targets <= 0).any():
            row = int((targets <= 0).nonzero()[0])
            raise InputError(f'y, row {row}: {targets[row]:g} is not above 0, as loss="gamma" needs. Use "poisson".')

    def __call__(self, scores: Tensor) -> Tensor:
        return self.targets * self.mean(-scores) + scores - self.targets.log() - 1

    def derivatives(self, scores: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        """Halfway to the expected curvature, or a step down from a start far too high would overshoot."""
        ratios = self.targets * self.mean(-scores)
        return ratios - 1, (ratios + 1) / 2


def users_loss(function: NumberFunction) -> type[NumberLoss]:
    class Own(NumberLoss):
        """Its score is the prediction, whose scale only the function knows."""

        @staticmethod
        def scale(targets: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
            mean = Squared.scale(targets, counts)[0]
            starts = torch.stack([mean, torch.zeros_like(mean)])
            totals = (Own(targets, 1.0)(starts[:, None].expand(-1, len(targets))) @ counts).nan_to_num(torch.inf)
            return starts[totals.argmin()], targets.new_ones(())

        def __call__(self, scores: Tensor) -> Tensor:
            losses = function(scores, self.targets.expand_as(scores))
            if not isinstance(losses, Tensor) or losses.shape != scores.shape:
                raise InputError(
                    'loss(prediction, target) must give a loss for each element; torch\'s own need reduction="none".'
                )
            return losses

        def derivatives(self, scores: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
            with torch.inference_mode(False):
                residuals, curvatures = by_autograd(Own(self.targets.clone(), self.unit), scores)
            return residuals, curvatures.clamp_min(0)

    return Own


NUMBER_LOSSES: dict[str, type[NumberLoss]] = {
    "squared": Squared,
    "huber": Huber,
    "poisson": PoissonLoss,
    "gamma": Gamma,
}


def takes_a_target(function: Callable[..., Tensor]) -> bool:
    """Whether a user's loss needs two arguments, and not just the margin."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # one of torch's own functions, such as torch.exp
        return False
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(each.kind in positional and each.default is each.empty for each in parameters) > 1


def _median(values: Tensor, counts: Tensor) -> Tensor:
    ordered, order = values.sort()
    cumulative = counts[order].cumsum(0)
    return ordered[torch.searchsorted(cumulative, cumulative[-1] / 2)]
