"""How well predictions match held-out rows."""

import numpy as np
from torch import Tensor

from torchbayes.boosting import Booster
from torchbayes.data.split import Examples
from torchbayes.naive_bayes import NaiveBayes


def accuracy(model: NaiveBayes | Booster, rows: Examples) -> float:
    return float((rows.y == model.predict(rows.X).tolist()).mean())


def rmse(predictions: Tensor, rows: Examples) -> Tensor:
    """(..., n) -> (...)."""
    return (predictions - predictions.new_tensor(rows.y.to_numpy(np.float64))).square().mean(-1).sqrt()
