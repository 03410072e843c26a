"""Did an action on a date work: the series from then on, against what its past foretold."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.answers import History, RecordOfSeries
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.ranks import RankGroup, Ranks
from torchbayes.core.series import Series
from torchbayes.core.settings import fraction, listing, several, whole_number
from torchbayes.series.forecasting.backtests import hidden_from
from torchbayes.series.forecasting.engine import Settings
from torchbayes.series.forecasting.forecasts import forecasts
from torchbayes.series.forecasting.model import LONGEST_HORIZON
from torchbayes.series.forecasting.paths import quantiles_of
from torchbayes.series.forecasting.regression import FOLDS, Ridge
from torchbayes.series.inputs import FEWEST_ROWS, SeriesTable, oldest_first
from torchbayes.series.many import Outcomes, asked, asked_together, text_of
from torchbayes.series.structure.model import changes_in

ODD_FROM = 7.0  # robust deviations from what the rows around and the treated series suggest
FEW_CONTROLS = 8  # more are shrunk together

PLACEBO_DATES, MOST_PLACEBO_CONTROLS = 3, 40


def mended(table: Tensor) -> tuple[Tensor, Tensor]:
    """The treated series and its controls (1 + k, n), with the controls' gaps and odd values filled in; and where.

    A value is odd if neither the treated series nor most controls share it: they are there to tell of storms.
    """
    usual = pad(table, (10, 10), value=math.nan).unfold(1, 21, 1).nanmedian(2).values
    usual = usual.where(~usual.isnan(), table.nanmedian(1, keepdim=True).values)
    deviations = 1.48 * (table - usual).abs().where(table != usual, math.nan).nanmedian(1, keepdim=True).values
    # In a column that mostly stands still, such as a promotion, every move is meant.
    moves = (table.diff() != 0).double().mean(1, keepdim=True) > 0.5
    scores = ((table - usual) / deviations * moves).where(~table.isnan(), math.nan)
    shared = scores.nanquantile(0.5, 0).nan_to_num(0) * (len(table) > 2)
    treated = scores[0].nan_to_num(0)
    slopes = (scores * treated).nanmedian(1, keepdim=True).values / treated.square().median()
    apart = (scores - slopes.nan_to_num(0).clamp(-1, 1) * treated).abs()
    is_odd = apart > ODD_FROM * 1.48 * apart.nanmedian(1, keepdim=True).values
    is_odd &= scores.abs() > 3 + 2 * treated.abs().maximum(shared.abs())
    is_filled = pad((is_odd | table.isnan())[1:], (0, 0, 1, 0))
    table = (usual + shared * deviations.nan_to_num(0)).where(is_filled, table)
    table[0, is_filled.sum(0) * FEW_CONTROLS >= len(table)] = math.nan  # too much of such a row would be guessed
    return table, is_odd


class Synthetic(NamedTuple):
    values: Tensor  # (n,) up to a constant
    is_used: Tensor  # (k,) whether each control's part in it is clear

    @classmethod
    def of(cls, past: Tensor, controls: Tensor, are_alike: Tensor) -> "Synthetic":
        """For a series whose `past` (m,) is known, from `controls` (k, n).

        A priori it follows the mean of those that `are_alike` (k,), one for one. The evidence says how far it leaves
        that: for each of a few controls, and for many together.
        """
        count, rows, shares = len(controls), slice(max(len(past) - 2_000, 0), len(past)), are_alike / are_alike.sum()
        common = shares.nan_to_num(0).to(controls) @ controls
        columns = torch.cat([common[None], controls - are_alike[:, None] * common])
        spreads, centres = torch.std_mean(columns[:, rows], 1, correction=0, keepdim=True)
        spreads = spreads.where(spreads > 1e-9 * controls.abs().max(), math.inf)
        columns, gap = (columns - centres) / spreads, past[rows] - common[rows]
        unit = (gap - gap.nanmean()).abs().nanmean() + 1e-300
        data = torch.cat([torch.ones_like(gap)[None], columns[:, rows], ((gap - gap.nanmean()) / unit)[None]])
        groups = torch.arange(count + 2, device=past.device).clamp_max(count + 1 if count < FEW_CONTROLS else 2)
        same = (groups == groups[:, None]).double()
        # Or a group with more controls than there are rows would fit them exactly.
        least = (same.sum(0) - 1) * 2 / len(gap) + 1e-8
        ridge = Ridge.of(data.nan_to_num(0)[None], ~gap.isnan()[None], same, groups == 0, least)
        weights = ridge.coefficients()[0, 0, 1:] * unit
        # Each control's whole weight, with that which it has through the mean.
        each, errors = weights / spreads[:, 0], ridge.variances[0, 1:].sqrt() * unit / spreads[:, 0]
        whole = each[1:] + shares.nan_to_num(0) * (1 + each[0] - each[1:] @ are_alike.double())
        is_used = whole.abs() > 2.5 * errors[1:].hypot(shares.nan_to_num(0) * errors[0])
        values = common + weights @ columns
        for fold in range(FOLDS):  # a past row gets the weights that did not see it, or its error would seem slight
            held_out = ridge.coefficients(without=ridge.whitened[..., fold::FOLDS])[0, 0, 1:] * unit
            values[rows][fold::FOLDS] += (held_out - weights) @ columns[:, rows][:, fold::FOLDS]
        return cls(values, is_used | (count >= FEW_CONTROLS))


@dataclass(frozen=True, repr=False)
class Effect(RecordOfSeries):
    """What an action did. Each tensor has a row for each of the h rows from start to stop, the oldest first.

    The per cent is of the counterfactual's total. It is NaN unless that is clearly above 0.
    """

    percent: float
    percent_interval: tuple[float, float]
    total: float
    total_interval: tuple[float, float]
    effects: Tensor  # (h,) the series less the counterfactual, or NaN where it has no value
    effect_intervals: Tensor  # (h, 2)
    running_intervals: Tensor  # (h, 2) of the effects' sum up to each row
    counterfactual: Tensor  # (h,)
    counterfactual_intervals: Tensor  # (h, 2)
    time: Any  # (h,) as in a Forecast
    controls: list[str]  # the covariates that the evidence kept
    placebos: list[dict[str, Any]]  # stretches before the start: their start, stop, total and total_interval
    level: float | None
    history: History  # the whole series
    covariates: Sequence[str] = ()  # all that were series
    warnings: Sequence[str] = ()
    start: int | None = None  # the first of the h rows, if they are not the last
    widening: float = 1.0  # the factor by which the placebos changed the intervals

    _shown_by = "forecasts:EffectView"


def estimate_effect(
    X: Any,
    start: Any,
    covariates: Any = None,
    time: Any = None,
    period: Any = "auto",
    exposure: Any = None,
    holidays: Any = None,
    level: float = 0.95,
    *,
    stop: Any = None,
    by: Any = None,
    treated: Any = None,
    absent: str | None = None,
    group: RankGroup = None,
) -> Any:
    """On one series (N,), from the date, time or row `start`. `find_changepoints` has the other arguments.

    Args:
        covariates: controls, which are series that move with X, and that the action did not touch.
        stop: the last date or time of a campaign, or the row after it. None is the end of the series.
        treated: with `by`, the name of the series that was acted on, or a list of them. All others are its controls.
    """
    read = partial(SeriesTable, X, time, covariates, exposure, period, holidays, by, absent)
    question, view = partial(_effect, start, stop, fraction("level", level)), "many:ManyEffectsView"
    if treated is None:
        return asked(question, read, view, group)
    if not several(by):
        raise InputError("treated names one series of a long table, so it needs by: the column with the names.")
    many = asked_together(partial(_among_others, question, treated), read, view, group)
    if isinstance(treated, list):
        return many
    (effect,) = many.values()
    effect.history["notes"] += many.assumed + [f"Left out {name}: {cause}" for name, cause in many.failed.items()]
    return replace(effect, warnings=many.warnings)


def _among_others(question: Any, treated: Any, each: dict[Any, Series], _: Ranks) -> Outcomes:
    wanted = set(map(text_of, treated if isinstance(treated, list) else [treated]))
    if unknown := wanted - set(map(text_of, each)):
        raise InputError(f"treated has {listing(sorted(unknown))}, but the series are {listing(map(text_of, each))}.")
    others = {text_of(name): series for name, series in each.items() if text_of(name) not in wanted}
    return {name: question(series, others) for name, series in each.items() if text_of(name) in wanted}, {}


class EffectTrial(NamedTuple):
    """The question of the action, or of a placebo."""

    unit: int  # 0 is the treated series, and the controls follow
    start: int
    stop: int


def _effect(start: Any, stop: Any, level: float, given: Series, others: dict[str, Series] | None = None) -> Effect:
    if (width := given.values.shape[1]) != 1:
        raise InputError(
            f"An effect is on one series, but X has {width} channels: {listing(given.history()['names'])}. "
            "Keep one as the target, and pass any controls as covariates."
        )
    first, whole = _row_of(given.clock, start, "start"), oldest_first(given)
    end = len(whole) if stop is None else _row_of(given.clock, stop, "stop")
    series, history = whole.take(slice(max(first, end))).alone(), whole.history()
    controls = _aligned(others or {}, series, first, history["notes"])
    names, least = [*series.covariates, *controls], FEWEST_ROWS - 2 * bool(series.covariates or controls)
    if (known := int(series.values[:first].isfinite().sum())) < least:
        raise InputError(f"There is too little past: {known} rows have a value, and it takes {least}.")
    table, is_odd = mended(torch.stack([series.rates[:, 0], *series.covariates.values(), *controls.values()]))
    for name, rows in zip(names, is_odd[1:], strict=True):
        if rows.any():
            when = listing(np.array(series.clock.shown(series.clock.instants[rows]).astype(str)))
            tell(f'The control "{name}" has odd values that no other series shares, at {when}. They were left out.')
    values = series.values.where(~table[0, :, None].isnan(), math.nan)
    series = replace(series, values=values, covariates=dict(zip(series.covariates, table[1:], strict=False)))
    if (actual := values[first:, 0]).isnan().all() or len(actual) > LONGEST_HORIZON:
        raise InputError(f"From the start to the stop, X must have a value and at most {LONGEST_HORIZON:,} rows.")

    length, trial = min(len(actual), first // (2 * PLACEBO_DATES)), EffectTrial(0, first, end)
    earlier = [
        EffectTrial(0, first - length * order, first - length * (order - 1)) for order in range(1, PLACEBO_DATES + 1)
    ]
    # A control that had mostly stood still, such as a shop before it opened, says nothing of chance.
    units = ((table[1:, :first].diff() != 0).double().mean(1) > 0.5).nonzero()[:, 0].tolist()
    step = math.ceil((len(units) + 1) / (MOST_PLACEBO_CONTROLS + 1))
    across = [EffectTrial(1 + unit, first, end) for unit in units[::step] if len(units) >= FEW_CONTROLS]
    earlier = [each for each in earlier if each.start >= least or not across]  # a shorter past is a last resort
    paths, is_used = _counterfactuals(series, table, len(controls), [trial, *earlier, *across])
    exposure = torch.ones_like(table[0]) if series.exposure is None else series.exposure
    came = torch.cat([series.values.T, table[1:] * exposure])
    tried = {each: _totals(came[each.unit, each.start : each.stop], drawn, level)[0] for each, drawn in paths.items()}
    in_time, in_controls = ([tried[each] for each in trials if each in tried] for trials in (earlier, across))
    widening = _widening(in_time, in_controls, level, 1 + 3 / known * bool(names))
    mean, is_signed = paths[trial].mean(0), bool((series.values[:first] < 0).any())
    drawn = mean + widening * (paths[trial] - mean)
    drawn, ends = drawn if is_signed else drawn.clamp_min(0), [(1 - level) / 2, (1 + level) / 2]
    (total, percent), band = _totals(actual, drawn, level, mean), quantiles_of(drawn.T, ends).T
    percent, used = (math.nan,) * 3 if is_signed else percent, list(compress(names, is_used.tolist()))
    _tell_of_steps(series, {name: table[1 + names.index(name)] for name in used if not across}, first)
    return Effect(
        percent=percent[0],
        percent_interval=percent[1:],
        total=total[0],
        total_interval=total[1:],
        effects=actual - mean,
        effect_intervals=actual[:, None] - band.flip(1),
        running_intervals=quantiles_of((actual - drawn).nan_to_num(0).cumsum(1).T, ends).T,
        counterfactual=mean,
        counterfactual_intervals=band,
        time=series.clock.shown(series.clock.instants[first:]),
        controls=used,
        placebos=[
            {"start": each.start, "stop": each.stop, "total": tried[each][0], "total_interval": tried[each][1:]}
            for each in earlier
            if each in tried
        ],
        level=level,
        history=history,
        covariates=names,
        start=first,
        widening=widening,
    )


def _row_of(clock: Clock, when: Any, setting: str) -> int:
    """Among the rows with the oldest first. A number is a time if the series has it, and otherwise a row.

    A "stop" that is a time is the last one that counts.
    """
    rows, forward, is_stop = len(clock.ticks), clock.take(clock.ticks.argsort(stable=True)), setting == "stop"
    if isinstance(when, str) and (said := re.fullmatch(r"row ?(\d+)", when)):
        when = int(said[1])
    elif not isinstance(when, Tensor | int | float | np.number) or isinstance(when, bool):
        return forward.row_at(when, setting, is_stop)
    elif clock.days is not None and when >= max(rows + 1, 1_000):
        return forward.row_at(f"{when:.0f}", setting, is_stop)
    elif clock.days is None and forward.times is not None and forward.times[0] < when <= forward.times[-1]:
        return int(torch.searchsorted(forward.times, float(when), right=is_stop))
    row = whole_number(setting, when, 0, rows - 1 + is_stop)
    return rows - 1 - row if clock.is_falling else row


def _aligned(others: dict[str, Series], series: Series, first: int, notes: list[str]) -> dict[str, Tensor]:
    """Each one's rates at the times of the series (n,), if it has most of those before the `first` row and after."""
    times, controls = series.clock.instants, {}
    for name, other in others.items():
        at = torch.searchsorted(other.clock.instants, times).clamp_max(len(other) - 1)
        rates = other.rates[at, 0].where(other.clock.instants[at] == times, math.nan)
        if all(part.isnan().double().mean() <= 0.1 for part in rates.tensor_split([first])):
            controls[name] = rates
    if lacking := [name for name in others if name not in controls]:
        notes.append(
            f"These lack over a tenth of the rows before the start or after, and are no controls: {listing(lacking)}."
        )
    return controls


