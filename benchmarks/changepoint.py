"""python -m benchmarks.changepoint"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.signal import lfilter

import torchbayes as tb
from benchmarks.harness import isolated, main, peak_megabytes, report, report_speed, timed
from torchbayes.changepoint.metrics import unmatched

SEGMENT = 500


def series(rows: int, channels: int, *, spreads: bool = True) -> NDArray[np.float64]:
    """Every 500 rows, each channel draws a new mean from N(0, 4) and a new log spread from U(-0.5, 0.5)."""
    draw, shape = np.random.default_rng(0), (rows // SEGMENT, channels)
    means, noise = draw.normal(0, 2, shape).repeat(SEGMENT, 0), draw.normal(size=(rows, channels))
    return means + noise * np.exp(spreads * draw.uniform(-0.5, 0.5, shape)).repeat(SEGMENT, 0)


def settings(X: NDArray[np.float64]) -> tuple[float, int]:
    """Our penalty of a change, in nats, and our least segment length."""
    rows, channels = X.shape
    return (channels + channels * (channels + 1) / 2 + 1) / 2 * float(np.log(rows)), 3 * channels + 2


def against_ruptures(device: torch.device) -> None:
    import ruptures

    warnings.filterwarnings("ignore", "New behaviour")
    for channels in (1, 3):
        X = series(4_000, channels)
        penalty, min_size = settings(X)
        ours, found = timed(partial(tb.ChangepointScorer().to(device).segment, X))
        theirs, ends = timed(partial(ruptures.Pelt("normal", min_size=min_size, jump=1).fit_predict, X, 2 * penalty))
        report_speed(
            f"exact, 4,000 x {channels}, ruptures",
            ours,
            theirs,
            500,
            ends[:-1] == found.changepoints,
            "the same changes",
        )


def against_skchange(device: torch.device) -> None:
    from skchange.detectors import PELT
    from skchange.interval_scorers import GaussianCost, MultivariateGaussianCost

    scorer = tb.ChangepointScorer().to(device)
    scorer.segment(series(100_000, 1))  # loads the compiled search
    for rows, channels in ((100_000, 1), (20_000, 3), (5_000, 13)):
        X = series(rows, channels)
        penalty, min_size = settings(X)
        cost = GaussianCost() if channels == 1 else MultivariateGaussianCost(store_cov=True)
        peer = PELT(cost=cost, penalty=2 * penalty, min_segment_length=min_size)
        peer.fit_predict(X[:300])
        ours, found = timed(partial(scorer.segment, X))
        theirs, changes = timed(partial(peer.fit_predict, X))
        as_good = bool(found.score >= scorer.score(X, changes) - 1e-6)
        report_speed(f"exact, {rows:,} x {channels}, skchange", ours, theirs, 10, as_good, "a score at least as good")


def against_fastcpd(device: torch.device) -> None:
    import fastcpd

    tb.ChangepointScorer().to(device).segment(series(100_000, 1))  # loads the compiled search
    for channels in (1, 2):
        X = series(100_000, channels)
        ours, found = timed(partial(tb.ChangepointScorer().to(device).segment, X))
        peer = partial(fastcpd.detect_meanvariance, X, beta=settings(X)[0], cost_adjustment="BIC", cp_only=True)
        theirs, result = timed(peer)
        as_good = bool(found.score >= tb.ChangepointScorer().score(X, result.cp_set.tolist()) - 1e-6)
        report_speed(f"exact, 100,000 x {channels}, fastcpd", ours, theirs, 5, as_good, "a score at least as good")

    truth = range(SEGMENT, 1_000_000, SEGMENT)
    for covariance, detect in (("full", fastcpd.detect_meanvariance), ("shared", fastcpd.detect_mean)):
        X = series(1_000_000, 1, spreads=covariance == "full")
        ours, found = timed(partial(tb.ChangepointScorer(covariance).to(device).segment, X, "binary"))
        theirs, result = timed(partial(detect, X))
        hits = [len(changes) - len(unmatched(changes, truth, 20)) for changes in (found.changepoints, result.cp_set)]
        detail = f"more of the 1,999 changes within 20 rows ({hits[0]:,} against {hits[1]:,})"
        report_speed(
            f"binary, 1,000,000 x 1, {covariance}, fastcpd's `{detect.__name__}`",
            ours,
            theirs,
            1,
            hits[0] > hits[1],
            detail,
        )


SHAPES: dict[str, Callable[[int], NDArray[np.float64]]] = {
    "": lambda rows: series(rows, 1),
    ", no change": lambda rows: np.random.default_rng(0).normal(size=rows),
}


def _cost_of(job: str, rows: int, shape: str, device: torch.device) -> tuple[float, float]:
    X = torch.tensor(SHAPES[shape](rows), device=device)
    scorer = tb.ChangepointScorer().to(device)
    jobs: dict[str, Any] = {"single-change curve": scorer}
    work = jobs.get(job, partial(scorer.segment, method=job))
    for _ in range(20 if job == "exact" else 1):  # enough to load the compiled search
        work(X[:6_000])
    before = peak_megabytes()
    return timed(partial(work, X), 3)[0], max(peak_megabytes() - before, X.nbytes / 1e6)


def scaling(device: torch.device) -> None:
    changing = [(job, "") for job in ("single-change curve", "exact", "binary", "window")]
    for job, shape in [*changing, ("exact", ", no change")]:
        small, large = (isolated(_cost_of, job, rows, shape, device) for rows in (100_000, 1_000_000))
        time, memory = (after / before for before, after in zip(small, large, strict=True))
        measured = f"{time:.1f}x the time (to {large[0]:.3g} s), {memory:.1f}x the memory (to {large[1]:.0f} MB)"
        report(f"{job}, 100,000 to 1,000,000 rows{shape}", measured, "at most 15x", max(time, memory) <= 15)


QUIET_ROWS = 400
QUIET: dict[str, Callable[[np.random.Generator], Any]] = {
    "noise": lambda draw: draw.normal(size=QUIET_ROWS),
    "AR(1)": lambda draw: lfilter([1], [1, -draw.uniform(0.5, 0.9)], draw.normal(size=100 + QUIET_ROWS))[100:],
    "a cycle": lambda draw: draw.normal(draw.uniform(0.5, 5) * np.sin(2 * np.pi * np.arange(QUIET_ROWS) / 12)),
    "sparse counts": lambda draw: draw.poisson(draw.uniform(0.1, 1) * draw.gamma(2, 0.5, QUIET_ROWS)),
    "zero-heavy amounts": lambda draw: (draw.random(QUIET_ROWS) < 0.3) * draw.lognormal(4, 1, QUIET_ROWS),
}


def no_change(device: torch.device) -> None:
    for kind, simulate in QUIET.items():
        every = [torch.tensor(simulate(np.random.default_rng(seed)), device=device) for seed in range(200)]
        false = np.mean([bool(tb.find_changepoints(X).changepoints) for X in every])
        alarms = 0
        for X in every:
            detector = tb.OnlineDetector(period=12 if kind == "a cycle" else None, alarm_probability=0.95).to(device)
            for value in X:
                detector.update(value)
            alarms += len(detector.alarms)
        rate = 1_000 * alarms / (len(every) * QUIET_ROWS)
        measured = f"a change in {false:.1%}; {rate:.2f} alarms in 1,000 rows"
        report(f"200 series of {kind}, no change", measured, "5%; 1", bool(false <= 0.05 and rate <= 1))


if __name__ == "__main__":
    parts = [
        against_ruptures,
        against_skchange,
        against_fastcpd,
        scaling,
        no_change,
    ]
    main(parts, ["ruptures", "skchange", "fastcpd"])
