"""What an evaluation needs to know of each kind of model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.boosting import Booster
from torchbayes.core.attribution import TYPICAL_ROWS, shapley_shares
from torchbayes.core.conversion import as_table, log_odds
from torchbayes.core.errors import InputError
from torchbayes.core.roles import Kind
from torchbayes.core.table import Table
from torchbayes.data.model_inputs import go_by_position
from torchbayes.ensemble import Ensemble
from torchbayes.ensemble.model import members_rows, word_effects
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.naive_bayes.likelihoods.multinomial import is_digest
from torchbayes.regression import BasisRegression
from torchbayes.regression.bases.design import Beyond

MODEL = "model"  # the key of the model's own output, beside those of its members


class Words(NamedTuple):
    """Of one column of text."""

    phrases: "pd.Index[str]"
    outcomes: list[Any]  # some of the classes, or "lower" and "higher"
    weights: NDArray[np.float64]  # (outcomes, phrases) what each adds to a text that has it
    strengths: NDArray[np.float64]  # the same, allowing for how common it is


class TablePredictor:
    unseen_levels = "get no effect of their own"  # what becomes of them, for the notes
    has_term_for_each_column = False  # then a gap is only one term fewer, and reasons need no typical rows

    def __init__(self, model: Any, names: Sequence[str] = ()) -> None:
        """A model that knows its columns only by position borrows the `names` of the rows that it is given."""
        self.model, columns = model, model.input_columns()
        self._names = dict(zip(columns, names, strict=True)) if go_by_position(columns, names) else {}
        self.columns = self._renamed(columns)
        self.classes: list[Any] = model.classes.tolist() if model.classifies else []

    @property
    def memory(self) -> Mapping[str, Any]:
        """The model's, under the names of `columns`."""
        memory = self.model.memory
        by_column = {key: self._renamed(memory[key]) for key in ("profiles", "typical") if key in memory}
        related = {role: self._names.get(name, name) for role, name in memory.get("related", {}).items()}
        return {**memory, **by_column, "related": related}

    def _renamed(self, by_column: Mapping[str, Any]) -> dict[str, Any]:
        return {self._names.get(name, name): value for name, value in by_column.items()}

    def named(self, *kinds: Kind) -> list[str]:
        return [name for name, column in self.columns.items() if column.kind in kinds]

    def output(self, X: Any) -> Tensor:
        """Probabilities (n, classes), or numbers (n,) or (n, targets)."""
        return self.model.predict_proba(X) if self.classes else self.model.predict(X)

    def outputs(self, X: Any) -> dict[str, Tensor]:
        """The same of the model and of any members."""
        return {MODEL: self.output(X)}

    def intervals(self, X: Any, levels: Sequence[float], mean: Tensor) -> tuple[Tensor, ...]:
        """The lower and the upper ends, if the model has them: (levels, n) each."""
        return self.model.interval(X, levels)

    def log_densities(self, X: Any, y: Tensor) -> Tensor | None:
        return None

    def beyond_range(self, X: Any) -> tuple[str, Beyond] | None:
        """The rows for which it extrapolates, as only a regression does, and the name of the first one's column."""
        return None

    def held_out_losses(self) -> dict[str, float]:
        """Of the model, of all that tried to be its members, and of the baseline, if it knows them."""
        return {}

    def words(self) -> dict[str, Words]:
        return {}

    def shares(self, X: pd.DataFrame, typical: Mapping[str, Any], answers: NDArray[np.intp]) -> Tensor:
        """Each cell's share of the number, or of the log odds of its row's answer: (n, columns), on the CPU."""

        def output(table: Table) -> Tensor:
            return log_odds(self.output(table).log()) if self.classes else self.output(table).reshape(table.rows, -1)

        nobody = [None] * TYPICAL_ROWS  # a subject is measured from a new one
        rows = [list(row) for row in zip(*(typical.get(name, nobody) for name in X.columns), strict=True)]
        return shapley_shares(output, as_table(X), rows)[1].cpu()[range(len(X)), :, answers.tolist()]


