"""problem=regress: basis regression on a user's table."""

import warnings
from typing import Any

import numpy as np
import torch
from pandas.api.types import is_numeric_dtype

from torchbayes.core.errors import ModelWarning
from torchbayes.data.source import DataSource, Split
from torchbayes.plots.canvas import BLUE, GREY, ORANGE, name_axes, panels
from torchbayes.plots.charts import lines, marks
from torchbayes.plots.fits import points, regression_fit
from torchbayes.problems.builder import Builder
from torchbayes.problems.encoding import usable
from torchbayes.problems.scoring import prediction_table, rmse
from torchbayes.regression import BasisRegression, PolynomialBasis, compare_bases
from torchbayes.report.result import Grid, Picture, Result

# Bases are compared on at most this many training rows; the best is then fitted on all.
COMPARED_ROWS = 30_000
MOST_LISTED = 60
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
MEASURES = {
    "test_rmse": "test RMSE",
    "train_rmse": "training RMSE",
    "loo_rmse": "leave-one-out RMSE",
    "mean_rmse": "test RMSE of the mean alone",
    "test_log_density": "mean log density of the test rows",
    "noise_variance": "noise variance",
    "log_evidence": "log evidence",
}


def run(data: DataSource, model: Builder[BasisRegression]) -> Result:
    split = numeric_split(data)
    train, test = split.train, split.test
    candidates = [] if "basis" in model.settings else _candidates(model, split, data.seed)
    fitted = (model(basis=candidates[0]["basis"]) if candidates else model()).fit(train.X, train.y)
    predictive = fitted.predictive(test.X)
    mean, spread = predictive.mean, predictive.stddev
    actual = mean.new_tensor(test.y.to_numpy(float))
    scores = (actual - mean) / spread
    coverage = {
        level: float((scores.abs() <= torch.special.ndtri(mean.new_tensor(0.5 + level / 2))).double().mean())
        for level in LEVELS
    }
    numbers = {
        "test_rmse": float(rmse(mean, test)),
        "train_rmse": float(rmse(fitted(train.X), train)),
        "loo_rmse": float(fitted.loo_rmse(train.X, train.y)),
        "mean_rmse": float(rmse(mean.new_tensor(train.y.mean()), test)),
        "test_log_density": float(predictive.log_prob(actual).mean()),
        "noise_variance": float(fitted.noise_variance),
        "log_evidence": float(fitted.log_evidence()),
    }
    chosen = f"The evidence chose {fitted.basis} from {len(candidates)} bases. It" if candidates else f"{fitted.basis}"
    half = 1.959963984540054 * spread
    result = Result(
        f"Regression on {data.file.name}",
        f'{chosen} predicts "{train.y.name}" in the test rows with an RMSE of {numbers["test_rmse"]:.4g}, where the '
        f"training mean gives {numbers['mean_rmse']:.4g}. Its 95% intervals hold {coverage[0.95]:.1%} of them.",
        split.numbers()
        | numbers
        | {"basis": str(fitted.basis), "alpha": fitted.alpha, "weights": fitted.weights, "coverage": coverage},
        [
            _fit(fitted, split, mean),
            _checks(mean, scores, coverage),
            Grid("The fit in numbers", ["", "value"], [[MEASURES[key], value] for key, value in numbers.items()]),
        ],
        [split.account],
        {
            "predictions.csv": prediction_table(
                test, {"predicted": mean, "lower_95": mean - half, "upper_95": mean + half}
            )
        },
    )
    result.model = fitted
    if fitted.alpha.ndim:
        result.body.append(
            f"Relevance determination kept {int(fitted.alpha.isfinite().sum())} of {len(fitted.alpha)} functions."
        )
    elif fitted.alpha > 0:
        result.body.append(_evidence(fitted))
    if isinstance(fitted.basis, PolynomialBasis):
        names, values, errors = fitted.coefficients()
        rows = list(zip(names, values.tolist(), errors.tolist(), strict=True))
        result.numbers["coefficients"] = {
            name: {"value": value, "standard_error": error} for name, value, error in rows
        }
        result.body.append(
            Grid(
                "Coefficients in the file's own units; dates count days from 1970",
                ["term", "coefficient", "standard error"],
                rows[:MOST_LISTED],
            )
        )
    if candidates:
        result.numbers["candidates"] = [row | {"basis": str(row["basis"])} for row in candidates]
        rows_shown = [[str(row["basis"]), row["log_evidence"], row["loo_rmse"]] for row in candidates]
        result.body.append(
            Grid(
                "The candidates, each with its best alpha and a constant noise",
                ["basis", "log evidence", "leave-one-out RMSE"],
                rows_shown,
            )
        )
    return result


