"""Losses of a score against a numeric target."""

import inspect
from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from torchbayes.boosting.losses import Loss, by_autograd
from torchbayes.core.bounds import LARGEST_EXPONENT
from torchbayes.core.errors import InputError
from torchbayes.core.ranks import ALONE, Ranks

NumberFunction = Callable[[Tensor, Tensor], Tensor]
# Huber's usual 1.345 standard deviations, in median absolute deviations of a Gaussian.
HUBER_DEVIATIONS = 1.345 * 1.4826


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
        return median, HUBER_DEVIATIONS * _median(distances, counts * (distances > 0))

    def __call__(self, scores: Tensor) -> Tensor:
        errors = (self.targets - scores).abs()
        within = errors.clamp_max(self.unit)
        return within * (errors - within / 2)

    def derivatives(self, scores: Tensor, ranks: Ranks = ALONE) -> tuple[Tensor, Tensor]:
        errors = self.targets - scores
        residuals = errors.clamp(-self.unit, self.unit)
        return residuals, (residuals == errors).to(residuals)


class Poisson(NumberLoss):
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


def own_loss(function: NumberFunction) -> type[NumberLoss]:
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


NUMBER_LOSSES: dict[str, type[NumberLoss]] = {"squared": Squared, "huber": Huber, "poisson": Poisson}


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
