"""How a classifier did on the test rows: the part of the report that `classify` and `boost` share."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.boosting import Booster
from torchbayes.core.levels import ordered
from torchbayes.data.split import TRAIN, Examples, Split
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.problems.scoring import label_columns, prediction_table, steps
from torchbayes.problems.workspace import Workspace
from torchbayes.report.plots.canvas import GREY, name_axes, panels
from torchbayes.report.plots.charts import confusion_matrix, lines
from torchbayes.report.result import Grid, Picture, Result
from torchbayes.report.tables import LongCsv

MOST_DRAWN, MOST_LISTED = 15, 100
CALIBRATION_BINS = 10
# One row that the model holds impossible would make the log loss infinite.
LEAST_PROBABILITY = 1e-15


@dataclass
class _Tally:
    """Sums over rows, which add up over chunks and ranks."""

    trained: Counter[Any] = field(default_factory=Counter)  # rows of each label
    answers: Counter[Any] = field(default_factory=Counter)  # test rows of each (label, position of the class guessed)
    sums: Counter[str] = field(default_factory=Counter)


def _tally(model: NaiveBayes | Booster, split: Split, predictions: LongCsv) -> _Tally:
    known, own = pd.Index(model.classes.tolist()), _Tally()
    runs = ((part, rows.take(run)) for part, rows in split.parts("Testing") for run in steps(len(rows), len(known)))
    for part, rows in runs:
        chances, truth = model.predict_proba(rows.X).cpu().numpy(), known.get_indexer(pd.Index(rows.y))
        guess = chances.argmax(1)
        if part == TRAIN:
            own.trained.update(rows.y.value_counts().to_dict())
            own.sums["right in training"] += int((truth == guess).sum())
            continue
        own.answers.update(rows.y.groupby([rows.y.to_numpy(), guess], sort=False).size().to_dict())
        of_truth = np.where(truth < 0, 0, chances[np.arange(len(truth)), truth])
        own.sums.update({"log loss": -np.log(of_truth.clip(LEAST_PROBABILITY)).sum(), "claimed": chances.max(1).sum()})
        predictions.add(prediction_table(rows, label_columns(known.tolist(), chances)))
    total = _Tally()
    for each in split.ranks.gather(own):
        for name, counter in vars(total).items():
            counter.update(getattr(each, name))
    return total


def assessed(title: str, model: NaiveBayes | Booster, split: Split, workspace: Workspace) -> Result:
    predictions, known, tested = workspace.long_csv(), model.classes.tolist(), split.counts.test
    tally = _tally(model, split, predictions)
    actual, guesses = zip(*tally.answers, strict=True)
    classes = pd.Index([*known, *ordered(set(actual) - set(known))])
    confusion = np.zeros((len(classes), len(classes)), int)
    confusion[classes.get_indexer(pd.Index(actual)), guesses] = list(tally.answers.values())
    shares = np.array([tally.trained[label] for label in classes]) / split.counts.train
    by_class = {
        label: {"rows": int(rows), "precision": hits / said if said else None, "recall": hits / rows if rows else None}
        for label, hits, said, rows in zip(
            classes, confusion.diagonal(), confusion.sum(0), confusion.sum(1), strict=True
        )
    }
    numbers = {
        "test_accuracy": confusion.trace() / tested,
        "train_accuracy": tally.sums["right in training"] / split.counts.train,
        "majority_accuracy": confusion[shares.argmax()].sum() / tested,
        "test_log_loss": tally.sums["log loss"] / tested,
    }
    baseline_loss = -np.log(shares.clip(LEAST_PROBABILITY)) @ confusion.sum(1) / tested
    calibration = _calibration(model, split.test)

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
        f'The model gets "{split.train.y.name}" right in '
        f"{numbers['test_accuracy']:.1%} of the test rows; always answering "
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
            f"On average the model claims {tally.sums['claimed'] / tested:.1%} for its predictions.",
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
        [*split.notes],
        {"predictions.csv": predictions.collect()},
        model=model,
    )


def _calibration(model: NaiveBayes | Booster, test: Examples) -> dict[str, list[float]]:
    """In groups of equally many rows, from the least sure to the surest."""
    chances = model.predict_proba(test.X).cpu().numpy()
    claimed, right = chances.max(1), pd.Index(model.classes.tolist()).get_indexer(pd.Index(test.y)) == chances.argmax(1)
    groups = np.array_split(claimed.argsort(kind="stable"), min(CALIBRATION_BINS, len(claimed) // 10 + 1))
    return {"claimed": [claimed[rows].mean() for rows in groups], "right": [right[rows].mean() for rows in groups]}