def numeric_split(data: DataSource) -> Split:
    split = usable(data, data.examples())
    for rows in (split.train, split.test):
        data.require_numbers(rows.y.to_frame())
    return split


def _candidates(model: Builder[BasisRegression], split: Split, seed: int) -> list[dict[str, Any]]:
    rows = split.train.take(np.sort(np.random.default_rng(seed).permutation(len(split.train))[:COMPARED_ROWS]))
    # Maximum likelihood has no evidence to compare by, and the other two are slow; they apply to the winner.
    plain = {
        name: "evidence" for name in ("alpha", "noise_variance") if model.settings.get(name) in (0, "ard", "varying")
    }
    ranked = compare_bases(rows.X, rows.y, lambda basis: model(basis=basis, **plain))
    return [
        {"basis": each.model.basis, "log_evidence": each.log_evidence, "loo_rmse": each.loo_rmse} for each in ranked
    ]


def _fit(fitted: BasisRegression, split: Split, mean: torch.Tensor) -> Picture:
    train, test = split.train, split.test
    figure, (axes,) = panels(height=4.2)
    first = train.X.iloc[:, 0]
    if train.X.shape[1] == 1 and (is_numeric_dtype(first) or first.dtype.kind == "M"):
        with warnings.catch_warnings(action="ignore", category=ModelWarning):  # the test rows have said it
            regression_fit(axes, fitted, {"training": (train.X, train.y), "test": (test.X, test.y)}, band=True)
        if first.dtype.kind == "M":
            axes.xaxis_date()  # matplotlib, too, counts days from 1970
        name_axes(axes, first.name, train.y.name)
        return Picture(
            "fit",
            "The fitted curve. The dark band is for the curve itself, and the light one for new values; both are 95%.",
            figure,
        )
    points(axes, mean, test.y, color=BLUE)
    axes.axline((float(mean[0]), float(mean[0])), slope=1, color=GREY, linewidth=1)
    name_axes(axes, "predicted", train.y.name)
    return Picture("fit", "The test rows against their predictions.", figure)


def _checks(mean: torch.Tensor, scores: torch.Tensor, coverage: dict[float, float]) -> Picture:
    figure, (left, right) = panels(2)
    points(left, mean, scores, color=BLUE)
    for height in (-1.96, 1.96):
        left.axhline(height, color=ORANGE, linewidth=1, linestyle="--")
    name_axes(left, "predicted", "residual over its error bar")
    right.plot([0.4, 1], [0.4, 1], color=GREY, linewidth=1, linestyle="--", label="honest")
    lines(right, list(coverage), {"this model": list(coverage.values())}, marker="o")
    name_axes(right, "level of the interval", "share of test rows inside")
    return Picture(
        "residuals",
        "The test rows' residuals, of which 95% should lie between the lines, and the intervals' coverage.",
        figure,
    )


def _evidence(fitted: BasisRegression) -> Picture:
    alphas = fitted.alpha * torch.logspace(-4, 4, 81, dtype=torch.float64, device=fitted.device)
    evidence = fitted.log_evidence(alphas)
    figure, (axes,) = panels(height=2.8)
    lines(axes, alphas, {"": evidence}, log="x")
    axes.set_ylim(
        float(evidence.quantile(0.25)) - 1,
        float(evidence.max() + 0.05 * (evidence.max() - evidence.quantile(0.25))) + 1,
    )
    marks(axes, {f"alpha = {fitted.alpha:.3g}": float(fitted.alpha)})
    name_axes(axes, "alpha", "log evidence")
    return Picture("evidence", "The evidence against the prior's precision, at the fitted noise variance.", figure)
