"""A dense term of a series: columns whose weights fall into groups, each with a prior variance of its own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
from torchbayes.series.timeline import Timeline

FIRST_VARIANCE = 3.0  # in units of the noise's


class Basis(ABC):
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
    def columns(self, timeline: Timeline) -> Tensor:
        """(k, n)."""

    def effects(self) -> dict[str, dict[int, float]]:
        """What is worth reporting, by name, as sums of the weights of some columns."""
        return {}

    def times(self, weights: Tensor, timeline: Timeline) -> Tensor:
        """The weighted sum of the columns: (k,) -> (n,)."""
        chunks = row_chunks(len(timeline.ticks), len(weights) // 8, weights.device)
        return torch.cat([weights @ self.columns(timeline.take(chunk)) for chunk in chunks])


@dataclass(frozen=True)
class Term:
    basis: Basis
    columns: Tensor  # (k, n)
    groups: Tensor  # (k,) from 0
    variances: Tensor  # (groups,) in units of the noise's
    log_prior: float

    @classmethod
    def of(cls, basis: Basis, timeline: Timeline, log_prior: float = 0.0) -> "Term":
        columns = basis.columns(timeline)
        distinct, groups = torch.tensor(basis.groups, device=columns.device).unique(return_inverse=True)
        return cls(basis, columns, groups, columns.new_full(distinct.shape, FIRST_VARIANCE), log_prior)


@dataclass(frozen=True)
class Covariates(Basis):
    names: tuple[str, ...]
    chosen: tuple[int, ...]  # among them
    logged: Tensor  # (k, 1) bool
    centres: Tensor  # (k, 1)
    scales: Tensor  # (k, 1)

    part, is_held = "covariates", False

    @classmethod
    def of(cls, names: tuple[str, ...], timeline: Timeline, may_be_logged: Tensor | bool) -> "Covariates":
        """Those (k, 1) that may be are taken in logs if they are positive, so that their weights are elasticities."""
        logged = (timeline.covariates > 0).all(1, keepdim=True) & may_be_logged
        own = timeline.covariates.log().where(logged, timeline.covariates)
        return cls(names, tuple(range(len(names))), logged, own.mean(1, keepdim=True), own.std(1, keepdim=True))

    @property
    def groups(self) -> list[int]:
        return list(self.chosen)

    def columns(self, timeline: Timeline) -> Tensor:
        own = timeline.covariates.log().where(self.logged, timeline.covariates)
        return ((own - self.centres) / self.scales)[list(self.chosen)]

    def effects(self) -> dict[str, dict[int, float]]:
        names = (f"log({self.names[at]})" if self.logged[at] else self.names[at] for at in self.chosen)
        return {name: {column: 1 / float(self.scales[self.chosen[column]])} for column, name in enumerate(names)}
