"""problem=classify: naive Bayes on a user's table."""

from collections.abc import Callable

from torchbayes.data.source import DataSource
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.plots.canvas import name_axes, panels
from torchbayes.plots.charts import bars
from torchbayes.problems.scoring import accuracy, class_predictions, majority_accuracy
from torchbayes.report.result import Grid, Picture, Result

MOST_SHOWN = 25


def run(data: DataSource, model: Callable[..., NaiveBayes], select_features: bool) -> Result:
    split = data.examples(stratify=True)
    fitted = model().fit(split.train.X, split.train.y)
    if select_features:
        fitted.select_features()
    factors = dict(zip(split.train.X.columns, fitted.log_bayes_factors().tolist(), strict=True))
    kinds = dict(zip(factors, fitted.kinds, strict=True))
    right, baseline = accuracy(fitted, split.test), majority_accuracy(split.train, split.test)
    strongest = sorted(factors, key=lambda name: -factors[name])[:MOST_SHOWN]
    figure, (axes,) = panels(height=1.2 + 0.24 * len(strongest))
    bars(axes, strongest, [factors[name] for name in strongest], "{:,.1f}")
    name_axes(axes, "log Bayes factor")
    return Result(
        f"Naive Bayes on {data.file.name}",
        f'The model gets "{split.train.y.name}" right in {right:.1%} of the test rows; always answering the '
        f"commonest class gets {baseline:.1%}.",
        split.numbers()
        | {
            "test_accuracy": right,
            "train_accuracy": accuracy(fitted, split.train),
            "majority_accuracy": baseline,
            "classes": fitted.classes,
            "log_evidence": fitted.log_evidence(),
            "bic": fitted.bic(),
            "likelihoods": kinds,
            "log_bayes_factors": factors,
        },
        [
            Picture("bayes_factors", "Above 0, the data favours that the column depends on the class.", figure),
            Grid(
                "The strongest columns",
                ["column", "likelihood", "log Bayes factor"],
                [[n, kinds[n], factors[n]] for n in strongest],
            ),
        ],
        [split.account],
        {"predictions.csv": class_predictions(fitted, split.test)},
    )
