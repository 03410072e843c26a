"""The columns of predictions.csv, and how many rows of them are made at once."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.data.split import Examples

MOST_CELLS = 1_000_000  # of the output, in memory at once
MOST_SPELLED_OUT = 1_000  # classes that each get a column of predictions.csv, and a row of the confusion matrix


def steps(rows: int, outputs: int) -> list[slice]:
    """Runs of rows that are few enough to have so many outputs each."""
    step = max(MOST_CELLS // outputs, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def label_columns(classes: "pd.Index[Any]", chances: NDArray[np.float64], answers: NDArray[np.intp]) -> dict[str, Any]:
    """The label of each answer (n,), and each class's probability (n, classes); of very many, only the answer's."""
    predicted = {"predicted": classes.array.take(answers)}
    if len(classes) > MOST_SPELLED_OUT:
        return predicted | {"probability": chances[np.arange(len(answers)), answers]}
    return predicted | {f"P({label})": chance for label, chance in zip(classes, chances.T, strict=True)}


def interval_columns(mean: Tensor, *ends: Tensor) -> dict[str, Any]:
    """The mean and any ends of its 95% interval, (n,) or (n, T) each; with several targets, columns for each."""
    named = zip(("predicted", "lower_95", "upper_95"), (mean, *ends), strict=False)
    parts = {name: values.cpu().numpy() for name, values in named}
    if mean.ndim == 1:
        return parts
    return {f"{name}_{index}": values[:, index] for index in range(mean.shape[1]) for name, values in parts.items()}


def prediction_table(rows: Examples, columns: dict[str, Any]) -> pd.DataFrame:
    """Each row's place in the file and its true value, then these columns."""
    values = {name: v.cpu().numpy() if isinstance(v, Tensor) else v for name, v in columns.items()}
    return rows.y.index.to_frame(index=False).assign(actual=rows.y.array).join(pd.DataFrame(values))
