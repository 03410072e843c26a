"""The models that problem=regress lets the evidence choose among."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.data.split import Examples, Split
from torchbayes.problems.builder import Builder
from torchbayes.regression import AdditiveBasis, BasisRegression, LinearBasis, compare_bases
from torchbayes.regression.bases import AdditiveDesign, design_for
from torchbayes.regression.fitting import SAMPLE_ROWS
from torchbayes.regression.selection import TUNING_PENALTY, comparable_evidence

Settings = dict[str, Any]


@dataclass(frozen=True)
class Candidate:
    changes: Settings  # to the run's settings
    model: BasisRegression
    log_evidence: float
    loo_rmse: float

    @classmethod
    def fitted(cls, model: Builder[BasisRegression], split: Split, rows: Examples, **changes: Any) -> Self:
        fitted = split.fit_model(model(**changes | _comparable(model)), rows)
        errors = fitted.predict_left_out(rows.inputs, rows.y, sample_weight=rows.weights).cpu().numpy() - rows.y
        squares = np.square(errors.to_numpy(float))
        held = ~np.isnan(squares)
        return cls.of(fitted, rows, changes, float(np.sqrt(np.average(squares[held], weights=rows.counts[held]))))

    @classmethod
    def of(cls, fitted: BasisRegression, rows: Examples, changes: Settings, loo_rmse: float) -> Self:
        evidence = comparable_evidence(fitted, rows.inputs, rows.y, rows.weights)
        return cls(changes | {"basis": fitted.basis}, fitted, evidence, loo_rmse)

    def numbers(self) -> dict[str, Any]:
        named = {"basis": str(self.model.basis), "likelihood": self.model.likelihood}
        return named | {"log_evidence": self.log_evidence, "loo_rmse": self.loo_rmse}


def most_levels(model: Builder[BasisRegression]) -> int:
    """The most levels that a column of categories may have under these settings."""
    varying = model.settings.get("noise_variance") == "varying"
    return AdditiveDesign.most_levels if _may_be_additive(model) and not varying else MOST_LEVELS


def takes_structure(model: Builder[BasisRegression]) -> bool:
    """Whether the evidence is free to weigh groups and times."""
    return all(model.settings.get(name, "evidence") == "evidence" for name in ("alpha", "noise_variance"))


def is_structured(split: Split) -> bool:
    return bool(split.exposure) or split.train.groups is not None or split.train.times is not None


def given_basis(model: Builder[BasisRegression], split: Split) -> Settings:
    """What to change in settings that name their own basis: at most the likelihood."""
    likelihood = _likelihood(model, split)
    return (
        {"likelihood": likelihood}
        if _may_be_additive(model) or "likelihood" in model.settings or split.exposure
        else {}
    )


def are_complete(model: Builder[BasisRegression], split: Split) -> bool:
    """Whether the candidates have all the rows and the run's own settings."""
    return split.counts.train == len(split.train) <= SAMPLE_ROWS and not _comparable(model)


def are_final(model: Builder[BasisRegression], split: Split) -> bool:
    """Whether the best needs no second fit."""
    return split.ranks.alone and are_complete(model, split)


def compared(model: Builder[BasisRegression], split: Split, seed: int) -> list[Candidate]:
    """On a sample of the training rows; the best comes first."""
    rows = split.train.sample(SAMPLE_ROWS, seed)
    likelihood = _likelihood(model, split)
    many_levels = any((role.levels or 0) > MOST_LEVELS for role in split.roles())
    with nullcontext() if are_final(model, split) else collected_notes():
        candidates = []
        if not many_levels and (is_structured(split) or rows.weights is not None):
            # The curved bases are compared as if the rows were independent, and run wild past their range.
            candidates = [Candidate.fitted(model, split, rows, basis=LinearBasis(), likelihood=likelihood)]
        elif not many_levels:
            candidates = _fixed(model, split, rows, likelihood)
        if _may_be_additive(model) and rows.X.shape[1]:
            candidates.append(Candidate.fitted(model, split, rows, basis=AdditiveBasis(), likelihood=likelihood))
    return sorted(candidates, key=lambda candidate: -candidate.log_evidence)


def _fixed(model: Builder[BasisRegression], split: Split, rows: Examples, likelihood: str) -> list[Candidate]:
    """Only the best under Gaussian noise is tried under the other likelihoods, which have no closed form."""
    first = {"likelihood": "gaussian" if likelihood == "auto" else likelihood}
    ranked = compare_bases(rows.X, rows.y, lambda basis: model(basis=basis, **first | _comparable(model)))
    best, *others = (Candidate.of(each.model, rows, first, each.loo_rmse) for each in ranked)
    if likelihood != "auto" or not (_may_be_additive(model) or "likelihood" in model.settings):
        return [best, *others]
    free = Candidate.fitted(model, split, rows, basis=best.model.basis, likelihood="auto")
    goes_negative = rows.y.min() >= 0 > best.model(rows.X).min()
    return [free if goes_negative or free.log_evidence > best.log_evidence + TUNING_PENALTY else best, *others]


def _comparable(model: Builder[BasisRegression]) -> Settings:
    """Settings to compare under. alpha=0 has no evidence, and "ard" and "varying" are too slow for many fits."""
    unfit = (0, "ard", "varying")
    return {name: "evidence" for name in ("alpha", "noise_variance") if model.settings.get(name) in unfit}


def _may_be_additive(model: Builder[BasisRegression]) -> bool:
    """A given alpha or noise variance is meant for a fixed basis, unless the settings name another."""
    if "basis" in model.settings:
        return not design_for(model.settings["basis"], proper_prior=True).fixed
    return takes_structure(model)


def _likelihood(model: Builder[BasisRegression], split: Split) -> str:
    asked = model.settings.get("likelihood", "auto")
    if asked == "categorical":
        raise InputError("problem=regress predicts a number. For classes, use problem=classify.")
    # To the library, "auto" would make classes of 0 and 1.
    gaussian = split.train.y.isin([0, 1]).all() and not split.exposure
    gaussian = gaussian or model.settings.get("noise_variance", "evidence") != "evidence"
    return "gaussian" if asked == "auto" and gaussian else asked
