"""python -m benchmarks.series"""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.signal import lfilter

import torchbayes as tb
from benchmarks.harness import SHARED, isolated, main, peak_megabytes, report, report_speed, timed
from benchmarks.simulated_series import KINDS
from torchbayes.changepoint import covering, f1_score

RUNS = 40  # of each kind of simulation, with a step and without


def turing_marks() -> dict[str, dict[str, list[int]]]:
    return json.loads((SHARED / "tcpd/annotations.json").read_text())


def turing_series(device: torch.device) -> None:
    if not SHARED.is_dir():
        return report("Turing series", "skipped: needs ../shared")
    scores = {}
    for name, people in turing_marks().items():
        X, marked = pd.read_csv(SHARED / f"tcpd/{name}.csv").to_numpy(float), list(people.values())
        found = tb.find_changepoints(torch.tensor(X, device=device)).changepoints
        scores[name] = f1_score(found, marked), covering(found, marked, len(X))
    f1, cover = np.mean([*scores.values()], axis=0)
    report("16 Turing series", f"F1 {f1:.3f}, cover {cover:.3f}", "0.80, 0.76", bool(f1 >= 0.8 and cover >= 0.76))


def seasonal_series(device: torch.device) -> None:
    import Rbeast

    if not SHARED.is_dir():
        return report("seasonal series", "skipped: needs ../shared")

    def ours(y: NDArray[np.float64], period: int) -> list[int]:
        return tb.find_changepoints(torch.tensor(y, device=device)).changepoints

    def theirs(y: NDArray[np.float64], period: int) -> list[int]:
        trend = Rbeast.beast(
            y, start=0, period=period, mcmc_seed=1, quiet=True, print_param=False, print_progress=False
        ).trend
        return np.asarray(trend.cp)[np.asarray(trend.cpPr) > 0.5].astype(int).tolist()

    def read(name: str) -> NDArray[np.float64]:
        return pd.read_csv(SHARED / f"seasonal/{name}.csv").value.to_numpy(float)

    results = []  # for each case and tool: found, others, seconds
    for name, period, row, factor in pd.read_csv(SHARED / "seasonal/planted.csv").itertuples(index=False):
        y = read(name)
        y = y * np.where(np.arange(len(y)) >= row, factor, 1)
        for search in (ours, theirs):
            seconds, changes = timed(partial(search, y, period), 2)
            found = any(abs(change - row) <= 2 for change in changes)
            results.append((found, len(changes) - found, seconds))
    mine, peer = np.reshape(results, (-1, 2, 3)).mean(0)
    measured = (
        f"{mine[0]:.0%} found, {mine[1]:.2f} others a series; Rbeast, told the period: {peer[0]:.0%}, {peer[1]:.2f}"
    )
    report("32 steps planted in seasonal series", measured, "94%, 0.3", bool(mine[0] >= 0.94 and mine[1] <= 0.3))
    report_speed("the same, each series, Rbeast", mine[2], peer[2], 5, bool(mine[0] >= peer[0]), "as many found")
    changes = ours(read("uk_drivers"), 12)
    report("the seat-belt law", f"rows {changes}", "169", any(abs(change - 169) <= 1 for change in changes))


