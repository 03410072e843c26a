"""What NaiveBayes asks of a group of columns that share one kind of likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.pickling import Stateful
from torchbayes.core.settings import one_of, positive_number
from torchbayes.core.table import Table
from torchbayes.evidence.conjugate import log_rising_factorial
from torchbayes.evidence.optimisation import maximise

CONCENTRATIONS = (1e-4, 1e4)


@dataclass(frozen=True)
class DirichletPrior:
    level: float  # the concentration of any level
    pair: tuple[float, float] | None = None  # of a Bernoulli feature's (absent, present), if they differ from it
    estimate: str = "predictive"
    never_zero: bool = False

    @classmethod
    def of(cls, prior: object, estimate: object, name: str = "prior") -> "DirichletPrior":
        """From the settings. "evidence" starts at 1, until `tuned` is called."""
        estimate = one_of("estimate", estimate, ("ml", "map", "predictive"))
        if isinstance(prior, list | tuple) and len(prior) == 2 and name == "prior":
            absent, present = (positive_number("Each part of prior", part) for part in prior)
            made = cls(1.0, (absent, present), estimate)
        elif isinstance(prior, str) and prior == "evidence" and name == "prior":
            made = cls(1.0, None, estimate)
        else:
            other = '"evidence" or a pair (absent, present)' if name == "prior" else ""
            made = cls(positive_number(name, prior, other=other), None, estimate)
        if estimate == "map" and min(made.pair or [made.level]) < 1:
            raise InputError(
                f'estimate="map" needs a {name} of at least 1, not {prior!r}: below that the posterior has no mode. '
                'Use estimate="predictive".'
            )
        return made

    def pseudo_count(self, concentration: float | None = None) -> float:
        """What the estimate adds to a count before it divides by the total."""
        concentration = self.level if concentration is None else concentration
        count = {"ml": 0.0, "map": concentration - 1, "predictive": concentration}[self.estimate]
        return max(count, 1e-30 if self.never_zero else 0.0)  # a pseudo-count that tends to 0

    def tuned(self, counts: Tensor, totals: Tensor, sizes: Tensor) -> "DirichletPrior":
        """With the concentration of greatest evidence, for count vectors of these totals and sizes (vectors,).

        `counts` holds all their cells, in any order. Equal cells are worked once, so a large table costs little.
        """
        cells, repeats = counts[counts > 0].unique(return_counts=True)
        vectors, copies = torch.stack([totals, sizes.double()])[:, totals > 0].unique(dim=1, return_counts=True)

        def evidence(levels: Tensor) -> Tensor:
            gained = log_rising_factorial(levels[:, None], cells) @ repeats.double()
            return gained - log_rising_factorial(levels[:, None] * vectors[1], vectors[0]) @ copies.double()

        if not (vectors[0] > 1).any() or not (vectors[1] > 1).any():  # then the evidence is the same for all
            return self
        low = 1.0 if self.estimate == "map" else CONCENTRATIONS[0]
        return replace(
            self, level=float(maximise(evidence, low, CONCENTRATIONS[1], counts.device, step=0.5, precision=1e-5))
        )


@dataclass(frozen=True)
class LabelledRows:
    """Training rows."""

    table: Table
    labels: Tensor  # (n,) positions among the classes, on the model's device
    weights: Tensor | None  # (n,), on the model's device
    classes: int


class Features(Stateful, ABC):
    """Statistics of some columns, with the classes along the last dimension of every buffer.

    Where a method takes `used` (columns,), a column that is not marked has one distribution for all classes.
    """

    _described_by: ClassVar[tuple[str, ...]] = ("columns",)
    counts: Tensor

    def __init__(self, **buffers: torch.dtype) -> None:
        super().__init__(counts=torch.float64, **buffers)
        self.columns: list[int] = []

    @classmethod
    def holding(cls, counts: Tensor, **state: object) -> Self:
        """A group made from statistics that are already there."""
        with counts.device:
            group = cls()
        for name, value in {"counts": counts, **state}.items():
            setattr(group, name, value)
        return group

    @abstractmethod
    def count(self, rows: LabelledRows) -> None:
        """Replace the statistics by those of `self.columns` in these rows."""

    def add(self, other: Self) -> None:
        """Add the statistics of the same columns and classes, from the same device."""
        self.counts = self.counts + other.counts

    def subtract(self, part: Self) -> None:
        """Give up the statistics of some of our own rows."""
        self.counts = difference(self.counts, part.counts)

    def widen(self, positions: Tensor, classes: int) -> None:
        """Make room for new classes. `positions` (our classes,) says where the present ones go."""
        for name, buffer in list(self.named_buffers()):
            if buffer.ndim > 1:
                setattr(self, name, buffer.new_zeros(*buffer.shape[:-1], classes).index_copy(-1, positions, buffer))

    @abstractmethod
    def shares(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        """log P(x_i | y) of each column, and 0 for a missing cell: (n, columns, classes)."""

    def log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        """The sum of the shares: (n, classes)."""
        chunks = row_chunks(table.rows, len(self.columns) * self.counts.shape[-1] // 4, self.device, least=1024)
        return torch.cat([self.shares(table.take(chunk), prior, used).sum(1) for chunk in chunks])

    def traceable_log_likelihood(self, table: Table, prior: DirichletPrior, used: Tensor) -> Tensor:
        """The same for a numeric matrix, with no step that depends on its values or its number of rows."""
        return self.shares(table, prior, used).sum(1)

    @abstractmethod
    def log_evidence(self, prior: DirichletPrior, *, pooled: bool = False) -> Tensor:
        """Each column's evidence given the labels or, if pooled, regardless of them: (columns,)."""

    def total_log_evidence(self, prior: DirichletPrior) -> Tensor:
        return self.log_evidence(prior).sum()

    @abstractmethod
    def count_vectors(self) -> tuple[Tensor, Tensor, Tensor] | None:
        """The cells, totals and sizes of the count vectors under the Dirichlet prior, if there are any."""

    def maximum_log_likelihood(self) -> Tensor:
        """Of the training rows, summed over the columns: ()."""
        counts, totals, _ = self._dirichlet_vectors()
        return counts.xlogy(counts).sum() - totals.xlogy(totals).sum()

    def free_parameters(self) -> int:
        _, _, sizes = self._dirichlet_vectors()
        return int((sizes - 1).clamp_min(0).sum())

    def _dirichlet_vectors(self) -> tuple[Tensor, Tensor, Tensor]:
        vectors = self.count_vectors()
        assert vectors is not None, "a group without count vectors gives its own likelihood and parameters"
        return vectors

    def _counts(self, pooled: bool) -> Tensor:
        return self.counts.sum(-1, keepdim=True) if pooled else self.counts


def difference(counts: Tensor, part: Tensor) -> Tensor:
    """counts - part, with exactly 0 where only the weights' rounding error would be left."""
    return (counts - part).where(counts - part > 1e-12 * counts, 0.0)


def log_shares(smoothed: Tensor, totals: Tensor, sizes: Tensor | int) -> Tensor:
    """log(smoothed / totals). A vector without any count spreads evenly over its levels."""
    return (smoothed / totals).where(totals > 0, torch.ones_like(totals) / sizes).log()
