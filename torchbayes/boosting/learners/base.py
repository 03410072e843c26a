"""What the boosting loop asks of a family of weak learners."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from torchbayes.core.ranks import ALONE, Ranks

Picker = Callable[[Tensor], Tensor]
LEAST_CURVATURE = 0.1  # as a share of the mean


@runtime_checkable
class Learner(Protocol):
    """A family h(x; theta). It keeps no state: all that a member needs is in its theta.

    It may also have any of the attributes of `Traits`, and a method `shares(X, thetas, alphas)` that splits the sum
    of the members' votes among the columns: (n, d), (members, k), (members,) -> (n, d).
    """

    def prepare(self, X: Tensor, y: Tensor) -> Picker:
        """For rows X (n, d) and labels y (n,) of -1 and +1, a function that picks a member.

        It is called once a round, and maps row weights (n,) that sum to 1 to a theta (k,).
        """

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        """Each member's vote, in [-1, 1], on each row: (n, d), (members, k) -> (members, n).

        Thetas that differ in length are filled up with zeros.
        """


class Traits(NamedTuple):
    """What a learner declares of itself, by attributes of these names."""

    takes_gaps: bool = False  # a missing cell comes as NaN
    takes_levels: int = 0  # a column of up to so many categories comes as codes, after the numbers; 0 for indicators
    takes_ranks: bool = False
    takes_curvatures: bool = False  # so it gets a constant to start from, and a softmax for many classes
    takes_means: bool = False  # in place of missing numbers
    auto_shrinkage: float = 0.2  # for rounds="auto"

    @classmethod
    def of(cls, learner: Learner) -> "Traits":
        declared: list[Any] = [getattr(learner, *each) for each in zip(cls._fields, cls(), strict=True)]
        return cls(*declared)


@dataclass(frozen=True)
class Context:
    """The rows, and what a booster knows of them."""

    X: Tensor  # (n, d)
    levels: Sequence[int] = ()  # of each of the last columns, which hold codes
    ranks: Ranks = ALONE
    columns: Mapping[str | int, int] | None = None  # where in X each of the user's is, by its name and its position
    outputs: int = 1
    rounds: int = 1  # that are expected
    shrinkage: float = 1.0
    seed: int | None = None  # if given, members may be drawn at random, since many small steps will average them
    shared: dict[Any, Any] = field(default_factory=dict)  # work on X that serves every class

    @cached_property
    def by_column(self) -> Tensor:
        """X, with each column in one piece of memory, as most learners read it."""
        return self.X.T.contiguous().T

    def prepared(self, learner: Learner, y: Tensor) -> Picker:
        """A user's `prepare` has no argument for this, yet may hand X on to one of our learners, which needs it."""
        token = _lent.set(self)
        try:
            return learner.prepare(self.X, y)
        finally:
            _lent.reset(token)

    @classmethod
    def of(cls, X: Tensor) -> "Context":
        lent = _lent.get()
        return lent if lent and lent.X is X else cls(X)


_lent: ContextVar[Context | None] = ContextVar("context", default=None)


@dataclass(frozen=True)
class Slopes:
    """How each row's loss changes with its score, times the row's weight. Each fold has a model of its own."""

    residuals: Tensor  # (folds, n) minus the gradient
    curvatures: Tensor  # (folds, n)
    counts: Tensor | None  # (folds, n) the rows' weights, which are 0 where a fold holds a row out
    of_labels: bool  # whether each row has a residual of its label's sign
    of_log_odds: bool = False  # whether the loss is minus a log-likelihood in log odds

    def steady_curvatures(self, ranks: Ranks) -> Tensor:
        """Raised a little, so that no Newton step is unbounded where a loss is straight: (folds, n)."""
        counts = torch.ones_like(self.residuals) if self.counts is None else self.counts
        total, rows = ranks.sum(torch.stack([self.curvatures.sum(1), counts.sum(1)]))[..., None]
        return self.curvatures.addcmul(counts, (LEAST_CURVATURE * total / rows).where(total > 0, 1.0))


class Follower(ABC):
    """What the loop takes: a picker that serves all folds at once, whatever the signs of the residuals."""

    y: Tensor  # (n,) the labels that `prepare` was given

    def __call__(self, weights: Tensor) -> Tensor:
        return self.follow(Slopes((weights * self.y)[None], weights[None], None, of_labels=True))[0]

    @abstractmethod
    def follow(self, slopes: Slopes) -> Tensor:
        """Each fold's theta: (folds, k)."""

    @abstractmethod
    def votes(self, thetas: Tensor) -> Tensor:
        """Those of the thetas that `follow` has just given, on the rows: (folds, n)."""
