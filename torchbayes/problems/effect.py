"""problem=effect: did an action on a date work."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from torchbayes.core.errors import InputError
from torchbayes.core.settings import fraction, listing
from torchbayes.data.series import Series, read_series
from torchbayes.data.source import DataSource
from torchbayes.problems.series.arguments import arguments_of
from torchbayes.problems.series.groups import for_each_series, pictures_of_first, together
from torchbayes.problems.series.times import TimeInWords
from torchbayes.problems.workspace import Workspace
from torchbayes.report.plots.forecasts import effect_figure
from torchbayes.report.result import Grid, Picture, Result, spanned
from torchbayes.series import Effect, estimate_effect
from torchbayes.series.holidays import HolidaySetting, checked_holidays

FILE = "effect.csv"
CAUTION = "Whatever else began then, and is in no control, counts as the action's effect."


def run(data: DataSource, workspace: Workspace, start: int | str | None, level: float, period: Any) -> Result:
    if start is None:
        raise InputError("Say when the action began: problem.start=2024-03-01, or a row counted from 0.")
    job = Job(start, fraction("problem.level", level), period, checked_holidays(data.holidays), workspace.device)
    if data.by:
        each, results, notes = for_each_series(data, job.solve, workspace.ranks, "weigh")
        result = together(results, notes, FILE)
        ends = [own["total_interval"] for own in result.numbers["series"].values()]
        rose, fell = sum(low > 0 for low, _ in ends), sum(high < 0 for _, high in ends)
        result.answer = f"Of {len(ends):,} series, {rose:,} rose clearly and {fell:,} fell."
        result.answer += f" By chance, {(1 - job.level) * len(ends):.2g} would do either."
        result.body += pictures_of_first(each, results, job.picture) if workspace.ranks.index == 0 else []
    else:
        result = job.solve(series := read_series(data))
        result.body.insert(0, job.picture(series, result))
    result.title = f"The effect in {data.file.name}"
    result.notes.append(CAUTION)
    return result


@dataclass(frozen=True)
class Job:
    start: int | str
    level: float
    period: Any
    holidays: HolidaySetting
    device: torch.device

    def solve(self, series: Series) -> Result:
        if len(names := list(map(str, series.channels))) > 1:
            raise InputError(
                f"An effect is on one series, and there are {listing(names)}. "
                "Name it with data.target, and any controls with data.covariates."
            )
        (X, time, covariates, exposure), words = arguments_of(series, self.device), TimeInWords(series)
        first = self._first_row(series)
        effect = estimate_effect(X, first, covariates, time, self.period, exposure, self.holidays, self.level)
        columns = [
            "actual",
            *(f"{name}{end}" for name in ("counterfactual", "effect", "total") for end in ("", " from", " to")),
        ]
        expected = effect.counterfactual, effect.counterfactual_intervals, effect.effects, effect.effect_intervals
        values = torch.column_stack(
            [X[first:], *expected, effect.effects.nan_to_num(0).cumsum(0), effect.running_intervals]
        )
        table = pd.DataFrame(values.cpu().numpy(), columns=columns)
        table.insert(0, "time", [words.label(row) for row in range(first, len(X))])
        numbers = {
            "rows_read": len(X),
            "start": first,
            "level": self.level,
            "controls": effect.controls,
            "placebos": effect.placebos,
        }
        numbers |= {"total": effect.total, "total_interval": effect.total_interval}
        has_percent = math.isfinite(effect.percent)
        numbers |= {name: getattr(effect, name) if has_percent else None for name in ("percent", "percent_interval")}
        notes = words.reading_notes()
        if covariates is not None:
            idle = [name for name in covariates if name not in effect.controls]
            notes += [f"The evidence kept the control {listing(effect.controls)}."] if effect.controls else []
            notes += [f"It found no use for {listing(idle)}."] if idle else []
        result = Result("", self._sentence(names[0], effect, words.when(first)), numbers, [], notes, {FILE: table})
        rows = [
            [words.label(each["start"]), words.label(each["stop"] - 1), spanned(each["total"], each["total_interval"])]
            for each in effect.placebos
        ]
        if rows:
            result.body.append(
                Grid("Placebos: the same question of stretches before the action", ["from", "to", "total effect"], rows)
            )
        else:
            result.notes.append("The past is too short to try placebo dates.")
        return result

    def _first_row(self, series: Series) -> int:
        """A number is a row, unless the times are numbers and only they have it, as with years."""
        times, rows = series.clock, len(series.channels)
        if not isinstance(self.start, str) and times is not None and self.start >= rows:
            if times.dtype.kind == "M" and self.start in range(1000, 10_000):
                return int(series.row_of(str(self.start), "problem.start"))
            if times.dtype.kind != "M" and times.iloc[0] < self.start <= times.iloc[-1]:
                return int((times >= self.start).argmax())
        if (row := series.row_of(self.start, "problem.start")) not in range(rows):
            raise InputError(
                f"problem.start is {self.start}, which is none of the rows from 0 to {rows - 1}, and no date."
            )
        return int(row)

    def _sentence(self, name: str, effect: Effect, when: str) -> str:
        low, high = effect.total_interval
        verdict = "higher than" if low > 0 else "lower than" if high < 0 else "not clearly different from"
        percent = (
            ""
            if math.isnan(effect.percent)
            else "{:+.1f}% ({:+.1f}% to {:+.1f}%), or ".format(effect.percent, *effect.percent_interval)
        )
        return (
            f"Starting {when}, {name} was {verdict} what its past foretold: {percent}"
            f"{spanned(effect.total, effect.total_interval)} in all. The intervals hold {100 * self.level:g}%."
        )

    def picture(self, series: Series, result: Result) -> Picture:
        table = result.csv_files[FILE]
        assert isinstance(table, pd.DataFrame)
        figure = effect_figure(series.channels.iloc[:, 0], series.clock, table, series.times, series.time_name)
        return Picture(
            "effect", "The series against its counterfactual, their difference, and its running total.", figure
        )
