"""What the boosting loop asks of a family of weak learners."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from torch import Tensor

Picker = Callable[[Tensor], Tensor]


@runtime_checkable
class Learner(Protocol):
    """A family h(x; theta). It keeps no state: all that a member needs is in its theta."""

    def prepare(self, X: Tensor, y: Tensor) -> Picker:
        """For rows X (n, d) and labels y (n,) of -1 and +1, a function that picks a member.

        It is called once a round, and maps row weights (n,) that sum to 1 to a theta (k,).
        """

    def votes(self, X: Tensor, thetas: Tensor) -> Tensor:
        """Each member's vote, in [-1, 1], on each row: (n, d), (members, k) -> (members, n)."""
