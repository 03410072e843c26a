"""Is anything new in a series that grows."""

import math
import os
import time as wall_clock
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint import Segmentation
from torchbayes.core.answers import Answer, History
from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.jobs import shared_out
from torchbayes.core.ranks import ALONE, RankGroup, Ranks
from torchbayes.core.series import Series
from torchbayes.core.settings import listing, positive_number
from torchbayes.series.calendar import Calendar
from torchbayes.series.forecasting.backtests import hidden_from
from torchbayes.series.forecasting.engine import Settings
from torchbayes.series.forecasting.forecasts import Forecast, forecasts
from torchbayes.series.inputs import FEWEST_ROWS, SeriesTable, oldest_first
from torchbayes.series.many import Outcomes, asked_together, text_of
from torchbayes.series.monitoring.memory import REMEMBERED, Memory, remembered, seen_of
from torchbayes.series.structure.model import changes_in

Told = tuple[float, float, int]  # as in a Memory

# Among more than a few series, one is searched for changes once its squared errors, in deviations, add up to this.
FEW_SERIES, SEARCHED_FROM = 50, 9.0


def lasting_changes(found: Segmentation, clock: Clock, odds: float) -> tuple[list[int], Tensor]:
    """Those that have these odds and probably last; and how far each value lies from all that lasts (N, d).

    A change near the end may be a departure that is not over yet. It must outlast a day, and be less like the earlier
    departures than like the earlier changes.
    """
    left, lasting = found.parts["pulses"] + found.parts["noise"], []
    longest, departures = Calendar.of(clock, None).longest_pulse(len(left), found.periods), left.clone()
    for at, (row, log_odds) in enumerate(zip(found.changepoints, found.log_bayes_factors.tolist(), strict=True)):
        age, channel, shares = len(left) - row, clearest_channel(found, at), left.new_zeros(1)
        if is_young := found.kinds[at] != "spread" and age <= min(longest, row):
            shares = (left[:row, channel] / found.sizes[at, channel]).nan_to_num(0).unfold(0, age, 1).amin(1)
        elif found.kinds[at] == "spread" and 2 * age <= row:
            sums = pad(left.abs().nan_to_num(0).cumsum(0), (0, 0, 1, 0))
            ratios = ((sums[age:] - sums[:-age]) / (sums[row] * age / row)).log().nan_to_num(0)
            shares = (ratios[: row - age + 1] / ratios[-1])[:, ratios[-1].abs().argmax()]
        is_brief = is_young and age * (clock.days or 1) < 1
        if log_odds >= math.log(odds) and len(_runs(shares > 0.75)) <= at and not is_brief:
            lasting.append(at)
        elif is_young:
            departures[row:] += found.fitted[row:] - found.fitted[row - 1]
    return lasting, departures


def untold(found: Segmentation, lasting: list[int], clock: Clock, told: list[Told]) -> dict[int, Told]:
    """Those that are still in force, and are not among the `told`, though their dates may have moved a little.

    A return to where the series was is news only if the departure had been told.
    """
    times, new, was_told = clock.instants.tolist(), {}, False
    for at, (kind, (first, last), end) in enumerate(zip(found.kinds, found.intervals, found.ends, strict=True)):
        channel, last = clearest_channel(found, at), max(last, end)
        size, trend = float(found.sizes[at, channel]), found.fitted[end:, channel]
        is_in_force, direction = kind not in found.kinds[at + 1 :], int(math.copysign(1, size)) * (kind != "spread")
        if kind in ("level", "gradual"):
            is_return = at and not was_told and -1.5 < found.sizes[at - 1, channel] / size < -0.5
            is_in_force = not is_return and not ((trend - trend[0]) / size < -0.5).any()
        earliest, latest = times[max(first - 5, 0)], times[min(last + 5, len(times) - 1)]
        was_told = any(start <= latest and earliest <= stop and way * direction >= 0 for start, stop, way in told)
        if at in lasting and is_in_force and not was_told:
            # A move that is not over must not hide the changes that come during it.
            last = found.intervals[at][1] if end >= len(times) - 2 else last
            new[at], was_told = (times[first], times[last], direction), True
    return new