def _counterfactuals(
    series: Series, table: Tensor, peers: int, trials: list[EffectTrial]
) -> tuple[dict[EffectTrial, Tensor], Tensor]:
    """Paths (draws, h) of each trial that can be made, and which controls (k,) the first uses.

    The `table` (1 + k, n) has the treated series' rates and its controls, of which the last are its `peers`. What a
    synthetic control leaves of a series is forecast, in logs if it can be.
    """
    is_positive, units = ~(table <= 0).any(1), torch.arange(len(table), device=table.device)
    in_logs, has_controls = bool(is_positive[0]) and len(table) > 1, len(table) > 1
    is_alike = is_positive if in_logs else units >= len(table) - peers
    table = table.log().where(is_positive[:, None] & in_logs, table)
    # With rows enough, the forecaster has a few covariates too, since they may act along a curve.
    has_curves = len(table) <= FEW_CONTROLS and trials[0].start >= 30 * len(table)
    plain = replace(series, exposure=None, covariates=series.covariates if has_curves else {})
    asked_of, offsets, is_used = {}, {}, is_alike[1:]
    for trial in (each for each in trials[::-1] if table[each.unit, each.start : each.stop].isfinite().any()):
        treated, others = series, (units != trial.unit) & (units > 0)
        if has_controls:
            past = table[trial.unit, : trial.start]
            offset, is_used = Synthetic.of(past, table[others], is_alike[others])
            offsets[trial] = offset + (past - offset[: trial.start]).nanmean()
            treated = replace(plain, values=(table[trial.unit] - offsets[trial])[:, None])
        asked_of[trial] = hidden_from(treated, trial.start, trial.stop)
    found, failed = forecasts(asked_of, Settings(bounds=(-math.inf, math.inf)) if has_controls else Settings(), True)
    if trials[0] in failed:
        raise InputError(failed[trials[0]])
    paths = {trial: ahead.paths for trial, ahead in found.items()}
    for trial in paths if has_controls else ():
        drawn, rows = paths[trial] + offsets[trial][trial.start : trial.stop], slice(trial.start, trial.stop)
        drawn = drawn.exp() if in_logs and is_positive[trial.unit] else drawn
        paths[trial] = drawn if series.exposure is None else drawn * series.exposure[rows].nan_to_num(0)
    return paths, is_used


