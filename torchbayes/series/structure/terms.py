"""A dense term of a series: columns whose weights fall into groups, each with a prior variance of its own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from torchbayes.core.clock import Clock
from torchbayes.core.devices import row_chunks
from torchbayes.core.series import Series

FIRST_VARIANCE = 3.0  # in units of the noise's


class TermBasis(ABC):
    """Gives a term's columns, of about unit size, at any rows: past, missing or future."""

    part: ClassVar[str]  # of the series, to which it belongs
    # Whether its weights hardly depend on the mix of noise, so that mixes can be screened with them held fixed.
    is_held: ClassVar[bool] = True
    # Weights that are reported keep a wide prior, or their intervals would shrink to nothing.
    least_variance: ClassVar[float] = 1.0
    period: float = 0.0  # of a season, in steps

    @property
    @abstractmethod
    def groups(self) -> list[int]:
        """The group of each column."""

    @abstractmethod
    def columns(self, clock: Clock) -> Tensor:
        """(k, n)."""

    def effects(self) -> dict[str, dict[int, float]]:
        """What is worth reporting, by name, as sums of the weights of some columns."""
        return {}

    def times(self, weights: Tensor, clock: Clock) -> Tensor:
        """The weighted sum of the columns: (k,) -> (n,)."""
        chunks = row_chunks(len(clock.ticks), len(weights) // 8, weights.device)
        return torch.cat([weights @ self.columns(clock.take(chunk)) for chunk in chunks])


@dataclass(frozen=True)
class DenseTerm:
    basis: TermBasis
    columns: Tensor  # (k, n)
    groups: Tensor  # (k,) from 0
    variances: Tensor  # (groups,) in units of the noise's
    log_prior: float

    @classmethod
    def of(cls, basis: TermBasis, clock: Clock, log_prior: float = 0.0) -> "DenseTerm":
        columns = basis.columns(clock)
        distinct, groups = torch.tensor(basis.groups, device=columns.device).unique(return_inverse=True)
        return cls(basis, columns, groups, columns.new_full(distinct.shape, FIRST_VARIANCE), log_prior)


@dataclass(frozen=True)
class Covariates(TermBasis):
    names: tuple[str, ...]
    values: Tensor  # (k, N) in all the rows of the whole series, standardised
    scales: Tensor  # (k,)

    part, is_held = "covariates", False

    @classmethod
    def of(cls, series: Series, takes_logs: bool) -> "Covariates":
        """With `takes_logs`, so are those that are always positive, whose weights are then elasticities."""
        values = torch.stack(list(series.whole.covariates.values()))
        is_logged = ~(values <= 0).any(1) & takes_logs
        values = values.log().where(is_logged[:, None], values)
        scales, centres = torch.std_mean(values[:, series.clock.rows], 1)
        names = (f"log({name})" if logged else name for name, logged in zip(series.covariates, is_logged, strict=True))
        return cls(tuple(names), (values - centres[:, None]) / scales[:, None], scales)

    @property
    def groups(self) -> list[int]:
        return list(range(len(self.names)))

    def columns(self, clock: Clock) -> Tensor:
        return self.values[:, clock.rows]

    def effects(self) -> dict[str, dict[int, float]]:
        return {name: {at: 1 / float(self.scales[at])} for at, name in enumerate(self.names)}
