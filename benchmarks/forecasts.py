"""python -m benchmarks.forecasts: forecasts, the effects of actions, and the nightly check."""

import json
import multiprocessing
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.signal import lfilter

import torchbayes as tb
from benchmarks.harness import SHARED, main, report, report_speed
from torchbayes.core.notes import collected_notes
from torchbayes.problems.monitor import news_in
from torchbayes.report.views.changes import ChangesView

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
        return [own.cpu().numpy() for own in (ahead.mean, ahead.low, ahead.high)]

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


def night(device: torch.device, rows: int, drop: int | None) -> tb.Segmentation:
    table = pd.read_csv(SHARED.parent / "cases/births.csv", parse_dates=["date"])[:rows]
    values = table[["births"]] * np.where(np.arange(rows) >= (drop or rows), 0.85, 1)[:, None]
    return tb.SeriesModel().to(device).fit(values, table.date).cpu().changes


def replayed(nights: Iterable[tb.Segmentation]) -> list[tuple[int, str, int]]:
    """The rows that had come, and the kind and the row of each piece of news. The first night's is old."""
    memory, told = None, []
    for changes in nights:
        news, later = news_in(ChangesView(changes), memory, Path(), odds=100)
        told += [(len(changes.fitted), kind, row) for kind, row in zip(news.kind, news.row, strict=True) if memory]
        memory = later
    return told


def nightly(device: torch.device) -> None:
    dates = pd.DatetimeIndex(pd.read_csv(SHARED.parent / "cases/births.csv").date)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(torch.get_num_threads(), context, torch.set_num_threads, (1,)) as pool:
        nights = range(len(dates) - 3 * 365, len(dates) + 1)
        told = replayed(pool.map(partial(night, device, drop=None), nights))
        named = ", ".join(f"{kind} on {dates[row]:%F}" for _, kind, row in told)
        report("births.csv, the last three years by night", f"{len(told)} alerts: {named}", "3", len(told) <= 3)
        for drop in (int(dates.searchsorted(date)) for date in DROPS):
            told = replayed(pool.map(partial(night, device, drop=drop), range(drop, drop + FOLLOWED)))
            days = [rows - drop for rows, kind, _ in told if kind == "change"]
            measured = (
                f"told with {', '.join(map(str, days)) or 'none'} of its days; {len(told) - len(days)} odd values"
            )
            report(f"a drop of 15% on {dates[drop]:%F}", measured, "4 days, once", len(days) == 1 and days[0] <= 4)


if __name__ == "__main__":
    if SHARED.is_dir():
        main([competitions, effects, nightly], ["statsforecast"])
    else:
        report("forecasts", "skipped: needs ../shared")
