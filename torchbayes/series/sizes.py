"""How large each change is in each channel, in its own units and in per cent."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.series.decomposition import Decomposition
from torchbayes.series.likelihoods import IDENTITY

QUANTILES = (0.0, -1.959963984540054, 1.959963984540054)  # the middle, and the ends of 95%
CLEARLY = 3.0  # standard errors above 0


class Sides(NamedTuple):
    """The mean just before each of k changes and just after it, with independent standard errors: (2, k) each."""

    means: Tensor
    errors: Tensor

    @classmethod
    def of(cls, found: Decomposition, positions: Tensor, covariates: Tensor) -> "Sides":
        """At these positions (k,) among a factor's own rows, where its covariates add (n,). NaN at its ends."""
        rows, link = len(found.trend), found.likelihood.link
        at, bounds = positions.clamp(1, rows - 1), pad(pad(positions, (1, 0)), (0, 1), value=rows).cummax(0).values
        totals = pad(torch.stack([found.precisions, covariates]).cumsum(1), (1, 0))[:, bounds].diff()
        (jump, error), known = found.jumps[:, at], totals[0].clamp_min(found.precisions.min())
        before = found.trend[at - 1] + totals[1, 1:] / bounds.diff()[1:].clamp_min(1)
        means = link.mean(torch.stack([before, before + jump])).where(at == positions, math.nan)
        # The jump's variance falls to each side as far as less is known of it.
        shares = torch.stack([known[1:], known[:-1]]) / (known[1:] + known[:-1])
        errors = link.slope(means) * error * shares.sqrt()
        # A rate that has fallen to nothing may have any log, but is near 0 for all that.
        return cls(means, errors if link is IDENTITY else errors.minimum(means.amax(0) * shares.sqrt() * 2))


def sizes_and_percents(factors: Sequence[Sides], is_signed: bool) -> Tensor:
    """Of the product of some factors, each with the ends of its interval: (2, k, 3)."""
    means, errors = factors[0]
    for other in factors[1:]:
        means, errors = means * other.means, (errors * other.means).hypot(other.errors * means)
    (before, after), quantiles = means, means.new_tensor(QUANTILES)
    sizes = (after - before)[:, None] + errors[0].hypot(errors[1])[:, None] * quantiles
    ratio, relative = after / before, errors / means
    in_logs = ratio[:, None] * (relative[0].hypot(relative[1])[:, None] * quantiles).exp()
    plain = ratio[:, None] + (errors[1] / before).hypot(ratio * relative[0])[:, None] * quantiles
    is_clear = means > CLEARLY * errors
    percents = 100 * (in_logs.where(is_clear[1, :, None], plain) - 1)
    return torch.stack([sizes, percents.where(is_clear[0, :, None] & (not is_signed), math.nan)])