def odd_values(departures: Tensor, scores: Tensor) -> Iterator[dict[str, Any]]:
    """The first row, the stop and the oddest row of each run in a channel (N,) that began in the new values.

    Their `scores` are their distances from the forecast, where 1 is the end of its 99% interval. An odd value is far
    beyond that, and further out than the series has often been.
    """
    for start, stop in _runs(scores.abs() > 1).tolist():
        row = start + int(scores[start:stop].abs().argmax())
        shares = (departures / departures[row]).nan_to_num(0)
        further = len(_runs(shares[:start] > 1))  # earlier runs
        is_odd = further <= 2 + len(shares) // 1_000 and scores[row].abs() > (2 if further else 1.8)
        if is_odd and scores[row] * departures[row] > 0 and shares[start - 1] < 0.6:
            yield {"row": row, "start": start, "stop": stop}


def clearest_channel(found: Segmentation, change: int) -> int:
    return int((found.sizes[change].abs() / found.size_intervals[change].diff()[:, 0]).nan_to_num(0).argmax())


def _runs(is_in: Tensor) -> Tensor:
    """The start and the stop of each: (n,) -> (runs, 2)."""
    return pad(is_in.to(torch.int8), (1, 1)).diff().nonzero().view(-1, 2)


@dataclass(repr=False)
class News(Answer):
    """What `monitor` has to tell.

    Rows are counted from the oldest. The `Answers` of many series have the first four too, for all of them.

    Attributes:
        changes: each with its row, time, channel, kind and size.
        odd_values: each with its row, time, channel, value and expected, and the start and stop of its run of rows.
        silent: a sentence for each channel that has just been missed, by its name.
        failed: a sentence if a row could not be checked, by the name of the time.
    """

    history: History
    changes: list[dict[str, Any]] = field(default_factory=list)
    odd_values: list[dict[str, Any]] = field(default_factory=list)
    silent: dict[Any, str] = field(default_factory=dict)
    failed: dict[Any, str] = field(default_factory=dict)
    still_silent: Sequence[Any] = ()  # which an earlier run told
    expected: Any = None  # (3, rows, d) the mean and the 99% interval that were forecast for the last rows, or NaN
    found: Segmentation | None = None  # if there is a change to tell
    is_first: bool = False

    _shown_by = "news:NewsView"


def monitor(
    X: Any,
    state: str | os.PathLike[str],
    *,
    time: Any = None,
    period: Any = "auto",
    covariates: Any = None,
    exposure: Any = None,
    holidays: Any = None,
    odds: float = 100,
    by: Any = None,
    absent: str | None = None,
    group: RankGroup = None,
) -> Any:
    """The `News` in a series (N,) or (N, d) since the last call. `find_changepoints` has the other arguments.

    Args:
        state: the file that keeps what has been seen and told. The first call makes it.
        odds: to 1, from which a change is told. They are high, since it looks again and again.
    """
    with Ranks(group).in_step(), remembered(state, Ranks(group)) as memories:
        roles = {"time": time, "covariates": covariates, "exposure": exposure, "holidays": holidays, "by": by}
        odds = positive_number("odds", odds)
        return news_in(X, memories, str(state), odds, group, period=period, absent=absent, **roles)


def news_in(X: Any, memories: dict[str, Memory], state: str, odds: float, group: Any = None, **roles: Any) -> Any:
    """As `monitor`. It brings the `memories` up to date. `state` names their file in errors."""
    read = cache(partial(SeriesTable, X, **roles))
    if memories and ("" in memories) == bool(roles.get("by")):
        raise InputError(f"{state} is of {'one series' if '' in memories else 'many series'}. Name another file.")
    news = asked_together(
        lambda each, ranks: _checked(each, read(), memories, state, odds, ranks), read, "news:ManyNewsView", group
    )
    if roles.get("by"):
        for kind in ("changes", "odd_values"):
            vars(news)[kind] = [{"series": name} | one for name, each in news.items() for one in getattr(each, kind)]
        news.silent = {name: " ".join(each.silent.values()) for name, each in news.items() if each.silent}
        news.failed |= {name: cause for name, each in news.items() for cause in each.failed.values()}
        news.still_silent = [name for name, each in news.items() if each.still_silent]
        for name in sorted(memories.keys() - set(map(text_of, read().rows))):
            if "gone" in memories[name].troubles:
                news.still_silent.append(name)
            else:
                news.silent[name], memories[name] = (
                    "It has no rows any more.",
                    memories[name]._replace(troubles=["gone"]),
                )
    return news


