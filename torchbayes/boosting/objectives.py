"""What boosting lowers: a loss of each row's scores, of which there is one for each output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchbayes.boosting.losses import (
    LOSSES,
    NUMBER_LOSSES,
    Differentiated,
    Logistic,
    Loss,
    NumberLoss,
    takes_a_target,
    users_loss,
)
from torchbayes.core.settings import one_of

LossSetting = str | Callable[..., Tensor]


@dataclass(frozen=True)
class OneOutput:
    """The objective as one output's scores move, and the others stay."""

    loss: Loss
    scores: Tensor  # (..., n) less any offset by the other outputs
    signs: Tensor | None  # (n,) the labels, for a loss of the margin

    @property
    def position(self) -> Tensor:
        """What the loss is a function of."""
        return self.oriented(self.scores)

    def first_position(self) -> Tensor:
        """Of the first row, if there is one."""
        return self.scores[..., :1] if self.signs is None else self.scores[..., :1] * self.signs[:1]

    def oriented(self, values: Tensor) -> Tensor:
        return values if self.signs is None else values * self.signs


class Objective(ABC):
    """Scores are (outputs, ..., n), and encoded targets (outputs, n)."""

    outputs: int
    classes: int  # 0 for a number

    @abstractmethod
    def encode(self, targets: Tensor) -> Tensor:
        """From numbers, or positions among the classes: (n,)."""

    @abstractmethod
    def views(self, scores: Tensor, targets: Tensor) -> Iterator[OneOutput]:
        """One for each output. An output's scores may change before the next view is asked for."""

    @abstractmethod
    def scale(self, targets: Tensor, counts: Tensor) -> tuple[Tensor, float]:
        """Scores (outputs,) to start from and a typical size of one, from all targets (n,) and their weights."""

    def require_support(self, targets: Tensor) -> None:  # noqa: B027 - most take any
        """Refuse targets (n,) that it cannot take."""

    @abstractmethod
    def predictions(self, scores: Tensor) -> Tensor:
        """(n, outputs) -> the means (n,), or the probabilities (n, classes)."""

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """(..., n)."""
        first, *others = (view.loss(view.position) for view in self.views(scores, targets))
        return sum(others, first)

    def log_residuals(self, scores: Tensor, targets: Tensor) -> Tensor:
        """The log of each row's gradient's size: (..., n)."""
        logs = [view.loss.log_slope(view.position).nan_to_num() for view in self.views(scores, targets)]
        return torch.stack(logs).logsumexp(0)


class AgainstTheRest(Objective):
    """A loss of the margin, for each class against the others. Two classes need only the second's output."""

    def __init__(self, loss: Loss, classes: int) -> None:
        self.loss = loss
        self.classes = classes
        self.outputs = 1 if classes == 2 else classes

    def encode(self, targets: Tensor) -> Tensor:
        scored_classes = torch.arange(self.classes - self.outputs, self.classes, device=targets.device)
        return 2 * (targets == scored_classes[:, None]).double() - 1

    def views(self, scores: Tensor, targets: Tensor) -> Iterator[OneOutput]:
        return (OneOutput(self.loss, of_class, signs) for of_class, signs in zip(scores, targets, strict=True))

    def scale(self, targets: Tensor, counts: Tensor) -> tuple[Tensor, float]:
        """The scores whose probabilities are the classes' shares, as near as a grid has them."""
        shares = (targets.bincount(counts, self.classes) / counts.sum())[-self.outputs :]
        grid = torch.linspace(-12, 12, 2_401, dtype=counts.dtype, device=counts.device)[:, None]
        return grid[(shares * self.loss(grid) + (1 - shares) * self.loss(-grid)).argmin(0), 0], 1.0

    def predictions(self, scores: Tensor) -> Tensor:
        """The probabilities for which the scores minimise the expected loss."""
        against, towards = (self.loss.log_slope(each).nan_to_num() for each in (-scores, scores))
        log_odds = (against - towards).clamp(-1e300, 1e300)
        return logsigmoid(torch.cat([-log_odds, log_odds], dim=1) if self.outputs == 1 else log_odds).softmax(1)


class Softmax(AgainstTheRest):
    """Minus the log of the true class's probability. Along one score that is a logistic loss, with an offset."""

    def __init__(self, classes: int) -> None:
        super().__init__(Logistic(), classes)

    def views(self, scores: Tensor, targets: Tensor) -> Iterator[OneOutput]:
        later = scores[1:].flip(0).logcumsumexp(0).flip(0)
        earlier = torch.full_like(scores[0], -torch.inf)
        for output, signs in enumerate(targets):
            others = earlier.logaddexp(later[output]) if output < len(later) else earlier
            yield OneOutput(self.loss, scores[output] - others, signs)
            earlier = earlier.logaddexp(scores[output])

    def scale(self, targets: Tensor, counts: Tensor) -> tuple[Tensor, float]:
        logs = (targets.bincount(counts, self.classes) / counts.sum()).clamp_min(1e-12).log()
        return logs - logs.mean(), 1.0

    def predictions(self, scores: Tensor) -> Tensor:
        return scores.softmax(1)

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        return scores.logsumexp(0) - (scores.movedim(0, -2) * (targets > 0)).sum(-2)


class Numeric(Objective):
    outputs, classes = 1, 0

    def __init__(self, loss: type[NumberLoss], unit: float) -> None:
        self.loss, self.unit = loss, unit

    def encode(self, targets: Tensor) -> Tensor:
        return targets[None]

    def views(self, scores: Tensor, targets: Tensor) -> Iterator[OneOutput]:
        yield OneOutput(self.loss(targets[0], self.unit), scores[0], None)

    def scale(self, targets: Tensor, counts: Tensor) -> tuple[Tensor, float]:
        start, unit = self.loss.scale(targets, counts)
        return start[None], float(unit)

    def require_support(self, targets: Tensor) -> None:
        self.loss.require_support(targets)

    def predictions(self, scores: Tensor) -> Tensor:
        return self.loss.mean(scores[:, 0])


def is_numeric(loss: LossSetting) -> bool:
    """Whether a loss is for a number, and not for classes."""
    return takes_a_target(loss) if callable(loss) else one_of("loss", loss, [*LOSSES, *NUMBER_LOSSES]) in NUMBER_LOSSES


def objective_for(loss: LossSetting, classes: int, unit: float, *, softmax: bool) -> Objective:
    """For so many classes, or 0 for a number. `softmax` is whether the logistic loss of many may be one."""
    if not classes:
        return Numeric(users_loss(loss) if callable(loss) else NUMBER_LOSSES[loss], unit)
    if softmax and loss == "logistic" and classes > 2:
        return Softmax(classes)
    return AgainstTheRest(Differentiated(loss) if callable(loss) else LOSSES[loss], classes)
