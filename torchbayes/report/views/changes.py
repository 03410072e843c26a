"""The view of a Segmentation."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbayes.changepoint import Segmentation
from torchbayes.core.clock import missing_stretches
from torchbayes.core.settings import counted, listing
from torchbayes.report.plots.series import TimeAxis, parts_of_series, segmented_series
from torchbayes.report.result import Grid, Item, Picture, Result, listed, spanned
from torchbayes.report.views.base import View
from torchbayes.series.structure.summary import SURE

MOST_TOLD = 3  # changes
SPREAD_RATIO = 1.5  # a spread must move by this factor to be what a change is about
COLUMNS = ["row", "at", "earliest", "latest", "channel", "size", "size from", "size to"]
COLUMNS += ["per cent", "per cent from", "per cent to", "log Bayes factor", "kind", "until"]
DOUBTS = dict.fromkeys(["gradual", "slope"], "a wandering series could have made it")
SCALES = {"identity": "{}", "log": "log({})", "logit": "log odds of {}"}


class ChangesView(View):
    title, file = "Changes", "changes.csv"

    def __init__(self, found: Segmentation) -> None:
        self.found, self.axis = found, TimeAxis(found.history)
        self.values, self.names = found.history["values"].cpu(), found.history["names"]
        self.sizes = torch.cat([found.sizes[..., None], found.size_intervals], -1).cpu()  # (changes, d, 3)
        self.percents = torch.cat([found.percents[..., None], found.percent_intervals], -1).cpu()
        # In half widths of its interval, so that above 1 the interval leaves out 0.
        self.clearness = (self.sizes[..., 0].abs() / (self.sizes[..., 2] - self.sizes[..., 1]) * 2).nan_to_num(0)
        # If the newest row comes first, what begins in time begins in the row before.
        self.lag = int(self.axis.clock.is_falling)
        self.forward = slice(None, None, -1 if self.lag else 1)
        self.ends = found.ends or [row - self.lag for row in found.changepoints]

    def words(self) -> Result:
        found, notes = self.found, self.axis.notes(self.found.periods)
        if found.rows_left_out:
            notes.append(f"Passed over {counted(found.rows_left_out, 'row')} with a missing value.")
        for model in dict.fromkeys(found.models):
            names = listing(name for name, its in zip(self.names, found.models, strict=True) if its == model)
            if model == "left out":
                notes.append(f"Left out {names}: constant, nearly empty, or following from other channels.")
            elif model != "Gaussian":
                notes.append(f"The model of {names} is {model}.")
        if found.holidays:
            notes.append(f"Allowed for {listing([day['name'] for day in found.holidays], 5)}.")
        notes += [
            f"The coefficient of {term['name']} is {_with_ends(term['coefficient'], *term['interval'])}, with the "
            f"{term['link']} link."
            for term in found.coefficients[:MOST_TOLD]
            if len(self.names) == 1
        ]
        answer = self._changes_in_words() + self._pulse_in_words() + self._missing_in_words()
        return Result(self.title, answer, notes=notes, warnings=list(found.warnings))

    def numbers(self) -> dict[str, Any]:
        found = self.found
        copied = ["rows_left_out", "changepoints", "intervals", "score", "log_bayes_factors", "periods", "models"]
        copied += ["kinds", "ends"]
        numbers = {name: getattr(found, name) for name in [*copied, "pulses", "holidays", "coefficients"]}
        for name in ("sizes", "size_intervals", "percents", "percent_intervals"):
            values = getattr(found, name).cpu().numpy()
            numbers[name] = np.where(np.isnan(values), np.array(None), values).tolist()  # null where there is none
        if self.axis.name:
            numbers["times"] = [self.axis.labels[row - self.lag] for row in found.changepoints]
        return numbers | {
            "rows_read": len(self.values),
            "missing": self._missing.to_dict("records"),
            "best_candidate": found.best_candidate and found.best_candidate._asdict(),
        }

    def frame(self) -> pd.DataFrame:
        """A row for each change and channel, the clearest channel first."""
        found, index = self.found, self.axis.index
        changes = np.arange(len(found.changepoints)).repeat(len(self.names))
        channels = self.clearness.argsort(dim=1, descending=True).flatten().numpy()
        rows = np.array(found.changepoints, int)[changes]
        spans = np.array(found.intervals, int).reshape(-1, 2)[changes, self.forward]
        columns = [
            rows,
            *(index[places - self.lag] for places in (rows, *spans.T)),
            np.array(self.names)[channels],
            *torch.cat([self.sizes, self.percents], -1).numpy()[changes, channels].T,
            found.log_bayes_factors.cpu().numpy()[changes],
            np.array(found.kinds or [""] * len(found.changepoints), str)[changes],
            index[np.array(self.ends, int)[changes]],
        ]
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))

    def tables(self) -> dict[str, Any]:
        pulses = {"pulses.csv": self._pulses} if self.found.parts else {}
        return super().tables() | {"segments.csv": self._segments} | pulses

    def result(self) -> Result:
        result = super().result()
        if parts := self.found.parts:
            times = {"row": range(len(self.values))} | ({"at": self.axis.index} if self.axis.name else {})
            columns = {
                f"{name}: {part}": values[:, channel].cpu()
                for channel, name in enumerate(self.names)
                for part, values in parts.items()
            }
            result.csv_files["parts.csv"] = pd.DataFrame(times | columns)
        return result

    def body(self) -> Iterator[Item]:
        found, unit = self.found, self.axis.unit
        caption = "The trend, each change with its 95% interval, and where each change most probably is."
        if found.periods or found.holidays or found.coefficients:
            caption = f"The series, and below it the series without any seasons, holidays and covariates. {caption}"
        caption += " A bar along the top spans a gradual move." if {"gradual", "slope"} & {*found.kinds} else ""
        caption += " Pulses are green." if found.pulses else ""
        yield Picture("segments", caption, segmented_series(found, self.axis))
        if found.changepoints:
            yield changes_grid(
                "Changes", self.frame().drop_duplicates("row"), ["row", "at"] if self.axis.name else ["row"]
            )
        for channel, name in enumerate(self.names[:2]):
            parts = {part: values[:, channel] for part, values in found.parts.items()}
            if len(parts := {part: values for part, values in parts.items() if (values.abs() > 0).any()}) > 2:
                caption = f"The parts of {name}, which sum to it."
                yield Picture(f"parts_{channel + 1}", caption, parts_of_series(parts, self.axis))
        days = [
            [day["name"], self.names[day["channel"]], spanned(day["size"], day["interval"]), day["percent"]]
            for day in found.holidays
        ]
        terms = [
            [
                SCALES[term["link"]].format(self.names[term["channel"]]),
                term["name"],
                spanned(term["coefficient"], term["interval"]),
            ]
            for term in found.coefficients
        ]
        tables = {
            "Pulses: departures that did not last, the largest first": self._pulses.iloc[self._pulse_order],
            "Holidays and other days that are odd each time, with 95% intervals": pd.DataFrame(
                days, columns=["day", "channel", "size", "per cent"]
            ),
            "Covariates, with 95% intervals": pd.DataFrame(
                terms, columns=["change in", "for one unit of", "coefficient"]
            ),
            f"Segments. Each stops before its stop row; slopes are per {unit}": self._segments,
            f"Stretches with no value, in {unit}s": self._missing,
        }
        yield from (listed(caption, table) for caption, table in tables.items() if len(table))

    def sentence(self, change: int) -> str:
        when = self.axis.when(self.found.changepoints[change] - self.lag)
        channel = int(self.clearness[change].argmax())
        (slopes_before, before), (slopes_after, after) = map(
            self._slopes_and_scatter, [change, change + 1][self.forward]
        )
        bends = (slopes_after - slopes_before).abs().nan_to_num(0)
        first_row, last_row = self.found.intervals[change]
        # Lines that meet a little way off leave a step, though only the slope has changed.
        by_the_bend = float(bends[channel]) * (last_row - first_row + 2)
        ratios = (after / before).log().abs().nan_to_num(0)
        # Beside a change of spread, a step must be twice as clear to be the news.
        needed = 2 if ratios[channel] > math.log(SPREAD_RATIO) else 1
        is_step = self.clearness[change, channel] > needed and self.sizes[change, channel, 0].abs() > by_the_bend
        kind = self.found.kinds[change] if self.found.kinds else None  # a scorer does not say
        move, end = f"{self.names[channel]} {self._step(change, channel)}", self.axis.when(self.ends[change])
        if kind == "gradual":
            return f"{move} gradually, starting {when} and ending {end}"
        if kind == "slope" and self.ends[change] != self.found.changepoints[change] - self.lag:
            course = self._step(change, channel) if self.clearness[change, channel] > 1 else "stayed about level"
            return f"{self.names[channel]} turned {when}, and then {course}, ending {end}"
        if kind == "level" or (is_step and kind != "slope"):
            return f"{move} {when}"
        if kind == "spread" or (kind is None and ratios.max() > math.log(SPREAD_RATIO)):
            channel = int(ratios.argmax())
            went = f"{_amount(before[channel])} to {_amount(after[channel])}"
            return f"the spread of {self.names[channel]} went from {went} {when}"
        if (turns := (bends / (before + after)).nan_to_num(0)).max() > 0:
            channel = int(turns.argmax())
            went = f"{_amount(slopes_before[channel])} to {_amount(slopes_after[channel])}"
            return f"the slope of {self.names[channel]} went from {went} a row {when}"
        return f"{listing(self.names, 3)} changed {when}"

    def _changes_in_words(self) -> str:
        if best := self.found.best_candidate:
            which = " that matters. A slight step" if best.log_bayes_factor > 0 else ". The best candidate"
            when = self.axis.when(best.row - self.lag)
            return f"Found no change{which}, {when}, has odds of {_odds(best.log_bayes_factor)}."
        factors, doubts = self.found.log_bayes_factors.tolist(), dict(enumerate(map(DOUBTS.get, self.found.kinds)))
        moves = self.sizes[..., 0].abs().fmax(self.found.spreads.cpu().diff(dim=0).abs())
        told = (moves / self._deviations).nan_to_num(0).amax(1).argsort(descending=True, stable=True).tolist()
        sentences = "; ".join(
            self.sentence(change)
            + f" ({doubts.get(change) or f'doubtful: the odds are {_odds(factors[change])}'})"
            * (factors[change] < SURE)
            for change in (told[:MOST_TOLD] if len(told) > MOST_TOLD else sorted(told)[self.forward])
        )
        if len(factors) <= MOST_TOLD:
            return f"{sentences or 'Found no change'}."
        doubtful = sum(factor < SURE and not doubts.get(change) for change, factor in enumerate(factors))
        of_them = f", {doubtful:,} of them doubtful" if doubtful else ""
        return f"Found {len(factors):,} changes{of_them}. The largest: {sentences}."

    def _pulse_in_words(self) -> str:
        if not (count := len(self.found.pulses)):
            return ""
        start, stop, channel, size, percent = self.found.pulses[self._pulse_order[0]].values()
        amount = _amount(abs(size)) if percent is None else f"{abs(percent):,.0f}%"
        is_outage = stop - start > 1 and (self.values[start:stop, channel] == 0).all()
        what = "was 0" if is_outage else f"was {amount} {'high' if size > 0 else 'low'}"
        unit = self.axis.unit if self.axis.clock.days else "row"
        length = f" for {stop - start:,} {unit}s, starting" if stop - start > 1 else ""
        which = "An outage" if is_outage else "One pulse" if count == 1 else f"The largest of {count:,} pulses"
        when = self.axis.when(stop - 1 if self.lag else start)
        return f" {which}, which did not last: {self.names[channel]} {what}{length} {when}."

    def _missing_in_words(self) -> str:
        if self._missing.empty:
            return ""
        after, before, steps = max(self._missing.itertuples(index=False), key=lambda stretch: stretch[-1])
        row = "" if self.axis.name else "row "
        others = f" It is the longest of {len(self._missing):,} such stretches." if len(self._missing) > 1 else ""
        return f" {_amount(steps)} {self.axis.unit}s are missing, between {row}{after} and {row}{before}.{others}"

    def _step(self, change: int, channel: int) -> str:
        size, percent = self.sizes[change, channel], self.percents[change, channel]
        verb, sign = ("rose", 1) if size[0] > 0 else ("fell", -1)
        if not percent.isfinite().all():
            return f"{verb} by {_with_ends(sign * size[0], *(sign * size[1:]).sort().values)}"
        middle, *ends = (sign * percent).tolist()
        digits = 1 - math.floor(math.log10(middle)) if 0 < middle < 10 else 0
        low, high = sorted(ends)
        return f"{verb} {middle:,.{digits}f}% ({low:,.{digits}f}% to {high:,.{digits}f}%)"

    def _slopes_and_scatter(self, segment: int) -> tuple[Tensor, Tensor]:
        """Of the trend, for each row forward in time, and about it: (d,) each."""
        rows = slice(*self.found.segments[segment])
        fitted, adjusted = self.found.fitted[rows], self.found.adjusted[rows]
        return fitted.diff(dim=0).nanmean(0) * self.forward.step, (adjusted - fitted).square().nanmean(0).sqrt()

    def _stretches(self, bounds: list[tuple[int, int]]) -> dict[str, Any]:
        """The first columns of a table of them."""
        starts, stops = np.array(bounds, int).reshape(-1, 2).T
        first, last = (self.axis.index[starts], self.axis.index[stops - 1])[self.forward]
        return {"start": starts, "stop": stops, "from": first, "to": last}

    @cached_property
    def _segments(self) -> pd.DataFrame:
        found = self.found
        described = {
            f"{what} of {name}": column
            for what, values in (("mean", found.means), ("spread", found.spreads), ("slope", found.slopes))
            for name, column in zip(self.names, values.T.cpu().numpy(), strict=True)
        }
        segments = pd.DataFrame(self._stretches(found.segments) | described)
        return segments if self.axis.name else segments.drop(columns=["from", "to"])

    @cached_property
    def _pulses(self) -> pd.DataFrame:
        pulses = self.found.pulses
        sizes = np.array([(pulse["size"], pulse["percent"]) for pulse in pulses], float).reshape(-1, 2)
        channels = np.array(self.names)[[pulse["channel"] for pulse in pulses]]
        stretches = self._stretches([(pulse["start"], pulse["stop"]) for pulse in pulses])
        return pd.DataFrame(stretches | {"channel": channels, "size": sizes[:, 0], "per cent": sizes[:, 1]})

    @cached_property
    def _deviations(self) -> Tensor:
        """Of each channel: (d,)."""
        return torch.tensor(pd.DataFrame(self.values.numpy()).std().tolist(), dtype=torch.float64, device="cpu")

    @cached_property
    def _pulse_order(self) -> list[int]:
        """By all that each added or took away, in its channel's deviations: the largest first."""
        spreads = self._deviations.tolist()
        totals = [
            abs(pulse["size"]) * (pulse["stop"] - pulse["start"]) / spreads[pulse["channel"]]
            for pulse in self.found.pulses
        ]
        return sorted(range(len(totals)), key=lambda pulse: -totals[pulse])

    @cached_property
    def _missing(self) -> pd.DataFrame:
        """The stretches of time without a value: the times on either side, and how many steps lie between."""
        present = (~self.values.isnan().all(1)).nonzero()[:, 0]
        gaps, steps = missing_stretches(self.axis.clock.ticks[present])
        after, before = (
            [self.axis.labels[row] for row in present[side].tolist()] for side in (gaps, gaps + 1)[self.forward]
        )
        return pd.DataFrame({"after": after, "before": before, "steps": steps.numpy() * self.axis.clock.step})


