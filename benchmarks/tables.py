"""python -m benchmarks.tables: our models of a table, on real tables, against CatBoost's defaults.

`texts` needs SPAM_ASSASSIN, as benchmarks/naive_bayes.py says.
"""

import os
import statistics
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

import torchbayes as tb
from benchmarks import public_tables
from benchmarks.harness import isolated, main, peak_megabytes, report, report_speed, timed
from benchmarks.losses import CatBoost, log_loss, our_loss, rmse, spread_of
from benchmarks.public_tables import CLASSIFY, REGRESS, Table
from benchmarks.scale import command

TASKS = {"regression": REGRESS, "classification": CLASSIFY}
WITH_INTERVALS = ("diamonds", "ames", "wage", "power_plant", "doctor_visits")
NOISE_COLUMNS = 20

load = cache(public_tables.load)


def _fitted(X: Any, y: Any, device: torch.device) -> tb.BasisRegression:
    return tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto").to(device).fit(X, y)


def _boosted(table: Table, device: torch.device) -> tb.Booster:
    loss = "logistic" if table.name in CLASSIFY else "squared"
    return tb.Booster(tb.TreeLearner(), loss, "auto").to(device).fit(table.X, table.y)


def _loss(model: Any, table: Table) -> float:
    return our_loss(model, table.X_test, table.y_test, table.name in CLASSIFY)


def _additive_loss(table: Table, device: torch.device) -> float:
    return _loss(_fitted(table.X, table.y, device), table)


def _their_loss(name: str) -> float:
    table = load(name)
    return CatBoost(table.X, table.y, name in CLASSIFY).loss(table.X_test, table.y_test)


@cache
def _timed_peer(name: str) -> tuple[float, float]:
    return timed(partial(_their_loss, name), 1)


def _against_the_peer(
    model: str, loss_on: Callable[[Table], float], targets: tuple[float, float], speed: float = 2
) -> None:
    for name in ("heart", "diamonds"):  # to warm up
        loss_on(load(name))
    our_seconds, their_seconds, ratios, speeds = 0.0, 0.0, [], []
    for (task, names), target in zip(TASKS.items(), targets, strict=True):
        of_task = []
        for name in names:
            (ours, loss), (theirs, their_loss) = timed(partial(loss_on, load(name)), 1), _timed_peer(name)
            our_seconds, their_seconds = our_seconds + ours, their_seconds + theirs
            of_task.append(loss / their_loss)
            speeds.append(theirs / ours)
            report(
                name, f"{of_task[-1]:.3f} ({loss:.4g} against {their_loss:.4g}); {ours:.1f} s against {theirs:.1f} s"
            )
        ratio = statistics.geometric_mean(of_task)
        measured = f"{ratio:.3f} of CatBoost's test loss; {spread_of(of_task)}"
        report(f"{model}, {len(names)} {task} tables", measured, f"{target:g}", ratio <= target)
        ratios.append(ratio)
    work = f"{model}, all 24, fit and predict"
    quicker = sum(speed > 1 for speed in speeds)
    detail = f"a loss at least as low; median {statistics.median(speeds):.2g}x; quicker on {quicker}"
    report_speed(work, our_seconds, their_seconds, speed, max(ratios) <= 1, detail)


def accuracy(device: torch.device) -> None:
    _against_the_peer("additive", lambda table: _additive_loss(table, device), (1.00, 0.97))


def trees(device: torch.device) -> None:
    _against_the_peer("trees", lambda table: _loss(_boosted(table, device), table), (1.00, 0.99))
    for name in WITH_INTERVALS:
        overall, worst = _coverage(_boosted(load(name), device), load(name))
        report(f"trees, 95% intervals, {name}", f"cover {overall:.1%}; {worst:.1%} in the worst fifth")


def ensemble(device: torch.device) -> None:
    fitted = {}

    def loss_on(table: Table) -> float:
        fitted[table.name] = tb.Ensemble().to(device).fit(table.X, table.y)
        return _loss(fitted[table.name], table)

    _against_the_peer("`Ensemble`", loss_on, (0.947, 0.939), speed=1)
    for name in WITH_INTERVALS:
        overall, worst = _coverage(fitted[name], load(name))
        report(
            f"`Ensemble`, 95% intervals, {name}",
            f"cover {overall:.1%}; {worst:.1%} in the worst fifth",
            "93% to 97%; 88%",
            0.93 <= overall <= 0.97 and worst >= 0.88,
        )


