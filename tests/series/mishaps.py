"""Ordinary series with one mishap each, and what would be absurd in a forecast of one."""

import numpy as np
import pandas as pd

from tests.checks import host

SPACINGS = {"h": 24, "D": 7, "B": 5, "W": 52, "MS": 12, "QS": 4, "YS": 1}
KINDS = {
    "counts": lambda draw, shape: draw.poisson(60 * shape),
    "small counts": lambda draw, shape: draw.poisson(3 * shape),
    "amounts": lambda draw, shape: 5_000 * shape * draw.lognormal(0, 0.1, len(shape)),
    "growing": lambda draw, shape: 100 * shape * np.linspace(1, 3, len(shape)) * draw.lognormal(0, 0.05, len(shape)),
    "signed": lambda draw, shape: draw.normal(10 * shape - 9, 2),
}
# Each gives a factor for every row, from the rows' distances from the end and their number.
MISHAPS = {
    "none": lambda back, n: 1,
    "two last high": lambda back, n: np.where(back < 2, 5, 1),
    "two last zeros": lambda back, n: back >= 2,
    "last is a sentinel": lambda back, n: np.where(back == 0, 1_000, 1),
    "one spike": lambda back, n: np.where(back == n // 3, 100, 1),
    "one low row": lambda back, n: np.where(back == n // 2, 0.001, 1),
    "lockdown": lambda back, n: np.where(back < n // 8, 0.1, 1),
    "past lockdown": lambda back, n: np.where((n // 5 < back) & (back < n // 3), 0.05, 1),
    "launch": lambda back, n: back <= n // 10,
    "closed": lambda back, n: back > n // 10,
    "doubling": lambda back, n: 2.0 ** np.maximum(4 - back, 0),
    "gaps": lambda back, n: np.where((back % 7 == 3) | ((n // 3 < back) & (back < n // 2)), np.nan, 1),
}


def simulated(spacing, rows, kind, mishap, seed):
    shape = 1 + 0.3 * np.sin(2 * np.pi * np.arange(rows) / SPACINGS[spacing])
    values = KINDS[kind](np.random.default_rng(seed), shape) * MISHAPS[mishap](np.arange(rows)[::-1], rows)
    return pd.Series(1.0 * values, pd.date_range(end="2024-06-30", periods=rows, freq=spacing))


def faults(past, ahead):
    mean, low, high, paths = (host(each) for each in (ahead.mean, ahead.low, ahead.high, ahead.paths))
    recent, largest = past.dropna()[-20:], past.abs().max()
    checks = {
        "not finite": np.isfinite(paths).all(),
        "mean outside": ((low - 1e-9 <= mean) & (mean <= high + 1e-9)).all() or (recent == 0).mean() > 0.8,
        "no width": (high > low).all() or recent.nunique() < 3 or (recent == 0).mean() > 0.4,
        "runaway": np.abs(mean).max() <= 4 * largest and np.abs(high).max() <= 20 * largest + 1,
        "negative": past.min() < 0 or paths.min() >= 0,
        "not whole": (past.dropna() % 1 > 0).any() or (paths % 1 == 0).all(),
        "paths disagree": np.allclose(paths.mean(0), mean),
    }
    return [name for name, holds in checks.items() if not holds]
