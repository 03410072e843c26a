"""What boosting lowers: a loss of each row's scores, of which there is one for each output."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchbayes.boosting.losses import Loss


@dataclass(frozen=True)
class View:
    """The objective as one output's scores move, and the others stay."""

    loss: Loss
    position: Tensor  # (..., n) what the loss is a function of
    signs: Tensor | None  # (n,) how the position moves with the score; None for 1

    def oriented(self, values: Tensor) -> Tensor:
        return values if self.signs is None else values * self.signs


class Objective(ABC):
    """Scores are (outputs, ..., n), and encoded targets (outputs, n)."""

    outputs: int

    @abstractmethod
    def encode(self, targets: Tensor) -> Tensor:
        """From numbers, or positions among the classes: (n,)."""

    @abstractmethod
    def views(self, scores: Tensor, targets: Tensor) -> Iterator[View]:
        """One for each output. An output's scores may change before the next view is asked for."""

    @abstractmethod
    def predictions(self, scores: Tensor) -> Tensor:
        """(n, outputs) -> the means (n,), or the probabilities (n, classes)."""

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """(..., n)."""
        first, *others = (view.loss(view.position) for view in self.views(scores, targets))
        return sum(others, first)

    def log_pulls(self, scores: Tensor, targets: Tensor) -> Tensor:
        """The log of each row's gradient's size: (..., n)."""
        logs = [view.loss.log_slope(view.position).nan_to_num() for view in self.views(scores, targets)]
        return torch.stack(logs).logsumexp(0)


class AgainstTheRest(Objective):
    """A loss of the margin, for each class against the others. Two classes need only the second's output."""

    def __init__(self, loss: Loss, classes: int) -> None:
        self.loss, self.classes, self.outputs = loss, classes, 1 if classes == 2 else classes

    def encode(self, targets: Tensor) -> Tensor:
        own = torch.arange(self.classes - self.outputs, self.classes, device=targets.device)
        return 2 * (targets == own[:, None]).double() - 1

    def views(self, scores: Tensor, targets: Tensor) -> Iterator[View]:
        return (View(self.loss, own * signs, signs) for own, signs in zip(scores, targets, strict=True))

    def predictions(self, scores: Tensor) -> Tensor:
        """Those for which the scores minimise the expected loss."""
        against, towards = (self.loss.log_slope(each).nan_to_num() for each in (-scores, scores))
        log_odds = (against - towards).clamp(-1e300, 1e300)
        return logsigmoid(torch.cat([-log_odds, log_odds], dim=1) if self.outputs == 1 else log_odds).softmax(1)
