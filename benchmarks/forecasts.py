"""python -m benchmarks.forecasts: forecasts, the effects of actions, and the nightly check."""

import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.signal import lfilter

import torchbayes as tb
from benchmarks.harness import SHARED, main, report, report_speed
from torchbayes.core.notes import collected_notes

Array = NDArray[np.float64]
AFTER = {12: 12, 4: 8, 7: 28}  # rows from an action to the end, by the series' period
DROPS, FOLLOWED = ("2009-03-10", "2010-08-14", "2011-10-05"), 25  # and for so many nights


def _scores(past: Array, future: Array, period: int, mean: Array, low: Array, high: Array) -> tuple[float, ...]:
    scale = np.abs(past[period:] - past[:-period]).mean()
    misses = np.maximum(low - future, 0) + np.maximum(future - high, 0)
    return np.abs(future - mean).mean() / scale, (high - low + 40 * misses).mean() / scale, (misses == 0).mean()


def competitions(device: torch.device) -> None:
    from statsforecast.models import AutoETS

    def ours(past: Array, horizon: int, period: int) -> list[Array]:
        ahead = tb.forecast(torch.tensor(past, device=device), horizon, period)
        return [part.cpu().numpy() for part in (ahead.mean, ahead.low, ahead.high)]

    def theirs(past: Array, horizon: int, period: int) -> list[Array]:
        ahead = AutoETS(season_length=period).forecast(past, horizon, level=[95])
        return [ahead[key] for key in ("mean", "lo-95", "hi-95")]

    series = [json.loads(line) for line in (SHARED / "forecasts.jsonl").read_text().splitlines()]
    results = []  # for each series and tool: MASE, interval score, coverage, seconds
    for each in [*series[:20], *series]:  # the first load what each has compiled
        past, future, period = np.array(each["past"]), np.array(each["future"]), each["period"]
        for tool in (ours, theirs):
            start, found = time.perf_counter(), tool(past, len(future), period)
            results.append((*_scores(past, future, period, *found), time.perf_counter() - start))
    table = np.reshape(results, (-1, 2, 4))[20:]
    (mine, peer), (middle, peers_middle) = table.mean(0), np.median(table, axis=0)
    for at, (name, target) in enumerate([("MASE", 1.044), ("interval score", 8.4)]):
        wins = int((table[:, 0, at] < table[:, 1, at]).sum())
        measured = (
            f"{mine[at]:.3f} against {peer[at]:.3f}; medians {middle[at]:.3f} and {peers_middle[at]:.3f}; {wins} wins"
        )
        report(f"{len(series)} series, {name}, AutoETS", measured, f"{target}", bool(mine[at] <= target))
    report("the same, coverage", f"{mine[2]:.1%} against {peer[2]:.1%}", "92%", bool(mine[2] >= 0.92))
    report_speed("the same, each series", mine[3], peer[3], 1, bool(mine[0] <= peer[0]), "as accurate")


def effects(device: torch.device) -> None:
    def estimated(y: Array, start: int, controls: Array | None = None) -> tb.Effect:
        with collected_notes():
            return tb.estimate_effect(torch.tensor(y, device=device), start, controls)

    table = pd.read_csv(SHARED.parent / "cases/impact.csv")
    effect = estimated(table.treated.to_numpy(), 250, table.control.to_numpy())
    low, high = effect.percent_interval
    report(
        "impact.csv", f"{effect.percent:.2f}% ({low:.2f} to {high:.2f})", "3%, within 1 point", low < 3 < high < low + 1
    )
    planted, unplanted = [], []
    for name, period, row, _ in pd.read_csv(SHARED / "seasonal/planted.csv").itertuples(index=False):
        y = pd.read_csv(SHARED / f"seasonal/{name}.csv").value.to_numpy(float)[: row + AFTER[period]]
        planted.append(estimated(y * np.where(np.arange(len(y)) >= row, 1.15, 1), row).percent_interval)
        unplanted.append(estimated(y, row).total_interval)
    held, clear = np.mean([(low <= 15 <= high, low > 0) for low, high in planted], axis=0)
    report(
        "15% planted 32 times",
        f"held {held:.0%}, leaves out 0 {clear:.0%}",
        "90%, 75%",
        bool(held >= 0.9 and clear >= 0.75),
    )
    simulated = []
    for seed in range(100):
        draw = np.random.default_rng(seed)
        market = draw.normal(size=230).cumsum() + 5 * np.sin(np.arange(230) * 2 * np.pi / 7)
        controls = 100 + market[:, None] * draw.uniform(0, 2, 4) * [1, 1, 1, 0] + draw.normal(size=(230, 4))
        y = 100 + market + lfilter([1], [1, -draw.uniform(0, 0.7)], draw.normal(size=230))
        simulated.append(estimated(y, 200, controls).total_interval)
    for name, ends in (("nothing planted", unplanted), ("100 simulations with controls and no effect", simulated)):
        shown = float(np.mean([low * high > 0 for low, high in ends]))
        report(name, f"{shown:.0%} show an effect", "10%", shown <= 0.1)