def cases(device: torch.device) -> None:
    if not SHARED.is_dir():
        return report("cases", "skipped: needs ../shared")

    def told(name: str, **settings: str) -> tb.Segmentation:
        table = pd.read_csv(SHARED.parent / f"cases/{name}.csv", index_col=0)
        times = pd.to_datetime(table.index, utc=True).tz_convert("Europe/Berlin" if name == "dst" else None)
        return tb.SeriesModel().to(device).fit(table.set_index(times), **settings).changes

    for name, periods in {"hourly_holidays": [24, 168], "births": [7, 365.2425], "dst": [24]}.items():
        found = told(name)
        measured = f"{len(found.changepoints)} changes; {len(found.pulses)} pulses, {len(found.holidays)} odd days"
        is_right = not found.changepoints and found.periods == periods
        report(f"{name}.csv", f"{measured}; periods {found.periods}", f"no change; {periods}", is_right)
    for name, given, row, percent in [
        ("conv", {"exposure": "visits"}, 247, -10),
        ("impact", {"covariates": "control"}, 250, 3),
    ]:
        found = told(name, **given)
        low, high = found.percent_intervals[0, 0].tolist()
        measured = f"rows {found.changepoints}: {float(found.percents[0, 0]):.1f}% ({low:.1f} to {high:.1f})"
        is_right = len(found.changepoints) == 1 and abs(found.changepoints[0] - row) <= 5 and low <= percent <= high
        report(f"{name}.csv", measured, f"{percent}% near row {row}", is_right)
    changes = told("conv_weekly_null", exposure="visits").changepoints
    report("conv_weekly_null.csv", f"{len(changes)} changes", "none", not changes)


def what_a_person_would_name(device: torch.device) -> None:
    def found_in(values: Any) -> tb.Segmentation:
        return tb.find_changepoints(torch.tensor(np.asarray(values, float), device=device))

    draws, rise = [*map(np.random.default_rng, range(RUNS))], np.interp(np.arange(40), [15, 23], np.log([50, 200]))
    rises = [found_in(np.exp(rise + draw.normal(0, 0.03, 40).cumsum())) for draw in draws]
    told = np.mean([len(each.kinds) == 1 and each.percents[0, 0] > 200 for each in rises])
    report(
        "a rise from 50 to 200 in 40 rows that wander", f"told, with its size, in {told:.0%}", "90%", bool(told >= 0.9)
    )
    false = sum(bool(found_in(lfilter([1], [1, -0.8], draw.normal(size=2_000))).kinds) for draw in draws) / RUNS
    report("2,000 rows of AR(1) noise at 0.8", f"a change in {false:.0%}", "5%", false <= 0.05)
    if not SHARED.is_dir():
        return report("real series", "skipped: needs ../shared")
    for name in ("nile", "unemployment_nl", "gdp_iran", "shanghai_license", "children_per_woman"):
        found = found_in(pd.read_csv(SHARED / f"tcpd/{name}.csv"))
        listed = ", ".join(map("{} at {}".format, found.kinds, found.changepoints))
        is_right = 0 < len(found.kinds) <= 6 and (name != "nile" or bool(found.log_bayes_factors[0] >= np.log(20)))
        report(name, listed, "1 to 6 changes" + ", clear" * (name == "nile"), is_right)
    kinds = tb.find_changepoints(pd.read_csv(SHARED.parent / "cases/changes/closed_shop.csv")).kinds
    report("closed_shop.csv", ", ".join(kinds), "the closing alone", kinds == ["level"])
    seasonal = pd.read_csv(SHARED / "seasonal/planted.csv").iloc[:, 0].unique()
    every: list[Any] = [pd.read_csv(SHARED / f"seasonal/{name}.csv").value for name in seasonal]
    every += [pd.read_csv(SHARED / f"tcpd/{name}.csv") for name in turing_marks()]
    periods = {period for values in every for period in found_in(values).periods}
    report("periods in the Turing and the seasonal series", ", ".join(f"{each:g}" for each in sorted(periods)))


