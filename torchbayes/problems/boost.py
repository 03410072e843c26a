"""problem=boost: boosting on a user's table."""

from collections.abc import Callable

from torchbayes.boosting import Booster
from torchbayes.data.source import DataSource, Split
from torchbayes.plots.canvas import name_axes, panels
from torchbayes.plots.charts import lines
from torchbayes.plots.fits import decision_boundary
from torchbayes.problems.assessment import assessed
from torchbayes.problems.encoding import usable
from torchbayes.problems.scoring import staged_errors
from torchbayes.report.result import Picture, Result


def run(data: DataSource, model: Callable[..., Booster]) -> Result:
    split = usable(data, data.examples(stratify=True))
    booster = model().fit(split.train.X, split.train.y)
    result = assessed(f"Boosting on {data.file.name}", booster, split)
    errors, picture = learning_curves(booster, split)
    result.numbers |= errors | {
        "rounds": len(booster.alphas),
        "stop_reason": booster.stop_reason,
        "alphas": booster.alphas,
    }
    result.body.append(picture)
    return result


def learning_curves(booster: Booster, split: Split) -> tuple[dict[str, list[float]], Picture]:
    """Errors by round and their picture, with the decision boundary beside it if there are two inputs."""
    train, test = (staged_errors(booster, rows).tolist() for rows in (split.train, split.test))
    names = split.train.X.columns
    figure, grid = panels(2 if len(names) == 2 else 1, height=3.8)
    lines(grid[0], range(1, len(train) + 1), {"training": train, "test": test}, marker="o" * (len(train) < 20))
    name_axes(grid[0], "round", "share of rows wrong")
    caption = "Training and test error by round."
    if len(names) == 2:
        decision_boundary(grid[1], booster, split.train.X, split.train.y)
        name_axes(grid[1], names[0], names[1])
        caption += " Beside them, the last decision boundary over the training rows."
    return {"train_error_by_round": train, "test_error_by_round": test}, Picture("errors", caption, figure)
