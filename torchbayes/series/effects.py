"""Did an action on a date work: the series from then on, against what its past foretold."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.answers import History, RecordOfSeries
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.series import Series
from torchbayes.core.settings import fraction, listing, whole_number
from torchbayes.series.forecasting.backtests import hidden_from
from torchbayes.series.forecasting.batches import Batch
from torchbayes.series.forecasting.channels import Channel
from torchbayes.series.forecasting.engine import Settings
from torchbayes.series.forecasting.forecasts import Forecast, forecasts
from torchbayes.series.forecasting.horizons import LONGEST_HORIZON
from torchbayes.series.forecasting.paths import quantiles_of
from torchbayes.series.forecasting.regression import Regression
from torchbayes.series.inputs import FEWEST_ROWS, SeriesTable, oldest_first
from torchbayes.series.many import asked
from torchbayes.series.structure.events import Step
from torchbayes.series.structure.explanation import Explanation
from torchbayes.series.structure.moves import SHORTEST

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

MOST_CHECKED, MOST_PLACEBOS = 10, 3  # controls; stretches before the start


@dataclass(frozen=True, repr=False)
class Effect(RecordOfSeries):
    """Each tensor has a row for each of the h rows from the start on, the oldest first.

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
    by: Any = None,
    absent: str | None = None,
    group: "ProcessGroup | None" = None,
) -> Any:
    """On one series (N,), from the date, time or row `start` to its end. `find_changepoints` has the other arguments.

    The `covariates` are controls: series that move with X, and that the action did not touch. A `ModelWarning` says
    if one changed at the start too, or if stretches before it show effects as well.
    """
    read = partial(SeriesTable, X, time, covariates, exposure, period, holidays, by, absent)
    return asked(partial(_effect, start, fraction("level", level)), read, "many:ManyEffectsView", group)


def _effect(start: Any, level: float, series: Series) -> Effect:
    if (width := series.values.shape[1]) != 1:
        raise InputError(
            f"An effect is on one series, but X has {width} channels: {listing(series.history()['names'])}. "
            "Keep one as the target, and pass any controls as covariates."
        )
    first, series = _first_row(series.clock, start), oldest_first(series)
    actual, clock = series.values[first:, 0], series.clock
    if actual.isnan().all() or len(actual) > LONGEST_HORIZON:
        raise InputError(f"From the start on, X must have a value and at most {LONGEST_HORIZON:,} rows.")
    if (known := int(series.values[:first].isfinite().sum())) < FEWEST_ROWS:
        raise InputError(f"There is too little past: {known} rows have a value, and it takes {FEWEST_ROWS}.")
    length = min(len(actual), first // (2 * MOST_PLACEBOS))
    stretches = [(stop - length, stop) for stop in range(first, first - MOST_PLACEBOS * length, -length)]
    asked_of = {each: hidden_from(series, *each) for each in [(first, len(series)), *stretches]}
    found, failed = forecasts(asked_of, Settings(level), is_flat=True)
    if (expected := found.pop((first, len(series)), None)) is None:
        raise InputError(failed[first, len(series)])
    total, percent = _totals(actual, expected, level)
    if (series.values[:first] < 0).any():
        percent = (math.nan,) * 3
    placebos = []
    for (start, stop), trial in ((each, found[each]) for each in stretches if each in found):
        if (values := series.values[start:stop, 0]).isfinite().any():
            middle, *ends = _totals(values, trial, level)[0]
            placebos.append({"start": start, "stop": stop, "total": middle, "total_interval": tuple(ends)})
    regression = Regression.of(Batch.of([Channel.of(asked_of[first, len(series)][0], 0, (None, None))]))
    controls = list(compress(series.covariates, regression.is_used[0].tolist())) if regression else []
    _tell_of_placebos(placebos, total, len(actual))
    _tell_of_controls(series, controls, first)
    mean, band, ends = expected.mean, torch.stack([expected.low, expected.high], 1), [(1 - level) / 2, (1 + level) / 2]
    running = quantiles_of((actual - expected.paths).nan_to_num(0).cumsum(1).T, ends).T
    return Effect(
        percent=percent[0],
        percent_interval=percent[1:],
        total=total[0],
        total_interval=total[1:],
        effects=actual - mean,
        effect_intervals=actual[:, None] - band.flip(1),
        running_intervals=running,
        counterfactual=mean,
        counterfactual_intervals=band,
        time=clock.shown(clock.instants[first:]),
        controls=controls,
        placebos=placebos,
        level=level,
        history=series.history(),
        covariates=list(series.covariates),
    )


def _first_row(clock: Clock, start: Any) -> int:
    """Among the rows with the oldest first. A number is a time if the series has it, and otherwise a row."""
    rows, forward = len(clock.ticks), clock.take(clock.ticks.argsort(stable=True))
    if isinstance(start, str) and (said := re.fullmatch(r"row ?(\d+)", start)):
        start = int(said[1])
    elif not isinstance(start, Tensor | int | float | np.number) or isinstance(start, bool):
        return forward.row_at(start, "start")
    elif clock.days is not None and start >= max(rows, 1_000):
        return forward.row_at(f"{start:.0f}", "start")
    elif clock.days is None and forward.times is not None and forward.times[0] < start <= forward.times[-1]:
        return int((forward.times < start).sum())
    row = whole_number("start", start, 0, rows - 1)
    return rows - 1 - row if clock.is_falling else row


def _totals(actual: Tensor, expected: Forecast, level: float) -> tuple[tuple[float, float, float], ...]:
    """The effect on the sum of the rows (h,) that have a value, and the same in per cent, each with its interval."""
    known = ~actual.isnan()
    total, mean = float(actual[known].sum()), float(expected.mean[known].sum())
    low, high = quantiles_of(expected.paths[:, known].sum(1), [(1 - level) / 2, (1 + level) / 2]).tolist()
    percents = [100 * (total / own - 1) if low > 0 else math.nan for own in (mean, high, low)]
    return (total - mean, total - high, total - low), (percents[0], percents[1], percents[2])


def _tell_of_placebos(placebos: list[dict[str, Any]], total: tuple[float, float, float], rows: int) -> None:
    """One of a few may show a slight effect by chance."""
    shown = [each for each in placebos if each["total_interval"][0] > 0 or each["total_interval"][1] < 0]
    sizes = [abs(each["total"]) / (each["stop"] - each["start"]) for each in shown]
    if shown and (total[1] > 0 or total[2] < 0) and (len(shown) > 1 or sizes[0] > abs(total[0]) / rows / 2):
        tell(
            f"{len(shown)} of {len(placebos)} placebo dates before the start show an effect too, so the interval may "
            "be too narrow, and the effect may not be the action's."
        )


def _tell_of_controls(series: Series, controls: list[str], first: int) -> None:
    changed = []
    for name in controls[:MOST_CHECKED]:
        alone = replace(series, values=series.covariates[name][:, None], names=None, covariates={}, exposure=None)
        with collected_notes(), torch.inference_mode():
            found = Explanation(alone).segmentation()
        rows = [row for row, kind in zip(found.changepoints, found.kinds, strict=True) if kind == Step.kind]
        rows += [
            each["start"] for each in found.pulses if each["stop"] - each["start"] >= min(SHORTEST, len(series) - first)
        ]
        changed += [name] * any(abs(row - first) <= SHORTEST for row in rows)
    if changed:
        tell(f"The control {listing(changed)} changed at the start too. If the action touched it, leave it out.")
