"""problem=effect: did an action on a date work."""

from dataclasses import replace
from typing import Any

from torchbayes.core.errors import InputError
from torchbayes.core.settings import fraction, listing
from torchbayes.data.series import FileSeries, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.series import ManySeries, channels_of, together, with_reading_notes
from torchbayes.problems.workspace import Workspace
from torchbayes.report.result import Result
from torchbayes.report.views.forecasts import CAUTION, EffectView
from torchbayes.series import estimate_effect
from torchbayes.series.holidays import checked_holidays


def run(data: DataSource, workspace: Workspace, start: int | str | None, level: float, period: Any) -> Result:
    if start is None:
        raise InputError("Say when the action began: problem.start=2024-03-01, or a row counted from 0.")
    level, holidays = fraction("problem.level", level), checked_holidays(data.holidays)

    def ask(series: FileSeries) -> EffectView:
        if series.channels.shape[1] > 1:
            raise InputError(
                f"An effect is on one series, and there are {listing(series.channels)}. "
                "Name it with data.target, and any controls with data.covariates."
            )
        X, first = channels_of(series, workspace.device), _first_row(series, start)
        return EffectView(
            estimate_effect(X, first, series.covariates, series.clock, period, series.exposure, holidays, level)
        )

    if data.by:
        many = ManySeries(data, lambda series: ask(series).brief(), workspace.ranks, "weigh")
        result = together(many.results, [*many.notes, CAUTION])
        ends = [one.numbers["total_interval"] for one in many.solved.values()]
        result.answer = (
            f"Of {len(ends):,} series, {sum(low > 0 for low, _ in ends):,} rose clearly and "
            f"{sum(high < 0 for _, high in ends):,} fell. By chance, {(1 - level) * len(ends):.2g} would do either."
        )
        result.body += many.pictures(list(many.solved), ask)
    else:
        result = with_reading_notes(ask(series := read_series(data)).result(), series)
    return replace(result, title=f"The effect in {data.file.name}")


def _first_row(series: FileSeries, start: int | str) -> int:
    """A number is a row, unless the times are numbers and only they have it, as with years."""
    times, rows = series.clock, len(series.channels)
    if not isinstance(start, str) and times is not None and start >= rows:
        if times.dtype.kind == "M" and start in range(1000, 10_000):
            start = str(start)
        elif times.dtype.kind != "M" and times.iloc[0] < start <= times.iloc[-1]:
            return int((times >= start).argmax())
    if (row := series.row_of(start, "problem.start")) not in range(rows):
        raise InputError(f"problem.start is {start}, which is none of the rows from 0 to {rows - 1}, and no date.")
    return int(row)
