"""Test losses, of our models and of CatBoost with its defaults: RMSE, or log loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from numpy.typing import NDArray

LEAST_PROBABILITY = 1e-7
DATE_PARTS = ("day_of_year", "day_of_week", "hour")


def rmse(predictions: NDArray[Any], y: "pd.Series[Any]") -> float:
    return float(np.sqrt(np.mean((predictions - y.to_numpy()) ** 2)))


def log_loss(chances: NDArray[Any], classes: Any, y: "pd.Series[Any]") -> float:
    of_truth = (chances * (y.to_numpy()[:, None] == np.asarray(classes))).sum(1)
    return float(-np.log(of_truth.clip(LEAST_PROBABILITY)).mean())


def our_loss(model: Any, X: pd.DataFrame, y: "pd.Series[Any]", of_classes: bool) -> float:
    if of_classes:
        return log_loss(model.predict_proba(X).cpu().numpy(), model.classes.tolist(), y)
    return rmse(model.predict(X).cpu().numpy(), y)


def coverage(model: Any, X: pd.DataFrame, y: "pd.Series[Any]") -> float:
    return float(y.between(*(end.cpu().numpy() for end in model.interval(X))).mean())


class CatBoost:
    """It gets each date as its parts, free `text` as text, and no subject."""

    def __init__(self, X: pd.DataFrame, y: "pd.Series[Any]", of_classes: bool, text: tuple[str, ...] = ()) -> None:
        X, self.of_classes = self.prepared(X), of_classes
        categories = [name for name in X.select_dtypes(exclude="number") if name not in text]
        kind = CatBoostClassifier if of_classes else CatBoostRegressor
        self.model = kind(cat_features=categories, text_features=list(text), verbose=False, allow_writing_files=False)
        self.model.fit(X, y)

    @staticmethod
    def prepared(X: pd.DataFrame) -> pd.DataFrame:
        if "date" in X:
            X = X.assign(**{part: getattr(X.date.dt, part) for part in DATE_PARTS}, date=X.date.astype("int64"))
        X = X.drop(columns="subject", errors="ignore")
        return X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), "missing"))

    def output(self, prepared: pd.DataFrame) -> NDArray[Any]:
        return self.model.predict_proba(prepared) if self.of_classes else self.model.predict(prepared)

    def loss(self, X: pd.DataFrame, y: "pd.Series[Any]") -> float:
        output = self.output(self.prepared(X))
        return log_loss(output, self.model.classes_, y) if self.of_classes else rmse(output, y)


def spread_of(ratios: Sequence[float]) -> str:
    """What stands beside a mean ratio of losses, which one or two tables can make."""
    return f"median {np.median(ratios):.3f}; lower on {sum(ratio < 1 for ratio in ratios)}; at worst {max(ratios):.3f}"
