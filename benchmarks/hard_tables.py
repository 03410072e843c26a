"""python -m benchmarks.hard_tables: `Ensemble` on large, wide, wordy and related rows, and in service.

`fitting` and `serving` read ../shared.
"""

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import torchbayes as tb
from benchmarks import public_tables
from benchmarks.harness import SHARED, isolated, main, peak_megabytes, report, report_speed, timed
from benchmarks.losses import CatBoost, coverage, our_loss, spread_of
from benchmarks.public_tables import Table

RELATED = {"future": {"time": "date"}, "groups": {"groups": "subject"}}
FREE_TEXT = {"loan_jobs": ("emp_title",)}  # only for a number, as in peers.csv
SERVED_ROWS = 5_000


class Outcome(NamedTuple):
    loss: float
    seconds: float
    megabytes: float = 0.0
    coverage: float | None = None


def _peers() -> pd.DataFrame:
    """Each table's kind and task, and AutoGluon's loss."""
    both = [pd.read_csv(SHARED / folder / "peers.csv", index_col="table") for folder in ("hard", "tables")]
    return pd.concat(both).fillna({"kind": "ordinary"})


def _load(name: str) -> Table:
    if _peers().kind[name] == "ordinary":
        return public_tables.load(name)
    X = pd.read_parquet(SHARED / "hard" / f"{name}.parquet")
    is_train, y = X.pop("split") == "train", X.pop(X.columns[-1])
    return Table(name, X[is_train], y[is_train], X[~is_train], y[~is_train])


def _ensemble(table: Table, device: torch.device, keep_rows: bool = False) -> tb.Ensemble:
    kind, task = _peers().loc[table.name, ["kind", "task"]]
    return tb.Ensemble(task, keep_rows=keep_rows).to(device).fit(table.X, table.y, **RELATED.get(kind, {}))  # type: ignore[arg-type]


def _catboost(table: Table) -> CatBoost:
    return CatBoost(table.X, table.y, _peers().task[table.name] == "classify", FREE_TEXT.get(table.name, ()))


def _ours(name: str, device: torch.device) -> Outcome:
    """In a process of its own, after a smaller fit has loaded the code."""
    table = _load(name)
    _ensemble(_load("phone_churn"), device)
    start = time.perf_counter()
    model = _ensemble(table, device)
    loss = our_loss(model, table.X_test, table.y_test, model.task == "classify")
    seconds = time.perf_counter() - start
    covered = coverage(model, table.X_test, table.y_test) if model.task == "regress" else None
    return Outcome(loss, seconds, peak_megabytes(), covered)


def _theirs(name: str) -> Outcome:
    table, start = _load(name), time.perf_counter()
    return Outcome(_catboost(table).loss(table.X_test, table.y_test), time.perf_counter() - start)


def _compared(name: str, device: torch.device) -> dict[str, Any]:
    ours, theirs = isolated(_ours, name, device), _theirs(name)
    ratio, covered = ours.loss / theirs.loss, "" if ours.coverage is None else f"; intervals cover {ours.coverage:.1%}"
    of_autogluon, table = ours.loss / _peers().autogluon[name], _load(name)
    exact = _ensemble(table, device, keep_rows=True)
    with_rows = our_loss(exact, table.X_test, table.y_test, exact.task == "classify") / theirs.loss
    report(
        name,
        f"{ratio:.3f} of CatBoost's loss ({with_rows:.3f} with keep_rows), {of_autogluon:.3f} of AutoGluon's; "
        f"{ours.seconds:.1f} s against {theirs.seconds:.1f} s; {ours.megabytes:,.0f} MB{covered}",
        "2x or 5 s, unless 0.95; 2 GB",
        (ours.seconds <= max(2 * theirs.seconds, 5) or ratio <= 0.95) and ours.megabytes < 2_000,
    )
    return ours._asdict() | {
        "ratio": ratio,
        "with_rows": with_rows,
        "of_autogluon": of_autogluon,
        "their_seconds": theirs.seconds,
    }


