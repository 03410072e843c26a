"""How a classifier did on the test rows: the part of the report that `classify` and `boost` share."""

import numpy as np
import pandas as pd

from torchbayes.boosting import Booster
from torchbayes.data.source import Split
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.plots.canvas import GREY, name_axes, panels
from torchbayes.plots.charts import confusion_matrix, lines
from torchbayes.problems.scoring import accuracy, predicted_labels, prediction_table
from torchbayes.report.result import Grid, Picture, Result

MOST_DRAWN, MOST_LISTED = 15, 100
CALIBRATION_BINS = 10
# One row that the model holds impossible would make the log loss infinite.
LEAST_PROBABILITY = 1e-15


def assessed(title: str, model: NaiveBayes | Booster, split: Split) -> Result:
    train, test = split.train, split.test
    known, chances = model.classes.tolist(), model.predict_proba(test.X).cpu().numpy()
    predicted, actual = predicted_labels(model, test), test.y.to_numpy()
    classes = pd.Index(known).append(pd.Index(test.y[~test.y.isin(known)].unique()))
    truth, guess = classes.get_indexer(actual), classes.get_indexer(predicted)
    confusion = np.bincount(truth * len(classes) + guess, minlength=len(classes) ** 2).reshape(len(classes), -1)
    of_truth = np.where(truth < len(known), chances[np.arange(len(truth)), truth.clip(max=len(known) - 1)], 0)
    by_class = {
        label: {"rows": int(rows), "precision": hits / said if said else None, "recall": hits / rows if rows else None}
        for label, hits, said, rows in zip(
            classes, confusion.diagonal(), confusion.sum(0), confusion.sum(1), strict=True
        )
    }
    numbers = {
        "test_accuracy": (truth == guess).mean(),
        "train_accuracy": accuracy(model, train),
        "majority_accuracy": (test.y == train.y.mode()[0]).mean(),
        "test_log_loss": -np.log(of_truth.clip(LEAST_PROBABILITY)).mean(),
    }
    baseline_loss = -np.log(test.y.map(train.y.value_counts(normalize=True)).fillna(LEAST_PROBABILITY)).mean()
    calibration = _calibration(chances.max(1), truth == guess)

    figure, (left, right) = panels(2, height=4.0)
    drawn = np.sort(np.argsort(-confusion.sum(1), kind="stable")[:MOST_DRAWN])
    confusion_matrix(left, confusion[np.ix_(drawn, drawn)], classes[drawn].tolist())
    right.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle="--", label="honest")
    lines(right, calibration["claimed"], {"this model": calibration["right"]}, marker="o")
    right.set_xticks(np.linspace(0, 1, 6))
    name_axes(right, "probability claimed for the prediction", "share that was right")
    some = f" for the {MOST_DRAWN} commonest classes" if len(classes) > MOST_DRAWN else ""
    return Result(
        title,
        f'The model gets "{train.y.name}" right in {numbers["test_accuracy"]:.1%} of the test rows; always answering '
        f"the commonest class gets {numbers['majority_accuracy']:.1%}.",
        split.numbers()
        | numbers
        | {
            "classes": classes.tolist(),
            "confusion_matrix": confusion,
            "by_class": by_class,
            "calibration": calibration,
        },
        [
            f"The test log loss is {numbers['test_log_loss']:.3g}, against "
            f"{baseline_loss:.3g} for the classes' shares alone. "
            f"On average the model claims {chances.max(1).mean():.1%} for its predictions.",
            Picture(
                "assessment",
                f"The test rows' confusion matrix{some}, and the calibration of the probabilities.",
                figure,
            ),
            Grid(
                "By class",
                ["class", "test rows", "precision", "recall"],
                [[str(label), *row.values()] for label, row in by_class.items()][:MOST_LISTED],
            ),
        ],
        [split.account],
        {
            "predictions.csv": prediction_table(
                test,
                {"predicted": predicted}
                | {f"P({label})": chance for label, chance in zip(known, chances.T, strict=True)},
            )
        },
        model=model,
    )


def _calibration(claimed: np.ndarray, right: np.ndarray) -> dict[str, list[float]]:
    """In groups of equally many rows, from the least sure to the surest."""
    groups = np.array_split(claimed.argsort(kind="stable"), min(CALIBRATION_BINS, len(claimed) // 10 + 1))
    return {"claimed": [claimed[rows].mean() for rows in groups], "right": [right[rows].mean() for rows in groups]}
