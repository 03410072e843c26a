"""Which likelihoods each channel may have. Its mean is one factor, or if it is mostly zeros the product of two."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchbayes.changepoint import kinds
from torchbayes.changepoint.models.channels import independent_channels
from torchbayes.core.clock import Clock
from torchbayes.core.series import Series
from torchbayes.series.holidays import Holidays
from torchbayes.series.inputs import FEWEST_ROWS
from torchbayes.series.structure.counts import CountLikelihood
from torchbayes.series.structure.likelihoods import IDENTITY, LOG, LOGIT, ChannelLikelihood
from torchbayes.series.structure.terms import Covariates, TermBasis
from torchbayes.series.structure.windows import Rival

ZERO_RUNS = 3
SMALL_SHARE = 0.15  # of counts. If so many are small, their noise is too uneven to be taken for Gaussian
# Values that were filled forward repeat in at least this share of rows, and are held for at most so many on average.
LEAST_REPEATS, LONGEST_HOLD = 0.05, 15


@dataclass(frozen=True)
class MeanFactor:
    column: int
    rows: Tensor  # (r,) among the series' n
    clock: Clock  # of those
    rivals: list[Rival]
    name: str = "{}"  # of the channel's model, around that of the likelihood
    multiple: float = 1.0  # of its mean. It stands for amounts that are too few for a factor of their own


def factors_of(series: Series) -> list[MeanFactor]:
    """The factors of every informative channel."""
    return [factor for column in _informative(series.rates) for factor in channel_factors(series, column)]


def _informative(values: Tensor) -> list[int]:
    """The channels that vary, have rows enough for a change, and are no linear function of other complete ones."""
    present = ~values.isnan()
    varies = values.nan_to_num(-math.inf).amax(0) > values.nan_to_num(math.inf).amin(0)
    useful = varies & (present.sum(0) >= FEWEST_ROWS)
    complete = (useful & present.all(0)).nonzero()[:, 0]
    if 1 < len(complete) < len(values) / 2:
        useful[complete] = independent_channels(values[:, complete])
    return useful.nonzero()[:, 0].tolist()


def channel_factors(series: Series, column: int) -> Iterator[MeanFactor]:
    every = series.values[:, column]
    rows = (~every.isnan()).nonzero()[:, 0]

    def factor(rows: Tensor, likelihoods: list[ChannelLikelihood], name: str = "{}") -> MeanFactor:
        clock = series.clock if len(rows) == len(every) else series.clock.take(rows)
        return MeanFactor(
            column, rows, clock, [(likelihood, _given(series, likelihood)) for likelihood in likelihoods], name
        )

    def measured(rows: Tensor) -> list[ChannelLikelihood]:
        return _measurements(every[rows], None if series.exposure is None else series.exposure[rows])

    values = every[rows]
    if counts := _counts(values, None if series.exposure is None else series.exposure[rows]):
        yield factor(rows, counts)
    elif kinds.is_zero_heavy(values, ZERO_RUNS):
        any_at_all = factor(
            rows, [CountLikelihood.of_events((values > 0).double(), torch.ones_like(values), True)], "zero-heavy"
        )
        amounts = values[values > 0] / (1 if series.exposure is None else series.exposure[rows[values > 0]])
        if len(amounts) >= FEWEST_ROWS and amounts.max() > amounts.min():
            yield from (
                any_at_all,
                factor(rows[values > 0], measured(rows[values > 0]), "zero-heavy"),
            )
        else:
            yield replace(any_at_all, multiple=float(amounts.mean()))
    elif (is_new := _new_values(values)) is not None:
        yield factor(rows[is_new], measured(rows[is_new]), "{}, filled forward")
    else:
        yield factor(rows, measured(rows))


def _counts(values: Tensor, exposure: Tensor | None) -> list[ChannelLikelihood]:
    """The likelihoods to try for counts. Empty if the values are no counts, or are as good as measurements."""
    if exposure is None:
        is_yes_or_no = kinds.is_yes_or_no(values)
        is_counts = is_yes_or_no or kinds.is_small_counts(values, SMALL_SHARE)
        return [CountLikelihood.of_events(values, torch.ones_like(values), is_yes_or_no)] if is_counts else []
    if not ((values >= 0) & (values % 1 == 0)).all():
        return []
    are_trials = bool(((values <= exposure) & (exposure % 1 == 0)).all())
    rarer = values.minimum(exposure - values) if are_trials else values
    if rarer.kthvalue(math.ceil(SMALL_SHARE * len(rarer))).values <= kinds.LARGEST_COUNT:
        return [CountLikelihood.of_events(values, exposure, are_trials)]
    # Large counts are Gaussian on the scale of the link. Their own noise may be all of the white noise, or not.
    rates = (values + 0.5) / (exposure + are_trials)
    relative = 1 / (values + 0.5) + are_trials / (exposure - values + 0.5).clamp_min(0.5)
    name, link = ("binomial", LOGIT) if are_trials else ("Poisson", LOG)
    return [
        ChannelLikelihood.of(name, link, rates, scales)
        for scales in (relative, relative.clamp_min(4 * relative.median()))
    ]


def _measurements(values: Tensor, exposure: Tensor | None) -> list[ChannelLikelihood]:
    rates, relative = (values, None) if exposure is None else (values / exposure, 1 / exposure)
    plain = ChannelLikelihood.of("Gaussian", IDENTITY, rates, relative)
    return [ChannelLikelihood.of("Gaussian in logs", LOG, rates, relative), plain] if rates.min() > 0 else [plain]


def _new_values(values: Tensor) -> Tensor | None:
    """Which rows (n,) are no copy of the one before, if there are more copies than rounding would explain."""
    is_new = (values != values.roll(1)) | (values == 0)
    is_new[0] = True
    new, holds = values[is_new], int((is_new[:-1] & ~is_new[1:]).sum())
    by_chance = 3 * float((new[2:] == new[:-2]).double().mean()) if len(new) > 2 else 1.0
    is_filled = holds >= max((LEAST_REPEATS + by_chance) * len(new), FEWEST_ROWS)
    return is_new if is_filled and len(values) <= LONGEST_HOLD * len(new) else None


def _given(series: Series, likelihood: ChannelLikelihood) -> list[TermBasis]:
    bases: list[TermBasis] = [Covariates.of(series, likelihood.link is not IDENTITY)] if series.covariates else []
    return bases if series.holidays is None else [*bases, Holidays.of(series.holidays, series)]