def fitting(device: torch.device) -> None:
    if not SHARED.is_dir():
        return report("sixteen hard tables", "skipped: needs ../shared")
    kinds = _peers().kind[lambda kind: kind != "ordinary"]
    found = pd.DataFrame([_compared(name, device) for name in kinds.index], kinds.index)

    plain = found[~kinds.isin(list(RELATED))]
    ratio, of_autogluon, worst = plain.ratio.median(), plain.of_autogluon.median(), plain.ratio.max()
    report(
        f"independent rows, {len(plain)} tables",
        f"medians {ratio:.3f} of CatBoost's loss (lower on {(plain.ratio < 1).sum()}; at worst {worst:.3f}) "
        f"and {of_autogluon:.3f} of AutoGluon's (lower on {(plain.of_autogluon < 1).sum()})",
        "0.96; 1.02; 0.96",
        ratio <= 0.96 and worst <= 1.02 and of_autogluon <= 0.96,
    )
    ratio, worst = plain.with_rows.median(), plain.with_rows.max()
    report("the same with keep_rows", f"a median of {ratio:.3f}; at worst {worst:.3f}", "0.94", ratio <= 0.94)
    later = found[kinds == "future"]
    ratio, mean, least = statistics.geometric_mean(later.ratio), later.coverage.mean(), later.coverage.min()
    measured = (
        f"{ratio:.3f} of CatBoost's loss; {spread_of(list(later.ratio))}; coverage {mean:.1%}, at least {least:.1%}"
    )
    report("later rows, 3 tables", measured, "0.9; 90%, 80%", ratio <= 0.9 and mean >= 0.9 and least >= 0.8)
    worst = found.ratio[kinds == "groups"].max()
    report("new subjects, 2 tables", f"at worst {worst:.3f} of CatBoost's loss", "1", worst <= 1)
    seconds, is_lower = (found.seconds.sum(), found.their_seconds.sum()), found.ratio.median() <= 1
    report_speed("all sixteen, fit and predict", *seconds, 2, is_lower, "a median loss at least as low")


def _by_turns(ours: Callable[[], Any], theirs: Callable[[], Any], turns: int) -> tuple[float, float]:
    """The median seconds of each. Taking turns, both meet the same load on the machine."""
    seconds = np.median([[timed(work, 3)[0] for work in (ours, theirs)] for _ in range(turns)], axis=0)
    return seconds[0], seconds[1]


def serving(device: torch.device) -> None:
    """One row is a dict for us. CatBoost's rows are prepared beforehand, and off its clock."""
    if not SHARED.is_dir():
        return report("serving", "skipped: needs ../shared")
    for table in map(_load, ("phone_churn", "lectures", "hotel_rates")):
        fitted, peer = _ensemble(table, device), _catboost(table)
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = Path(folder, "model.safetensors"), Path(folder, "model.cbm")
            tb.save(fitted, ours)
            peer.model.save_model(str(theirs))
            model, sizes = tb.load(ours).to(device), [file.stat().st_size / 1e6 for file in (ours, theirs)]
        measured = "{:.2f} MB against {:.2f} MB".format(*sizes)
        report(f"{table.name}, the file", measured, "twice the size", sizes[0] <= 2 * sizes[1])

        rows = table.X_test.sample(SERVED_ROWS, replace=True, random_state=0)
        prepared, records = peer.prepared(rows), rows.head(50).to_dict("records")
        expected = fitted(rows)
        is_same = torch.allclose(torch.cat([model(record) for record in records]), expected[:50], 1e-10, 1e-10)
        seconds = _by_turns(partial(model, records[0]), partial(peer.output, prepared[:1]), 100)
        report_speed(f"{table.name}, one row", *seconds, 0.5, is_same, "the same as in a batch")
        seconds = _by_turns(partial(model, rows), partial(peer.output, prepared), 7)
        is_same = torch.allclose(model(rows), expected, 1e-10, 1e-10)
        report_speed(f"{table.name}, {SERVED_ROWS:,} rows", *seconds, 0.2, is_same, "the same as before saving")


def _fit_wide(columns: int, device: torch.device) -> tuple[float, float, float]:
    """Seconds, megabytes, and the test loss as a share of the mean's. Twenty columns measure what the target is."""
    draw = np.random.default_rng(0)
    X, y = draw.normal(size=(250, columns)), draw.normal(size=250)
    X[:, :20] += 2 * y[:, None]
    start = time.perf_counter()
    model = tb.Ensemble().to(device).fit(X[:50], y[:50])
    seconds = time.perf_counter() - start
    return seconds, peak_megabytes(), float(np.std(model(X[50:]).cpu().numpy() - y[50:]) / y[50:].std())


def wide(device: torch.device) -> None:
    for columns in (200, 20_000):
        seconds, megabytes, loss = isolated(_fit_wide, columns, device)
        measured = f"{megabytes:,.0f} MB in all; {seconds:.1f} s; {loss:.2f} of the mean's loss"
        report(f"50 x {columns:,}", measured, "2 GB", megabytes < 2_000 and loss < 1)


warnings.simplefilter("ignore", tb.ModelWarning)

if __name__ == "__main__":
    main([fitting, serving, wide], ["catboost"])
