"""python -m benchmarks.regression"""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import ARDRegression, BayesianRidge, RidgeCV
from torch import nn

import torchbayes as tb
from benchmarks.harness import SHARED, isolated, main, peak_megabytes, report, report_speed, timed

# NIST's certified coefficients for Filip, from x^0 up.
FILIP = np.array(
    [
        -1467.48961422980,
        -2772.17959193342,
        -2316.37108160893,
        -1127.97394098372,
        -354.478233703349,
        -75.1242017393757,
        -10.8753180355343,
        -1.06221498588947,
        -0.0670191154593408,
        -0.00246781078275479,
        -0.0000402962525080404,
    ]
)


def _curve(rows: int) -> tuple[Any, Any]:
    draw = np.random.default_rng(0)
    x, y = np.linspace(-1, 1, rows), draw.normal(0, 0.3, rows)
    draw.shuffle(x)
    for part in range(0, rows, 100_000):  # so that making the data sets no peak of its own
        y[part : part + 100_000] += np.sin(9 * x[part : part + 100_000])
    return x, y


def _rbfs(x: Any) -> Any:
    return np.exp(-((x[:, None] - np.linspace(-1, 1, 100)) ** 2) / (2 * (6 / 99) ** 2))


def tuning(device: torch.device) -> None:
    x, y = _curve(300_000)
    ours, model = timed(partial(tb.BasisRegression(tb.RBFBasis(100)).to(device).fit, x, y))
    theirs, peer = timed(lambda: BayesianRidge().fit(_rbfs(x), y))
    equal = np.allclose(model(x[:1000]).cpu(), peer.predict(_rbfs(x[:1000])), atol=1e-4)
    report_speed("300,000 rows, 100 RBFs, `BayesianRidge`", ours, theirs, 6, equal, "predictions within 1e-4")


def sweep(device: torch.device) -> None:
    x, y = _curve(100_000)
    alphas, model = np.logspace(-4, 4, 100), tb.BasisRegression(tb.RBFBasis(100), 1.0, 1.0, "flat").to(device)
    ours, (_, errors) = timed(lambda: (model.fit(x, y).log_evidence(alphas), model.loo_rmse(x, y, alphas)))
    theirs, peer = timed(lambda: RidgeCV(alphas).fit(_rbfs(x), y))
    equal = np.isclose(float(errors.min()) ** 2, -peer.best_score_, rtol=1e-8)
    report_speed(
        "evidence and leave-one-out, 100 alphas, 100,000 x 100, `RidgeCV`",
        ours,
        theirs,
        3,
        equal,
        "the same least error",
    )


def relevance(device: torch.device) -> None:
    draw = np.random.default_rng(0)
    X = draw.normal(size=(20_000, 200))
    y = X[:, ::20] @ np.linspace(0.5, 3, 10) + 0.5 * draw.normal(size=len(X))
    ours, model = timed(partial(tb.BasisRegression(nn.Identity(), "ard").to(device).fit, X, y))
    theirs, peer = timed(partial(ARDRegression().fit, X, y))
    kept, large = set(np.flatnonzero(model.weights[1:].cpu())), set(np.flatnonzero(np.abs(peer.coef_) > 0.02))
    detail = (
        f"the same {len(kept)} inputs (the peer keeps "
        f"{np.count_nonzero(peer.coef_) - len(large)} more, with weights below 0.02)"
    )
    report_speed("relevance determination, 20,000 x 200, `ARDRegression`", ours, theirs, 1.2, kept == large, detail)


def _fit_many(device: torch.device) -> tuple[float, float]:
    x, y = _curve(10_000_000)
    before = peak_megabytes()
    return timed(partial(tb.BasisRegression(tb.RBFBasis(100)).to(device).fit, x, y), 1)[0], peak_megabytes() - before


def memory(device: torch.device) -> None:
    seconds, beyond = isolated(_fit_many, device)
    report("10,000,000 rows, 100 RBFs", f"{beyond:.0f} MB beyond the data, {seconds:.0f} s", "500 MB", beyond < 500)


def filip(device: torch.device) -> None:
    if not SHARED.is_dir():
        return report("Filip", "skipped: needs ../shared")
    table = pd.read_csv(SHARED / "filip.csv")
    found = tb.BasisRegression(tb.PolynomialBasis(10), alpha=0).to(device).fit(table.x, table.y).coefficients().values
    digits = -np.log10(np.abs(found.cpu().numpy() / FILIP - 1).max())
    report("Filip, order 10, against NIST", f"{digits:.1f} digits in the worst coefficient", "10", bool(digits >= 10))


def motorcycle(device: torch.device) -> None:
    warnings.simplefilter("ignore")
    x, y = tb.data.read_table(tb.data.bundled_path("motorcycle")).to_numpy().T
    kernel, scores = kernels.ConstantKernel() * kernels.RBF(5.0) + kernels.WhiteKernel(), []
    for seed in range(20):
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [33])
        model = tb.compare_bases(x[train], y[train], lambda basis: tb.BasisRegression(basis).to(device))[0].model
        varying = tb.BasisRegression(model.basis, noise_variance="varying").to(device).fit(x[train], y[train])
        peer = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=5, random_state=0)
        mean, spread = peer.fit(x[train, None], y[train]).predict(x[test, None], return_std=True)
        errors = [np.sqrt(np.mean((each - y[test]) ** 2)) for each in (model(x[test]).cpu().numpy(), mean)]
        density = float(varying.predictive(x[test]).log_prob(torch.tensor(y[test], device=device)).mean())
        scores.append([*errors, density, stats.norm.logpdf(y[test], mean, spread).mean()])
    ours, theirs, our_density, their_density = np.mean(scores, axis=0)
    report(
        "motorcycle, 20 splits of 100 and 33 rows, a tuned Gaussian process",
        f"test RMSE {ours:.2f} against {theirs:.2f}",
        "within 3%",
        bool(ours <= 1.03 * theirs),
    )
    report(
        "the same with varying noise",
        f"log density {our_density:.2f} against {their_density:.2f}",
        "higher",
        bool(our_density > their_density),
    )


def coverage(device: torch.device) -> None:
    warnings.simplefilter("ignore")
    draw, inside = np.random.default_rng(0), []
    for _ in range(100):
        x = draw.uniform(-1, 1, 300)
        y = np.sin(draw.uniform(1, 9) * x) + draw.normal(0, 0.3, 300)
        model = tb.compare_bases(x[:100], y[:100], lambda basis: tb.BasisRegression(basis).to(device))[0].model
        low, high = (end.cpu().numpy() for end in model.interval(x[100:]))
        inside.append((low < y[100:]) & (y[100:] < high))
    report(
        "95% intervals, 100 simulated curves of 100 rows",
        f"cover {np.mean(inside):.1%}",
        "93% to 97%",
        bool(0.93 <= np.mean(inside) <= 0.97),
    )


if __name__ == "__main__":
    main([tuning, sweep, relevance, memory, filip, motorcycle, coverage], ["scikit-learn"])