def calibrated(device: torch.device) -> None:
    ratios, of_shares = [], []
    for table in map(load, CLASSIFY):
        loss = _loss(tb.NaiveBayes(prior="evidence", calibrate=True).to(device).fit(table.X, table.y), table)
        shares = table.y.value_counts(normalize=True)
        ratios.append(loss / _timed_peer(table.name)[1])
        of_shares.append(loss / log_loss(shares.to_numpy()[None], shares.index, table.y_test))
    ratio = statistics.geometric_mean(ratios)
    measured = f"{ratio:.3f} of CatBoost's test loss; {spread_of(ratios)}. "
    measured += f"At worst {max(of_shares):.2f} of the loss of the classes' shares"
    report("calibrated naive Bayes, 12 tables", measured, "1.25; 1", ratio <= 1.25 and max(of_shares) <= 1)


def texts(device: torch.device) -> None:
    """The mail as it is; and its first 25 words, beside numbers that describe the whole message."""
    if "SPAM_ASSASSIN" not in os.environ:
        return report("`problem=fit` on mail", "skipped: set SPAM_ASSASSIN")
    path = Path(os.environ["SPAM_ASSASSIN"]).resolve()
    mail = tb.data.read_table(path)
    marks = {"capitals": "[A-Z]", "digits": "[0-9]", "exclamations": "!", "dollars": "[$]", "lines": "\n"}
    mixed = pd.DataFrame({name: mail.text.str.count(mark) / mail.text.str.len() for name, mark in marks.items()})
    mixed["opening"] = mail.text.str.split().str[:25].str.join(" ")
    mixed["spam"] = mail["class"].str.startswith("spam").map({True: "yes", False: "no"})
    with tempfile.TemporaryDirectory() as folder:
        mixed.to_parquet(Path(folder, "mixed.parquet"))
        for name, file in (("raw mail", path), ("text and numbers", "mixed.parquet")):
            found = command(folder, "problem=fit", f"data.path={file}", f"device={device}")[0]
            ours, best = found["test_log_loss"], min(member["test_log_loss"] for member in found["members"].values())
            measured = f"test log loss {ours:.4f}; its best member's is {best:.4f}"
            report(f"`problem=fit`, {name}", measured, "no higher", ours <= best * (1 + 1e-9))


def large(device: torch.device) -> None:
    from lightgbm import LGBMClassifier, LGBMRegressor

    (X, truth), draw = _mixed(1_000_000), np.random.default_rng(1)
    numbers, tested = X.assign(date=X.date.astype("int64")), np.arange(len(X)) % 4 == 0
    targets = {"a number": draw.normal(truth), "two classes": (truth + draw.logistic(size=len(X)) > 0).astype(int)}
    for kind, y in targets.items():
        peer = (LGBMRegressor if kind == "a number" else LGBMClassifier)(verbose=-1)
        theirs, _ = timed(partial(peer.fit, numbers, y), 1)
        peer.fit(numbers[~tested], y[~tested])
        y_test = pd.Series(y[tested])
        if kind == "a number":
            key, their_loss = "test_rmse", rmse(peer.predict(numbers[tested]), y_test)
        else:
            key, their_loss = "test_log_loss", log_loss(peer.predict_proba(numbers[tested]), peer.classes_, y_test)
        with tempfile.TemporaryDirectory() as folder:
            X.assign(split=np.where(tested, "test", "train"), y=y).to_parquet(Path(folder, "table.parquet"))
            found, seconds, peak = command(folder, "problem=fit", "data.path=table.parquet", f"device={device}")
        report(
            f"`problem=fit`, 1,000,000 x 20, {kind}",
            f"{peak:,.0f} MB; {seconds:.0f} s from start to report, {seconds / theirs:.1f}x LightGBM's fit alone "
            f"({theirs:.1f} s); test loss {found[key]:.4f} against {their_loss:.4f}",
            "3 GB; 2x",
            peak < 3_000 and seconds <= 2 * theirs,
        )


def _coverage(model: Any, table: Table) -> tuple[float, float]:
    """Overall, and in the worst fifth of the predictions."""
    low, high = model.interval(table.X_test)
    actual = low.new_tensor(table.y_test.to_numpy(float))
    inside = ((low <= actual) & (actual <= high)).double()[model(table.X_test).argsort()]
    return float(inside.mean()), min(float(fifth.mean()) for fifth in inside.tensor_split(5))


def intervals(device: torch.device) -> None:
    for name in WITH_INTERVALS:
        table = load(name)
        model = _fitted(table.X, table.y, device)
        overall, worst = _coverage(model, table)
        most = 1.0 if model.likelihood == "negative_binomial" else 0.97
        report(
            f"95% intervals, {name} ({model.likelihood})",
            f"cover {overall:.1%}; {worst:.1%} in the worst fifth",
            f"93% to {most:.0%}; 88%",
            0.93 <= overall <= most and worst >= 0.88,
        )