def controls(device: torch.device) -> None:
    """Series that follow one market, each in its own measure, with AR noise and a slow walk of their own."""
    for count, rows in product((1, 10, 40), (20, 100)):
        ends = []
        for draw in (
            np.random.default_rng([seed, count, rows]) for seed in range(1_000, 1_100 if count > 1 else 1_400)
        ):
            shape = (rows + rows // 4, count + 1)
            X = 100 + draw.normal(0, 1.5, (shape[0], 1)).cumsum(0) * draw.uniform(0.5, 1.5, count + 1)
            X += lfilter([2], [1, -0.6], draw.normal(size=shape), axis=0) + draw.normal(0, 0.4, shape).cumsum(0)
            with collected_notes():
                ends.append(tb.estimate_effect(torch.tensor(X[:, 0], device=device), rows, X[:, 1:]).total_interval)
        shown = float((np.prod(ends, axis=1) > 0).mean())
        report(f"{count} controls, {rows} earlier rows", f"{shown:.0%} show an effect", "10%", shown <= 0.1)
    table = pd.read_csv(SHARED.parent / "cases/forecasts/texas_plan.csv", parse_dates=["month"])
    with collected_notes():
        cities = [city for city, rows in table.groupby("city") if rows.sales.count() > 150]
        ends = [tb.estimate_effect(table, "2013-08", by="city", treated=city).total_interval for city in cities]
    shown = float((np.prod(ends, axis=1) > 0).mean())
    report(f"each of {len(cities)} cities against the rest", f"{shown:.0%} show an effect", "10%", shown <= 0.1)


def mishaps(_: torch.device) -> None:
    def case(name: str) -> pd.DataFrame:
        return pd.read_csv(SHARED.parent / f"cases/changes/{name}.csv")

    for name, start, given, percent in [
        ("low_day_effect", "2015-04-21", {}, 0),
        ("no_effect_40_controls", 20, {"covariates": "c*"}, 0),
        ("control_outage", "2023-05-02", {"covariates": "control"}, 0),
        ("control_outage_before", "2023-05-02", {"covariates": "control"}, 10),
        ("campaign_14_days", "1988-03-07", dict[str, Any](stop="1988-03-20"), 10),
    ]:
        with collected_notes():
            effect = tb.estimate_effect(case(name), start, **given)
        low, high = effect.percent_interval
        is_right = low <= percent <= high and (low > 0) == (percent > 0)
        report(f"{name}.csv", f"{effect.percent:+.1f}% ({low:.1f} to {high:.1f})", f"{percent}%", is_right)
    with tempfile.TemporaryDirectory() as folder:
        news = [tb.monitor(case(f"lockdown_night_{night}"), Path(folder) / "nights") for night in (1, 2)][1].to_frame()
        report("the second night of a lockdown", f"news of {[*news['at']]}", "no 2017", "2017" not in news.to_csv())
        silent = [*tb.monitor(case("feed_stops"), Path(folder) / "feeds", by="host").silent]
        report("feed_stops.csv", f"silent: {silent}", "b", silent == ["b"])


def replayed(nights: range, drop: int | None = None) -> list[tuple[int, str, int]]:
    """The rows that had come, and the kind and the row of each piece of news. The first night's is old."""
    table, told = pd.read_csv(SHARED.parent / "cases/births.csv", parse_dates=["date"]), []
    table["births"] *= np.where(table.index >= (drop or len(table)), 0.85, 1)
    with tempfile.TemporaryDirectory() as folder:
        for rows in nights:
            news = tb.monitor(table[:rows], Path(folder) / "seen.json").to_frame()
            told += [(rows, kind, row) for kind, row in zip(news.kind, news.row, strict=True) if rows > nights[0]]
    return told


def nightly(_: torch.device) -> None:
    dates = pd.DatetimeIndex(pd.read_csv(SHARED.parent / "cases/births.csv").date)
    drops, context = [int(dates.searchsorted(date)) for date in DROPS], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context, torch.set_num_threads, (1,)) as pool:
        halves = [range(len(dates) - 1_095, len(dates) - 547), range(len(dates) - 548, len(dates) + 1)]
        told = [each for half in pool.map(replayed, halves) for each in half]
        named = ", ".join(f"{kind} on {dates[row]:%F}" for _, kind, row in told)
        report("births.csv, the last three years by night", f"{len(told)} alerts: {named}", "3", len(told) <= 3)
        for drop, told in zip(
            drops, pool.map(replayed, [range(at, at + FOLLOWED) for at in drops], drops), strict=True
        ):
            days = [rows - drop for rows, kind, _ in told if kind == "change"]
            measured = (
                f"told with {', '.join(map(str, days)) or 'none'} of its days; {len(told) - len(days)} odd values"
            )
            report(f"a drop of 15% on {dates[drop]:%F}", measured, "4 days, once", len(days) == 1 and days[0] <= 4)


