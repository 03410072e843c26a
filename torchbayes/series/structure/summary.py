"""The few moves of a trend that matter.

The moves are the steps, and the turns in a sketch of the trend between them. One loss chooses among them. To leave a
move out costs its size squared. To list it costs a share of the trend's variance, and more if noise may have made it.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, pad

from torchbayes.core.clock import Clock
from torchbayes.series.structure.additions import SHORTEST
from torchbayes.series.structure.decomposition import Change, Decomposition
from torchbayes.series.structure.events import Ramp, Spread, Step
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.likelihoods import IDENTITY, ChannelLikelihood
from torchbayes.series.structure.revisions import Removal, weighed_columns

# The price of a place in the list, as a share of a variance: for a step, of what is gradual; else of the whole trend.
STEP_PRICE, GRADUAL_PRICE = 0.3, 0.8
NOISE_PRICE = 7.0**2  # times the variance of a forecast one row ahead, unless the evidence favours the move
SURE = math.log(20)  # lower log odds are doubtful
MOST_POINTS = 2_000  # a longer series is averaged down to so many


def changes_that_matter(found: Decomposition, ticks: Tensor) -> list[Change]:
    """They are judged in the series' own units, as a reader sees them."""
    link, rows = found.likelihood.link, [change.row for change in found.changes if change.kind == Step.kind]
    trend = link.mean(found.trend)
    both = torch.stack([found.trend, trend])
    jumps = torch.zeros_like(both)
    jumps[:, rows] = both.diff(prepend=both[:, :1])[:, rows]
    steps, unit = jumps[0].cumsum(0), trend.abs().max().clamp_min(1e-300)  # so that no square overflows
    steady = link.mean(_line(ticks, found.trend - steps, (link.slope(trend) / unit).square()) + steps) / unit
    deviations, trend, jumps = found.deviations * link.slope(trend) / unit, trend / unit, jumps[1] / unit

    # Steps that only make up for a drift, as pay days do in a bank balance, leave a gradual part that is vast.
    gradual = trend - jumps.cumsum(0)
    price = STEP_PRICE * min(gradual.var(), (gradual - _line(ticks, trend, torch.ones_like(trend))).var())
    is_doubtful = found.jumps[0].abs() < 2 * found.jumps[1]
    is_doubtful[[change.row for change in found.changes if change.log_odds < 1]] = True
    listed = jumps.where(jumps.square() > price + NOISE_PRICE * is_doubtful * deviations.square(), 0.0)
    spreads = deviations * (1 - found.deviations.roll(1) / found.deviations)
    matters = {Step.kind: listed, Spread.kind: spreads.square() > STEP_PRICE * deviations.square().mean() + price / 100}
    changes = [change for change in found.changes if matters[change.kind][change.row]]

    # Steps that are not listed are noise, and so is a thousandth of the range.
    least = (found.likelihood.unit / 1_000 * deviations / found.deviations).square()
    noise = deviations.square().maximum(least) + (jumps - listed).square().mean()
    table = torch.stack([ticks, trend - listed.cumsum(0), noise, found.adjusted - steps, found.precisions])
    at_rows = {change.row: change for change in changes if change.kind == Step.kind}
    unsteady = float((trend - steady).square().mean())
    for change, before in _gradual_changes(table, [*at_rows], float(trend.var()), unsteady):
        if before and (table[1, change.end] - table[1, before]) / listed[before] > 1:  # the step only began the move
            changes.remove(at_rows[before])
            changes.append(change._replace(row=before))
        else:
            changes.append(change._replace(row=before + 1) if before else change)
    return sorted(changes, key=lambda change: change.row)


