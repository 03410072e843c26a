"""A classifier's assessment in words, tables and figures."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from torchbayes.problems.tables.assessment import Assessment
from torchbayes.problems.tables.decision import RARE
from torchbayes.problems.tables.predictors import MODEL
from torchbayes.report.plots.canvas import GREY, PALETTE, name_axes, plain, small_panel
from torchbayes.report.plots.charts import confusion_matrix, lines
from torchbayes.report.result import Grid, Item, Picture, Result

MOST_LISTED, MOST_DRAWN, LEAST_DRAWN_ROWS = 100, 15, 5


def classified(result: Result, found: Assessment, target: object) -> None:
    numbers = found.numbers
    loss = (
        f"The test log loss is {numbers['test_log_loss']:.3g}, against {numbers['baseline_log_loss']:.3g} for the "
        f"classes' shares alone. On average the model claims {found.tested.arrays[MODEL].max(1).mean():.1%} for its "
        "likeliest class."
    )
    result.answer = headline(found, target)
    result.body += [loss, *for_acting(found), *mistakes(found)]


def headline(found: Assessment, target: object) -> str:
    numbers = found.numbers
    positive = found.decision.positive
    warning = found.warning()
    own = numbers["by_class"][positive]
    if 1 - found.shares.max() < RARE and own["rows"] and numbers["lift"]:
        top = next(row for row in numbers["lift"] if row["top"] == 0.1)
        share = own["rows"] / sum(each["rows"] for each in numbers["by_class"].values())
        answers = f'The model never answers that "{target}" is "{positive}"; problem.threshold makes it.'
        if own["precision"] is not None:
            answers = (
                f'The model finds {per_cent(own["recall"])} of the test rows in which "{target}" is "{positive}", and '
                f"is right {per_cent(own['precision'])} of the times that it says so."
            )
        return (
            f"{warning}{answers} Such rows are {per_cent(share)} of all, and "
            f"{per_cent(top['precision'])} of the tenth that it ranks highest."
        )
    if numbers["test_accuracy"] <= numbers["majority_accuracy"] and found.decision.threshold is None:
        warning = (
            warning or "Warning: the model's answers are no better than the baseline, though its probabilities are. "
        )
    return (
        f'{warning}The model gets "{target}" right in {numbers["test_accuracy"]:.1%} of the test rows; always '
        f"answering the commonest class gets {numbers['majority_accuracy']:.1%}."
    )


def per_cent(share: float | None) -> str:
    """With a decimal where a whole number would say "none" or "all" falsely, or say too little."""
    if share is None:
        return ""
    if 0.995 <= share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{share:.0%}" if share >= 0.0995 else f"{round(100 * share, 3):.2g}%"


def for_acting(found: Assessment) -> list[Item]:
    """What each threshold gives, what the highest rows hold, and whether the probabilities come true."""
    numbers, positive = found.numbers, found.decision.positive
    area = numbers["auc_by_class"][positive]
    if area is None:
        return [_calibration_picture(numbers["calibration_by_class"])]
    rows = numbers["by_threshold"]
    figure, axes = small_panel()
    named = {"found (recall)": "recall", "right when flagged (precision)": "precision"}
    curves = {name: np.array([row[key] for row in rows], float) for name, key in named.items()}
    lines(axes, [row["threshold"] for row in rows], curves, marker="o")
    axes.set(ylim=(0, 1.03))
    name_axes(axes, f'threshold for "{positive}"')
    _in_per_cent(axes)
    return [
        f'Given one row that is "{positive}" and one that is not, the model picks the right one {per_cent(area)} of '
        f"the time (AUC {area:.3f}), and a coin 50%.",
        Picture("thresholds", "A lower threshold finds more, with more false alarms.", figure),
        _calibration_picture(numbers["calibration_by_class"]),
        Grid(
            f'Flagging a row as "{positive}" from each probability. problem.threshold=0.2 sets and saves one.',
            ["threshold", "rows flagged", "precision", "recall"],
            [[per_cent(value) for value in row.values()] for row in rows],
        ),
        Grid(
            f'The test rows ranked likeliest to be "{positive}"',
            ["top", "share that is", "share of all found", "lift"],
            [
                [*(per_cent(row[key]) for key in ("top", "precision", "recall")), f"{row['lift']:.1f}x"]
                for row in numbers["lift"]
            ],
        ),
    ]


def mistakes(found: Assessment) -> list[Item]:
    drawn = np.sort(np.argsort(-found.confusion.sum(axis=1).to_numpy(), kind="stable")[:MOST_DRAWN])
    confusion = found.confusion.iloc[drawn, drawn]
    by_class = found.numbers["by_class"]
    figure, axes = small_panel(3.2 if len(confusion) < 5 else 4.2)
    confusion_matrix(axes, confusion.to_numpy(), confusion.index.tolist())
    some = f" for the {MOST_DRAWN} commonest classes" if len(by_class) > MOST_DRAWN else ""
    rows = [[str(label), *row.values(), found.numbers["auc_by_class"].get(label)] for label, row in by_class.items()]
    return [
        Picture("assessment", f"The test rows' confusion matrix{some}.", figure),
        Grid("By class", ["class", "test rows", "precision", "recall", "AUC"], rows[:MOST_LISTED]),
    ]


def _calibration_picture(by_class: dict[Any, dict[str, list[float]]]) -> Picture:
    figure, axes = small_panel()
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle="--", label="honest")
    for label, own in list(by_class.items())[: 1 if len(by_class) == 2 else len(PALETTE)]:
        claimed, observed, rows = (np.array(values) for values in own.values())
        shown = rows >= min(LEAST_DRAWN_ROWS, rows.max())
        errors = 2 * np.sqrt(claimed * (1 - claimed) / rows)
        axes.errorbar(
            claimed[shown],
            observed[shown],
            errors[shown],
            marker="o",
            markersize=4,
            elinewidth=0.6,
            label=plain(label, 20),
        )
    axes.set(ylim=(-0.03, 1.03))
    name_axes(axes, "probability given", "share that came true")
    _in_per_cent(axes)
    return Picture("calibration", "Whether the probabilities come true. The bars show what chance allows.", figure)


def _in_per_cent(axes: Any) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.linspace(0, 1, 6))
        axis.set_major_formatter(PercentFormatter(1))