def a_thousand_shops(_: torch.device) -> None:
    """Counts with a week, a year and a trend. From the sixth night on, every hundredth shop sells half as much."""
    draw, days, shops = np.random.default_rng(0), np.arange(740), np.arange(1_000)[:, None]
    week, year = (np.sin(2 * np.pi * (days / period + draw.random(shops.shape))) for period in (7, 365.25))
    means = draw.uniform(50, 500, shops.shape) * (1 + 0.2 * week) * (1 + 0.15 * year)
    means *= np.exp(draw.normal(0, 1e-4, shops.shape) * days) * np.where((shops % 100 == 0) & (days >= 734), 0.5, 1)
    dates = pd.date_range("2023-01-01", periods=len(days))
    table = pd.DataFrame({"shop": shops.repeat(len(days)), "day": np.tile(dates, len(shops))})
    table, seconds, told = table.assign(sales=draw.poisson(means).ravel()), [], []
    with tempfile.TemporaryDirectory() as folder:
        for last in dates[729:]:
            start, news = time.perf_counter(), tb.monitor(table[table.day <= last], Path(folder) / "s.json", by="shop")
            told.append(news.to_frame())
            seconds.append(time.perf_counter() - start)
    measured = f"{np.mean(seconds[1:]):.0f} s, at most {max(seconds[1:]):.0f} s; the first night {seconds[0]:.0f} s"
    report("a night's check of 1,000 series of two years", measured, "60 s", max(seconds) <= 60)
    later = pd.concat(told[1:])
    is_real = later.shop.astype(int) % 100 == 0
    found = int((later.kind[is_real] == "change").sum())
    measured = f"{found} changes told of the 10, and {(~is_real).sum()} other alerts; {len(told[0])} on the first"
    report("the same, on ten more nights", measured, "10", found == 10)


if __name__ == "__main__":
    if SHARED.is_dir():
        main([competitions, effects, controls, mishaps, nightly, a_thousand_shops], ["statsforecast"])
    else:
        report("forecasts", "skipped: needs ../shared")
