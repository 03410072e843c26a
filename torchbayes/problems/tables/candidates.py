"""The models that problem=regress lets the evidence choose among."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.errors import InputError
from torchbayes.core.notes import collected_notes
from torchbayes.data.split import Examples, Split
from torchbayes.problems.builder import Builder
from torchbayes.regression import AdditiveBasis, BasisRegression, compare_bases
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
    def fitted(cls, model: Builder[BasisRegression], rows: Examples, **changes: Any) -> Self:
        fitted = model(**changes | _comparable(model)).fit(rows.X, rows.y)
        return cls.of(fitted, rows, changes, float(fitted.loo_rmse(rows.X, rows.y)))

    @classmethod
    def of(cls, fitted: BasisRegression, rows: Examples, changes: Settings, loo_rmse: float) -> Self:
        return cls(changes | {"basis": fitted.basis}, fitted, comparable_evidence(fitted, rows.X, rows.y), loo_rmse)

    def numbers(self) -> dict[str, Any]:
        named = {"basis": str(self.model.basis), "likelihood": self.model.likelihood}
        return named | {"log_evidence": self.log_evidence, "loo_rmse": self.loo_rmse}


def most_levels(model: Builder[BasisRegression]) -> int:
    """That a column of categories may have under these settings."""
    varying = model.settings.get("noise_variance") == "varying"
    return AdditiveDesign.most_levels if _may_be_additive(model) and not varying else MOST_LEVELS


def given_basis(model: Builder[BasisRegression], split: Split) -> Settings:
    """The changes to settings that name a basis."""
    likelihood = _likelihood(model, split.train)
    return {"likelihood": likelihood} if _may_be_additive(model) or "likelihood" in model.settings else {}


def are_final(model: Builder[BasisRegression], split: Split) -> bool:
    """Whether the candidates have all the rows and the run's own settings, so that the best needs no second fit."""
    return split.ranks.alone and split.counts.train == len(split.train) <= SAMPLE_ROWS and not _comparable(model)


def compared(model: Builder[BasisRegression], split: Split, seed: int) -> list[Candidate]:
    """On a sample of the training rows; the best comes first."""
    rows = split.train.sample(SAMPLE_ROWS, seed)
    likelihood = _likelihood(model, split.train)
    many_levels = any((role.levels or 0) > MOST_LEVELS for role in split.roles())
    with nullcontext() if are_final(model, split) else collected_notes():
        candidates = [] if many_levels else _fixed(model, rows, likelihood)
        if _may_be_additive(model):
            candidates.append(Candidate.fitted(model, rows, basis=AdditiveBasis(), likelihood=likelihood))
    return sorted(candidates, key=lambda candidate: -candidate.log_evidence)


def _fixed(model: Builder[BasisRegression], rows: Examples, likelihood: str) -> list[Candidate]:
    """Only the best under Gaussian noise is tried under the other likelihoods, which have no closed form."""
    first = {"likelihood": "gaussian" if likelihood == "auto" else likelihood}
    ranked = compare_bases(rows.X, rows.y, lambda basis: model(basis=basis, **first | _comparable(model)))
    best, *others = (Candidate.of(each.model, rows, first, each.loo_rmse) for each in ranked)
    if likelihood != "auto" or not (_may_be_additive(model) or "likelihood" in model.settings):
        return [best, *others]
    free = Candidate.fitted(model, rows, basis=best.model.basis, likelihood="auto")
    goes_negative = rows.y.min() >= 0 > best.model(rows.X).min()
    return [free if goes_negative or free.log_evidence > best.log_evidence + TUNING_PENALTY else best, *others]


def _comparable(model: Builder[BasisRegression]) -> Settings:
    """Maximum likelihood has no evidence to compare by, and the other two are slow; they apply to the winner."""
    unfit = (0, "ard", "varying")
    return {name: "evidence" for name in ("alpha", "noise_variance") if model.settings.get(name) in unfit}


def _may_be_additive(model: Builder[BasisRegression]) -> bool:
    """A given alpha or noise variance is meant for a fixed basis, unless the settings name another."""
    if "basis" in model.settings:
        return not design_for(model.settings["basis"], proper_prior=True).fixed
    return all(model.settings.get(name, "evidence") == "evidence" for name in ("alpha", "noise_variance"))


def _likelihood(model: Builder[BasisRegression], rows: Examples) -> str:
    asked = model.settings.get("likelihood", "auto")
    if asked == "categorical":
        raise InputError("problem=regress predicts a number. For classes, use problem=classify.")
    # To the library, "auto" would make classes of 0 and 1.
    gaussian = rows.y.isin([0, 1]).all() or model.settings.get("noise_variance", "evidence") != "evidence"
    return "gaussian" if asked == "auto" and gaussian else asked
