"""How well predictions match held-out rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.boosting import Booster
from torchbayes.data.split import Examples
from torchbayes.naive_bayes import NaiveBayes


def predicted_labels(model: NaiveBayes | Booster, rows: Examples) -> NDArray[Any]:
    labels = model.predict(rows.X)
    return labels.cpu().numpy() if isinstance(labels, Tensor) else labels


def accuracy(model: NaiveBayes | Booster, rows: Examples) -> float:
    return float((predicted_labels(model, rows) == rows.y.to_numpy()).mean())


def rmse(predictions: Tensor, rows: Examples) -> Tensor:
    """(..., n) -> (...)."""
    return (predictions - predictions.new_tensor(rows.y.to_numpy(np.float64))).square().mean(-1).sqrt()