def _line(ticks: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """By weighted least squares: (n,) each."""
    weights = weights / weights.sum()
    time = ticks - weights @ ticks
    return weights @ values + time * ((weights * time) @ values / (weights @ time.square())).nan_to_num(0)


def _gradual_changes(table: Tensor, steps: list[int], variance: float, unsteady: float) -> Iterator[tuple[Change, int]]:
    """Each with the row of the step at which it starts, or 0.

    `variance` is the whole trend's, and `unsteady` the mean squared error of one steady rate of growth.
    """
    rows, count = table.shape[1], min(table.shape[1], MOST_POINTS)
    ticks, trend, noise, adjusted, precisions = adaptive_avg_pool1d(table, count)
    knot_price = 0.01 * variance + 0.2 * float(noise.mean())
    if unsteady <= 2 * knot_price:
        return
    at_steps, knots = {max(row * count // rows - 1, 0): row for row in steps}, [0]
    for first, last in pairwise(sorted({0, *at_steps, count - 1})):
        knots += [first + at for at in sketch(ticks[first : last + 1], trend[first : last + 1], count * knot_price)[1:]]
    while True:
        sizes, lengths = trend[knots].diff(), ticks[knots].diff().clamp_min(1e-9)
        slopes = sizes / lengths
        # At a knot, the move is how far the new course leaves the old, over the shorter of the two.
        apart = slopes.diff().abs() * lengths[1:].minimum(lengths[:-1])
        moves = dict(enumerate(apart.minimum(sizes[1:].abs().maximum(sizes[:-1].abs())).square().tolist(), 1))
        least = min((at for at in moves if knots[at] not in at_steps), key=moves.__getitem__, default=0)
        if not least or moves[least] > GRADUAL_PRICE * variance:
            break
        del knots[least]
    # A turn at a step is part of that, unless a large move follows.
    moves |= {at: min(move, float(sizes[at]) ** 2) for at, move in moves.items() if knots[at] in at_steps}
    turns, last_listed = [at for at, move in moves.items() if move > GRADUAL_PRICE * variance], -1
    clock = Clock(ticks, torch.arange(count, device=ticks.device))
    fit = Fit(clock, ChannelLikelihood.of("", IDENTITY, adjusted, 1 / precisions), count, 2)
    for at, (log_odds, first, chances) in zip(turns, _weighed(fit, knots, turns), strict=False):
        start, end = knots[at : at + 2]
        by_chance = NOISE_PRICE * float(noise[start:end].mean() + noise[start]) / 2
        price = GRADUAL_PRICE * variance + by_chance * (log_odds < 2 * SURE)
        is_large = sizes[at] ** 2 > price
        is_slower = abs(slopes[at]) < abs(slopes[at - 1]) and (slopes[at] * slopes[at - 1] > 0 or not is_large)
        is_gradual = is_large and not is_slower and (end < count - 1 or start in at_steps)
        # A slower course may be only the end of the change before it, and a turn at a step is part of that.
        if moves[at] > price and (is_gradual or not (start in at_steps or (is_slower and last_listed == at - 1))):
            last_listed, kind = at, "gradual" if is_gradual else Ramp.kind
            row, first, stop = (max(each * rows // count, 1) for each in (start, first, end + 1))
            chances = chances[torch.arange(len(chances) * rows // count, device=ticks.device) * count // rows]
            last = at_steps.get(end, stop) - 1
            yield Change(kind, row, log_odds, first, chances / chances.sum(), last), at_steps.get(start, 0)


def sketch(ticks: Tensor, trend: Tensor, price: float) -> list[int]:
    """The knots of the chords through a trend (n,) that have the least squared error plus a price for each."""
    last = len(ticks) - 1
    if len(trend) * (trend.max() - trend.min()) ** 2 <= price or ticks[0] == ticks[-1]:
        return [0, last]
    rows = torch.linspace(0, last, min(last + 1, 256), device=ticks.device).round().long()
    x, y = (ticks[rows] - ticks[0]) / (ticks[-1] - ticks[0]), trend[rows] - trend.mean()
    sums = pad(torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y]).cumsum(1), (1, 0)) * (
        len(ticks) / len(rows)
    )
    n, sx, sy, sxx, sxy, syy = sums[:, None, 1:] - sums[:, :-1, None]  # from each knot to each later one
    slope = (y - y[:, None]) / (x - x[:, None])
    level = y[:, None] - slope * x[:, None]
    losses = syy + level * (level * n + 2 * (slope * sx - sy)) + slope * (slope * sxx - 2 * sxy) + price
    may_end = (rows >= SHORTEST) & ((rows < last - SHORTEST) | (rows == last))
    losses = losses.where((x > x[:, None]) & may_end, math.inf)
    losses[0, 0] = 0.0
    best, earlier = losses[0], torch.zeros_like(rows)
    while ((found := (best[:, None] + losses).min(0)).values < best).any():  # with one more knot each time
        best, earlier = found
    knots = [len(rows) - 1]
    while knots[-1]:
        knots.append(int(earlier[knots[-1]]))
    return rows[knots[::-1]].tolist()


def _weighed(fit: Fit, knots: list[int], turns: list[int]) -> Iterator[tuple[float, int, Tensor]]:
    """For each turn: its log odds against noise that may wander; a first knot; and the chance of each from there."""
    ramps = [Ramp.wide(fit.ticks, knots[at], knots[at + 1]) for at in turns]
    fit = fit.changed(new=[Ramp.wide(fit.ticks), *ramps]).tuned().tuned()
    removal, shifts = Removal.of(fit, fit.events), np.geomspace(1, fit.rows, 12).round().astype(int)
    for place, (at, ramp) in enumerate(zip(turns, ramps, strict=True), 1):
        rows = np.unique((ramp.row + np.r_[-shifts, 0, shifts]).clip(knots[at - 1] + 1, ramp.end - 1))
        tried = weighed_columns(fit, removal, [(place, Ramp(row, 0, ramp.end)) for row in rows])
        gains = fit.ticks.new_tensor(np.interp(np.arange(rows[0], rows[-1] + 1), rows, [each[1] for each in tried]))
        # Its end, unless that is the last row, is taken to be as uncertain as its start.
        of_places = (gains.logsumexp(0) - gains.max() - math.log(fit.rows)) * (1 + (ramp.end < fit.rows - 1))
        log_odds = gains.max() + removal.log_bayes_factors[place] + of_places - Ramp.log_odds_against
        yield float(log_odds), int(rows[0]), gains.softmax(0)
