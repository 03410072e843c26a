"""`compare_models` on experiments and studies: false evidence, coverage, power, gaps, speed and the known cases."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from numpy.typing import NDArray

import torchbayes as tb
from benchmarks.harness import SHARED, main, report, timed
from torchbayes.core.notes import collected_notes

RUNS = 400
Values = NDArray[Any]
# From the effect on the linear predictor (rows,) to the arguments of `compare_models`, less X.
Outcome = Callable[[Generator, Values, Values], dict[str, Any]]


def _own_slopes(draw: Generator, X: Values, size: int) -> tuple[Values, Values]:
    groups = np.arange(len(X)) // size
    slopes = draw.normal(size=(groups[-1] + 1, 1 + X.shape[1]))[groups]
    return groups, slopes[:, 0] + (slopes[:, 1:] * X).sum(1)


def _subjects(draw: Generator, X: Values, signal: Values, size: int = 10) -> dict[str, Any]:
    groups, effects = _own_slopes(draw, X, size)
    return {"y": draw.normal(signal + effects), "groups": groups}


def _subjects_answers(draw: Generator, X: Values, signal: Values) -> dict[str, Any]:
    groups, effects = _own_slopes(draw, X, 40)
    return {"y": draw.logistic(signal + effects / 2) > 0, "groups": groups}


def _intercepts(draw: Generator, X: Values, signal: Values) -> dict[str, Any]:
    groups = np.arange(len(X)) // 10
    return {"y": draw.normal(signal + draw.normal(size=groups[-1] + 1)[groups]), "groups": groups}


def _revenue(draw: Generator, X: Values, signal: Values) -> dict[str, Any]:
    return {"y": (draw.lognormal(2 + signal, 1.6) * (draw.random(len(X)) < 0.7)).round()}


def _days(draw: Generator, X: Values, signal: Values, spread: float = 0.0) -> dict[str, Any]:
    visits = draw.poisson(1_000, len(X))
    return {"y": draw.binomial(visits, 1 / (1 + np.exp(draw.normal(-2 - signal, spread)))), "exposure": visits}


def _grades(draw: Generator, X: Values, signal: Values) -> dict[str, Any]:
    return {"y": 1 + np.digitize(draw.logistic(signal), [-2, -0.5, 0.3, 1.5])}


def _times(draw: Generator, X: Values, signal: Values, size: int = 1) -> dict[str, Any]:
    groups, effects = _own_slopes(draw, X, size)
    times, ends = draw.exponential(np.exp(-signal - (size > 1) * effects / 2)) ** 0.7, draw.uniform(0, 2, len(X))
    return {"y": np.minimum(times, ends), "event": times < ends, "groups": groups if size > 1 else None}


# Each has its rows, the share of them in the arm that is the first column, and its outcome.
NULLS: dict[str, tuple[int, float, Outcome]] = {
    "an arm of 5% with three times the spread": (2_000, 0.05, lambda d, X, s: {"y": d.normal(s, 1 + 2 * X[:, 0])}),
    "the same, of 15 rows in 150": (150, 0.1, lambda d, X, s: {"y": d.normal(s, 1 + 2 * X[:, 0])}),
    "skewed revenue in whole dollars": (4_000, 0.5, _revenue),
    "the same, with an arm of 10%": (2_000, 0.1, _revenue),
    "Student's t on 2 degrees": (200, 0.3, lambda d, X, s: {"y": s + d.standard_t(2, len(X))}),
    "18 subjects with their own slopes": (180, 0.5, _subjects),
    "the same, 25 subjects' yes or no": (1_000, 0.5, _subjects_answers),
    "the same, 30 clinics' times to an event": (600, 0.5, partial(_times, size=20)),
    "counts with a small, wilder arm": (
        1_000,
        0.1,
        lambda d, X, s: {"y": d.poisson(3 * d.gamma(k := 5 - 4.7 * X[:, 0], 1 / k))},
    ),
    "counts of too little dispersion": (300, 0.5, lambda d, X, s: {"y": d.binomial(14, 0.7, len(X))}),
    "28 days' conversions, with days that differ": (28, 0.5, partial(_days, spread=0.3)),
}
# With the likelihood that is true, and an effect that it finds about half of the time.
TEXTBOOK: dict[str, tuple[int, Outcome, str, float]] = {
    "40 numbers": (40, lambda d, X, s: {"y": d.normal(s)}, "gaussian", 1.0),
    "400 numbers": (400, lambda d, X, s: {"y": d.normal(s)}, "gaussian", 0.32),
    "18 subjects' numbers": (180, _intercepts, "gaussian", 0.48),
    "100 yes or no": (100, lambda d, X, s: {"y": d.logistic(s - 0.5) > 0}, "bernoulli", 1.25),
    "2,000 of a rare yes": (2_000, lambda d, X, s: {"y": d.logistic(s - 4) > 0}, "bernoulli", 0.8),
    "200 counts": (200, lambda d, X, s: {"y": d.poisson(4 * np.exp(s))}, "poisson", 0.22),
    "28 days' conversions": (28, _days, "binomial", 0.13),
    "200 grades": (200, _grades, "ordinal", 0.8),
    "200 times to an event": (200, _times, "cox", 0.58),
}


def _simulated(rows: int, share: float, outcome: Outcome, columns: int, effect: float, seed: int) -> dict[str, Any]:
    draw = np.random.default_rng(seed)
    X = draw.normal(size=(rows, columns))
    X[:, 0] = draw.permutation(rows) < share * rows
    given = outcome(draw, X, effect * X[:, 0])
    if "exposure" in given:
        return given | {"X": np.column_stack([X, given["exposure"]]), "exposure": columns}
    return given | {"X": X}


def _compared(**given: Any) -> tb.Comparison:
    with collected_notes():
        return tb.compare_models(**given)


def _holds(found: tb.Comparison, column: str, effect: float) -> bool:
    truth = effect if found.scale == "difference" else math.exp(effect)
    return found.coefficients[column].low_if_included < truth < found.coefficients[column].high_if_included


def nulls(device: torch.device) -> None:
    for name, kind in NULLS.items():
        figures = []
        for columns in (1, 6):
            runs = [_compared(**_simulated(*kind, columns, 0, seed), device=device) for seed in range(RUNS)]
            false = np.mean([max(found.log_bayes_factors.values()) > math.log(3) for found in runs])
            held = np.mean([[_holds(found, str(at), 0) for at in range(columns)] for found in runs], axis=0)
            figures.append((false, held[0], held.mean()))
        measured = "; ".join(
            f"false {false:.1%}, the arm's held {arm:.1%}, all {held:.1%}" for false, arm, held in figures
        )
        met = all(false <= 0.05 and min(held) >= 0.92 for false, *held in figures)
        report(f"no effect, 1 and 6 columns: {name}", measured, "5%; 92%", met)


def power(device: torch.device) -> None:
    for name, (rows, outcome, likelihood, effect) in TEXTBOOK.items():
        figures = []
        for columns in (1, 6):
            given = [_simulated(rows, 0.5, outcome, columns, effect, seed) | {"device": device} for seed in range(RUNS)]
            ours, exact = ([_compared(**each, likelihood=named) for each in given] for named in ("auto", likelihood))
            found = [np.mean([each.log_bayes_factors["0"] > math.log(3) for each in runs]) for runs in (ours, exact)]
            figures.append((*found, np.mean([_holds(each, "0", effect) for each in ours])))
        measured = "; ".join(f"found {ours:.0%} against {exact:.0%}, held {held:.0%}" for ours, exact, held in figures)
        report(f"a real effect, 1 and 6 columns: {name}", measured, "0.9x", all(a >= 0.9 * b for a, b, _ in figures))


def effects(device: torch.device) -> None:
    """Whether the arms' intervals hold the true difference and per cent, which a huge trial gives."""
    kinds: dict[str, Outcome] = {
        "a number": lambda d, X, s: {"y": d.normal(3 + s + X[:, 1], 1 + X[:, 0])},
        "yes or no": lambda d, X, s: {"y": d.logistic(s - 1 + X[:, 1]) > 0},
        "revenue": lambda d, X, s: _revenue(d, X, s + X[:, 1] / 2),
    }
    for name, outcome in kinds.items():
        whole = _simulated(4_000_000, 0.5, outcome, 2, 0.5, RUNS)
        control, treated = (whole["y"][whole["X"][:, 0] == arm].mean() for arm in (0, 1))
        runs = [_simulated(1_000, 0.5, outcome, 4, 0.5, seed) for seed in range(RUNS)]
        arms = [(_compared(**each, treatment=0, device=device).arms or {})[1] for each in runs]
        ends = np.array([(arm.difference_interval, arm.percent_interval) for arm in arms])
        truth = [treated - control, 100 * (treated / control - 1)]
        held = ((ends[..., 0] < truth) & (truth < ends[..., 1])).mean(0)
        measured = f"the difference is held in {held[0]:.1%}, the per cent in {held[1]:.1%}"
        report(f"an experiment's effect on {name}", measured, "92%", held.min() >= 0.92)