def changes_grid(caption: str, table: pd.DataFrame, leading: list[str]) -> Grid:
    """Rows of `ChangesView.frame`, with each interval in one cell."""

    def intervals(name: str, unit: str = "") -> list[str]:
        ends = table[[name, f"{name} from", f"{name} to"]].to_numpy(float)
        return ["" if np.isnan(middle) else _with_ends(middle, low, high, unit) for middle, low, high in ends]

    earliest, latest, factors = table.earliest.astype(str), table.latest.astype(str), table["log Bayes factor"]
    columns: dict[str, Any] = {
        "possibly": (earliest + " to " + latest).where(earliest != latest, "only then"),
        "kind": table.kind.where(table.until == table["at"], table.kind + ", to " + table.until.astype(str)),
        "channel": table.channel,
        "size": intervals("size"),
        "per cent": intervals("per cent", "%"),
        "log Bayes factor": factors,
        "": np.where((factors < SURE) & ~table.kind.isin(DOUBTS), "doubtful", ""),
    }
    return listed(f"{caption}, with 95% intervals", table[leading].assign(**columns))


def _amount(value: Tensor | float) -> str:
    """Three digits, or all the whole ones."""
    number = float(value)
    return f"{number:,.0f}" if 100 <= abs(number) < 1e9 else f"{number:.3g}"


def _with_ends(middle: Tensor | float, low: Tensor | float, high: Tensor | float, unit: str = "") -> str:
    return f"{_amount(middle)}{unit} ({_amount(low)} to {_amount(high)})"


def _odds(log_odds: float) -> str:
    ratio = math.exp(min(abs(log_odds), 20))
    text = "over a million" if ratio > 1e6 else _amount(float(f"{ratio:.2g}"))
    return f"1 to {text}" if log_odds <= 0 else f"{text} to 1"
