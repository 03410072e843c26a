"""problem=regress: basis regression on a user's table, with the basis that the evidence chooses."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.levels import MOST_LEVELS
from torchbayes.core.notes import collected_notes, tell
from torchbayes.data.source import DataSource
from torchbayes.data.split import Examples, Split
from torchbayes.evaluation.predictors import TablePredictor
from torchbayes.problems.pipeline import TableProblem, gap_notes, usable
from torchbayes.problems.workspace import Builder, Workspace
from torchbayes.regression import AdditiveBasis, BasisRegression, LinearBasis, compare_bases
from torchbayes.regression.bases import AdditiveDesign, design_for
from torchbayes.regression.fitting import SAMPLE_ROWS
from torchbayes.regression.selection import TUNING_PENALTY, comparable_evidence
from torchbayes.report.plots.canvas import date_ticks, name_axes, panels
from torchbayes.report.plots.charts import regression_fit
from torchbayes.report.result import Picture, Result, listed
from torchbayes.report.views.models import coefficients_of

PRIOR_SETTINGS = ("alpha", "noise_variance")


def run(data: DataSource, model: Builder[BasisRegression], workspace: Workspace) -> Result:
    return _Regress(data, model, workspace).run()


class _Entry(NamedTuple):
    """One of the models that are compared."""

    model: BasisRegression
    likelihood: str  # that it was asked for
    log_evidence: float
    loo_rmse: float


class _Regress(TableProblem[BasisRegression]):
    title = "Regression on"
    needs_columns = False

    def stratify(self) -> bool:
        return False

    @property
    def takes_structure(self) -> bool:
        """Whether the evidence is free to weigh groups and times."""
        return all(self.model.settings.get(name, "evidence") == "evidence" for name in PRIOR_SETTINGS)

    @property
    def may_be_additive(self) -> bool:
        """A given alpha or noise variance is meant for a fixed basis, unless the settings name another."""
        basis = self.model.settings.get("basis")
        return self.takes_structure if basis is None else not design_for(basis, proper_prior=True).fixed

    @property
    def comparable(self) -> dict[str, Any]:
        """Settings to compare under. alpha=0 has no evidence, and "ard" and "varying" are too slow for many fits."""
        return {name: "evidence" for name in PRIOR_SETTINGS if self.model.settings.get(name) in (0, "ard", "varying")}

    def prepared(self, split: Split) -> Split:
        takes_more = self.may_be_additive and self.model.settings.get("noise_variance") != "varying"
        split = usable(self.data, split, AdditiveDesign.most_levels if takes_more else MOST_LEVELS)
        if self.takes_structure:
            return split
        if self.data.has_groups:
            raise InputError("data.group needs model.alpha and model.noise_variance at their default, evidence.")
        return split.changed(lambda _, rows: replace(rows, groups=None, times=None))

    def fit(self, split: Split) -> BasisRegression:
        settings, likelihood, self.entries = self.model.settings, self._likelihood(split), []
        if "basis" in settings:
            is_chosen = self.may_be_additive or "likelihood" in settings or split.exposure
            return split.fit_model(self.model(likelihood=likelihood) if is_chosen else self.model())
        # Whether the entries have all the rows and the run's own settings.
        self.is_complete = split.counts.train == len(split.train) <= SAMPLE_ROWS and not self.comparable
        is_final = self.is_complete and split.ranks.alone
        with nullcontext() if is_final else collected_notes():
            self.entries = self._compared(split, likelihood) if split.ranks.index == 0 else []
        if is_final:
            return self.entries[0].model
        best = [{"basis": entry.model.basis, "likelihood": entry.likelihood} for entry in self.entries[:1]]
        return split.fit_model(self.model(**split.ranks.gather(best)[0][0]))

    def training_terms(self, predictor: TablePredictor, rows: Examples) -> dict[str, Any]:
        return super().training_terms(predictor, rows) | {"loo_rmse": _left_out_squares(predictor.model, rows)}

    def describe(self, result: Result, fitted: BasisRegression, split: Split) -> None:
        train, y = split.train, split.train.y
        if fitted.likelihood in ("gaussian", "lognormal"):
            self.tell_of_wild_rows(train.take((fitted.wild_probabilities(train.inputs, y) > 0.5).cpu().numpy()))
        if y.nunique() == 2 and not split.exposure:
            tell(
                f'"{y.name}" is only {y.min():g} or {y.max():g}, which are classes, yet it was fitted as a number. Use '
                "problem=fit to predict it, or problem=compare to see which columns matter."
            )
        is_additive = isinstance(fitted.basis, AdditiveBasis)
        result.notes += gap_notes(split, "has an effect of its own" if is_additive else "counts as its column's mean")
        if result.numbers.get("test_log_density") == -math.inf:
            result.notes.append(
                f"Some test rows have a target that the likelihood {fitted.likelihood} rules out, though no training "
                "row has. If they are right, set model.likelihood=gaussian."
            )
        if train.X.shape[1] == 1 and train.X.dtypes.iloc[0].kind in "iufM":
            result.body.insert(0, _curve(fitted, split))
        if self.entries:
            self._add_entries(result, fitted)

    def _add_entries(self, result: Result, fitted: BasisRegression) -> None:
        rows = [(str(model.basis), model.likelihood, *scores) for model, _, *scores in self.entries]
        table = pd.DataFrame(rows, columns=["basis", "likelihood", "log_evidence", "loo_rmse"])
        result.numbers["candidates"] = table.to_dict("records")
        if self.is_complete:  # so that one model has one evidence
            result.numbers["log_evidence"] = self.entries[0].log_evidence
        models = (fitted, *(entry.model for entry in self.entries))
        result.numbers |= coefficients_of(next((m for m in models if not isinstance(m.basis, AdditiveBasis)), fitted))
        if len(rows) > 1:
            result.notes.append(
                f"The evidence chose {fitted.basis} from {len(rows)} bases, and the likelihood {fitted.likelihood}."
            )
        caption = "The candidates" + ("" if self.is_complete else ", before the best was fitted in full")
        result.body.append(
            listed(caption, table.set_axis([*table.columns[:2], "log evidence", "leave-one-out RMSE"], axis=1))
        )

    def _likelihood(self, split: Split) -> str:
        asked = self.model.settings.get("likelihood", "auto")
        if asked == "categorical":
            raise InputError("problem=regress predicts a number. For classes, use problem=classify.")
        is_binary = split.train.y.isin([0, 1]).all() and not split.exposure  # of which "auto" would make classes
        has_variance = self.model.settings.get("noise_variance", "evidence") != "evidence"
        return "gaussian" if asked == "auto" and (is_binary or has_variance) else asked

    def _compared(self, split: Split, likelihood: str) -> list[_Entry]:
        """On a sample of the training rows; the best comes first."""
        rows, entries = split.train.sample(SAMPLE_ROWS, self.data.seed), []
        if all((role.levels or 0) <= MOST_LEVELS for role in split.roles()):
            # The curved bases are compared as if the rows were independent, and run wild past their range.
            is_related = split.exposure or any(part is not None for part in (rows.groups, rows.times, rows.weights))
            entries = (
                [self._entry(split, rows, LinearBasis(), likelihood)]
                if is_related
                else self._fixed(split, rows, likelihood)
            )
        if self.may_be_additive and rows.X.shape[1]:
            entries.append(self._entry(split, rows, AdditiveBasis(), likelihood))
        return sorted(entries, key=lambda entry: -entry.log_evidence)

    def _fixed(self, split: Split, rows: Examples, likelihood: str) -> list[_Entry]:
        """Only the best under Gaussian noise is tried under the other likelihoods, which have no closed form."""
        first = "gaussian" if likelihood == "auto" else likelihood
        ranked = compare_bases(
            rows.X, rows.y, lambda basis: self.model(basis=basis, likelihood=first, **self.comparable)
        )
        best, *others = (
            _Entry(one.model, first, comparable_evidence(one.model, rows.X, rows.y), one.loo_rmse) for one in ranked
        )
        if likelihood != "auto" or not (self.may_be_additive or "likelihood" in self.model.settings):
            return [best, *others]
        free = self._entry(split, rows, best.model.basis, "auto")
        goes_negative = rows.y.min() >= 0 > best.model(rows.X).min()
        return [free if goes_negative or free.log_evidence > best.log_evidence + TUNING_PENALTY else best, *others]

    def _entry(self, split: Split, rows: Examples, basis: Any, likelihood: str) -> _Entry:
        fitted = split.fit_model(self.model(basis=basis, likelihood=likelihood, **self.comparable), rows)
        squares = np.ma.masked_invalid(_left_out_squares(fitted, rows))
        evidence = comparable_evidence(fitted, rows.inputs, rows.y, rows.weights)
        return _Entry(fitted, likelihood, evidence, math.sqrt(np.ma.average(squares, weights=rows.counts)))


def _left_out_squares(fitted: BasisRegression, rows: Examples) -> Any:
    """NaN for a row that cannot be left out."""
    predicted = fitted.predict_left_out(rows.inputs, rows.y, sample_weight=rows.weights)
    return (predicted.cpu().numpy() - rows.y.to_numpy(float)) ** 2


def _curve(fitted: BasisRegression, split: Split) -> Picture:
    """Of the one input, which is a number or a date."""
    parts = {"training": split.train, "test": split.test}
    figure, (axes,) = panels(height=4.2)
    with collected_notes():  # of extrapolation, which has been told
        regression_fit(axes, fitted, {name: (rows.X, rows.y) for name, rows in parts.items() if len(rows)}, band=True)
    if split.train.X.dtypes.iloc[0].kind == "M":
        date_ticks(axes.xaxis)
    name_axes(axes, split.train.X.columns[0], split.train.y.name)
    caption = "The fitted curve. The dark band is for the curve itself, and the light one for new values; both are 95%."
    return Picture("curve", caption, figure)