def _checked(
    each: dict[Any, Series], table: SeriesTable, memories: dict[str, Memory], state: str, odds: float, ranks: Ranks
) -> Outcomes:
    def key(name: Hashable) -> str:
        return "" if name is None else text_of(name)

    today, names = wall_clock.time() / 86_400, {name: name for name in each}
    watches, failed = shared_out(
        lambda name: Watch(each[name], memories.get(key(name)), state, today), names, ALONE, on_cpu=False
    )
    asked = {(name, channel): part for name, watch in watches.items() for channel, part in watch.to_forecast().items()}
    ahead, causes = forecasts(asked, Settings(0.99), True, ranks)
    for (name, channel), forecast in ahead.items():
        watches[name].compare(channel, forecast)
    due = {name: watch.series for name, watch in watches.items() if watch.is_due(len(each) <= FEW_SERIES)}
    found, more = shared_out(changes_in, due, ranks, on_cpu=table.device.type == "cpu")
    failed |= {name: cause for (name, _), cause in causes.items()} | more
    now, answers = max((watch.now for watch in watches.values()), default=0.0), {}
    for name, watch in ((name, watch) for name, watch in watches.items() if name not in failed):
        watch.find_troubles(now, _undated(table, name))
        if name in found:
            watch.judge(found[name], odds)
        answers[name], memories[key(name)] = watch.news, watch.memory
    return answers, failed


def _undated(table: SeriesTable, name: Hashable) -> dict[str, str]:
    """A sentence on each row that was left out, by its values, since its number may change."""
    dating = table.dating
    return {
        str(table.values[row].tolist()): f"{dating.table.place(dating.time.columns[0], row)}: the time is missing, "
        "or far from all others, so that row was not checked."
        for row in map(int, dating.undated.get(name, ()))
    }


