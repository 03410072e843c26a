"""problem=regress: basis regression on a user's table."""

import math
from dataclasses import replace

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.source import DataSource
from torchbayes.data.split import TEST, TRAIN, Split
from torchbayes.problems.builder import Builder
from torchbayes.problems.tables.candidates import (
    Candidate,
    are_complete,
    are_final,
    compared,
    given_basis,
    is_structured,
    most_levels,
    takes_structure,
)
from torchbayes.problems.tables.encoding import columns_with_gaps, usable
from torchbayes.problems.tables.pipeline import TableProblem
from torchbayes.problems.tables.prediction_errors import MEASURES, Errors, checks_pictures, scatter_picture
from torchbayes.problems.tables.regress_figures import (
    MOST_LISTED,
    curve_picture,
    effects_shown,
    evidence_picture,
)
from torchbayes.problems.workspace import Workspace
from torchbayes.regression import AdditiveBasis, BasisRegression, LinearBasis, PolynomialBasis
from torchbayes.report.result import Grid, Result

# The coefficients of a curved polynomial are printed only if they are few; otherwise its effects say more.
FEW_COEFFICIENTS = 10
NOISES = {
    "gaussian": "Gaussian",
    "lognormal": "log-normal",
    "negative_binomial": "negative binomial",
    "tweedie": "Tweedie",
}
OWN_MEASURES = {
    "loo_rmse": "leave-one-out RMSE",
    "test_log_density": "mean log density of the test rows",
    "noise_variance": "noise variance",
    "log_evidence": "log evidence",
}


def run(data: DataSource, model: Builder[BasisRegression], workspace: Workspace) -> Result:
    return _Regress(data, model, workspace).run()


class _Regress(TableProblem[BasisRegression]):
    title = "Regression on"
    has_baseline = True

    def stratify(self) -> bool:
        return False

    def prepared(self, split: Split) -> Split:
        split = usable(self.data, split, most_levels(self.model))
        if takes_structure(self.model):
            return split
        if self.data.has_groups:
            raise InputError("data.group needs model.alpha and model.noise_variance at their default, evidence.")
        return split.changed(lambda _, rows: replace(rows, groups=None, times=None))

    def fit(self, split: Split) -> BasisRegression:
        model, ranks = self.model, split.ranks
        chooses = "basis" not in model.settings and ranks.index == 0
        self.candidates = compared(model, split, self.data.seed) if chooses else []
        self.changes = ranks.gather(self.candidates[0].changes if self.candidates else given_basis(model, split))[0]
        if self.candidates and are_final(model, split):
            return self.candidates[0].model
        return split.fit_model(model(**self.changes))

    def report_number(self, result: Result, fitted: BasisRegression, split: Split, errors: Errors) -> None:
        result.numbers["loo_rmse"] = math.sqrt(
            errors.means[TRAIN, "left out"] / errors.means[TRAIN, "could be left out"]
        )
        result.numbers["test_log_density"] = errors.means[TEST, "log density"]
        bases = len(self.candidates)
        chosen = f"The evidence chose {_named(fitted)} from {bases} bases. It" if bases > 1 else _named(fitted)
        result.answer = f"{errors.warning()}{chosen} {errors.sentence(split.train.y.name)}"
        result.body += [curve_picture(fitted, split) or scatter_picture(errors), *checks_pictures(errors)]

    def report_untested(self, result: Result, fitted: BasisRegression, split: Split) -> None:
        super().report_untested(result, fitted, split)
        result.body += [f"The model is {_named(fitted)}.", *filter(None, [curve_picture(fitted, split)])]

    def describe(self, result: Result, fitted: BasisRegression, split: Split) -> None:
        candidates = self.candidates
        # Among candidates the evidence is on their common scale, and one model has one evidence.
        is_candidate = bool(candidates) and are_complete(self.model, split)
        log_evidence = candidates[0].log_evidence if is_candidate else float(fitted.log_evidence())
        result.numbers |= {"noise_variance": float(fitted.noise_variance), "log_evidence": log_evidence}
        numbers = {key: result.numbers[key] for key in MEASURES | OWN_MEASURES if key in result.numbers}
        result.numbers |= {"basis": str(fitted.basis), "likelihood": fitted.likelihood}
        result.numbers |= {"alpha": fitted.alpha, "weights": fitted.weights}
        train = split.train
        if fitted.likelihood in ("gaussian", "lognormal"):
            self.tell_of_wild_rows(train.take((fitted.wild_probabilities(train.inputs, train.y) > 0.5).cpu().numpy()))
        result.notes += _notes(split, fitted, numbers)
        _add_effects(result, fitted, candidates, split)
        measures = [[(MEASURES | OWN_MEASURES)[key], value] for key, value in numbers.items()]
        result.body.append(Grid("The fit in numbers", ["", "value"], measures))
        closed_form = self.changes.get("likelihood", "gaussian") in ("gaussian", "lognormal") and not is_structured(
            split
        )
        if self.model.settings.get("alpha") == "ard":
            kept = int(fitted.alpha.isfinite().sum())
            result.body.append(f"Relevance determination kept {kept} of {len(fitted.alpha)} functions.")
        elif closed_form and not isinstance(fitted.basis, AdditiveBasis) and fitted.alpha > 0:
            result.body.append(evidence_picture(fitted))
        _add_coefficients(result, fitted, candidates)
        if candidates:
            result.numbers["candidates"] = rows = [candidate.numbers() for candidate in candidates]
            header = ["basis", "likelihood", "log evidence", "leave-one-out RMSE"]
            caption = "The candidates" + ("" if is_candidate else ", before the best was fitted in full")
            result.body.append(Grid(caption, header, [list(row.values()) for row in rows]))


