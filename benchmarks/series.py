"""python -m benchmarks.series

The million rows are also given to release 74e0967, if git has it.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

import torchbayes as tb
from benchmarks.harness import SHARED, main, report, report_speed, timed
from benchmarks.simulated_series import KINDS
from torchbayes.changepoint import covering, f1_score

ROOT, RELEASE = Path(__file__).resolve().parents[1], "74e0967"
RUNS = 40  # of each kind of simulation, with a step and without


def turing_series(device: torch.device) -> None:
    if not SHARED.is_dir():
        return report("Turing series", "skipped: needs ../shared")
    scores = {}
    for name, people in json.loads((SHARED / "tcpd/annotations.json").read_text()).items():
        X, marked = pd.read_csv(SHARED / f"tcpd/{name}.csv").to_numpy(float), list(people.values())
        found = tb.find_changepoints(torch.tensor(X, device=device)).changepoints
        scores[name] = f1_score(found, marked), covering(found, marked, len(X))
    for name, left_out in (("16 Turing series", ""), ("the same without bank", "bank")):
        f1, cover = np.mean([own for series, own in scores.items() if series != left_out], axis=0)
        report(name, f"F1 {f1:.3f}, cover {cover:.3f}", "0.80, 0.80", bool(min(f1, cover) >= 0.8))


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
            outcome = vars(kind) | {"false": bool(model.fit(kind.drawn(seed, 0)[0]).changes.changepoints)}
            X, row, size = kind.drawn(seed + RUNS, deviations)
            found = model.fit(X).changes
            near = [at for at, own in enumerate(found.changepoints) if abs(own - row) <= 10]
            outcome["lost"] = not near and deviations > 10
            if near:
                at = min(near, key=lambda own: abs(found.changepoints[own] - row))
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
    kinds = table.groupby(["calendar", "noise", "observed"])[["false", "size", "date"]].mean()
    for name, worst, is_met in [
        ("false changes", kinds["false"].nlargest(3), kinds["false"] <= 0.05),
        ("sizes", kinds["size"].nsmallest(3), kinds["size"] >= 0.9),
        ("dates", kinds["date"].nsmallest(3), kinds["date"] >= 0.9),
    ]:
        named = "; ".join(f"{', '.join(kind)} {share:.0%}" for kind, share in zip(worst.index, worst, strict=True))
        report(
            f"each kind's {name}",
            f"{is_met.sum()} of {len(kinds)} meet it. The worst: {named}",
            "all",
            bool(is_met.all()),
        )
    report("steps of 12 deviations", f"{table.lost.sum()} lost", "none", not table.lost.any())


MILLION = """
import sys, time, numpy as np, torch, torchbayes as tb
from benchmarks.harness import peak_megabytes
draw, hours = np.random.default_rng(0), np.arange(1_000_000)
season = 3 * np.sin(2 * np.pi * hours / 24) + 2 * (hours % 168 >= 120)
X = torch.tensor(draw.normal(20 + season + draw.normal(0, 2, 100).repeat(10_000)), device=sys.argv[1])
tb.find_changepoints(X[:40_000])
before, start = peak_megabytes(), time.perf_counter()
hits = sum(min(row % 10_000, -row % 10_000) < 200 for row in tb.find_changepoints(X).changepoints)
print(time.perf_counter() - start, peak_megabytes() - before, hits)
"""


def beside_the_release(device: torch.device) -> None:
    def million(folder: Path) -> list[float]:
        runs = (subprocess.check_output([sys.executable, "-c", MILLION, str(device)], cwd=folder) for _ in range(2))
        return min([*map(float, run.split())] for run in runs)

    def size(*folders: Path) -> tuple[int, int]:
        """Lines, and named constants."""
        text = "".join(file.read_text("utf-8") for folder in folders for file in folder.rglob("*.py"))
        names = re.findall(r"(?m)^((?:[A-Z][A-Z_0-9]+(?:, )?)+) = ", text)
        return text.count("\n"), sum(len(own.split(",")) for own in names)

    with tempfile.TemporaryDirectory() as name:
        old = Path(name)
        if subprocess.run(["git", "archive", "-o", old / "old.tar", RELEASE], cwd=ROOT).returncode:
            return report(f"beside {RELEASE}", "skipped: needs the git history")
        subprocess.run(["tar", "xf", "old.tar"], cwd=old, check=True)
        (seconds, memory, hits), (before, old_memory, old_hits) = million(ROOT), million(old)
        sizes = [size(own / "torchbayes/changepoint", own / "torchbayes/series") for own in (old, ROOT)]
    detail = f"as many of the 99 steps ({hits:.0f} against {old_hits:.0f})"
    report_speed(f"a million rows with two seasons, {RELEASE}", seconds, before, 1, hits >= old_hits - 1, detail)
    report("the same, memory", f"{memory:.0f} MB against {old_memory:.0f} MB", "700 MB", memory <= 700)
    for what, (then, now) in zip(("lines", "named constants"), zip(*sizes, strict=True), strict=True):
        report(f"{what} in changepoint/ and series/", f"{now:,} against {then:,}", "fewer", now < then)


if __name__ == "__main__":
    main([cases, hard_shapes, turing_series, seasonal_series, simulations, beside_the_release], ["Rbeast"])
