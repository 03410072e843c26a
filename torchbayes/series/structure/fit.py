"""One hypothesis about a series, with its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from torchbayes.core.clock import Clock
from torchbayes.series.structure.events import Event, Lull, Pulse, Spread, log_prior
from torchbayes.series.structure.likelihoods import ChannelLikelihood
from torchbayes.series.structure.noise import Mixes, Shocks
from torchbayes.series.structure.posterior import MixPosterior
from torchbayes.series.structure.terms import DenseTerm

# All terms are fitted under so many of the likeliest mixes of noise, as far as they are within so many nats.
MOST_MIXES, PLAUSIBLE = 4, 5.0
# Rows times columns squared. Above this, the seasons are held while events are weighed, and refitted in between.
MOST_WORK = 2e7
MOST_VARIANCE = 1e11  # of a group, in units of the noise's
WIDENED_FROM = 4.0  # a prior is widened if its event's size, squared, is so many times its variance
LEAST_ELAPSED = 1e-3  # in steps, between rows of the same time
MOST_ITERATIONS = 8  # of Laplace's method

Kind = TypeVar("Kind", bound=Event)


@dataclass(frozen=True)
class Fit:
    clock: Clock
    likelihood: ChannelLikelihood
    places: int  # at which an event might be, in all rows and channels
    longest: int  # pulse, in rows
    terms: tuple[DenseTerm, ...] = ()  # those that are held come last
    events: tuple[Event, ...] = ()
    offset: Tensor | float = 0.0  # (n,) what is known of the predictor
    held: Tensor | float = 0.0  # (n,) what the held terms were last found to add to it
    occam: float = 0.0  # and what the evidence then paid for their weights
    turn: float = 0.0  # the period of a daily or weekly cycle, in which there may be lulls
    shortlist: Mixes | None = None  # of the likelihood's mixes, if not all are screened
    most_work: float = MOST_WORK

    @property
    def ticks(self) -> Tensor:
        return self.clock.ticks

    @cached_property
    def rows(self) -> int:
        return self.ticks.shape[0]

    @property
    def device(self) -> torch.device:
        return self.ticks.device

    @property
    def periods(self) -> list[float]:
        return [term.basis.period for term in self.terms if term.basis.period]

    @property
    def errors(self) -> Tensor:
        """Of forecasts one row ahead, each over its own deviation, under the likeliest mix: (n - 1,)."""
        return self.posterior.residuals[self.posterior.likeliest, 0]

    @property
    def remainder(self) -> Tensor:
        """The working values without the held terms: (n,)."""
        return self.likelihood.values - (self.offset + self.held) / self.likelihood.unit

    @property
    def passing(self) -> list[Event]:
        """The events that do not last."""
        return [event for event in self.events if isinstance(event, Pulse | Lull)]

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    @cached_property
    def log_posterior(self) -> float:
        priors = log_prior(self.events, self.places) + sum(term.log_prior for term in self.terms)
        evidence = self.posterior.log_evidence + self.occam * (self.posterior is self.screening)
        return evidence + self.likelihood.log_correction(self.posterior) + self.likelihood.log_prior + priors

    @cached_property
    def screening(self) -> MixPosterior:
        """The posterior under every mix of noise. It is cheap, since the held terms are taken as known."""
        free = [term for term in self.terms if not term.basis.is_held]
        mixes = self.shortlist or self.likelihood.mixes
        return self._posterior(self.remainder, free, mixes.about_a_level() if self.of_kind(Spread) else mixes)

    @cached_property
    def posterior(self) -> MixPosterior:
        """The posterior by which events are weighed: the joint one, unless that is too much work."""
        return self.joint if self._work <= self.most_work else self.screening

    @cached_property
    def joint(self) -> MixPosterior:
        """The posterior of all terms, under the likeliest few mixes."""
        if not any(term.basis.is_held for term in self.terms):
            return self.screening
        chances = self.screening.log_chances[:, 0]
        best = chances.topk(min(MOST_MIXES if self._work <= self.most_work else 1, len(chances)))
        mixes = self.screening.mixes.take(best.indices[best.values > best.values[0] - PLAUSIBLE])
        return self.under(mixes)

    def under(self, mixes: Mixes) -> MixPosterior:
        """The posterior of all terms, under these mixes."""
        return self._posterior(self.likelihood.values - self.offset / self.likelihood.unit, self.terms, mixes)

    def narrowed(self) -> "Fit":
        """With a shortlist: the plausible mixes, white noise, and a walk, against which hidden steps stand out."""
        every = replace(self, shortlist=None).screening if self.shortlist else self.screening
        chances, walks = every.log_chances[:, 0], every.mixes.walk[:, 0]
        is_kept = (chances >= chances.topk(min(2, len(chances))).values[-1]) & (chances > chances.max() - PLAUSIBLE)
        is_kept[0] = is_kept[(walks - 0.4).abs().argmin()] = True
        return replace(self, shortlist=every.mixes.take(is_kept))

    def by_term(self, values: Tensor) -> Sequence[Tensor]:
        """What is given for each of the joint posterior's columns (..., p), for each term."""
        sizes = [term.columns.shape[0] for term in self.terms]
        return values[..., values.shape[-1] - sum(sizes) :].split(sizes, dim=-1)

    @cached_property
    def sizes(self) -> list[float]:
        """The posterior mean of each event's size, in working values."""
        of_steps = (self.posterior.chances * self.posterior.step_gradients).sum(0)
        return [event.variance * event.gradient(of_steps, self.ticks) for event in self.events]

    def cleaned(self) -> Tensor:
        """The working values without the held terms and the events: (n,)."""
        added = (size * event.column(self.ticks) for event, size in zip(self.events, self.sizes, strict=True))
        return self.remainder - sum(added)

    def tuned(self) -> "Fit":
        """After one of MacKay's updates of each prior variance, and one of the likelihood's settings."""
        fit = self.settled()
        events = fit._widened_events()
        fit = fit._with_tuned_terms() if fit.terms else fit
        fit = fit if events == fit.events else replace(fit, events=events)
        is_usual = torch.ones_like(fit.ticks, dtype=torch.bool)
        for pulse in fit.passing:
            is_usual[pulse.row : pulse.stop] = False
        likelihood = fit.likelihood.tuned(fit, is_usual)
        return (fit if likelihood is fit.likelihood else replace(fit, likelihood=likelihood)).settled()

    def settled(self) -> "Fit":
        """With the likelihood linearised about the predictor."""
        fit = self
        for _ in range(MOST_ITERATIONS):
            if (likelihood := fit.likelihood.relinearised(fit)) is fit.likelihood:
                break
            fit = replace(fit, likelihood=likelihood)
        return fit

    def changed(self, gone: Sequence[Event] = (), new: Sequence[Event] = ()) -> "Fit":
        left_out = set(gone)
        events = [*(event for event in self.events if event not in left_out), *new]
        return replace(self, events=tuple(sorted(events, key=lambda event: (event.row, event.variance)))).settled()

    @cached_property
    def sparse(self) -> tuple[Shocks, list[Event]]:
        """The events as a part of the noise, and those that need a column."""
        zeros = torch.zeros_like(self.ticks)
        elapsed = self.ticks.diff(prepend=self.ticks[:1]).clamp_min(LEAST_ELAPSED)
        shocks = Shocks(elapsed, zeros + 1, self.likelihood.relative, zeros, zeros.clone())
        return shocks, [event for event in self.events if not event.add_to(shocks, self.clock.local)]

    @cached_property
    def _work(self) -> int:
        return self.rows * sum(term.columns.shape[0] for term in self.terms) ** 2

    def _widened_events(self) -> tuple[Event, ...]:
        """The events, with wider priors where needed: priors are relative to the noise, which falls as we fit."""
        if not self.events:
            return ()
        posterior, pairs = self.posterior, list(zip(self.events, self.sizes, strict=True))
        squares = float((posterior.chances * posterior.squares).sum())
        noise = (
            max(squares - sum(size**2 / event.variance for event, size in pairs if size), squares / 1e6)
            / posterior.degrees
        )
        return tuple(
            replace(event, variance=min(size**2 / noise, MOST_VARIANCE))
            if size**2 > WIDENED_FROM * event.variance * noise
            else event
            for event, size in pairs
        )

    def _with_tuned_terms(self) -> "Fit":
        joint, terms = self.joint, []
        squares = joint.standardised[..., 0].square() * (joint.degrees / joint.squares)
        moments = (torch.stack([squares, joint.determined]) * joint.chances).sum(1)
        held, count = torch.zeros_like(self.ticks), 0
        for term, term_moments, weights in zip(
            self.terms, self.by_term(moments), self.by_term(joint.weights), strict=True
        ):
            sums = term_moments.new_zeros(2, len(term.variances)).index_add_(1, term.groups, term_moments)
            variances = term.variances * sums[0] / sums[1].clamp_min(1e-12)
            terms.append(replace(term, variances=variances.clamp(term.basis.least_variance, MOST_VARIANCE)))
            if term.basis.is_held:
                held, count = held + self.likelihood.unit * (weights @ term.columns), count + len(weights)
        return replace(self, terms=tuple(terms), held=held, occam=joint.log_occam_factor(count))

    def _posterior(self, values: Tensor, terms: Sequence[DenseTerm], mixes: Mixes) -> MixPosterior:
        shocks, events = self.sparse
        columns = [event.column(self.ticks)[None] for event in events] + [term.columns for term in terms]
        variances = [values.new_tensor([event.variance for event in events])]
        variances += [term.variances[term.groups] for term in terms]
        columns, scale_prior = [values[None], *columns], self.likelihood.scale_prior
        return MixPosterior(torch.cat(columns), torch.cat(variances), mixes, shocks, scale_prior)


def most_probable(*fits: Fit) -> Fit:
    return max(fits, key=lambda fit: fit.log_posterior)
