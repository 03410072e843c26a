"""How far a model's numbers are from the targets: the part of the report that `fit`, `regress` and `boost` share."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbayes.core.bounds import TINY
from torchbayes.core.sampling import in_sample
from torchbayes.data.split import TEST, TRAIN, Examples, Split
from torchbayes.problems.tables.extrapolation import Extrapolation
from torchbayes.problems.tables.prediction_columns import interval_columns
from torchbayes.problems.tables.predictors import Predictor
from torchbayes.problems.tables.tested import LEAST_CLEAR, Arrays, Tested, score_rows
from torchbayes.report.plots.canvas import BLUE, GREY, ORANGE, host, name_axes, small_panel
from torchbayes.report.plots.charts import lines
from torchbayes.report.plots.fits import MOST_POINTS, points
from torchbayes.report.result import Picture
from torchbayes.report.tables import LongCsv

LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
CLEAR = 3.0  # standard errors
LEAST_COVERAGE, LARGE_BIAS = 0.9, 0.25  # the second as a share of the RMSE
MEASURES = {
    "test_rmse": "test RMSE",
    "train_rmse": "training RMSE",
    "mean_rmse": "test RMSE of the mean alone",
    "test_r2": "test R², about the test rows' own mean",
}


@dataclass(frozen=True)
class Errors:
    numbers: dict[str, float]  # those of MEASURES
    coverage: dict[float, float]  # the share of the test rows inside the interval of each level, if there are any
    means: dict[tuple[str, str], float]  # of each term, in the training or the test rows
    tested: Tested  # with the "mean", "baseline", any "low" and "high" of the 95% intervals, and any members
    held_out: Mapping[str, float]  # the RMSE of some of those, on training rows that were held out

    def residuals(self, name: str = "mean") -> NDArray[np.float64]:
        return self.tested.y.to_numpy(float) - self.tested.arrays[name]

    def warning(self) -> str:
        return self.tested.baseline_warning(self.residuals() ** 2, self.residuals("baseline") ** 2)

    def rmse(self, name: str = "mean") -> tuple[float, float]:
        """The test RMSE and its standard error.

        A test that has met no rare error or drift is too sure. The training rows may have, so the margin also spans the
        distance to the score that they gave when they were held out.
        """
        squares = np.square(self.residuals(name))
        rmse = math.sqrt(self.tested.mean(squares))
        distance = self.held_out.get(name, rmse) - rmse
        return rmse, math.hypot(self.tested.standard_error(squares) / max(2 * rmse, TINY), distance / 1.5)

    def doubts(self) -> list[str]:
        errors = self.residuals()
        independent = replace(self.tested, rows=replace(self.tested.rows, times=None))
        return doubts_about(
            self.tested.total,
            self.coverage.get(0.95),
            self.tested.mean(errors),
            independent.standard_error(errors),
            self.numbers["test_rmse"],
        )

    def sentence(self, target: object) -> str:
        """The score in words, to follow a subject such as "The model"."""
        return (
            f'predicts "{target}" in the test rows with an RMSE of {self.numbers["test_rmse"]:.4g}, '
            f"where the training mean gives {self.numbers['mean_rmse']:.4g}."
            + (f" Its 95% intervals hold {self.coverage[0.95]:.1%} of them." if self.coverage else "")
        )


@dataclass
class NumberScoring:
    predictor: Predictor
    origin: float  # near enough to the mean that sums about it lose no digits
    extrapolation: Extrapolation
    on_training: bool  # whether the training rows are predicted too
    outputs: int = 4

    def add_training(self, rows: Examples, sums: Counter[Any]) -> None:
        sums[TRAIN, "y"] += (rows.y.to_numpy(float) - self.origin) @ rows.counts
        if self.on_training:
            mean = self.predictor.model.predict(rows.inputs)
            actual = mean.new_tensor(rows.y.to_numpy(float))
            terms = {"errors": (mean - actual).square()} | self.predictor.training_terms(
                rows.inputs, actual, rows.weights
            )
            sums.update({(TRAIN, name): values.cpu().numpy() @ rows.counts for name, values in terms.items()})

    def add_test(self, rows: Examples, sums: Counter[Any]) -> tuple[dict[str, Any], Arrays]:
        with self.extrapolation.counted(self.predictor, rows.X):
            found = self.predictor.predictions(rows.inputs, LEVELS)
            actual = found.mean.new_tensor(rows.y.to_numpy(float))
            terms = self.predictor.test_terms(rows.inputs, actual)
        centred = actual - self.origin
        terms |= {"errors": (found.mean - actual).square(), "y": centred, "squares": centred.square()}
        if found.intervals:
            low, high = found.intervals
            terms |= dict(zip(map(str, LEVELS), (low <= actual) & (actual <= high), strict=True))
        sums.update({(TEST, name): values.cpu().numpy() @ rows.counts for name, values in terms.items()})
        ends = [end[LEVELS.index(0.95)] for end in found.intervals]
        kept = dict(zip(("mean", "low", "high"), (found.mean, *ends), strict=False)) | found.members
        return interval_columns(found.mean, *ends), {name: values.cpu().numpy() for name, values in kept.items()}


def measured(scoring: NumberScoring, split: Split, predictions: LongCsv) -> Errors:
    sums, tested = score_rows(scoring, split, predictions)
    means = {key: float(total / sums[key[0], "rows"]) for key, total in sums.items()}
    shift = means[TRAIN, "y"]
    numbers = {
        "test_rmse": math.sqrt(means[TEST, "errors"]),
        **({"train_rmse": math.sqrt(means[TRAIN, "errors"])} if scoring.on_training else {}),
        "mean_rmse": math.sqrt(max(means[TEST, "squares"] - shift * (2 * means[TEST, "y"] - shift), 0)),
    }
    # About the test rows' own mean, or rows that have drifted from training would flatter any model.
    if (variance := means[TEST, "squares"] - means[TEST, "y"] ** 2) > 1e-12 * means[TEST, "squares"]:
        numbers["test_r2"] = 1 - means[TEST, "errors"] / variance
    tested.arrays["baseline"] = np.full(len(tested.y), scoring.origin + shift)
    coverage = {level: means[TEST, str(level)] for level in LEVELS if (TEST, str(level)) in means}
    return Errors(numbers, coverage, means, tested, scoring.predictor.held_out_rmse())


def doubts_about(rows: int, coverage: float | None, bias: float, bias_error: float, rmse: float) -> list[str]:
    """Warnings, for intervals that fail and for errors that lean one way, by more than chance and enough to matter."""
    doubts = []
    if coverage is not None and coverage < min(LEAST_COVERAGE, 0.95 - CLEAR * math.sqrt(0.95 * 0.05 / rows)):
        doubts.append(f"The 95% intervals hold only {coverage:.0%} of the rows scored. Do not rely on them.")
    if rows >= LEAST_CLEAR and abs(bias) > max(CLEAR * bias_error, LARGE_BIAS * rmse):
        side = "low" if bias > 0 else "high"
        doubts.append(
            f"The predictions have a bias: on the rows scored they are {abs(bias):.3g} too {side} on average."
        )
    return doubts


def scatter_picture(errors: Errors) -> Picture:
    figure, axes = small_panel(3.8)
    actual = errors.tested.y
    mean = errors.tested.arrays["mean"]
    points(axes, mean, actual, color=BLUE, s=8, alpha=0.6)
    axes.axline((mean[0], mean[0]), slope=1, color=GREY, linewidth=1)
    axes.locator_params(nbins=5)
    name_axes(axes, "predicted", actual.name)
    return Picture("fit", "The test rows against their predictions.", figure)


def checks_pictures(errors: Errors) -> list[Picture]:
    actual = host(errors.tested.y)
    mean, low, high = map(errors.tested.arrays.__getitem__, ("mean", "low", "high"))
    inside = (low <= actual) & (actual <= high)
    residuals, left = small_panel(3.8)
    coverage, right = small_panel(3.8)
    drawn = in_sample(
        0, len(actual), len(actual), MOST_POINTS
    )  # of both colours at once, so that their shares are true
    for name, rows, colour in (("inside its 95% interval", inside, BLUE), ("outside", ~inside, ORANGE)):
        points(left, mean[rows & drawn], (actual - mean)[rows & drawn], name, color=colour, s=8)
    left.locator_params(nbins=5)
    name_axes(left, "predicted", "actual less predicted")
    right.plot([0.4, 1], [0.4, 1], color=GREY, linewidth=1, linestyle="--", label="honest")
    lines(right, list(errors.coverage), {"this model": list(errors.coverage.values())}, marker="o")
    name_axes(right, "level of the interval", "share of test rows inside")
    return [
        Picture("residuals", "The test rows' errors.", residuals),
        Picture("coverage", "Whether the intervals hold as many rows as they claim.", coverage),
    ]
