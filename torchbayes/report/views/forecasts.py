"""The views of a Forecast and of an Effect: a series beside what its past foretold."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from torchbayes.core.answers import History
from torchbayes.core.settings import counted, listing, rounded
from torchbayes.report.plots.canvas import BLUE, GREY, host, name_axes, panels
from torchbayes.report.plots.series import MOST_PANELS, TimeAxis, as_index, changes, places_of, trace
from torchbayes.report.result import Grid, Item, Picture, Result, listed, spanned
from torchbayes.report.views.base import View
from torchbayes.series import Backtest, Effect, Forecast

MOST_TOLD = 3  # channels
FEWEST_PAST = 100  # rows that are drawn
CLEARLY_WORSE = 1.25  # times the naive forecast's error. A few trials leave less to chance
MARKS = {
    "short": "The series is short, so expect little of this.",
    "ended": "The series has no value in the latest rows, and is forecast as if it had gone on.",
}
CAUTION = "Whatever else began then, and is in no control, counts as the action's effect."


class ForecastView(View):
    title, file = "What comes next", "forecast.csv"

    def __init__(self, ahead: Forecast, quantiles: Sequence[float] = ()) -> None:
        self.ahead, self.quantiles, self.names = ahead, quantiles, ahead.history["names"]
        self.axis, self.times, self.values = TimeAxis(ahead.history), as_index(ahead.time), columns_of(ahead, quantiles)

    @cached_property
    def totals(self) -> NDArray[np.float64]:
        """The mean and the ends of its interval: (3, d). A forecast that was stored without paths has none."""
        return host(torch.stack(self.ahead.total())).reshape(3, -1) if self.ahead.distribution else np.zeros((3, 0))

    def words(self) -> Result:
        ahead, sentences = self.ahead, " ".join(map(self.sentence, range(len(self.names))[:MOST_TOLD]))
        result = Result(self.title, sentences + _level_in_words(ahead.level), warnings=list(ahead.warnings))
        result.notes = self.axis.notes(ahead.periods) + ([MARKS[ahead.mark]] if ahead.mark in MARKS else [])
        if tried := ahead.backtest:
            is_worse = tried.scores["wape"] > CLEARLY_WORSE * tried.scores["naive_wape"] > 0
            (result.warnings if is_worse else result.notes).append(in_words(tried.scores, "On the series' own past"))
        elif ahead.conditions:
            result.notes.append("The past is too short for a backtest.")
        return result

    def numbers(self) -> dict[str, Any]:
        ahead = self.ahead
        return {
            "rows_read": len(ahead.history["values"]),
            "channels": self.names,
            "times": self.times.astype(str).tolist(),
            **self.values,
            "total": dict(zip(("mean", "low", "high"), self.totals, strict=True)),
            **{name: getattr(ahead, name) for name in ("level", "periods", "added", "mark")},
            "backtest": ahead.backtest and backtest_numbers(ahead.backtest),
        }

    def frame(self) -> pd.DataFrame:
        return forecast_rows([self.ahead], self.quantiles)

    def tables(self) -> dict[str, Any]:
        return super().tables() | (
            {BacktestView.file: backtest_rows([tried])} if (tried := self.ahead.backtest) else {}
        )

    def body(self) -> Iterator[Item]:
        curves = [self.values[key] for key in ("mean", "low", "high")]
        figure = beside_the_past(self.ahead.history, self.axis, [(places_of(self.times), curves)])
        yield Picture("forecast", f"The latest rows, and the forecast.{_level_in_words(self.ahead.level)}", figure)
        yield listed("The forecast", self.frame())
        yield from BacktestView(self.ahead.backtest).body() if self.ahead.backtest else ()

    def sentence(self, channel: int) -> str:
        """Of its first row, its total and its peak."""
        mean, low, high = (self.values[key][:, channel] for key in ("mean", "low", "high"))
        first, peak = (
            f"{spanned(mean[row], (low[row], high[row]))} {self.axis.at(self.times[row])}"
            for row in (0, int(mean.argmax()))
        )
        sentence = f"{self.names[channel]} is expected to be {first}"
        if len(mean) > 1 and self.totals.size:
            total, *ends = self.totals[:, channel]
            sentence += f", and to total {spanned(total, ends)} over the {len(mean):,} rows to come"
        sentence += f", with a peak of {peak}." if mean.max() > mean[0] else "."
        for name, added in (self.ahead.added or {}).items():
            sentence += (
                f" The {name} {'add' if added[channel] >= 0 else 'take away'} {rounded(abs(added[channel]))} in all."
            )
        return sentence


class BacktestView(View):
    title, file = "Backtest", "backtest.csv"

    def __init__(self, tried: Backtest) -> None:
        self.tried, self.axis = tried, TimeAxis(tried.history)
        self.what = f"{counted(len(tried.starts), 'forecast')} of {counted(tried.mean.shape[1], 'row')}"

    def words(self) -> Result:
        answer = in_words(self.tried.scores, f"In {self.what}")
        return Result(self.title, answer, notes=self.axis.notes([]), warnings=list(self.tried.warnings))

    def numbers(self) -> dict[str, Any]:
        return {"rows_read": len(self.axis.times), **backtest_numbers(self.tried)}

    def frame(self) -> pd.DataFrame:
        return backtest_rows([self.tried])

    def body(self) -> Iterator[Item]:
        tried = self.tried
        each = zip(tried.starts, tried.mean, tried.low, tried.high, strict=True)
        bands = [(self.axis.places[start : start + len(curves[0])], curves) for start, *curves in each]
        yield Picture(
            "backtest",
            f"Backtest: {self.what}, each from the rows before it.",
            beside_the_past(tried.history, self.axis, bands),
        )
        yield scores_grid(tried.scores)


def columns_of(ahead: Forecast, quantiles: Sequence[float]) -> dict[str, NDArray[np.float64]]:
    """(horizon, d) each."""
    columns = {"mean": ahead.mean, "low": ahead.low, "high": ahead.high}
    columns |= (
        dict(zip((f"q{each:g}" for each in quantiles), ahead.quantile(quantiles), strict=True)) if quantiles else {}
    )
    return {name: host(column).reshape(len(ahead.time), -1) for name, column in columns.items()}


def forecast_rows(every: Sequence[Forecast], quantiles: Sequence[float]) -> pd.DataFrame:
    """One for each forecast, channel and time."""
    columns = [columns_of(ahead, quantiles) for ahead in every]
    times = [pd.Index(ahead.time) for ahead in every for _ in ahead.history["names"]]
    return pd.DataFrame(
        {
            "time": as_index(times[0].append(times[1:])),
            "channel": np.concatenate([np.repeat(ahead.history["names"], len(ahead.time)) for ahead in every]),
            **{name: np.concatenate([each[name].T.ravel() for each in columns]) for name in columns[0]},
        }
    )


def backtest_rows(every: Sequence[Backtest]) -> pd.DataFrame:
    """One for each backtest, origin, time and channel."""
    parts = list[dict[str, Any]]()
    for tried in every:
        origin, lead, channel = np.indices(tried.mean.shape).reshape(3, -1)
        rows, times = np.array(tried.starts)[origin] + lead, tried.history["times"]
        parts.append(
            {
                "time": rows if times is None else host(times)[rows],
                "channel": np.array(tried.history["names"])[channel],
                "lead": lead + 1,
            }
            | {name: host(getattr(tried, name)).ravel() for name in ("actual", "mean", "low", "high", "naive")}
        )
    table = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    return table.assign(time=as_index(TimeAxis(every[0].history).clock.shown(torch.tensor(table.time.to_numpy()))))


def backtest_numbers(tried: Backtest) -> dict[str, Any]:
    return {"starts": tried.starts, "horizon": tried.mean.shape[1], **known_scores(tried.scores)}


def known_scores(scores: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(score) else score for name, score in scores.items()}


def in_words(scores: dict[str, float], opening: str) -> str:
    held = f"its intervals held {scores['coverage']:.0%} of the values."
    if not scores["naive_wape"] > 0:
        return f"{opening}, {held}"
    gain = 1 - scores["wape"] / scores["naive_wape"]
    return (
        f"{opening}, its error was {abs(gain):.0%} {'below' if gain >= 0 else 'above'} that of repeating the last "
        f"season or value, and {held}"
    )


def scores_grid(scores: dict[str, float]) -> Grid:
    rows = [
        [
            name,
            scores[f"{prefix}mase"],
            *(f"{scores[prefix + key]:.1%}".replace("nan%", "") for key in ("wape", "bias")),
            coverage,
        ]
        for name, prefix, coverage in (
            ("the forecast", "", f"{scores['coverage']:.0%}"),
            ("seasonal naive", "naive_", ""),
        )
    ]
    return Grid(
        "Backtest. Lower is better, and a bias above 0 is a forecast that was too high",
        ["", "MASE", "WAPE", "bias", "coverage"],
        rows,
    )


def beside_the_past(history: History, axis: TimeAxis, bands: list[tuple[Any, list[Any]]], least: int = 0) -> Figure:
    """At `least` so many rows. Each band is its places (h,), and the mean, the low and the high there (h, d)."""
    rows = max(FEWEST_PAST, least, *((4 + len(bands)) * len(places) for places, _ in bands))
    names, shown = history["names"][:MOST_PANELS], slice(-rows, None)
    figure, grid = panels(1, len(names), 3.0 if len(names) == 1 else 2.0, sharex=True)
    for channel, (axes, name) in enumerate(zip(grid, names, strict=True)):
        trace(axes, history["values"][shown, channel], at=axis.places[shown])
        for places, curves in bands:
            _band(axes, places, [curve[:, channel] for curve in curves])
        name_axes(axes, y=name)
    axis.label(grid[-1])
    return figure


class EffectView(View):
    title, file = "The effect", "effect.csv"

    def __init__(self, effect: Effect) -> None:
        self.effect, self.axis = effect, TimeAxis(effect.history)
        self.actual, (self.name,) = effect.history["values"][:, 0], effect.history["names"]
        self.start = effect.start or len(self.actual) - len(effect.effects)
        self.rows = slice(self.start, self.start + len(effect.effects))

    def words(self) -> Result:
        effect, (low, high) = self.effect, self.effect.total_interval
        verdict = "higher than" if low > 0 else "lower than" if high < 0 else "not clearly different from"
        percent = "{:+.1f}% ({:+.1f}% to {:+.1f}%), or ".format(effect.percent, *effect.percent_interval)
        ending = f" and ending {self.axis.when(self.rows.stop - 1)}" * (self.rows.stop < len(self.actual))
        source = "its past and the controls" if effect.controls else "its past"
        answer = (
            f"Starting {self.axis.when(self.start)}{ending}, {self.name} was {verdict} what {source} foretold: "
            f"{'' if math.isnan(effect.percent) else percent}{spanned(effect.total, effect.total_interval)} in all."
        )
        notes = self.axis.notes([])
        if effect.controls:
            notes.append(f"It rests on {counted(len(effect.controls), 'control')}: {listing(effect.controls)}.")
        if abs(math.log(effect.widening)) > 0.1:
            notes.append(f"The intervals are {effect.widening:.2g} times the forecast's, as the placebos called for.")
        if idle := [name for name in effect.covariates if name not in effect.controls]:
            notes.append(f"The evidence found no use for {listing(idle)}.")
        notes += [CAUTION] if effect.placebos else ["The past is too short to try placebo dates.", CAUTION]
        return Result(self.title, answer + _level_in_words(effect.level), notes=notes, warnings=list(effect.warnings))

    def numbers(self) -> dict[str, Any]:
        effect, has_percent = self.effect, math.isfinite(self.effect.percent)
        return {
            "rows_read": len(self.actual),
            "start": self.start,
            "stop": self.rows.stop,
            "widening": effect.widening,
            **{name: getattr(effect, name) for name in ("level", "controls", "placebos", "total", "total_interval")},
            **{name: getattr(effect, name) if has_percent else None for name in ("percent", "percent_interval")},
        }

    def frame(self) -> pd.DataFrame:
        effect = self.effect
        expected = effect.counterfactual, effect.counterfactual_intervals, effect.effects, effect.effect_intervals
        totals = effect.effects.nan_to_num(0).cumsum(0), effect.running_intervals
        values = torch.column_stack([self.actual[self.rows], *expected, *totals]).T.cpu().numpy()
        names = (f"{name}{end}" for name in ("counterfactual", "effect", "total") for end in ("", " from", " to"))
        return pd.DataFrame({"time": self.axis.index[self.rows]} | dict(zip(["actual", *names], values, strict=True)))

    def body(self) -> Iterator[Item]:
        table, at, start = self.frame(), self.axis.places, self.start
        figure, grid = panels(1, 3, 1.9, sharex=True, height_ratios=[2, 1, 1])
        shown = slice(max(start - max(FEWEST_PAST // 2, 2 * len(table)), 0), self.rows.stop + len(table) // 2)
        trace(grid[0], self.actual[shown], at=at[shown])
        grid[0].plot(
            at[self.rows], table.actual, ".-" if len(table) < 60 else "-", c="k", lw=1, label="actual", zorder=3
        )
        drawn = {"counterfactual": self.name, "effect": "effect", "total": "running total"}
        for axes, (column, label) in zip(grid, drawn.items(), strict=True):
            curves = [table[f"{column}{end}"] for end in ("", " from", " to")]
            _band(axes, at[self.rows], curves, column if axes is grid[0] else "")
            changes(axes, [(at[row - 1] + at[row]) / 2 for row in (start, self.rows.stop) if row < len(at)])
            name_axes(axes, y=label)
        for axes in grid[1:]:
            axes.axhline(0, color=GREY, linewidth=0.8)
        grid[0].legend(fontsize="small", frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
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
