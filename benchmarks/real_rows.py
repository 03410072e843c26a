"""python -m benchmarks.real_rows: tables with subjects, time and exposure, and whether stated scores come true.

Most parts read ../shared.
"""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import torchbayes as tb
from benchmarks import public_tables
from benchmarks.harness import SHARED, main, report
from benchmarks.losses import coverage, our_loss
from torchbayes.core.ranks import ALONE
from torchbayes.data.source import DataSource
from torchbayes.problems import fit
from torchbayes.problems.workspace import Builder, Workspace
from torchbayes.report.result import Result

CASES = SHARED.parent / "cases"
RUNS, ROWS, FRESH_ROWS = 20, 600, 20_000

Draw = np.random.Generator


def _fit(table: pd.DataFrame, device: torch.device, **settings: Any) -> Result:
    """problem=fit, in this process."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(Path(folder, "table.parquet"), index=False)
        data = DataSource(path=f"{folder}/table.parquet", **settings)
        return fit.run(data, Builder(tb.Ensemble, {}, device), Workspace(device, ALONE, Path(folder)))


def cases(device: torch.device) -> None:
    if not CASES.is_dir():
        return report("small cases", "skipped: needs ../shared")

    def read(name: str) -> pd.DataFrame:
        return tb.data.read_table(CASES / f"{name}.csv")

    pairs = [(name, "fresh") for name in ("clean", "repeated_measures", "dup_rows", "y_outlier")]
    for name, then in [*pairs, ("clean", "gaps"), ("trend", "trend_next")]:
        model, new = _fit(read(name), device).model, read(then)
        y = new.pop(new.columns[-1])
        report(
            f"{name}, then {then}", f"RMSE {our_loss(model, new, y, False):.3f}; coverage {coverage(model, new, y):.1%}"
        )
    for name, ignored in (("dup_noise", []), ("coin_per_person", ["person"]), ("repeated_customers", [])):
        numbers = _fit(read(name), device, ignore=ignored).numbers
        report(name, f"{numbers['test_accuracy']:.1%} right; the commonest class {numbers['majority_accuracy']:.1%}")
    for name in ("shift", "drift"):
        numbers = _fit(read(name), device, split="last").numbers
        report(f"{name}, the last quarter", f"R² {numbers['test_r2']:.2f}; coverage {numbers['coverage'][0.95]:.0%}")
    report("first_of_month", f"R² {_fit(read('first_of_month'), device).numbers['test_r2']:.2f}")

    X = read("visits")
    y, folds = X.pop("died"), X.patient_id % 4
    for label, rows in (("with", X), ("without", X.drop(columns="patient_id"))):
        models = [tb.Ensemble().to(device).fit(rows[folds != fold], y[folds != fold]) for fold in range(4)]
        loss = np.mean([our_loss(model, rows[folds == at], y[folds == at], True) for at, model in enumerate(models)])
        report(f"visits {label} the id, new patients, 4 folds", f"log loss {loss:.3f}", "0.56", bool(loss <= 0.56))

    X = read("noisy_group")
    y, half = X.pop("y"), X.index % 2 == 0
    model = tb.Ensemble().to(device).fit(X[half], y[half])
    for level, rows in X[~half].groupby("g"):
        low, high = model.interval(rows)
        report(
            f"noisy_group, {level}",
            f"coverage {coverage(model, rows, y[rows.index]):.1%}; width {(high - low).mean():.2f}",
        )

    for name in ("claims", "paid"):
        X = read(name)
        y = X.pop(name)
        mean = tb.Ensemble().to(device).fit(X, y, exposure="exposure")(X).cpu().numpy()
        truth = X.exposure * np.exp(0.9 * (X.age < 26) + 0.004 * (X.power - 100) + 0.3 * (X.region == "A"))
        misses = (
            np.abs(predicted / (truth * y.sum() / truth.sum()) - 1).mean()
            for predicted in (mean, X.exposure * y.sum() / X.exposure.sum())
        )
        report(name, "the mean is {:.0%} from the true one on average; one rate for all, {:.0%}".format(*misses))


def panels(device: torch.device) -> None:
    if not CASES.is_dir():
        return report("panels", "skipped: needs ../shared")
    for name, unit, time, target, last_year in (
        ("texas", "city", "d", "volume", 12),
        ("gdp", "country", "year", "gdp", 1),
    ):
        past, later = (tb.data.read_table(CASES / f"tables/{name}{part}.csv").dropna() for part in ("", "_next"))
        X, came, by_unit = later[[unit, time]], later[target].to_numpy(), past.groupby(unit)[target]
        dated, plain = (tb.Ensemble().to(device).fit(past[[unit, time]], past[target], time=at) for at in (time, None))
        naive = X[unit].map(past.groupby(unit).tail(last_year).groupby(unit)[target].mean()).to_numpy()
        ours, *others = (
            np.median(np.abs(each / came - 1))
            for each in (dated(X).numpy(force=True), plain(X).numpy(force=True), naive)
        )
        measured = "a median error of {:.1%}; without the time {:.1%}; each unit's last year {:.1%}".format(
            ours, *others
        )
        report(f"{name}.csv, then the next rows", measured, "no higher", bool(ours <= min(others)))
        is_small = (X[unit].map(by_unit.mean()) <= by_unit.mean().median()).to_numpy()
        covered = coverage(dated, X[is_small], later[target][is_small])
        factors = np.exp(np.abs(np.log(dated(X).numpy(force=True) / came)))[is_small]
        measured = f"coverage {covered:.0%}; {(factors < 1.5).mean():.0%} within 1.5 times, all {factors.max():.1f}"
        report("the same, the smaller half of the units", measured, "85%", covered >= 0.85)
    days, draws = np.arange(365).repeat(3), map(np.random.default_rng, range(12))
    X, is_past, shares = pd.DataFrame({"day": pd.Timestamp("2023") + pd.to_timedelta(days, "D")}), days < 273, []
    for month, draw in enumerate(draws):
        y = pd.Series(draw.normal(50 + 10 * np.sin(2 * np.pi * (days / 365 + month / 12)), 2))
        shares.append(
            coverage(tb.Ensemble().to(device).fit(X[is_past], y[is_past], time="day"), X[~is_past], y[~is_past])
        )
    measured = f"coverage {np.mean(shares):.0%}, and at least {min(shares):.0%}"
    report("nine months of a yearly cycle, then three, from 12 phases", measured, "85%", bool(np.mean(shares) >= 0.85))


def amounts(device: torch.device) -> None:
    tails: dict[str, Callable[[Draw], Any]] = {
        "gamma": lambda draw: draw.gamma(4, size=2_000),
        "log-normal of 1": lambda draw: draw.lognormal(0, 1, 2_000),
        "log-normal of 2.5": lambda draw: draw.lognormal(0, 2.5, 2_000),
        "Pareto of 1.2": lambda draw: 1 + draw.pareto(1.2, 2_000),
        "mostly zeros": lambda draw: draw.lognormal(0, 2, 2_000) * (draw.random(2_000) < 0.2),
    }
    for name, tail in tails.items():
        ratios = []
        for draw in map(np.random.default_rng, range(10)):
            X = _plain(draw, 2_000)
            y = np.exp(X.pop("y") / 4) * tail(draw)
            model = tb.Ensemble().to(device).fit(X, y)
            ratios.append([float(model(rows).mean()) / y.mean() for rows in (X, _plain(draw, FRESH_ROWS))])
        trained, fresh = np.abs(np.array(ratios) - 1).max(0)
        measured = f"the mean prediction is within {trained:.1%} of the rows' mean, and on fresh rows {fresh:.1%}"
        report(f"amounts, {name}, 10 runs", measured, "within 3%", trained <= 0.03)
    if CASES.is_dir():
        X = tb.data.read_table(CASES / "tables/spending.csv")
        y = X.pop("med")
        mean = float(tb.Ensemble().to(device).fit(X, y)(X).mean())
        report("spending.csv", f"predictions average {mean:.0f}", f"{y.mean():.0f}", abs(mean / y.mean() - 1) <= 0.03)


def deployment(device: torch.device) -> None:
    if not CASES.is_dir():
        return report("deployment", "skipped: needs ../shared")
    table = pd.read_csv(SHARED / "tables/classify/german.csv").drop(columns="split")
    thrice = pd.concat([table] * 3).sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        (parts := Path(folder, "parts")).mkdir()
        for name, rows in (("a", thrice[:1_500]), ("b", thrice[1_500:])):
            rows.to_csv(parts / f"{name}.csv", index=False)
        workspace = Workspace(device, ALONE, Path(folder))
        streamed = fit.run(DataSource(path=str(parts)), Builder(tb.Ensemble, {}, device), workspace).numbers
    right = [each["test_accuracy"] for each in (streamed, _fit(thrice, device).numbers)]
    report(
        "german.csv thrice, as a stream", "{:.0%} right; in memory {:.0%}".format(*right), "below 82%", right[0] < 0.82
    )
    houses = public_tables.load("ames")
    losses = [
        our_loss(tb.Ensemble(monotone=given).to(device).fit(houses.X, houses.y), houses.X_test, houses.y_test, False)
        for given in list[Any]([{"Gr_Liv_Area": 1}, None])
    ]
    report("house prices that may only rise with the area", f"{losses[0] / losses[1]:.3f} of the free model's loss")


def _plain(draw: Draw, rows: int) -> pd.DataFrame:
    X = pd.DataFrame(draw.normal(size=(rows, 3)), columns=["a", "b", "c"])
    return X.assign(y=2 * X.a + np.sin(2 * X.b))


def _repeats(draw: Draw, rows: int) -> pd.DataFrame:
    table = _plain(draw, rows // 4)
    table["y"] += draw.normal(0, 0.7, len(table))
    table = table.loc[table.index.repeat(4)]
    return table.assign(y=table.y + draw.normal(0, 0.2, len(table)))


def _subjects(draw: Draw, rows: int) -> pd.DataFrame:
    table, subject = _plain(draw, rows), np.arange(rows) // 6
    age, effect = (draw.normal(size=rows)[subject] for _ in range(2))
    names = [f"s{number}" for number in subject + draw.integers(10**9)]
    return table.drop(columns="y").assign(
        subject=names, age=age, y=table.y + age / 2 + effect + draw.normal(0, 0.5, rows)
    )


def _drifting(draw: Draw, rows: int) -> pd.DataFrame:
    table, days = _plain(draw, rows), pd.date_range("2020-01-01", periods=rows)
    return table.drop(columns="y").assign(
        day=days, y=table.y + draw.normal(0, 0.05, rows).cumsum() + draw.normal(0, 0.7, rows)
    )


def _uneven(draw: Draw, rows: int) -> pd.DataFrame:
    table = _plain(draw, rows)
    return table.assign(y=table.y + draw.normal(0, 0.5 * np.exp(table.c / 2)))


def _heavy(draw: Draw, rows: int) -> pd.DataFrame:
    table = _plain(draw, rows)
    return table.assign(y=table.y + 0.5 * draw.standard_t(4, rows))


WORLDS: dict[str, tuple[Callable[[Draw, int], pd.DataFrame], dict[str, str]]] = {
    "repeats": (_repeats, {}),
    "groups": (_subjects, {"group": "subject"}),
    "drift": (_drifting, {"split": "last"}),
    "uneven noise": (_uneven, {}),
    "heavy tails": (_heavy, {}),
}


def _one_run(name: str, device: torch.device, seed: int) -> tuple[bool, float, float]:
    """Whether the stated score holds for the saved model, its margin as a share of it, and the intervals' coverage."""
    (simulate, settings), draw = WORLDS[name], np.random.default_rng(seed)
    if name == "drift":  # as far ahead as the test was
        both = simulate(draw, ROWS + ROWS // 4)
        table, fresh = both[:ROWS], both[ROWS:].copy()
    else:
        table, fresh = simulate(draw, ROWS), simulate(draw, FRESH_ROWS)
    result, y = _fit(table, device, **settings), fresh.pop("y")
    stated, margin = result.numbers["test_rmse"], 1.96 * result.numbers["standard_errors"]["test_rmse"]
    holds = abs(stated - our_loss(result.model, fresh, y, False)) <= margin
    return holds, margin / stated, coverage(result.model, fresh, y)


def margins(device: torch.device) -> None:
    shares = []
    for name in WORLDS:
        holds, margin, covered = np.mean(list(map(partial(_one_run, name, device), range(RUNS))), 0)
        shares.append(holds)
        measured = f"holds in {holds:.0%}, with a margin of {margin:.0%}; 95% intervals cover {covered:.1%}"
        report(f"the stated RMSE, {RUNS} runs, {name}", measured)
    report("the stated RMSE, all runs", f"holds in {np.mean(shares):.0%}", "90%", bool(np.mean(shares) >= 0.9))


warnings.simplefilter("ignore", tb.ModelWarning)

if __name__ == "__main__":
    main([cases, panels, amounts, deployment, margins], [])
