"""The changes of one series, in words and in tables."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbayes.changepoint import Segmentation
from torchbayes.core.clock import missing_stretches
from torchbayes.core.settings import listing
from torchbayes.data.series import Series
from torchbayes.problems.series.times import TimeInWords
from torchbayes.report.plots.series import segmented_series
from torchbayes.report.result import Grid, Picture, counted

MOST_TOLD = 3
SURE = math.log(20)  # a change with lower log odds is called doubtful
MOST_LISTED = 100
# A spread must move by this factor to be what a change is about.
SPREAD_RATIO = 1.5
COLUMNS = ["row", "at", "earliest", "latest", "channel", "size", "size from", "size to"]
COLUMNS += ["per cent", "per cent from", "per cent to", "log Bayes factor"]


class Changes:
    def __init__(self, series: Series, found: Segmentation, parts: dict[str, Tensor] | None = None) -> None:
        """A scorer knows no `parts`."""
        self.parts = parts or {}
        self.series = series
        self.found, self.time = found, TimeInWords(series)
        self.names = list(map(str, series.rates.columns))
        self.sizes = torch.cat([found.sizes[..., None], found.size_intervals], -1).cpu()  # (changes, d, 3)
        self.percents = torch.cat([found.percents[..., None], found.percent_intervals], -1).cpu()
        # In half widths of its interval, so that above 1 the interval leaves out 0.
        self.clearness = (self.sizes[..., 0].abs() / (self.sizes[..., 2] - self.sizes[..., 1]) * 2).nan_to_num(0)

    def numbers(self) -> dict[str, Any]:
        found = self.found
        numbers = {
            "rows_read": len(self.series.channels),
            "rows_left_out": found.rows_left_out,
            "changepoints": found.changepoints,
            "intervals": found.intervals,
            "score": float(found.score),
            "log_bayes_factors": found.log_bayes_factors,
            "periods": found.periods,
            "models": found.models,
            **{name: list(getattr(found, name)) for name in ("kinds", "pulses", "holidays", "coefficients")},
            "missing": self.missing.to_dict("records"),
            "best_candidate": found.best_candidate._asdict() if found.best_candidate else None,
        }
        for name in ("sizes", "size_intervals", "percents", "percent_intervals"):
            values = getattr(found, name).cpu().numpy()
            numbers[name] = np.where(np.isnan(values), np.array(None), values).tolist()  # null where there is none
        if self.series.times is not None:
            numbers["times"] = [self.series.times[row] for row in found.changepoints]
        return numbers

    def headline(self) -> str:
        found = self.found
        if not found.changepoints:
            best = found.best_candidate
            nearest = (
                f" The best candidate, {self.time.when(best.row)}, has odds of {_odds(best.log_bayes_factor)}."
                if best
                else ""
            )
            return f"Found no change.{nearest}{self._pulse_sentence()}{self._missing_sentence()}"
        factors = found.log_bayes_factors.tolist()
        told = sorted(range(len(factors)), key=lambda change: -factors[change])[:MOST_TOLD]
        are_many = len(factors) > MOST_TOLD
        sentences = "; ".join(map(self._with_any_doubt, told if are_many else sorted(told)))
        if are_many:
            doubtful = sum(factor < SURE for factor in factors)
            of_them = f", {doubtful:,} of them doubtful" if doubtful else ""
            sentences = f"Found {len(factors):,} changes{of_them}. The clearest: {sentences}"
        return f"{sentences}.{self._pulse_sentence()}{self._missing_sentence()}"

    def _with_any_doubt(self, change: int) -> str:
        factor = float(self.found.log_bayes_factors[change])
        return self.sentence(change) + (f" (doubtful: the odds are {_odds(factor)})" if factor < SURE else "")

    def sentence(self, change: int) -> str:
        when = self.time.when(self.found.changepoints[change])
        channel = int(self.clearness[change].argmax())
        slopes = self._slopes(change), self._slopes(change + 1)
        first_row, last_row = self.found.intervals[change]
        # Lines that meet a little way off leave a step, though only the slope has changed.
        by_the_bend = float((slopes[1] - slopes[0])[channel].abs().nan_to_num(0)) * (last_row - first_row + 2)
        before = self._scatter(change)
        after = self._scatter(change + 1)
        ratios = (after / before).log().abs().nan_to_num(0)
        # Beside a change of spread, a step must be twice as clear to be the news.
        needed = 2 if ratios[channel] > math.log(SPREAD_RATIO) else 1
        is_step = self.clearness[change, channel] > needed and self.sizes[change, channel, 0].abs() > by_the_bend
        kind = self.found.kinds[change] if self.found.kinds else None  # a scorer does not say
        if kind == "level" or (is_step and kind != "slope"):
            return f"{self.names[channel]} {self._step(change, channel)} {when}"
        if kind == "spread" or (kind is None and ratios.max() > math.log(SPREAD_RATIO)):
            channel = int(ratios.argmax())
            first = _amount(before[channel])
            second = _amount(after[channel])
            return f"the spread of {self.names[channel]} went from {first} to {second} {when}"
        turns = ((slopes[1] - slopes[0]).abs() / (before + after)).nan_to_num(0)
        if turns.max() > 0:
            channel = int(turns.argmax())
            first, second = (_amount(each[channel]) for each in slopes)
            return f"the slope of {self.names[channel]} went from {first} to {second} a row {when}"
        return f"{listing(self.names, 3)} changed {when}"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each change and channel, the clearest channel first."""
        found, time = self.found, self.time.label
        factors = found.log_bayes_factors.tolist()
        sizes = self.sizes.tolist()
        percents = self.percents.tolist()
        rows = [
            [
                row,
                time(row),
                *map(time, span),
                self.names[channel],
                *sizes[change][channel],
                *percents[change][channel],
                factors[change],
            ]
            for change, (row, span) in enumerate(zip(found.changepoints, found.intervals, strict=True))
            for channel in self.clearness[change].argsort(descending=True).tolist()
        ]
        return pd.DataFrame(rows, columns=COLUMNS)

    @cached_property
    def pulses(self) -> pd.DataFrame:
        rows = [
            [start, stop, self.time.label(start), self.time.label(stop - 1), self.names[channel], size, percent]
            for start, stop, channel, size, percent in (pulse.values() for pulse in self.found.pulses)
        ]
        return pd.DataFrame(rows, columns=["start", "stop", "from", "to", "channel", "size", "per cent"])

    @cached_property
    def pulse_order(self) -> list[int]:
        """By all that each added or took away, in its channel's deviations: the largest first."""
        spreads = self.series.rates.std().tolist()
        totals = [
            abs(each["size"]) * (each["stop"] - each["start"]) / spreads[each["channel"]] for each in self.found.pulses
        ]
        return sorted(range(len(totals)), key=lambda pulse: -totals[pulse])

    def _pulse_sentence(self) -> str:
        if not self.found.pulses:
            return ""
        start, stop, channel, size, percent = self.found.pulses[self.pulse_order[0]].values()
        amount = _amount(abs(size)) if percent is None else f"{abs(percent):,.0f}%"
        is_outage = stop - start > 1 and (self.series.channels.iloc[start:stop, channel] == 0).all()
        what = "was 0" if is_outage else f"was {amount} {'high' if size > 0 else 'low'}"
        unit = self.time.unit if self.time.clock.days else "row"
        length = f" for {stop - start:,} {unit}s, starting" if stop - start > 1 else ""
        count = len(self.found.pulses)
        which = "An outage" if is_outage else "One pulse" if count == 1 else f"The largest of {count:,} pulses"
        return f" {which}, which did not last: {self.names[channel]} {what}{length} {self.time.when(start)}."

    @cached_property
    def segments(self) -> pd.DataFrame:
        found = self.found
        segments = pd.DataFrame(found.segments, columns=["start", "stop"])
        if self.series.times is not None:
            segments["from"], segments["to"] = (
                segments.start.map(self.time.label),
                (segments.stop - 1).map(self.time.label),
            )
        described = [
            pd.DataFrame(values.cpu().numpy(), columns=[f"{what} of {name}" for name in self.names])
            for what, values in (("mean", found.means), ("spread", found.spreads), ("slope", found.slopes))
        ]
        return pd.concat([segments, *described], axis=1)

    def notes(self) -> list[str]:
        found, series = self.found, self.series
        timed = f', with "{series.time_name}" as the time' if series.times else ""
        left_out = f" Passed over {found.rows_left_out:,} with a missing value." if found.rows_left_out else ""
        notes = [f"Read {len(series.channels):,} rows of {counted(len(self.names), 'channel')}{timed}.{left_out}"]
        notes += self.time.season_note(found.periods)
        for model in dict.fromkeys(found.models):
            names = listing(name for name, own in zip(self.names, found.models, strict=True) if own == model)
            if model == "left out":
                notes.append(f"Left out {names}: constant, nearly empty, or following from other channels.")
            elif model != "Gaussian":
                notes.append(f"The model of {names} is {model}.")
        if found.holidays:
            notes.append(f"Allowed for {listing([each['name'] for each in found.holidays], 5)}.")
        notes += [
            f"The coefficient of {each['name']} is {_amount(each['coefficient'])} "
            f"({' to '.join(map(_amount, each['interval']))}), with the {each['link']} link."
            for each in found.coefficients[:MOST_TOLD]
            if len(self.names) == 1
        ]
        return notes + self._rate_hint() + series.notes

    def _rate_hint(self) -> list[str]:
        """Suggest data.exposure, if there are two channels of counts and one never exceeds the other."""
        channels = self.series.channels
        if not self.parts or channels.shape[1] != 2 or not ((channels % 1 == 0) & (channels >= 0)).all(axis=None):
            return []
        part, whole = channels.sum().sort_values().index
        is_part = self.series.exposure is None and (channels[part] <= channels[whole]).all()
        return [f'For the rate of "{part}" among "{whole}", set data.exposure={whole}.'] if is_part else []

    @cached_property
    def missing(self) -> pd.DataFrame:
        """The stretches of time without a value: the rows on either side, and how many steps lie between."""
        series, clock = self.series, self.time.clock
        present = np.flatnonzero(series.channels.notna().any(axis=1))
        after, steps = missing_stretches(clock.ticks[present])
        ends = {"after": present[after.numpy()], "before": present[after.numpy() + 1]}
        times = {name: [self.time.label(row) for row in own.tolist()] for name, own in ends.items()}
        return pd.DataFrame(times | {"steps": steps.numpy() * clock.step})

    def _missing_sentence(self) -> str:
        if self.missing.empty:
            return ""
        after, before, steps = self.missing.iloc[int(self.missing.steps.argmax())].tolist()
        row = "row " if self.series.times is None else ""
        others = f" It is the longest of {len(self.missing):,} such stretches." if len(self.missing) > 1 else ""
        after, before = (int(end) if row else end for end in (after, before))
        return f" {_amount(steps)} {self.time.unit}s are missing, between {row}{after} and {row}{before}.{others}"

    def _step(self, change: int, channel: int) -> str:
        size = self.sizes[change, channel]
        percent = self.percents[change, channel]
        verb, sign = ("rose", 1) if size[0] > 0 else ("fell", -1)
        if percent.isfinite().all():
            middle, *ends = (sign * percent).tolist()
            digits = 0 if middle >= 10 else 1 - math.floor(math.log10(middle))
            low, high = sorted(min(end, 100) if sign < 0 and middle <= 100 else end for end in ends)
            return f"{verb} {middle:,.{digits}f}% ({low:,.{digits}f}% to {high:,.{digits}f}%)"
        low, high = (sign * size[1:]).sort().values
        return f"{verb} by {_amount(sign * size[0])} ({_amount(low)} to {_amount(high)})"

    def _scatter(self, segment: int) -> Tensor:
        rows = slice(*self.found.segments[segment])
        return (self.found.adjusted[rows] - self.found.fitted[rows]).square().nanmean(0).sqrt()

    def _slopes(self, segment: int) -> Tensor:
        return self.found.fitted[slice(*self.found.segments[segment])].diff(dim=0).nanmean(0)


