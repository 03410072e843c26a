"""One hypothesis about a series, with its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from torchbayes.series.events import Event, log_prior
from torchbayes.series.noise import Shocks, prior_mixes
from torchbayes.series.posterior import Posterior
from torchbayes.series.terms import Term

# The seasons are fitted under so many of the likeliest mixes of noise, as far as they are within so many nats.
MOST_MIXES, PLAUSIBLE = 5, 8.0
VARIANCES = (1e-6, 1e11)  # the range of a group's

Kind = TypeVar("Kind", bound=Event)


@dataclass(frozen=True)
class Scale:
    """A series as it is or in logs, brought to a range of 1."""

    values: Tensor  # (n,)
    is_logged: bool
    unit: float
    log_jacobian: float

    @classmethod
    def of(cls, values: Tensor, is_logged: bool) -> "Scale":
        own = values.log() if is_logged else values
        unit = float(own.max() - own.min())
        jacobian = -(len(own) - 1) * (own.mean() * is_logged + own.new_tensor(unit).log())
        return cls((own - own.median()) / unit, is_logged, unit, float(jacobian))


@dataclass(frozen=True)
class Fit:
    ticks: Tensor  # (n,) from 0
    scale: Scale
    terms: tuple[Term, ...]
    events: tuple[Event, ...]
    seasonal: Tensor  # (n,) what the seasons were last found to add

    @property
    def rows(self) -> int:
        return self.ticks.shape[0]

    @property
    def device(self) -> torch.device:
        return self.ticks.device

    @property
    def periods(self) -> list[float]:
        return [term.period for term in self.terms if term.period]

    @property
    def errors(self) -> Tensor:
        """Of forecasts one row ahead, each over its own deviation, under the likeliest mix: (n - 1,)."""
        return self.posterior.residuals[int(self.posterior.log_chances.argmax()), 0]

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    @cached_property
    def log_posterior(self) -> float:
        priors = log_prior(self.events, len(self.ticks)) + sum(term.log_prior for term in self.terms)
        return self.posterior.log_evidence + self.scale.log_jacobian + priors

    @cached_property
    def screening(self) -> Posterior:
        """Under every mix of noise, which is cheap since the seasons are taken as known."""
        columns, variances = self._design([term for term in self.terms if not term.period])
        mixes = prior_mixes(self.ticks.device)
        return Posterior(self.scale.values - self.seasonal, columns, variances, mixes, self._sparse[0])

    @cached_property
    def posterior(self) -> Posterior:
        """Under the mixes that matter."""
        if not self.periods:
            return self.screening
        best = self.screening.log_chances[:, 0].topk(MOST_MIXES)
        mixes = self.screening.mixes.take(best.indices[best.values > best.values[0] - PLAUSIBLE])
        return Posterior(self.scale.values, *self._design(self.terms), mixes, self._sparse[0])

    def parts(self) -> list[Tensor]:
        """What each term adds: (n,) each."""
        weights = self._by_term(self.posterior.weights)
        return [own @ term.columns for term, own in zip(self.terms, weights, strict=True)]

    def stepped(self) -> Tensor:
        """What the steps add: (n,)."""
        jumps = self._sparse[0].walk * (self.posterior.chances * self.posterior.steps.gradient).sum(0)[:-1]
        return jumps.cumsum(0)

    def tuned(self) -> "Fit":
        """After one of MacKay's updates of each prior variance."""
        if not self.terms:
            return self
        posterior, terms = self.posterior, []
        squares = posterior.standardised[..., 0].square() * (posterior.degrees / posterior.squares)
        moments = (torch.stack([squares, posterior.determined]) * posterior.chances).sum(1)
        for term, own in zip(self.terms, self._by_term(moments), strict=True):
            sums = own.new_zeros(2, len(term.variances)).index_add_(1, term.groups, own)
            variances = (term.variances * sums[0] / sums[1].clamp_min(1e-12)).clamp(*VARIANCES)
            terms.append(replace(term, variances=variances))
        seasons = (part for term, part in zip(self.terms, self.parts(), strict=True) if term.period)
        return replace(self, terms=tuple(terms), seasonal=sum(seasons, torch.zeros_like(self.seasonal)))

    def changed(self, gone: Sequence[Event] = (), new: Sequence[Event] = ()) -> "Fit":
        kept = [event for event in self.events if event not in gone]
        return replace(self, events=tuple(sorted([*kept, *new], key=lambda event: (event.row, event.variance))))

    @cached_property
    def _sparse(self) -> tuple[Shocks, list[Event]]:
        """The events that are a part of the noise, and the others."""
        zeros = torch.zeros_like(self.ticks)
        shocks = Shocks(self.ticks.diff(prepend=zeros[:1]), zeros + 1, zeros + 1, zeros, zeros.clone())
        return shocks, [event for event in self.events if not event.add_to(shocks)]

    def _design(self, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        events = self._sparse[1]
        columns = [term.columns for term in terms] + [event.column(self.ticks)[None] for event in events]
        variances = [term.variances[term.groups] for term in terms]
        variances.append(self.ticks.new_tensor([event.variance for event in events]))
        return torch.cat([self.ticks.new_empty(0, self.rows), *columns]), torch.cat(variances)

    def _by_term(self, values: Tensor) -> Sequence[Tensor]:
        sizes = [len(term.columns) for term in self.terms]
        return values[..., : sum(sizes)].split(sizes, dim=-1)


def most_probable(*fits: Fit) -> Fit:
    return max(fits, key=lambda fit: fit.log_posterior)