def _with_noise(table: Table) -> Table:
    draw = np.random.default_rng(0)
    X, X_test = (
        rows.assign(**{f"noise {index}": draw.normal(size=len(rows)) for index in range(NOISE_COLUMNS)})
        for rows in (table.X, table.X_test)
    )
    return replace(table, X=X, X_test=X_test)


def noise(device: torch.device) -> None:
    for task, names in TASKS.items():
        ratios = {
            name: _additive_loss(_with_noise(load(name)), device) / _additive_loss(load(name), device) for name in names
        }
        cost, worst = statistics.geometric_mean(ratios.values()) - 1, max(ratios, key=ratios.__getitem__)
        measured = f"{cost:+.1%} in test loss; at worst {ratios[worst] - 1:+.1%}, on {worst}"
        report(f"{NOISE_COLUMNS} added columns of noise, {task}", measured, "under 2%", cost < 0.02)


def riders(device: torch.device) -> None:
    days = public_tables.riders()
    with tempfile.TemporaryDirectory() as folder:
        days.to_csv(Path(folder, "riders.csv"), index=False)
        ours = command(folder, "problem=regress", "data.path=riders.csv", f"device={device}")[0]["test_rmse"]
    weekday, tested = pd.to_datetime(days.date).dt.day_of_week, days.split == "test"
    errors = (days.ridership - days.ridership.mask(tested).groupby(weekday).transform("mean"))[tested]
    theirs = float(np.sqrt((errors**2).mean()))
    measured = f"test RMSE {ours:.2f}; each weekday's mean gives {theirs:.2f}"
    report("daily riders, `problem=regress`", measured, "2.37", ours <= 2.37)


def _mixed(rows: int) -> tuple[pd.DataFrame, NDArray[np.float64]]:
    """14 numbers, one with gaps, 5 categories of up to 1,000 levels, and a date; with the true predictor."""
    draw = np.random.default_rng(0)
    columns: dict[str, Any] = {f"x{index}": draw.normal(size=rows) for index in range(14)}
    truth = np.sin(2 * columns["x0"]) + columns["x1"] * columns["x2"] + np.abs(columns["x3"]) - 0.8
    columns["x4"][::10] = np.nan
    for index, levels in enumerate((2, 4, 10, 50, 1_000)):
        codes = draw.integers(levels, size=rows)
        columns[f"c{index}"] = pd.Categorical.from_codes(codes, pd.Index([f"level {n}" for n in range(levels)]))
        truth += 0.4 * draw.normal(size=levels)[codes]
    days = draw.integers(1_500, size=rows)
    columns["date"] = np.datetime64("2020-01-01", "s") + days.astype("timedelta64[D]")
    return pd.DataFrame(columns, copy=False), truth + 0.5 * (days % 7 == 3)


def _fit_mixed(rows: int, classes: bool, device: torch.device) -> tuple[float, float, float]:
    """Seconds, megabytes beyond the data, and the error of the linear predictor on new rows."""
    X, truth = _mixed(rows + 10_000)
    draw = np.random.default_rng(1)
    y = (truth + draw.logistic(size=len(X)) > 0).astype(np.int64) if classes else draw.normal(truth)
    before = peak_megabytes()
    seconds, model = timed(partial(_fitted, X.iloc[:rows], y[:rows], device), 1)
    beyond, predictor = peak_megabytes() - before, torch.stack(list(model.explain(X.iloc[rows:]).values())).sum(0)
    return seconds, beyond, float(np.sqrt(np.mean((predictor.cpu().numpy() - truth[rows:]) ** 2)))


def rows(device: torch.device) -> None:
    for kind, classes in (("Gaussian", False), ("two classes", True)):
        (few, _, rough), (many, beyond, fine) = (isolated(_fit_mixed, n, classes, device) for n in (10**5, 10**6))
        report(
            f"1,000,000 x 20 mixed columns, {kind}",
            f"{beyond:.0f} MB beyond the data; {many:.0f} s, {many / few:.1f}x the time of 100,000; "
            f"the predictor's error falls from {rough:.3f} to {fine:.3f}",
            "2 GB; 12x",
            beyond < 2_000 and many <= 12 * few and fine < rough,
        )


warnings.filterwarnings("ignore", "Extrapolating|.*never saw", tb.ModelWarning)

if __name__ == "__main__":
    main(
        [ensemble, calibrated, texts, large, accuracy, trees, intervals, noise, riders, rows], ["catboost", "lightgbm"]
    )