def changes_picture(changes: Changes) -> Picture:
    series, found = changes.series, changes.found
    figure = segmented_series(series.rates, changes.names, found, series.clock, series.times, series.time_name)
    caption = "The trend, each change with its 95% interval, and where each change most probably is."
    if found.periods or found.holidays or found.coefficients:
        caption = f"The series, and below it the series adjusted for any seasons, holidays and covariates. {caption}"
    return Picture("segments", f"{caption} Pulses are green." if found.pulses else caption, figure)


def changes_grid(caption: str, table: pd.DataFrame, leading: list[str]) -> Grid:
    """Rows of `Changes.table`, with each interval in one cell."""

    def spanned(row: "pd.Series[Any]", name: str, unit: str = "") -> str:
        middle, low, high = (row[key] for key in (name, f"{name} from", f"{name} to"))
        return "" if pd.isna(middle) else f"{_amount(middle)}{unit} ({_amount(low)} to {_amount(high)})"

    rows = [
        [
            *row[leading],
            f"{row.earliest} to {row.latest}" if row.earliest != row.latest else "only then",
            row.channel,
            spanned(row, "size"),
            spanned(row, "per cent", "%"),
            row["log Bayes factor"],
            "doubtful" if row["log Bayes factor"] < SURE else "",
        ]
        for _, row in table.head(MOST_LISTED).iterrows()
    ]
    header = [*leading, "possibly", "channel", "size", "per cent", "log Bayes factor", ""]
    return Grid(f"{caption}, with 95% intervals{_part(table)}", header, rows)


def listed(caption: str, table: pd.DataFrame) -> Grid:
    return Grid(caption + _part(table), list(table.columns), list(table.head(MOST_LISTED).itertuples(index=False)))


def _part(table: pd.DataFrame) -> str:
    return f" (the first {MOST_LISTED} of {len(table):,})" if len(table) > MOST_LISTED else ""


def _amount(value: Tensor | float) -> str:
    """Three digits, or all the whole ones."""
    number = float(value)
    return f"{number:,.0f}" if 100 <= abs(number) < 1e9 else f"{number:.3g}"


def _odds(log_odds: float) -> str:
    ratio = math.exp(min(abs(log_odds), 20))
    text = "over a million" if ratio > 1e6 else _amount(float(f"{ratio:.2g}"))
    return f"1 to {text}" if log_odds <= 0 else f"{text} to 1"
