"""How a channel's values follow from its predictor, the sum of its terms and its noise.

Each likelihood hands the posterior working values that are Gaussian: exactly so, or by Laplace's method.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from torchbayes.series.structure.noise import Mixes, prior_mixes
from torchbayes.series.structure.posterior import MixPosterior, ScalePrior

LOG_PRIOR_OF_LOGS = -3.0
# The values get this much noise, as a share of their range, or a constant stretch would be infinitely likely.
DITHER = 5e-6
WILDEST_SPIKE = 1e4  # in typical steps. A larger one, such as a sentinel, would leave no digits for the rest


class ChannelLink(NamedTuple):
    name: str
    of: Callable[[Tensor], Tensor]  # the predictor, of the mean
    mean: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]  # of the mean against the predictor, as a function of the mean


IDENTITY = ChannelLink("identity", torch.clone, torch.clone, torch.ones_like)
LOG = ChannelLink("log", torch.log, torch.exp, torch.clone)
LOGIT = ChannelLink("logit", torch.logit, torch.sigmoid, lambda mean: mean * (1 - mean))


class Fitted(Protocol):
    """Its posterior is worked out only if it is asked for."""

    @property
    def posterior(self) -> MixPosterior: ...


@dataclass(frozen=True)
class ChannelLikelihood:
    """Gaussian, on the scale of its link."""

    name: str
    link: ChannelLink
    values: Tensor  # (n,) the predictor plus white noise, less `centre` and over `unit`
    relative: Tensor  # (n,) the variances of that white noise, up to a factor
    centre: float
    unit: float
    log_prior: float

    has_own_spread: ClassVar[bool] = True

    @classmethod
    def of(cls, name: str, link: ChannelLink, means: Tensor, relative: Tensor | None = None) -> "ChannelLikelihood":
        """For values (n,) in the units of the mean. They are brought to a range of 1."""
        linked = _without_wild_spikes(link.of(means))
        centre, unit = float(linked.median()), float(linked.max() / 2 - linked.min() / 2) * 2 or 1.0
        relative = torch.ones_like(linked) if relative is None else (relative / relative.median()).clamp(1e-6, 1e6)
        # A chirp has a flat spectrum, like noise, but no spike or step by chance.
        chirp = (
            torch.arange(len(linked), dtype=linked.dtype, device=linked.device).square() * math.sqrt(2) % 1 * math.tau
        ).cos()
        values = (linked - centre) / unit + DITHER * chirp
        return cls(name, link, values, relative, centre, unit, LOG_PRIOR_OF_LOGS * (link is LOG))

    def take(self, rows: Tensor | slice) -> "ChannelLikelihood":
        values, relative = self.values[rows], self.relative[rows]
        return ChannelLikelihood(self.name, self.link, values, relative, self.centre, self.unit, self.log_prior)

    @property
    def mixes(self) -> Mixes:
        return prior_mixes(self.values.device)

    @property
    def scale_prior(self) -> ScalePrior:
        return ScalePrior(0, DITHER**2 / 10)

    def log_correction(self, posterior: MixPosterior) -> float:
        """From the evidence of the working values to that of the data: here the Jacobian."""
        return self._log_jacobian

    @cached_property
    def _log_jacobian(self) -> float:
        of_link = self.link.slope(self.link.mean(self.values * self.unit + self.centre)).log().mean()
        return -(len(self.values) - 1) * (float(of_link) + math.log(self.unit))

    def relinearised(self, fit: Fitted) -> "ChannelLikelihood":
        """Linearised about the posterior's predictor; or itself, if that would change nothing."""
        return self

    def tuned(self, fit: Fitted, is_usual: Tensor) -> "ChannelLikelihood":
        """With the settings that suit the rows (n,) which are in no pulse."""
        return self

    def moved_step(self, posterior: MixPosterior, row: int, size: float, near: slice) -> Tensor | None:
        """What the log likelihood gains if a step moves to each row `near`, if the working values cannot tell."""
        return None


def _without_wild_spikes(values: Tensor) -> Tensor:
    """(n,) -> (n,)."""
    steps = values.diff().abs()
    reach = WILDEST_SPIKE * steps.kthvalue(math.ceil(0.9 * len(steps))).values
    if reach == 0 or steps.max() < reach:
        return values
    medians = values.unfold(0, 5, 1).median(1).values
    medians = torch.cat([medians[:1].expand(2), medians, medians[-1:].expand(2)])
    return values.clamp(medians - reach, medians + reach)