class _NaiveBayes(TablePredictor):
    unseen_levels = "count as missing"
    has_term_for_each_column = True

    def words(self) -> dict[str, Words]:
        found = {}
        for position, (name, column) in enumerate(self.columns.items()):
            if column.kind is Kind.TEXT and (phrases := self.model.levels(position)):
                chances = self.model.posterior(position).mean.cpu().numpy()
                weights = np.log(chances / ((chances.sum(0) - chances) / (len(chances) - 1)))
                is_word = np.array([not is_digest(each) for each in phrases])
                found[name] = Words(pd.Index(phrases), self.classes, weights, chances * weights * is_word)
        return found

    def shares(self, X: pd.DataFrame, typical: Mapping[str, Any], answers: NDArray[np.intp]) -> Tensor:
        """Its own are exact, and quick however wide X is."""
        shares = torch.zeros(X.shape, dtype=torch.float64, device="cpu")
        for answer in np.unique(answers):
            explained = self.model.explain(X[answers == answer], self.classes[answer])
            shares[torch.from_numpy(answers == answer)] = explained[:, : X.shape[1]].cpu()
        return shares


class _Booster(TablePredictor):
    unseen_levels = "count as missing"

    def intervals(self, X: Any, levels: Sequence[float], mean: Tensor) -> tuple[Tensor, ...]:
        with suppress(InputError):  # it held no rows out. The prediction has told of any fault in X
            return super().intervals(X, levels, mean)
        return ()


class _Regression(TablePredictor):
    def beyond_range(self, X: Any) -> tuple[str, Beyond] | None:
        beyond = self.model.beyond_range(X)
        return (list(self.columns)[beyond.column], beyond) if beyond else None

    def log_densities(self, X: Any, y: Tensor) -> Tensor:
        predictive, y = self.model.predictive(X), y.to(self.model.device)
        possible = predictive.support.check(y) if predictive.support else torch.ones_like(y, dtype=torch.bool)
        return predictive.log_prob(y.where(possible, 1.0)).where(possible, -torch.inf)


class _Ensemble(TablePredictor):
    def outputs(self, X: Any) -> dict[str, Tensor]:
        outputs = self.model.by_member(X).items()
        return {name.replace("ensemble", MODEL): output.exp() if self.classes else output for name, output in outputs}

    def intervals(self, X: Any, levels: Sequence[float], mean: Tensor) -> tuple[Tensor, ...]:
        return self.model.interval(X, levels, around=mean)

    def beyond_range(self, X: Any) -> tuple[str, Beyond] | None:
        if "additive" not in self.model.members:
            return None
        return _Regression(self.model.members["additive"]).beyond_range(members_rows(self.model, X)["additive"])

    def held_out_losses(self) -> dict[str, float]:
        return {name.replace("ensemble", MODEL): loss for name, loss in self.model.held_out_losses.items()}

    def words(self) -> dict[str, Words]:
        members, scores = self.model.members, word_effects(self.model).items()
        found = (_NaiveBayes(members["naive_bayes"]).words() if "naive_bayes" in members else {}) | {
            name: Words(pd.Index(phrases), outcomes, weights, weights * shares**0.5)
            for name, (phrases, outcomes, weights, shares) in scores
        }
        return self._renamed(found)


PREDICTORS = {NaiveBayes: _NaiveBayes, Booster: _Booster, BasisRegression: _Regression, Ensemble: _Ensemble}


def predictor_of(model: Any, names: Sequence[str] = ()) -> TablePredictor:
    for kind, predictor in PREDICTORS.items():
        if isinstance(model, kind):
            return predictor(model, names)
    raise InputError(
        f"Only a NaiveBayes, Booster, BasisRegression or Ensemble can be evaluated, not a {type(model).__name__}. "
        "One of torchbayes.sklearn's estimators has it as model_."
    )
