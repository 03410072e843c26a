"""How well predictions match held-out rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.boosting import Booster
from torchbayes.data.source import Examples
from torchbayes.naive_bayes import NaiveBayes


def predicted_labels(model: NaiveBayes | Booster, rows: Examples) -> NDArray[Any]:
    labels = model.predict(rows.X)
    return labels.cpu().numpy() if isinstance(labels, Tensor) else labels


def accuracy(model: NaiveBayes | Booster, rows: Examples) -> float:
    return float((predicted_labels(model, rows) == rows.y.to_numpy()).mean())


def rmse(predictions: Tensor, rows: Examples) -> Tensor:
    """(..., n) -> (...)."""
    return (predictions - predictions.new_tensor(rows.y.to_numpy(np.float64))).square().mean(-1).sqrt()


def prediction_table(rows: Examples, columns: dict[str, Any]) -> pd.DataFrame:
    """Each row's place in the file and its true value, then these columns."""
    values = {name: v.cpu().numpy() if isinstance(v, Tensor) else v for name, v in columns.items()}
    return pd.DataFrame({str(rows.y.index.name): rows.y.index, "actual": rows.y.to_numpy(), **values})
