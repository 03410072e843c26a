"""The scores of a saved model on a new file that has the target."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.data.cells import Cells
from torchbayes.data.guesses import CLASSES, MEASUREMENT, as_labels_among
from torchbayes.data.options import folded
from torchbayes.data.survey import Survey
from torchbayes.problems.tables.assessment import LEAST_PROBABILITY
from torchbayes.problems.tables.prediction_errors import doubts_about
from torchbayes.report.result import counted


class NewScores:
    """Rows whose target is missing, or is no number where one is wanted, are not scored."""

    def __init__(self, survey: Survey, memory: Mapping[str, Any], classes: list[Any] | None) -> None:
        self.target, self.classes = memory.get("target", ""), classes
        source = next((name for name in survey.names if self.target and folded(name) == folded(self.target)), None)
        are_labels = classes and all(isinstance(label, str) for label in classes)
        guesses = [as_labels_among(set(classes or ()))] if are_labels else CLASSES if classes else MEASUREMENT
        self.schema = (
            survey.schema({self.target: guesses}, memory.get("columns"), {self.target: source}) if source else None
        )

    def sums(self, cells: Cells, added: pd.DataFrame) -> Counter[str]:
        """`added` has the columns of predictions.csv for these rows."""
        try:
            actual = self.schema.table([cells])[self.target].set_axis(added.index) if self.schema else None
        except InputError as error:
            tell(f"Some rows were not scored: {error}")
            return Counter()
        if actual is None or not (self.classes or actual.dtype.kind in "iuf"):
            return Counter()
        is_scored = (actual.notna() & added.predicted.notna()).to_numpy()
        actual, added = actual[is_scored], added[is_scored]
        if self.classes:
            terms = {"right": actual.to_numpy(object) == added.predicted.to_numpy(object)}
            if "probability" not in added:
                chances = added[[f"P({label})" for label in self.classes]].to_numpy(float)
                own = pd.Index(self.classes).get_indexer(pd.Index(actual))
                terms["log loss"] = -np.log(
                    np.where(own < 0, 0, chances[np.arange(len(own)), own]).clip(LEAST_PROBABILITY)
                )
        else:
            errors = actual - added.predicted
            terms = {"errors": errors.to_numpy(), "squares": np.square(errors.to_numpy())}
            if "lower_95" in added:
                terms["inside"] = actual.between(added.lower_95, added.upper_95).to_numpy()
        return Counter({"rows": len(actual)} | {name: values.sum() for name, values in terms.items()})

    def report(self, sums: Counter[str]) -> tuple[str, dict[str, Any]]:
        """A sentence, and the numbers in it."""
        if not (rows := sums["rows"]):
            return "", {}
        means = {name: float(total / rows) for name, total in sums.items()}
        start, numbers = f' On the {counted(rows, "row")} with a value of "{self.target}", ', {"rows_scored": rows}
        if self.classes:
            loss = {"test_log_loss": means["log loss"]} if "log loss" in means else {}
            told = f", with a log loss of {means['log loss']:.3g}" if loss else ""
            return f"{start}it is right in {means['right']:.1%}{told}.", numbers | {
                "test_accuracy": means["right"]
            } | loss
        rmse, bias, inside = math.sqrt(means["squares"]), means["errors"], means.get("inside")
        for doubt in doubts_about(rows, inside, bias, math.sqrt(max(rmse**2 - bias**2, 0) / rows), rmse):
            tell(doubt)
        told = "" if inside is None else f", and the 95% intervals hold {inside:.1%}"
        coverage = {} if inside is None else {"coverage": {0.95: inside}}
        return f"{start}the RMSE is {rmse:.4g}{told}.", numbers | {"test_rmse": rmse} | coverage