def hard_shapes(device: torch.device) -> None:
    def changes(X: NDArray[np.float64]) -> list[int]:
        return tb.find_changepoints(torch.tensor(X, device=device)).changepoints

    rows, draws = np.arange(420), [np.random.default_rng(seed) for seed in range(RUNS)]
    week = 3 * np.sin(2 * np.pi * rows / 7)
    whole = [
        changes(draw.normal(week + draw.choice([5, 30, 1000]) * (rows // width), 0.5)) == list(rows[width::width])
        for draw in draws
        for width in [int(draw.integers(30, 100))]
    ]
    report(
        "staircases under a weekly cycle",
        f"every step and no other in {np.mean(whole):.0%}",
        "95%",
        bool(np.mean(whole) >= 0.95),
    )
    quiet: dict[str, Callable[[np.random.Generator], NDArray[np.float64]]] = {
        "5 channels with a shared factor": lambda draw: draw.normal(draw.normal(size=(300, 1)), 0.5, (300, 5)),
        "20 channels with a shared factor": lambda draw: draw.normal(draw.normal(size=(300, 1)), 0.5, (300, 20)),
        "noise that is filled forward": lambda draw: draw.normal(size=300)[(draw.random(300) < 0.4).cumsum()],
    }
    for name, simulate in quiet.items():
        false = float(np.mean([bool(changes(simulate(draw))) for draw in draws]))
        report(name, f"a change in {false:.1%}", "5%", false <= 0.05)


def simulations(device: torch.device) -> None:
    model, outcomes = tb.SeriesModel().to(device), []
    for kind in KINDS:
        for seed in range(5_000, 5_000 + RUNS):
            deviations = (4, 6, 12)[seed % 3]
            kinds = set(model.fit(kind.drawn(seed, 0)[0]).changes.kinds)
            # What wanders does rise and fall, so there only an abrupt change is false.
            outcome = vars(kind) | {"false": bool(kinds - {"gradual", "slope"} if kind.noise == "wandering" else kinds)}
            X, row, size = kind.drawn(seed + RUNS, deviations)
            found = model.fit(X).changes
            near = [at for at, change in enumerate(found.changepoints) if abs(change - row) <= 10]
            outcome["lost"] = not near and deviations > 10
            if near:
                at = min(near, key=lambda index: abs(found.changepoints[index] - row))
                low, high = (found.percent_intervals if kind.observed == "counts" else found.size_intervals)[
                    at, 0
                ].tolist()
                outcome |= {
                    "size": low <= size <= high,
                    "date": found.intervals[at][0] <= row <= found.intervals[at][1],
                }
            outcomes.append(outcome)
    table = pd.DataFrame(outcomes).astype({"size": float, "date": float})
    for trait in ("calendar", "noise", "observed"):
        for name, (false, size, date) in table.groupby(trait)[["false", "size", "date"]].mean().iterrows():
            measured = f"a false change in {false:.1%}; sizes covered {size:.0%}, dates {date:.0%}"
            report(f"simulations: {name}", measured, "5%; 90%", bool(false <= 0.05 and min(size, date) >= 0.9))
    means = table.groupby(["calendar", "noise", "observed"])[["false", "size", "date"]].mean()
    for name, worst in {"false changes": means["false"].nlargest(1), "sizes": means["size"].nsmallest(1)}.items():
        report(f"the worst kind: {name}", f"{', '.join(worst.index[0])}: {worst.iloc[0]:.0%}")
    report("steps of 12 deviations", f"{table.lost.sum()} lost", "none", not table.lost.any())


def _a_million_rows(device: torch.device) -> tuple[float, float, int]:
    draw, hours = np.random.default_rng(0), np.arange(1_000_000)
    season = 3 * np.sin(2 * np.pi * hours / 24) + 2 * (hours % 168 >= 120)
    X = torch.tensor(draw.normal(20 + season + draw.normal(0, 2, 100).repeat(10_000)), device=device)
    tb.find_changepoints(X[:40_000])
    before = peak_megabytes()
    seconds, found = timed(partial(tb.find_changepoints, X), 1)
    hits = sum(min(row % 10_000, -row % 10_000) < 200 for row in found.changepoints)
    return seconds, peak_megabytes() - before, hits


def a_million_rows(device: torch.device) -> None:
    seconds, memory, hits = isolated(_a_million_rows, device)
    measured = f"{seconds:.0f} s and {memory:.0f} MB; {hits} of 99 steps found"
    report("a million rows with two seasons", measured, "700 MB", memory <= 700)


if __name__ == "__main__":
    main(
        [cases, what_a_person_would_name, hard_shapes, turing_series, seasonal_series, simulations, a_million_rows],
        ["Rbeast"],
    )