Estimate = tuple[float, float, float]  # with the ends of its interval


def _totals(actual: Tensor, paths: Tensor, level: float, mean: Tensor | None = None) -> tuple[Estimate, Estimate]:
    """The effect on the sum of the rows (h,) that have a value, and the same in per cent."""
    known = ~actual.isnan()
    total, expected = float(actual[known].sum()), float((paths.mean(0) if mean is None else mean)[known].sum())
    low, high = quantiles_of(paths[:, known].sum(1), [(1 - level) / 2, (1 + level) / 2]).tolist()
    percents = [100 * (total / each - 1) if low > 0 else math.nan for each in (expected, high, low)]
    return (total - expected, total - high, total - low), (percents[0], percents[1], percents[2])


def _widening(earlier: list[Estimate], across: list[Estimate], level: float, usual: float) -> float:
    """The factor by which intervals must grow to hold the placebos' effects, which are all 0.

    Controls are many, and are believed. The few earlier stretches can only widen it, and not by a slight excess.
    Without controls to try, the `usual` factor allows for weights that a few rows have set.
    """
    in_time, in_controls = (
        np.array([2 * abs(effect) / (high - low) for effect, low, high in each if high > low])
        for each in (earlier, across)
    )
    if len(in_controls):  # as many as are needed for the level, and a little more if they are few
        usual = float(np.quantile(in_controls, min(level * (1 + 1 / len(in_controls)), 1))) * (1 + 1 / len(in_controls))
    normal = float(torch.special.ndtri(torch.tensor((1 + level) / 2, device="cpu")))
    return max(usual, math.sqrt((np.square(normal * in_time).sum() + 3 * usual**2) / (len(in_time) + 3)))


def _tell_of_steps(series: Series, controls: dict[str, Tensor], first: int) -> None:
    changed = []
    for name, values in controls.items() if len(series) >= FEWEST_ROWS else ():
        with collected_notes():
            found = changes_in(replace(series, values=values[:, None], names=None, covariates={}, exposure=None))
        rows = [row for row, kind in zip(found.changepoints, found.kinds, strict=True) if kind == "level"]
        rows += [each["start"] for each in found.pulses if each["stop"] - each["start"] >= min(3, len(series) - first)]
        changed += [name] * any(abs(row - first) <= 3 for row in rows)
    if changed:
        tell(f"The control {listing(changed)} changed at the start too. If the action touched it, leave it out.")
