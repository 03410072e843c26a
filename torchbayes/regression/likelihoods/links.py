"""The scale on which a target's noise is Gaussian."""

import torch
from torch import Tensor
from torch.distributions import Distribution, LogNormal, Normal

from torchbayes.core.bounds import LARGEST_EXPONENT
from torchbayes.core.errors import InputError


def bounded_exp(values: Tensor) -> Tensor:
    return values.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT).exp()


class Link:
    """The target's own scale."""

    name, is_log = "gaussian", False

    def require_support(self, targets: Tensor) -> None:
        """Refuse targets (n, T) that it cannot take."""

    def __call__(self, targets: Tensor) -> Tensor:
        return targets

    def log_slope(self, targets: Tensor) -> Tensor:
        return torch.zeros_like(targets)

    def inverse(self, responses: Tensor) -> Tensor:
        return responses

    def mean(self, predictor: Tensor, variance: Tensor) -> Tensor:
        """Of a target whose response is Gaussian."""
        return predictor

    def distribution(self, predictor: Tensor, deviation: Tensor) -> Distribution:
        return Normal(predictor, deviation)


class LogLink(Link):
    name, is_log = "lognormal", True

    def require_support(self, targets: Tensor) -> None:
        if (targets <= 0).any():
            row, column = (targets <= 0).nonzero()[0].tolist()
            raise InputError(
                f'y, row {row}: {targets[row, column]:g} is not above 0, as likelihood="lognormal" needs. '
                'Use likelihood="auto".'
            )

    def __call__(self, targets: Tensor) -> Tensor:
        return targets.log()

    def log_slope(self, targets: Tensor) -> Tensor:
        return -targets.log()

    def inverse(self, responses: Tensor) -> Tensor:
        return bounded_exp(responses)

    def mean(self, predictor: Tensor, variance: Tensor) -> Tensor:
        return bounded_exp(predictor + variance / 2)

    def distribution(self, predictor: Tensor, deviation: Tensor) -> Distribution:
        return LogNormal(predictor, deviation)
