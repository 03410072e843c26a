"""problem=regress: basis regression on a user's table."""

import math
import warnings
from collections import Counter
from typing import Any

import numpy as np
import torch
from pandas.api.types import is_numeric_dtype
from torch.distributions import Normal

from torchbayes.core.errors import ModelWarning
from torchbayes.data.source import DataSource
from torchbayes.data.split import TEST, TRAIN, Examples, Split
from torchbayes.data.stream import open_split
from torchbayes.plots.canvas import BLUE, GREY, ORANGE, name_axes, panels
from torchbayes.plots.charts import lines, marks
from torchbayes.plots.fits import points, regression_fit
from torchbayes.problems.builder import Builder
from torchbayes.problems.encoding import complete, usable
from torchbayes.problems.extrapolation import Extrapolation
from torchbayes.problems.scoring import SPREADS_95, interval_columns, prediction_table
from torchbayes.problems.workspace import Workspace
from torchbayes.regression import BasisRegression, PolynomialBasis, compare_bases
from torchbayes.report.result import Grid, Picture, Result
from torchbayes.report.tables import LongCsv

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


def run(data: DataSource, model: Builder[BasisRegression], workspace: Workspace) -> Result:
    ranks, predictions = workspace.ranks, workspace.long_csv()
    split = complete(data, usable(data, open_split(data, ranks)), numeric_target=True)
    compares = "basis" not in model.settings and ranks.index == 0
    candidates = ranks.gather(_candidates(model, split, data.seed) if compares else [])[0]
    fitted = (model(basis=candidates[0]["basis"]) if candidates else model()).fit(split.batches(), group=ranks.group)
    extrapolation = Extrapolation(data.tested.file)
    numbers, coverage = _measured(fitted, split, predictions, extrapolation)
    extrapolation.warn(ranks)
    with warnings.catch_warnings(action="ignore", category=ModelWarning):  # of extrapolation, which has been told
        predictive = fitted.predictive(split.test.X)
        pictures = [_fit(fitted, split, predictive.mean), _checks(predictive, split.test, coverage)]
    chosen = f"The evidence chose {fitted.basis} from {len(candidates)} bases. It" if candidates else f"{fitted.basis}"
    result = Result(
        f"Regression on {data.file.name}",
        f'{chosen} predicts "{split.train.y.name}" in the test rows with an RMSE of '
        f"{numbers['test_rmse']:.4g}, where the training mean gives {numbers['mean_rmse']:.4g}. "
        f"Its 95% intervals hold {coverage[0.95]:.1%} of them.",
        split.numbers()
        | numbers
        | {"basis": str(fitted.basis), "alpha": fitted.alpha, "weights": fitted.weights, "coverage": coverage},
        [
            *pictures,
            Grid("The fit in numbers", ["", "value"], [[MEASURES[key], value] for key, value in numbers.items()]),
        ],
        [split.account],
        {"predictions.csv": predictions.collect()},
        model=fitted,
    )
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


def _measured(
    fitted: BasisRegression, split: Split, predictions: LongCsv, extrapolation: Extrapolation
) -> tuple[dict[str, float], dict[float, float]]:
    """The fit in numbers, and the share of the test rows inside the interval of each level."""
    origin = float(split.train.y.mean())  # near enough to the mean that sums about it lose no digits
    own = Counter[Any]()
    for part, rows in split.parts("Testing"):
        actual = fitted.weights.new_tensor(rows.y.to_numpy(float))
        if part == TRAIN:
            terms = {
                "left out": (fitted.predict_left_out(rows.X, actual) - actual).square(),
                "errors": (fitted(rows.X) - actual).square(),
            }
        else:
            predictive = extrapolation.predictive(fitted, rows.X)
            tails = (2 * predictive.cdf(actual) - 1).abs()
            terms = {"errors": (predictive.mean - actual).square(), "density": predictive.log_prob(actual)}
            terms |= {str(level): tails <= level for level in LEVELS}
            predictions.add(prediction_table(rows, interval_columns(predictive)))
        terms |= {"y": actual - origin, "squares": (actual - origin).square()}
        own.update({(part, name): float(values.sum()) for name, values in terms.items()})
    every, counts = split.ranks.gather(own), {TRAIN: split.counts.train, TEST: split.counts.test}
    mean = {key: sum(each[key] for each in every) / counts[key[0]] for key in set().union(*every)}
    shift = mean[TRAIN, "y"]
    numbers = {
        "test_rmse": math.sqrt(mean[TEST, "errors"]),
        "train_rmse": math.sqrt(mean[TRAIN, "errors"]),
        "loo_rmse": math.sqrt(mean[TRAIN, "left out"]),
        "mean_rmse": math.sqrt(max(mean[TEST, "squares"] - shift * (2 * mean[TEST, "y"] - shift), 0)),
        "test_log_density": mean[TEST, "density"],
        "noise_variance": float(fitted.noise_variance),
        "log_evidence": float(fitted.log_evidence()),
    }
    return numbers, {level: mean[TEST, str(level)] for level in LEVELS}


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


def _checks(predictive: Normal, test: Examples, coverage: dict[float, float]) -> Picture:
    mean = predictive.mean
    scores = (mean.new_tensor(test.y.to_numpy(float)) - mean) / predictive.stddev
    figure, (left, right) = panels(2)
    points(left, mean, scores, color=BLUE)
    for height in (-SPREADS_95, SPREADS_95):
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
