"""What a search over models needs of a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from torchbayes.comparison.priors import GPrior
from torchbayes.comparison.screen import Screen


class Components(NamedTuple):
    """Student's t distributions, flat, of which each column's posterior is a mixture."""

    columns: Tensor
    weights: Tensor
    means: Tensor  # in the columns' own units
    scales: Tensor


class Evidence(ABC):
    """Of any set of terms, up to a constant that all share. `subsets` are (m, terms) bool."""

    likelihood: str
    scale: str  # on which a coefficient is given
    degrees: float  # of freedom of the `Components`
    screen: Screen  # quick enough for millions of models
    is_screen_exact: bool
    affordable: int  # how many models may be looked at one by one

    @abstractmethod
    def __call__(self, subsets: Tensor) -> Tensor:
        """The log evidence: (m,)."""

    @abstractmethod
    def components(self, subsets: Tensor, weights: Tensor) -> Components:
        """Of models with these weights (m,)."""

    @abstractmethod
    def cautions(self, subset: Tensor, names: list[str]) -> list[str]:
        """What makes this model's (terms,) answer doubtful."""

    def shown(self, coefficients: Tensor) -> Tensor:
        return coefficients


# The evidence under a prior, most accurate for models like one (terms,), at which the noise is studied.
Regression = Callable[[GPrior, Tensor], Evidence]
