"""The views of a Forecast and of an Effect: a series beside what its past foretold."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from torchbayes.core.bounds import TINY
from torchbayes.core.settings import listing
from torchbayes.report.plots.canvas import BLUE, GREY, host, name_axes, panels
from torchbayes.report.plots.series import MOST_PANELS, TimeAxis, as_index, changes, places_of, trace
from torchbayes.report.result import Grid, Item, Picture, Result, listed, spanned
from torchbayes.report.views.base import View
from torchbayes.series import Effect, Forecast

MOST_TOLD = 3  # channels
FEWEST_PAST = 100  # rows that are drawn
CAUTION = "Whatever else began then, and is in no control, counts as the action's effect."


class ForecastView(View):
    title, file = "What comes next", "forecast.csv"

    def __init__(self, ahead: Forecast) -> None:
        self.ahead, self.names, self.times = ahead, ahead.history["names"], as_index(ahead.time)
        self.axis = TimeAxis(ahead.history)
        # (horizon, d) each
        self.values = {key: host(getattr(ahead, key)).reshape(len(self.times), -1) for key in ("mean", "low", "high")}

    def words(self) -> Result:
        sentences = "; ".join(map(self._sentence, range(len(self.names))[:MOST_TOLD]))
        result = Result(self.title, f"{sentences}.{_level_in_words(self.ahead.level)}")
        result.notes, result.warnings = self.axis.notes(self.ahead.periods), list(self.ahead.warnings)
        naive = f"repeating the last {'season or ' if self.ahead.periods else ''}value"
        if not (tried := self.ahead.backtest):
            result.notes += ["The past is too short for a backtest."] if self.ahead.conditions else []
        elif (is_worse := np.greater(tried["errors"], tried["naive_errors"])).any():
            lost = listing(np.array(self.names)[is_worse])
            result.warnings.append(f"On the series' own past, the forecast of {lost} lost to {naive}.")
        else:
            gain = 1 - np.nanmax(np.divide(tried["errors"], np.maximum(tried["naive_errors"], TINY)))
            result.notes.append(
                f"On the series' own past, its error was {'at least ' if self.names[1:] else ''}{gain:.0%} below that "
                f"of {naive}, and its intervals held {np.nanmean(tried['coverage']):.0%} of the values."
            )
        return result

    def numbers(self) -> dict[str, Any]:
        ahead = self.ahead
        return {
            "rows_read": len(ahead.history["values"]),
            "channels": self.names,
            "times": pd.Index(ahead.time).astype(str).tolist(),
            **self.values,
            "level": ahead.level,
            "periods": ahead.periods,
            "backtest": ahead.backtest,
        }

    def frame(self) -> pd.DataFrame:
        """A row for each channel and time."""
        rows = pd.MultiIndex.from_product([self.names, self.times], names=["channel", "time"]).swaplevel()
        return rows.to_frame(index=False).assign(**{key: values.T.ravel() for key, values in self.values.items()})

    def body(self) -> Iterator[Item]:
        names, shown = self.names[:MOST_PANELS], slice(-max(FEWEST_PAST, 5 * len(self.times)), None)
        figure, grid = panels(1, len(names), 3.0 if len(names) == 1 else 2.0, sharex=True)
        for channel, (axes, name) in enumerate(zip(grid, names, strict=True)):
            trace(axes, self.ahead.history["values"][shown, channel], at=self.axis.places[shown])
            _band(axes, places_of(self.times), [values[:, channel] for values in self.values.values()])
            name_axes(axes, y=name)
        self.axis.label(grid[-1])
        yield Picture("forecast", f"The latest rows, and the forecast.{_level_in_words(self.ahead.level)}", figure)
        yield listed("The forecast", self.frame())
        if tried := self.ahead.backtest:
            coverage = (f"{share:.0%}" for share in tried["coverage"])
            yield Grid(
                f"Backtest: {len(tried['starts'])} forecasts of {tried['horizon']:,} rows, each from its own past",
                ["channel", "mean absolute error", "that of the naive forecast", "within the interval"],
                list(zip(self.names, tried["errors"], tried["naive_errors"], coverage, strict=True)),
            )

    def _sentence(self, channel: int) -> str:
        """Of its first row and its last."""
        mean, low, high = (values[:, channel] for values in self.values.values())
        ends = sorted({0, len(mean) - 1})
        told = (f"{spanned(mean[row], (low[row], high[row]))} {self.axis.at(self.times[row])}" for row in ends)
        return f"{self.names[channel]} is expected to be {', and '.join(told)}"


class EffectView(View):
    title, file = "The effect", "effect.csv"

    def __init__(self, effect: Effect) -> None:
        self.effect, self.axis = effect, TimeAxis(effect.history)
        self.actual, (self.name,) = effect.history["values"][:, 0], effect.history["names"]
        self.start = len(self.actual) - len(effect.effects)

    def words(self) -> Result:
        effect, (low, high) = self.effect, self.effect.total_interval
        verdict = "higher than" if low > 0 else "lower than" if high < 0 else "not clearly different from"
        percent = "{:+.1f}% ({:+.1f}% to {:+.1f}%), or ".format(effect.percent, *effect.percent_interval)
        answer = (
            f"Starting {self.axis.when(self.start)}, {self.name} was {verdict} what its past foretold: "
            f"{'' if math.isnan(effect.percent) else percent}{spanned(effect.total, effect.total_interval)} in all."
        )
        notes = self.axis.notes([])
        notes += [f"The evidence kept the control {listing(effect.controls)}."] if effect.controls else []
        if idle := [name for name in effect.covariates if name not in effect.controls]:
            notes.append(f"The evidence found no use for {listing(idle)}.")
        notes += [CAUTION] if effect.placebos else ["The past is too short to try placebo dates.", CAUTION]
        return Result(self.title, answer + _level_in_words(effect.level), notes=notes, warnings=list(effect.warnings))

    def numbers(self) -> dict[str, Any]:
        effect, has_percent = self.effect, math.isfinite(self.effect.percent)
        return {
            "rows_read": len(self.actual),
            "start": self.start,
            **{name: getattr(effect, name) for name in ("level", "controls", "placebos", "total", "total_interval")},
            **{name: getattr(effect, name) if has_percent else None for name in ("percent", "percent_interval")},
        }

    def frame(self) -> pd.DataFrame:
        effect = self.effect
        expected = effect.counterfactual, effect.counterfactual_intervals, effect.effects, effect.effect_intervals
        totals = effect.effects.nan_to_num(0).cumsum(0), effect.running_intervals
        values = torch.column_stack([self.actual[self.start :], *expected, *totals]).T.cpu().numpy()
        names = (f"{name}{end}" for name in ("counterfactual", "effect", "total") for end in ("", " from", " to"))
        return pd.DataFrame(
            {"time": self.axis.index[self.start :]} | dict(zip(["actual", *names], values, strict=True))
        )

    def body(self) -> Iterator[Item]:
        table, at, start = self.frame(), self.axis.places, self.start
        figure, grid = panels(1, 3, 1.9, sharex=True, height_ratios=[2, 1, 1])
        shown = slice(-len(table) - max(FEWEST_PAST, 2 * len(table)), None)
        trace(grid[0], self.actual[shown], at=at[shown])
        drawn = {"counterfactual": self.name, "effect": "effect", "total": "running total"}
        for axes, (column, label) in zip(grid, drawn.items(), strict=True):
            curves = [table[f"{column}{end}"] for end in ("", " from", " to")]
            _band(axes, at[start:], curves, column if axes is grid[0] else "")
            changes(axes, [(at[max(start - 1, 0)] + at[start]) / 2])
            name_axes(axes, y=label)
        for axes in grid[1:]:
            axes.axhline(0, color=GREY, linewidth=0.8)
        self.axis.label(grid[-1])
        yield Picture(
            "effect", "The series against its counterfactual, their difference, and its running total.", figure
        )
        labels = self.axis.labels
        if rows := [
            [labels[trial["start"]], labels[trial["stop"] - 1], spanned(trial["total"], trial["total_interval"])]
            for trial in self.effect.placebos
        ]:
            yield Grid(
                "Placebos: the same question of stretches before the action", ["from", "to", "total effect"], rows
            )


def _level_in_words(level: float | None) -> str:
    return "" if level is None else f" The intervals hold {100 * level:g}%."


def _band(axes: Axes, at: Any, curves: list[Any], name: str = "") -> None:
    """The curves are the middle, the lower end and the upper."""
    axes.plot(at, host(curves[0]), color=BLUE, linewidth=1.5, marker="." if len(at) < 4 else "", label=name)
    axes.fill_between(at, host(curves[1]), host(curves[2]), color=BLUE, alpha=0.2, linewidth=2 * (len(at) == 1))
