"""What the time of year, odd days, holidays and covariates add to a batch of channels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.bounds import TINY
from torchbayes.core.times import DAYS
from torchbayes.series.forecasting.batches import ChannelBatch
from torchbayes.series.structure.odd_days import KEYS, day_keys

HARMONICS = 20  # of the year, once it has been seen about twice
FOLDS = 8
LOG_ODDS_OF_AN_ODD_DAY = -4.0


class Regression(NamedTuple):
    fitted: Tensor  # (B, n + H)
    held_out: Tensor  # (B, n + H) the same, but of each past row without the rows around it
    parts: dict[str, Tensor]  # (B, n + H) of the holidays and of the covariates

    @classmethod
    def of(cls, batch: ChannelBatch) -> "Regression | None":
        """None if there is nothing to regress on."""
        days, rows = batch.clock.days or math.inf, batch.rows
        span = float(batch.clock.ticks[rows - 1] - batch.clock.ticks[0]) * days
        has_odd_days, has_year = 0.9 < days < 1.5 and span > 120, days < 20 and span > 700
        if rows < 5 or not (has_odd_days or has_year or batch.holidays or batch.covariates.shape[1]):
            return None
        blocks = {
            "trend": _trend(batch, span),
            "year": _year(batch, has_year),
            "holidays": _holidays(batch),
            "covariates": _covariates(batch),
        }
        columns = torch.cat([each.expand(len(batch.values), -1, -1) for each, _ in blocks.values()], 1)
        names = [(name, group) for name, (_, groups) in blocks.items() for group in groups]
        is_in = {name: columns.new_tensor([each == name for each, _ in names]) for name in blocks}
        same = columns.new_tensor([[one == other for other in names] for one in names])
        is_known = ~batch.values.isnan()
        data = _less_seasons(torch.cat([columns[..., :rows], batch.values.nan_to_num(0)[:, None]], 1), batch, is_known)
        ridge = Ridge.of(data, is_known, same, is_in["trend"] > 0)
        columns, coefficients = columns * (1 - is_in["trend"])[:, None], ridge.coefficients()
        folds = zip(ridge.whitened.tensor_split(FOLDS, -1), columns[..., :rows].tensor_split(FOLDS, -1), strict=True)
        fitted, held_out = coefficients @ columns, [ridge.coefficients(without=fold) @ its for fold, its in folds]
        left = (data[:, -1] - (coefficients @ data[:, :-1])[:, 0]).where(is_known, torch.nan)
        odd = _odd_days(batch, left) if has_odd_days else 0
        parts = {name: (coefficients * is_in[name] @ columns)[:, 0] for name in ("holidays", "covariates")}
        held = torch.cat([*held_out, fitted[..., rows:]], -1)
        return cls(fitted[:, 0] + odd, held[:, 0] + odd, parts)

    def at_queries(self, batch: ChannelBatch) -> Tensor:
        """(B, Q)."""
        to_come = [(self.fitted - self.parts.get(name, 0))[:, batch.rows :] for name in batch.without]
        return torch.cat([self.held_out[:, batch.queries[1][: batch.trials]], *to_come], 1)


class Ridge(NamedTuple):
    """Robust ridge regression under AR(1) errors. The evidence sets a prior variance for each group of columns."""

    whitened: Tensor  # (B, k + 1, n) the columns, and last the values
    gram: Tensor  # (B, k + 1, k + 1) of those, with the prior's precisions
    variances: Tensor  # (B, k) of the coefficients

    @classmethod
    def of(cls, data: Tensor, is_known: Tensor, same: Tensor, is_free: Tensor, least: Tensor | float = 1e-8) -> "Ridge":
        """`same` (k, k) is 1 for columns of one group. Those that are free (k,) have a flat prior.

        No other has a precision below `least`, which may be (k,).
        """
        precisions, weights = torch.ones_like(data[:, :-1, 0]).masked_fill(is_free, 1e-6), is_known.double()
        rho = torch.zeros_like(weights[:, :1])
        for _ in range(5):
            whitened = (data - rho[..., None] * pad(data[..., :-1], (1, 0))) * weights.sqrt()[:, None]
            whitened[..., 0] *= (1 - rho**2).sqrt()
            gram = whitened @ whitened.mT + torch.diag_embed(pad(precisions, (0, 1)))
            covariance = torch.linalg.inv(gram[:, :-1, :-1])
            coefficients, variances = (covariance @ gram[:, :-1, -1:]).mT, covariance.diagonal(0, 1, 2)
            left, determined = data[:, -1] - (coefficients @ data[:, :-1])[:, 0], 1 - precisions * variances
            errors, degrees = left - rho * pad(left[:, :-1], (1, 0)), is_known.sum(1) - determined.sum(1)
            noise = ((weights * errors.square()).sum(1) / degrees.clamp_min(1))[:, None] + TINY
            # MacKay's update, with a weak pull to small weights.
            precisions = (determined @ same + 0.2) / (coefficients[:, 0].square() @ same / noise + 0.01)
            precisions = precisions.clamp_min(least).masked_fill(is_free, 1e-6)
            tame = left.clamp(-(reach := 4 * left.abs().mean(1, keepdim=True)), reach)
            rho = ((tame[:, 1:] * tame[:, :-1]).sum(1) / (tame.square().sum(1) + TINY)).clamp(0, 0.98)[:, None]
            weights = (1.5 * noise.sqrt() / errors.abs()).clamp_max(1) * is_known
        return cls(whitened, gram, variances * noise)

    def coefficients(self, without: Tensor | None = None) -> Tensor:
        """(B, 1, k), from all the whitened rows or without some (B, k + 1, m)."""
        gram = self.gram if without is None else self.gram - without @ without.mT
        return torch.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:]).mT


Block = tuple[Tensor, list[int]]  # columns (k, n + H) or (B, k, n + H), and the group of each


def _trend(batch: ChannelBatch, span: float) -> Block:
    """A line with a bend each year. It only keeps the trend out of the other columns, and the members learn it anew."""
    ticks, pieces = (
        batch.clock.ticks - batch.clock.ticks[0],
        min(int(span / DAYS["year"]) + 1, 20) if span < math.inf else 1,
    )
    places = ticks / ticks[batch.rows - 1].clamp_min(1) * pieces
    return (1 - (places - places.new_tensor(range(pieces + 1))[:, None]).abs()).clamp_min(0), [0] * (pieces + 1)


def _year(batch: ChannelBatch, is_wanted: bool) -> Block:
    orders = [*range(1, 1 + HARMONICS * is_wanted)]
    ticks = batch.clock.ticks
    angles = ticks.new_tensor(orders)[:, None] * ticks * (math.tau * (batch.clock.days or 0) / DAYS["year"])
    return torch.cat([angles.cos(), angles.sin()]), [(order - 1).bit_length() for order in orders] * 2


def _holidays(batch: ChannelBatch) -> Block:
    holidays = batch.holidays
    return (holidays.columns(batch.clock), holidays.groups) if holidays else (batch.exposure[:0], [])


def _covariates(batch: ChannelBatch) -> Block:
    """Each as it is and, if there are rows enough, with bends at its quartiles. Gaps are in rows that nobody needs."""
    values, count = batch.covariates, batch.covariates.shape[1]
    values = values.log().where(~(values <= 0).any(2, keepdim=True) & batch.in_logs, values)
    past = values[..., : batch.rows].where(~batch.values.isnan()[:, None], torch.nan)
    if count:  # a value far beyond all but the most extreme is taken as less far
        low, high = past.nanquantile(values.new_tensor([0.01, 0.99]), 2, keepdim=True, interpolation="nearest")
        reach = (2 * (high - low)).where(high > low, math.inf)
        values, past = (each.clamp(low - reach, high + reach) for each in (values, past))
    centred = values - (middle := past.nanmean(2, keepdim=True))
    values = (centred / (past - middle).square().nanmean(2, keepdim=True).sqrt()).nan_to_num(0, 0, 0)
    if not count or batch.rows < 30 * count:
        return values, [*range(count)]
    knots = values[..., : batch.rows].quantile(values.new_tensor([0.25, 0.5, 0.75]), 2)[..., None]
    bends = (values - knots).abs()
    # What a line would give of a bend is taken out, so that a covariate of two values has none.
    bends = bends - bends[..., : batch.rows].mean(3, keepdim=True)
    bends = bends - values * (bends * values)[..., : batch.rows].mean(3, keepdim=True)
    return torch.cat([values, *bends], 1), [*range(count), *[*range(count, 2 * count)] * 3]


def _less_seasons(data: Tensor, batch: ChannelBatch, is_known: Tensor) -> Tensor:
    """Less the mean at each phase of the longer cycle that has often turned, and 0 in a gap: (B, k, n) -> the same."""
    turned = [
        at
        for at, period in enumerate(batch.periods)
        if batch.rows > 3 * period and period * (batch.clock.days or 0) < 300
    ]
    phases = batch.phases[turned[-1], : batch.rows] if turned else torch.zeros_like(batch.phases[0, : batch.rows])
    known = torch.cat([data, torch.ones_like(data[:, :1])], 1) * is_known[:, None]
    sums = known.new_zeros(*known.shape[:2], int(phases.max()) + 1).index_add_(2, phases, known)
    return (data - (sums[:, :-1] / sums[:, -1:].clamp_min(1))[..., phases]) * is_known[:, None]


def _odd_days(batch: ChannelBatch, left: Tensor) -> Tensor:
    """Of each day, what the other days of its date or its place in the month agree on: (B, n) -> (B, n + H)."""
    assert batch.clock.dates is not None
    left = left - pad(left, (7, 7), value=torch.nan).unfold(1, 15, 1).nanmedian(2).values
    noise, left = left.abs().nanmean(1)[:, None, None].square(), pad(left, (0, batch.horizon), value=torch.nan)
    keys = day_keys(batch.clock.dates.floor()).long()
    is_best_rule, rules = torch.ones_like(keys, dtype=torch.bool), torch.arange(len(keys), device=keys.device)[:, None]
    for _ in ("by every rule", "each day only for the rule that tells it best"):
        counted = (left[:, None] * is_best_rule).nan_to_num(0)
        powers = torch.stack([(~left.isnan())[:, None].expand_as(counted), counted, counted.square()])
        places = keys.expand_as(powers)
        count, total, squares = (
            powers.new_zeros(*powers.shape[:3], KEYS).scatter_add_(3, places, powers).gather(3, places) - powers
        )
        mean = total / count.clamp_min(1) * (count > 1) * (keys > 0)
        chi_squares = (
            count * mean.square() / (1.5 * noise + 0.7 * (squares / count.clamp_min(1) - mean.square()) + TINY)
        )
        is_best_rule = chi_squares.argmax(1, keepdim=True) == rules
    effects = mean * (chi_squares / 2 + LOG_ODDS_OF_AN_ODD_DAY).sigmoid()
    return effects.gather(1, effects.abs().argmax(1, keepdim=True))[:, 0]
