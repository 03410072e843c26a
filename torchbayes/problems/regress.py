"""problem=regress: basis regression on a user's table."""

from torchbayes.data.source import DataSource, Split
from torchbayes.plots.canvas import BLUE, GREY, name_axes, panels
from torchbayes.plots.fits import points, regression_fit
from torchbayes.problems.builder import Builder
from torchbayes.problems.encoding import as_numeric
from torchbayes.problems.scoring import prediction_table, rmse
from torchbayes.regression import BasisRegression, LinearBasis, RBFBasis
from torchbayes.report.result import Grid, Picture, Result

RBF_SIZES = (10, 20, 40, 80)


def run(data: DataSource, model: Builder[BasisRegression]) -> Result:
    split = numeric_split(data)
    train, test = split.train, split.test
    basis = model.settings.get("basis")
    curved = [RBFBasis(size) for size in RBF_SIZES if train.X.shape[1] == 1]
    fits = [
        model(basis=each).fit(train.X, train.y) for each in ([LinearBasis(), *curved] if basis is None else [basis])
    ]
    fitted = max(fits, key=lambda fit: float(fit.log_evidence()))
    predictive = fitted.predictive(test.X)
    mean, half = predictive.mean, 1.96 * predictive.stddev
    numbers = {
        "test_rmse": float(rmse(mean, test)),
        "train_rmse": float(rmse(fitted(train.X), train)),
        "loo_rmse": float(fitted.loo_rmse(train.X, train.y)),
        "mean_rmse": float(rmse(mean.new_tensor(train.y.mean()), test)),
        "alpha": float(fitted.alpha),
        "noise_variance": float(fitted.noise_variance),
        "log_evidence": float(fitted.log_evidence()),
    }
    labels = [
        "test RMSE",
        "training RMSE",
        "leave-one-out RMSE",
        "test RMSE of the mean alone",
        "alpha",
        "noise variance",
        "log evidence",
    ]
    figure, (axes,) = panels(height=4.2)
    if train.X.shape[1] == 1:
        regression_fit(axes, fitted, {"training": (train.X, train.y), "test": (test.X, test.y)}, band=True)
        name_axes(axes, train.X.columns[0], train.y.name)
        caption = "The fitted curve, and the band in which 95% of new values should fall."
    else:
        points(axes, mean, test.y, color=BLUE)
        axes.axline((float(mean[0]), float(mean[0])), slope=1, color=GREY, linewidth=1)
        name_axes(axes, "predicted", train.y.name)
        caption = "The test rows against their predictions."
    return Result(
        f"Regression on {data.file.name}",
        f'With {fitted.basis}, the model predicts "{train.y.name}" in the test rows with an RMSE of '
        f"{numbers['test_rmse']:.4g}; the training mean alone gives {numbers['mean_rmse']:.4g}.",
        split.numbers() | numbers | {"basis": str(fitted.basis), "weights": fitted.weights},
        [
            Picture("fit", caption, figure),
            Grid("The fit in numbers", ["", "value"], list(zip(labels, numbers.values(), strict=True))),
        ],
        [split.account],
        {
            "predictions.csv": prediction_table(
                test, {"predicted": mean, "lower_95": mean - half, "upper_95": mean + half}
            )
        },
    )


def numeric_split(data: DataSource) -> Split:
    split = as_numeric(data, data.examples())
    for rows in (split.train, split.test):
        data.require_numbers(rows.y.to_frame())
    return split