def gaps(device: torch.device) -> None:
    """A confounder is missing in a third of the rows, more often where the outcome is high."""
    kinds: dict[str, Outcome] = {"a number": lambda d, X, s: {"y": d.normal(s)}, "grades": _grades, "times": _times}
    for name, outcome in kinds.items():
        runs = []
        for seed in range(RUNS // 2):
            draw = np.random.default_rng(seed)
            X = draw.normal(size=(400, 3)) + draw.normal(size=(400, 1))
            given = outcome(draw, X, X @ [0.4, 0.4, 0])
            X[draw.random(400) < np.where(given["y"] > np.median(given["y"]), 0.55, 0.15), 1] = np.nan
            complete = ~np.isnan(X[:, 1])
            both = (_compared(X=X, **given, sample_weight=weights, device=device) for weights in (None, complete))
            runs.append([[_holds(found, "0", 0.4), _holds(found, "1", 0.4), _width(found)] for found in both])
        ours, dropped = np.mean(runs, axis=0)
        measured = (
            f"the whole column's effect is held in {ours[0]:.0%} and the gapped one's in {ours[1]:.0%}, against "
            f"{dropped[0]:.0%} and {dropped[1]:.0%} from complete rows; the first is {ours[2] / dropped[2]:.2f} as wide"
        )
        report(f"gaps in a third of the rows, {name}", measured, "92%", min(ours[:2]) >= 0.92)


def _width(found: tb.Comparison) -> float:
    return found.coefficients["0"].high_if_included - found.coefficients["0"].low_if_included


def peers(device: torch.device) -> None:
    from statsmodels.duration.hazard_regression import PHReg
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    draw = np.random.default_rng(0)
    X = draw.normal(size=(2_000, 5)) + draw.normal(size=(2_000, 1))
    times, grades = (outcome(draw, X, X @ [0.5, -0.4, 0.2, 0.1, 0]) for outcome in (_times, _grades))
    fits = {
        "hazard ratios": (times, PHReg(times["y"], X, times["event"]).fit()),
        "odds ratios of grades": (grades, OrderedModel(grades["y"], X, distr="logit").fit(method="newton", disp=0)),
    }
    for name, (given, fit) in fits.items():
        ours = np.log(list(_compared(X=X, **given, keep=range(5), device=device).coefficients.values()))
        worst = (np.abs(ours[:, 0] - fit.params[:5]) / fit.bse[:5]).max()
        measured = f"at most {worst:.3f} of a standard error from statsmodels'"
        report(f"{name}, 2,000 rows", measured, "0.25", worst <= 0.25)


def speed(device: torch.device) -> None:
    draw = np.random.default_rng(0)
    X = draw.normal(size=(600, 30)) + draw.normal(size=(600, 1)) / 2
    for name, slopes in (("five", [1, -0.7, 0.5, 0.3, 0.2]), ("fourteen", np.linspace(-1, 1, 15).tolist())):
        y = draw.logistic(X[:, : len(slopes)] @ slopes) > 0
        seconds = timed(partial(_compared, X=X, y=y, device=device))[0]
        report(
            f"600 rows of yes or no with 30 columns, of which {name} matter", f"{seconds:.1f} s", "10 s", seconds <= 10
        )
    kinds: dict[str, Outcome] = {
        "a number": lambda d, X, s: {"y": d.normal(s + X[:, 1])},
        "yes or no": lambda d, X, s: {"y": d.logistic(s - 3 + X[:, 1]) > 0},
    }
    for name, outcome in (kinds | {"revenue": _revenue, "grades": _grades, "times": _times}).items():
        given = _simulated(1_000_000, 0.5, outcome, 5, 0.02, 0)
        seconds = timed(lambda given=given: _compared(**given, treatment=0, device=device).summary())[0]  # type: ignore[misc]
        report(f"an experiment of a million rows and 5 columns, {name}", f"{seconds:.1f} s", "5 s", seconds <= 5)


def cases(device: torch.device) -> None:
    """Each file's target and arguments, and what its summary must say and must not."""
    no_effect = (r"^", r"gives evidence of an effect")
    wild = (r"effect of a \([^)]*\);.*row 0", r"too little")
    known: dict[str, tuple[str, dict[str, Any], str, str]] = {
        "ab_daily": ("y", {"exposure": "n"}, r"an effect of arm \(>0.99.*89.8%.*92.3%", "no effect"),
        "null_unequal": ("y", {}, *no_effect),
        "null_revenue": ("y", {}, *no_effect),
        "null_slopes": ("y", {"groups": "s"}, *no_effect),
        "count_999": ("visits", {}, *wild),
        "count_9999": ("visits", {}, *wild),
        "beertax": ("r", {"groups": "state"}, r"within and between groups differ.* -0.6[56]", "no effect"),
        "crossed_factors": ("y", {}, '"a" and "b" matter together', r"no effect of.* [ab] \("),
        "rotterdam": ("dtime", {"event": "death"}, r"Cox regressions.*an effect of nodes", "Warning"),
        "small_units": ("sick", {}, "an effect of conc_mol", "inf"),
    }
    for name, (target, arguments, wanted, unwanted) in known.items():
        if not (file := SHARED.parent / "cases" / "comparisons" / f"{name}.csv").exists():
            return report("the known cases", f"skipped, for want of {file}")
        X = pd.read_csv(file).drop(columns=["pid", "rtime", "recur"], errors="ignore")
        found = _compared(y=X.pop(target), X=X, **arguments, device=device)
        said = found.summary()
        is_right = bool(re.search(wanted, said, re.DOTALL)) and not re.search(unwanted, said)
        report(
            f"{name}.csv",
            said.split(" gives ")[1].split(". In")[0],
            "",
            is_right and bool(np.isfinite(list(found.coefficients.values())).all()),
        )


if __name__ == "__main__":
    main([cases, peers, speed, nulls, power, effects, gaps], ["statsmodels"])
