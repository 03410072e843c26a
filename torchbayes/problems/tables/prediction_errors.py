"""How far a model's numbers are from the targets: the part of the report that `fit`, `regress` and `boost` share."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchbayes.core.sampling import in_sample
from torchbayes.data.split import TEST, TRAIN, Examples, Split
from torchbayes.problems.tables.extrapolation import Extrapolation
from torchbayes.problems.tables.prediction_columns import interval_columns
from torchbayes.problems.tables.predictors import Predictor
from torchbayes.problems.tables.tested import Arrays, Tested, baseline_warning, score_rows
from torchbayes.report.plots.canvas import BLUE, GREY, ORANGE, host, name_axes, small_panel
from torchbayes.report.plots.charts import lines
from torchbayes.report.plots.fits import MOST_POINTS, points
from torchbayes.report.result import Picture
from torchbayes.report.tables import LongCsv

LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
MEASURES = {"test_rmse": "test RMSE", "train_rmse": "training RMSE", "mean_rmse": "test RMSE of the mean alone"}


@dataclass(frozen=True)
class Errors:
    numbers: dict[str, float]  # those of MEASURES
    coverage: dict[float, float]  # the share of the test rows inside the interval of each level, if there are any
    means: dict[tuple[str, str], float]  # of each term, in the training or the test rows
    tested: Tested  # with the "mean", any "low" and "high" of the 95% intervals, and the members' predictions
    baseline: float  # the training rows' mean

    def residuals(self, name: str = "mean") -> NDArray[np.float64]:
        return self.tested.y.to_numpy(float) - self.tested.arrays[name]

    def warning(self, rows: int) -> str:
        return baseline_warning(self.residuals() ** 2, (self.tested.y.to_numpy(float) - self.baseline) ** 2, rows)

    def sentence(self, target: object) -> str:
        """It lacks its subject."""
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
        sums[TRAIN, "y"] += (rows.y - self.origin).sum()
        if self.on_training:
            mean = self.predictor.model.predict(rows.X)
            actual = mean.new_tensor(rows.y.to_numpy(float))
            terms = {"errors": (mean - actual).square()} | self.predictor.training_terms(rows.X, actual)
            sums.update({(TRAIN, name): float(values.sum()) for name, values in terms.items()})

    def add_test(self, rows: Examples, sums: Counter[Any]) -> tuple[dict[str, Any], Arrays]:
        with self.extrapolation.counted(self.predictor.model, rows.X):
            found = self.predictor.predictions(rows.X, LEVELS)
            actual = found.mean.new_tensor(rows.y.to_numpy(float))
            terms = self.predictor.test_terms(rows.X, actual)
        centred = actual - self.origin
        terms |= {"errors": (found.mean - actual).square(), "y": centred, "squares": centred.square()}
        if found.intervals:
            low, high = found.intervals
            terms |= dict(zip(map(str, LEVELS), (low <= actual) & (actual <= high), strict=True))
        sums.update({(TEST, name): float(values.sum()) for name, values in terms.items()})
        ends = [end[LEVELS.index(0.95)] for end in found.intervals]
        kept = dict(zip(("mean", "low", "high"), (found.mean, *ends), strict=False)) | found.members
        return interval_columns(found.mean, *ends), {name: values.cpu().numpy() for name, values in kept.items()}


def measured(scoring: NumberScoring, split: Split, predictions: LongCsv) -> Errors:
    sums, tested = score_rows(scoring, split, predictions)
    counts = {TRAIN: split.counts.train, TEST: split.counts.test}
    means = {key: total / counts[key[0]] for key, total in sums.items()}
    shift = means[TRAIN, "y"]
    numbers = {
        "test_rmse": math.sqrt(means[TEST, "errors"]),
        **({"train_rmse": math.sqrt(means[TRAIN, "errors"])} if scoring.on_training else {}),
        "mean_rmse": math.sqrt(max(means[TEST, "squares"] - shift * (2 * means[TEST, "y"] - shift), 0)),
    }
    coverage = {level: means[TEST, str(level)] for level in LEVELS if (TEST, str(level)) in means}
    return Errors(numbers, coverage, means, tested, scoring.origin + shift)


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
