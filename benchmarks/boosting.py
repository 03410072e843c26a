"""python -m benchmarks.boosting"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import make_hastie_10_2
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import torchbayes as tb
from benchmarks.harness import SHARED, isolated, main, peak_megabytes, report, report_speed, timed

MAGIC_ROUNDS = 450


def _hastie(rows: int, seed: int, noise: int = 10) -> tuple[Any, Any]:
    X, y = make_hastie_10_2(rows, random_state=seed)
    return np.c_[X, np.random.default_rng(seed).normal(size=(rows, noise))], y


def _error(model: Any, X: Any, y: Any) -> float:
    return float(np.mean(np.array(model.predict(X).tolist()) != y))


def stumps(device: torch.device) -> None:
    from lightgbm import LGBMClassifier

    train, test = _hastie(200_000, 0), _hastie(50_000, 1)
    models = [
        tb.Booster(tb.StumpLearner(), rounds=200).to(device),
        HistGradientBoostingClassifier(max_depth=1, max_iter=200, learning_rate=1, early_stopping=False),
        LGBMClassifier(num_leaves=2, n_estimators=200, learning_rate=1, verbose=-1),
    ]
    ours, *peers = (
        (timed(partial(model.fit, *train), 3)[0], _error(model, *test), type(model).__name__) for model in models
    )
    for peer in peers:
        detail = f"test error within 0.5 points ({ours[1]:.2%} against {peer[1]:.2%})"
        report_speed(
            f"stumps, 200,000 x 20, 200 rounds, `{peer[2]}`",
            ours[0],
            peer[0],
            2 if peer == min(peers) else None,
            ours[1] <= peer[1] + 0.005,
            detail,
        )


def trees(device: torch.device) -> None:
    from lightgbm import LGBMClassifier

    train, test = _hastie(200_000, 0), _hastie(200_000, 1)
    models = (
        tb.Booster(tb.TreeLearner(6), rounds=100, shrinkage=0.1).to(device),
        LGBMClassifier(max_depth=6, num_leaves=64, n_estimators=100, learning_rate=0.1, verbose=-1),
    )
    fits = [timed(partial(model.fit, *train))[0] for model in models]
    predictions = [timed(partial(model.predict, test[0]))[0] for model in models]
    errors = [_error(model, *test) for model in models]
    detail = f"test error within 0.5 points ({errors[0]:.2%} against {errors[1]:.2%})"
    for what, (ours, theirs) in (("fit", fits), ("predict", predictions)):
        work = f"100 trees of depth 6, 200,000 x 20, `LGBMClassifier`, {what}"
        report_speed(work, ours, theirs, 1, errors[0] <= errors[1] + 0.005, detail)


def _fit_trees(rows: int, device: torch.device) -> tuple[float, float]:
    X, y = np.empty((rows, 20)), np.empty(rows)
    for start in range(0, rows, 20_000):  # so that making the data sets no peak of its own
        X[start : start + 20_000], y[start : start + 20_000] = _hastie(20_000, start)
    model, before = tb.Booster(tb.TreeLearner(6), rounds=100, shrinkage=0.1).to(device), peak_megabytes()
    return timed(partial(model.fit, X, y), 2)[0], peak_megabytes() - before


def tree_scaling(device: torch.device) -> None:
    (small, _), (large, memory) = (isolated(_fit_trees, rows, device) for rows in (200_000, 2_000_000))
    measured = f"{memory:,.0f} MB beyond the data; {large:.3g} s, {large / small:.1f}x the time of 200,000"
    report("100 trees of depth 6, 2,000,000 x 20", measured, "1 GB, 12x", memory < 1000 and large <= 12 * small)


def _noisy_line(draw: np.random.Generator) -> tuple[Any, Any]:
    X = draw.normal(size=(5_000, 5))
    return X, X[:, 0] + 0.7 * X[:, 1] + draw.logistic(size=len(X)) > 0


def _flipped_banana(share: float, draw: np.random.Generator) -> tuple[Any, Any]:
    rows = draw.permutation(tb.data.read_table(tb.data.bundled_path("banana")).to_numpy())
    return rows[:, :2], (rows[:, 2] > 0) ^ (draw.random(len(rows)) < share)


def confidence(device: torch.device) -> None:
    tasks: dict[str, Callable[..., Any]] = {"a logistic model of 5 columns": _noisy_line}
    tasks |= {f"banana with {share:.0%} of labels flipped": partial(_flipped_banana, share) for share in (0.1, 0.25)}
    for name, task in tasks.items():
        hits: dict[int | str, list[bool]] = {"auto": [], 100: []}
        for seed, (rounds, claims) in product(range(20), hits.items()):
            X, y = task(np.random.default_rng(seed))
            model = tb.Booster(tb.RBFLearner(), rounds=rounds).to(device).fit(X[:400], y[:400])
            chances = model.predict_proba(X[400:]).cpu().numpy()
            claims += (chances.argmax(1) == y[400:])[chances.max(1) > 0.9].tolist()
        ours, fixed = (
            f"{sum(claims):,} of {len(claims):,} ({np.mean(claims):.1%})" if claims else "none is made"
            for claims in hits.values()
        )
        measured = f"of claims over 90%, those that are right: {ours}; after 100 full rounds, {fixed}"
        met = sum(hits["auto"]) >= 0.88 * len(hits["auto"]) if hits["auto"] else None
        report(f'RBFs, `rounds="auto"`, 400 rows, 20 seeds, {name}', measured, "88%", met)


def adaboost(device: torch.device) -> None:
    train, test = _hastie(50_000, 0), _hastie(50_000, 1)
    models = tb.Booster(tb.StumpLearner(), "exponential", 50).to(device), AdaBoostClassifier(n_estimators=50)
    ours, theirs = ((timed(partial(model.fit, *train))[0], _error(model, *test)) for model in models)
    detail = f"a test error at least as low ({ours[1]:.2%} against {theirs[1]:.2%})"
    report_speed(
        "stumps, 50,000 x 20, 50 rounds, `AdaBoostClassifier`", ours[0], theirs[0], 50, ours[1] <= theirs[1], detail
    )


def magic(device: torch.device) -> None:
    from benchmarks.public_tables import of_keel

    table = of_keel("magic")
    X, y = table.iloc[:, :-1].to_numpy(), pd.factorize(table.iloc[:, -1])[0]
    test = np.random.default_rng(0).random(len(y)) < 0.25
    models = tb.Booster(tb.RBFLearner(), rounds=MAGIC_ROUNDS).to(device), make_pipeline(StandardScaler(), SVC())
    fits = [timed(partial(model.fit, X[~test], y[~test]))[0] for model in models]
    predictions = [timed(partial(model.predict, X[test]))[0] for model in models]
    errors = [_error(model, X[test], y[test]) for model in models]
    detail = f"test error within 1 point ({errors[0]:.2%} against {errors[1]:.2%})"
    for what, times, target in (("fit", fits, 4), ("predict", predictions, 10)):
        report_speed(
            f"RBF, MAGIC, {MAGIC_ROUNDS} rounds, `SVC`, {what}",
            times[0],
            times[1],
            target,
            errors[0] <= errors[1] + 0.01,
            detail,
        )


def _fit_rbfs(rows: int, device: torch.device) -> tuple[float, float]:
    return timed(partial(tb.Booster(tb.RBFLearner()).to(device).fit, *_hastie(rows, 0, noise=0)), 2)[
        0
    ], peak_megabytes()


def scaling(device: torch.device) -> None:
    (small, _), (large, memory) = (isolated(_fit_rbfs, rows, device) for rows in (50_000, 500_000))
    measured = f"{memory:,.0f} MB in all; {large:.3g} s, {large / small:.1f}x the time of 50,000"
    report("RBF, 500,000 x 10, 100 rounds", measured, "2 GB, 15x", memory < 2000 and large <= 15 * small)


def banana(device: torch.device) -> None:
    if not SHARED.is_dir():
        return report("banana", "skipped: needs ../shared")
    table = pd.read_csv(SHARED / "banana.csv")
    X, y, train = table[["x1", "x2"]].to_numpy(), table.label.to_numpy(), (table.split == "train").to_numpy()
    error = _error(tb.Booster(tb.RBFLearner(), rounds="auto").to(device).fit(X[train], y[train]), X[~train], y[~train])
    report("banana, the command line's defaults", f"test error {error:.4f}", "0.115", error <= 0.115)
    errors = np.empty((20, 2))
    for seed, row in enumerate(errors):
        flipped = y[train] * np.where(np.random.default_rng(seed).permutation(train.sum()) < train.sum() // 10, -1, 1)
        row[:] = [
            _error(tb.Booster(tb.RBFLearner(), loss).to(device).fit(X[train], flipped), X[~train], y[~train])
            for loss in ("logistic", "exponential")
        ]
    (logistic, exponential), spreads = errors.mean(0), errors.std(0, ddof=1) / np.sqrt(len(errors))
    report(
        "banana, 10% of labels flipped, 20 seeds",
        f"test error {logistic:.4f} ± {spreads[0]:.4f} (logistic), {exponential:.4f} ± {spreads[1]:.4f} (exponential)",
    )


if __name__ == "__main__":
    main([stumps, trees, tree_scaling, confidence, adaboost, magic, scaling, banana], ["scikit-learn", "lightgbm"])
