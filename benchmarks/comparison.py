"""`compare_models`: its speed beside least squares in NumPy, and its calibration."""

import math
from functools import partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

import torchbayes as tb
from benchmarks.harness import main, report, report_speed, timed
from torchbayes.comparison import spaces
from torchbayes.core.notes import collected_notes

DRAWS = 1_000


def _table(rows: int, columns: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    draw = np.random.default_rng(0)
    X = draw.normal(size=(rows, columns)) + 0.5 * draw.normal(size=(rows, 1))
    return X, X[:, :4] @ [8, -4, 3, 2] / math.sqrt(rows) + draw.normal(size=rows)


def _by_least_squares(X: NDArray[np.float64], y: NDArray[np.float64], models: list[list[int]]) -> list[float]:
    rows, X, y = len(y), X - X.mean(0), y - y.mean()
    left = [np.square(y - X[:, columns] @ np.linalg.lstsq(X[:, columns], y)[0]).sum() / (y @ y) for columns in models]
    return [
        ((rows - 1 - len(columns)) * math.log1p(rows) - (rows - 1) * math.log1p(rows * share)) / 2
        for columns, share in zip(models, left, strict=True)
    ]


def speed(device: torch.device) -> None:
    X, y = _table(1_000, 20)
    ours, _ = timed(partial(tb.compare_models, X, y, device=device))
    report("all 2^20 models of 1,000 rows", f"{ours:.2f} s", "5 s", ours <= 5)
    best = tb.compare_models(X, y, None, "gaussian", "unit", device=device).models
    expected = _by_least_squares(X, y, [list(map(int, model.columns)) for model in best])
    agreed = np.allclose([model.log_bayes_factor for model in best], expected)
    drawn = [np.flatnonzero(columns).tolist() for columns in np.random.default_rng(0).random((2_000, 20)) < 0.5]
    theirs = timed(partial(_by_least_squares, X, y, drawn))[0] * 2**20 / len(drawn)
    report_speed("against `lstsq`, timed on 2,000 of them", ours, theirs, 50, agreed, "equal on the best 1,024")

    X, y = _table(1_000_000, 20)
    many, _ = timed(partial(tb.compare_models, X, y, device=device))
    one_pass, _ = timed(lambda: np.cov(X, y, rowvar=False))
    report("the same of a million rows", f"{many - ours:.2f} s more; `numpy.cov` takes {one_pass:.2f} s")


def sampler(device: torch.device) -> None:
    X, y = _table(200, 20)
    for name, target in (("a number", y), ("yes or no", y > 0)):
        exact = tb.compare_models(X, target, device=device)
        limit, spaces.MOST_ENUMERATED = spaces.MOST_ENUMERATED, 0
        sampled = tb.compare_models(X, target, device=device)
        spaces.MOST_ENUMERATED = limit
        worst = max(abs(exact.inclusion[column] - share) for column, share in sampled.inclusion.items())
        measured = f"off by at most {worst:.3f}; stated error {sampled.monte_carlo_error:.3f}"
        report(f"the sampler against enumeration, {name}", measured, "0.02", worst <= 0.02)


def _drawn(likelihood: str, predictor: NDArray[np.float64], draw: np.random.Generator) -> NDArray[np.generic]:
    if likelihood == "poisson":
        return draw.poisson(np.exp(predictor))
    return draw.normal(predictor) if likelihood == "gaussian" else draw.logistic(predictor) > 0


def calibration(device: torch.device) -> None:
    """Models, g and coefficients are drawn from the default priors."""
    draw, rows, columns = np.random.default_rng(0), 60, 6
    for likelihood, scale in (("gaussian", 1.0), ("bernoulli", 2.0), ("poisson", 1.0)):
        runs = list[pd.DataFrame]()
        while len(runs) < DRAWS:
            X = draw.normal(size=(rows, columns)) + draw.normal(size=(rows, 1))
            X -= X.mean(0)
            has, slopes = draw.random(columns) < draw.random(), np.zeros(columns)
            root = np.linalg.cholesky(X[:, has].T @ X[:, has] / rows).T
            slopes[has] = scale * np.linalg.solve(root, draw.normal(size=has.sum())) / abs(draw.normal())
            if likelihood == "poisson" and (X @ slopes).max() > 15:  # counts past any that data have
                continue
            with collected_notes() as notes:
                found = tb.compare_models(X, _drawn(likelihood, X @ slopes, draw), None, likelihood, device=device)
            effects = slopes if likelihood == "gaussian" else np.exp(slopes.clip(-300, 300))
            low, high = np.array(list(found.coefficients.values()))[:, 4:].T
            run = {"said": found.inclusion.values(), "true": has, "held": (low < effects) & (effects < high)}
            runs.append(pd.DataFrame(run).assign(warned=bool(notes)))
        table = pd.concat(runs)
        fifths = table.groupby(np.digitize(table.said, [0.2, 0.4, 0.6, 0.8]))[["said", "true"]].mean()
        measured = "said and true " + ", ".join(f"{said:.2f} {true:.2f}" for said, true in fifths.to_numpy())
        held = table[table.true].groupby("warned").held.mean()
        measured += f"; 95% intervals hold {held[False]:.0%}"
        if table.warned.any():
            measured += f", but {held[True]:.0%} in the {table.warned.mean():.0%} of draws that warn of separation"
        report(f"{DRAWS:,} draws from the prior, {likelihood}", measured)


def noise(device: torch.device) -> None:
    draw = np.random.default_rng(0)
    for likelihood, runs in (("gaussian", 200), ("bernoulli", 60), ("poisson", 60)):
        quiet = 0
        for _ in range(runs):
            y = _drawn(likelihood, np.ones(100), draw)
            quiet += max(tb.compare_models(draw.normal(size=(100, 20)), y, device=device).inclusion.values()) <= 0.9
        measured = f"none passes 0.9 in {quiet} of {runs}"
        report(f"20 columns of noise, {likelihood}", measured, "95%", quiet >= 0.95 * runs)


if __name__ == "__main__":
    main([speed, sampler, calibration, noise], ["numpy"])