class Watch:
    """One run's look at one series. It fills in the `news`, and the `memory` to keep."""

    def __init__(self, given: Series, memory: Memory | None, state: str, today: float) -> None:
        whole, self.today = oldest_first(given), today
        self.news, times = News(whole.history(), is_first=memory is None), whole.clock.instants
        if not len(rows := (~whole.values.isnan().all(1)).nonzero()[:, 0]):
            raise InputError("It has no value.")
        # One row far after the others may be mistyped, so it waits until another follows.
        is_stray = (
            whole.clock.days and len(rows) > FEWEST_ROWS and times[rows[-2:]].diff() > 4 * _patience(times[rows[:-1]])
        )
        self.stray = int(rows[-1]) if is_stray else None
        self.series = series = whole.take(slice(int(rows[-2 if is_stray else -1]) + 1)).alone()
        # Rows that have no value yet tell the time too, unless they are there for the future.
        is_planned = is_stray or whole.covariates or whole.exposure is not None
        latest = float(series.clock.instants[-1])
        self.now = latest if is_planned else max(latest, min(float(times[-1]), today if whole.clock.days else math.inf))

        columns, times = [self.news.history["time_name"], *self.news.history["names"]], series.clock.instants
        if memory and memory.columns != columns:
            known = listing(filter(None, memory.columns))
            raise InputError(f"{state} is of a series with the columns {known}. Name another file.")
        memory = (
            memory.upgraded(series)
            if memory
            else Memory(columns, [], seen_of(series.take(slice(-1))), 0, SEARCHED_FROM)
        )
        if any(sum(time > latest for time in seen) > 2 for seen in memory.seen):
            raise InputError(
                f"{state} has seen later rows than there are. It is of another series, or this was cut short."
            )
        self.is_new = ~series.values.isnan()
        for is_new, seen in zip(self.is_new.T, map(times.new_tensor, memory.seen), strict=True):
            is_new &= ~torch.isin(times, seen) & (times > (seen[0] if len(seen) else -math.inf))
        self.scores, self.before = torch.zeros_like(series.values), memory
        self.news.expected = series.values.new_full((3, *series.values.shape), math.nan)
        self.memory = memory._replace(seen=seen_of(series), heard=today if self.is_new.any() else memory.heard or today)

    def to_forecast(self) -> dict[int, tuple[Series, int]]:
        """Each channel that has new values and a past, from the first of those on."""
        asked, series = {}, self.series
        for channel, name in enumerate(self.news.history["names"]):
            has_past = (~series.values[:, channel].isnan()).cumsum(0) > FEWEST_ROWS
            if len(rows := (self.is_new[:, channel] & has_past).nonzero()[-10 * REMEMBERED :, 0]):
                one_channel = replace(series, values=series.values[:, [channel]], names=[name])
                asked[channel] = hidden_from(one_channel, int(rows[0]), len(series))
        return asked

    def compare(self, channel: int, ahead: Forecast) -> None:
        rows, values = slice(-len(ahead.mean), None), self.series.values[:, channel]
        self.news.expected[:, rows, channel] = torch.stack([ahead.mean, ahead.low, ahead.high])
        misses, least = values[rows] - ahead.mean, 1.0 if (values.nan_to_num(0) % 1 == 0).all() else 1e-300
        reach = (ahead.high.where(misses > 0, ahead.low) - ahead.mean).abs().maximum((ahead.high - ahead.low) / 4)
        self.scores[rows, channel] = (misses / reach.clamp_min(least)).where(self.is_new[rows, channel], 0.0)
        # Even values without an error count a little, since a sensor that is stuck has none.
        surprise = ((2.6 * self.scores[rows, channel]).square() + 0.3 * self.is_new[rows, channel]).sum()
        self.memory = self.memory._replace(surprise=self.memory.surprise + float(surprise))

    def is_due(self, is_among_few: bool) -> bool:
        is_long_enough = (~self.series.rates.isnan()).sum(0).max() >= FEWEST_ROWS
        # A great surprise pays for several searches, since a change takes three rows, and the forecast soon follows it.
        self.memory = self.memory._replace(surprise=min(self.memory.surprise, 5 * SEARCHED_FROM))
        return bool(is_long_enough) and (is_among_few or self.memory.surprise >= SEARCHED_FROM)

    def judge(self, found: Segmentation, odds: float) -> None:
        news, clock, names = self.news, self.series.clock, self.news.history["names"]
        lasting, departures = lasting_changes(found, clock, odds)
        # A turn of long ago, which only now passes the price of being listed, is not about now.
        is_now = [news.is_first or 3 * row > 2 * len(clock.ticks) for row in found.changepoints]
        lasting = [at for at in lasting if is_now[at] or found.kinds[at] in ("level", "spread")]
        new, times = untold(found, lasting, clock, self.memory.told), clock.shown(clock.instants)
        for at in new:
            row, channel = found.changepoints[at], clearest_channel(found, at)
            about = {"channel": names[channel], "kind": found.kinds[at], "size": float(found.sizes[at, channel])}
            news.changes.append({"row": row, "time": times[row], **about})
        for channel, name in enumerate(names):
            for odd in odd_values(departures[:, channel], self.scores[:, channel]):
                value, expected = (float(each[odd["row"], channel]) for each in (self.series.values, news.expected[0]))
                news.odd_values.append(
                    odd | {"time": times[odd["row"]], "channel": name, "value": value, "expected": expected}
                )
        # A series that ends in a pulse, or has a change that is not yet sure, is searched again at the next run.
        is_open = any(each["stop"] == len(self.series) for each in found.pulses) or any(
            at not in lasting and row > len(self.series) - 30 for at, row in enumerate(found.changepoints)
        )
        news.found = found if new else None
        surprise = max(self.memory.surprise - SEARCHED_FROM, SEARCHED_FROM * is_open)
        self.memory = self.memory._replace(told=[*self.memory.told, *new.values()], surprise=surprise)

    def find_troubles(self, now: float, undated: dict[str, str]) -> None:
        """`now` is the latest time of any series. `undated` has a sentence for each row that was left out, by a key."""
        news, clock, told = self.news, self.series.clock, self.before.troubles
        now, silent = now if clock.times is not None else self.now, {}
        for name, values in zip(news.history["names"], self.series.values.T, strict=True):
            times = clock.instants[~values.isnan()]
            # If every series stops at once, only the date of the run shows it.
            is_stale = clock.days and self.today - self.memory.heard > max(_patience(times), 2)
            if is_stale or (len(times) and now - times[-1] > _patience(times)):
                silent[name] = f"{name} has had no value since {_shown(self.series, times[-1:])}."
        if self.stray is not None:
            when = _shown(self.series, Series.of(news.history, "cpu").clock.instants[[self.stray]])
            undated = undated | {when: f"Its last row, of {when}, is far after the others, and was not checked."}
        news.silent = {name: sentence for name, sentence in silent.items() if name not in told}
        news.still_silent = [name for name in silent if name in told]
        causes = [cause for key, cause in undated.items() if key not in told]
        news.failed = {news.history["time_name"]: causes[-1]} if causes else {}
        self.memory = self.memory._replace(troubles=[*silent, *undated])


def _patience(times: Tensor) -> float:
    """How long to wait after the last of these (n,): well beyond all of their gaps but one."""
    gaps = times.unique().diff().sort().values
    return float(gaps[-2] + 1.5 * gaps.median()) if len(gaps) > 1 else math.inf


def _shown(series: Series, time: Tensor) -> str:
    text = series.clock.shown(time).astype(str)[0]
    return text.removesuffix(".0") if series.clock.times is not None else f"row {text}"
