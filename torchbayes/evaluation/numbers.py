"""How far a model's numbers are from the targets."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbayes.core.bounds import TINY
from torchbayes.core.notes import tell
from torchbayes.data.split import Examples
from torchbayes.evaluation.predictors import MODEL, TablePredictor
from torchbayes.evaluation.scoring import BASELINE, LEAST_CLEAR, Arrays, Scored, Verdict

LEVELS = (0.95, 0.5, 0.8, 0.9, 0.99)  # the first is that of predictions.csv
ENDS = ("lower_95", "upper_95")  # their outputs are (n, levels)
DENSITY = "log_density"
CLEAR = 3.0  # standard errors
LEAST_COVERAGE, LARGE_BIAS = 0.9, 0.25  # the second as a share of the RMSE


class RegressionTask:
    width = 4 + 2 * len(LEVELS)

    def __init__(self, predictor: TablePredictor) -> None:
        self.predictor = predictor

    def outputs(self, X: Any, y: "pd.Series[Any]") -> Arrays:
        if y.empty:
            return {MODEL: np.empty(0)}
        outputs, is_scored = self.predictor.outputs(X), y.notna().any()
        ends = self.predictor.intervals(X, LEVELS if is_scored else LEVELS[:1], outputs[MODEL])
        outputs |= {name: end.transpose(0, 1) for name, end in zip(ENDS, ends, strict=False)}
        targets = torch.tensor(y.fillna(0).to_numpy(float), device="cpu")
        if is_scored and (densities := self.predictor.log_densities(X, targets)) is not None:
            outputs[DENSITY] = densities
        return {name: values.cpu().numpy() for name, values in outputs.items()}

    def columns(self, outputs: Arrays, *, in_full: bool = True) -> dict[str, Any]:
        """With several targets, there are columns for each."""
        columns = {"predicted": outputs[MODEL]} | {name: outputs[name][:, 0] for name in ENDS if name in outputs}
        if outputs[MODEL].ndim == 1:
            return columns
        targets = range(outputs[MODEL].shape[1])
        return {f"{name}_{target}": values[:, target] for target in targets for name, values in columns.items()}

    def sums(self, rows: Examples, outputs: Arrays) -> pd.DataFrame:
        """One row, of means. The variance is about the chunk's own mean, which loses no digits."""
        y, counts = rows.y.to_numpy(float), rows.counts
        errors = y - outputs[MODEL]
        terms = {"y": y, "variance": (y - np.average(y, weights=counts)) ** 2, "bias": errors}
        terms |= {"squares": errors**2, "mean_absolute_error": np.abs(errors)}
        terms |= {DENSITY: outputs[DENSITY]} if DENSITY in outputs else {}
        if ENDS[0] in outputs:
            inside = (y >= outputs[ENDS[0]].T) & (y <= outputs[ENDS[1]].T)
            terms |= dict(zip(map(str, LEVELS), inside, strict=True))
        return pd.DataFrame(
            {name: np.average(values, weights=counts) for name, values in terms.items()}, [counts.sum()]
        )

    def verdict(self, sums: pd.DataFrame, scored: Scored, memory: Mapping[str, Any]) -> Verdict:
        means = dict(zip(sums.columns, np.average(sums, 0, sums.index).tolist(), strict=True))
        variance = means["variance"] + float(np.average((sums.y - means["y"]) ** 2, weights=sums.index))
        total, weight = memory.get("target_sums", (means["y"], 1))
        y, outputs = scored.rows.y.to_numpy(float), scored.outputs | {BASELINE: np.array(total / weight)}
        errors = {name: y - output for name, output in outputs.items() if name not in (*ENDS, DENSITY)}
        losses = {name: self._loss(name, values, scored) for name, values in errors.items()}
        scores: dict[str, Any] = {
            "rmse": math.sqrt(means["squares"]),
            "mean_rmse": math.sqrt(variance + (means["y"] - total / weight) ** 2),
            # About these rows' own mean, or rows that have drifted from training would flatter any model.
            **({"r2": 1 - means["squares"] / variance} if variance > 1e-24 * means["y"] ** 2 else {}),
            **{name: means[name] for name in ("mean_absolute_error", "bias", DENSITY) if name in means},
            "coverage": {level: means[str(level)] for level in sorted(LEVELS) if str(level) in means},
            "standard_errors": {"rmse": losses[MODEL][1]},
        }
        coverage, bias = means.get("0.95", 1), means["bias"]
        if coverage < min(LEAST_COVERAGE, 0.95 - CLEAR * math.sqrt(0.95 * 0.05 / scored.total)):
            tell(f"The 95% intervals hold only {coverage:.0%} of the rows scored. Do not rely on them.")
        least_bias = max(CLEAR * scored.error_here(errors[MODEL]), LARGE_BIAS * scores["rmse"])
        if scored.total >= LEAST_CLEAR and abs(bias) > least_bias:
            side = "low" if bias > 0 else "high"
            tell(f"The predictions have a bias: on the rows scored they are {abs(bias):.3g} too {side} on average.")
        caution = scored.caution(errors[MODEL] ** 2, errors[BASELINE] ** 2)
        return Verdict(scores, losses, caution, np.abs(errors[MODEL]), np.abs(errors[MODEL]))

    def _loss(self, name: str, errors: Any, scored: Scored) -> tuple[float, float, float]:
        """The RMSE, its standard error, and the mean absolute error.

        A test that has met no rare error or drift is too sure. The training rows may have, so the margin also spans the
        distance to the score that they gave when they were held out.
        """
        rmse = math.sqrt(scored.mean(errors**2))
        distance = self.predictor.held_out_losses().get(name, rmse) - rmse
        error = math.hypot(scored.standard_error(errors**2) / max(2 * rmse, TINY), distance / 1.5)
        return rmse, error, scored.mean(np.abs(errors))