def _named(fitted: BasisRegression) -> str:
    return f"{fitted.basis} with {NOISES[fitted.likelihood]} noise"


def _notes(split: Split, fitted: BasisRegression, numbers: dict[str, float]) -> list[str]:
    notes, y = [], split.train.y
    if y.nunique() == 2 and not split.exposure:
        notes.append(
            f'Warning: "{y.name}" is only {y.min():g} or {y.max():g}, which are classes, yet it was fitted as a '
            "number. Use problem=fit to predict it, or problem=compare to see which columns matter."
        )
    if gapped := columns_with_gaps(split):
        additive = isinstance(fitted.basis, AdditiveBasis)
        fate = "has an effect of its own, if training had any" if additive else "counts as its column's mean"
        notes.append(f"Numbers are missing in {listing(gapped)}. Those rows are kept: a gap {fate}.")
    if numbers.get("test_log_density") == -math.inf:
        notes.append(
            f"Some test rows have a target that {NOISES[fitted.likelihood]} noise rules out, though no training row "
            "has. If they are right, set model.likelihood=gaussian."
        )
    return notes


def _add_effects(result: Result, fitted: BasisRegression, candidates: list[Candidate], split: Split) -> None:
    effects, likelihood = fitted.effects(), fitted.likelihood
    additive = [each.model for each in candidates[1:] if isinstance(each.model.basis, AdditiveBasis)]
    if additive and not all(effect.at for effect in effects.values()):
        result.body.append("The chosen basis mixes its columns, so these terms are those of the additive candidate.")
        effects = additive[0].effects()
        likelihood = additive[0].likelihood
    result.body += effects_shown(effects, likelihood, split.train.y.name)
    result.numbers["effects"] = {
        name: {"size": effect.size, "log_bayes_factor": effect.log_bayes_factor} for name, effect in effects.items()
    }


def _add_coefficients(result: Result, fitted: BasisRegression, candidates: list[Candidate]) -> None:
    """The numbers have those of the best fixed basis, if it is a polynomial, whether or not it was chosen."""
    models = [fitted, *(candidate.model for candidate in candidates)]
    best = next((model for model in models if not isinstance(model.basis, AdditiveBasis)), fitted)
    if not isinstance(best.basis, PolynomialBasis):
        return
    names, values, errors = best.coefficients()
    rows = list(zip(names, values.tolist(), errors.tolist(), strict=True))
    result.numbers["coefficients"] = {name: {"value": value, "standard_error": error} for name, value, error in rows}
    if best is fitted and len(rows) <= (MOST_LISTED if isinstance(best.basis, LinearBasis) else FEW_COEFFICIENTS):
        of = "" if best.likelihood == "gaussian" else " of the target's logarithm,"
        caption = f"Coefficients{of} in the file's own units; dates count days from 1970"
        result.body.append(Grid(caption, ["term", "coefficient", "standard error"], rows))
