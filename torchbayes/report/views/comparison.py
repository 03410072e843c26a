"""The view of a Comparison."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from torchbayes.comparison import Comparison
from torchbayes.comparison.compare import Coefficient
from torchbayes.comparison.question import INTERCEPT
from torchbayes.core.settings import counted, listing, rounded
from torchbayes.report.plots.comparison import coefficients_figure, inclusion_figure, models_figure
from torchbayes.report.result import Grid, Heading, Item, Picture, Result
from torchbayes.report.views.base import View

MOST_NAMED, MOST_DRAWN, MOST_MODELS, MOST_TABLED = 5, 25, 15, 60
# Kass and Raftery's (1995) marks for a Bayes factor.
POSITIVE, STRONG = math.log(3), math.log(20)
REGRESSIONS = {
    "gaussian": ("linear", "a measurement"),
    "bernoulli": ("logistic", "a yes or no"),
    "poisson": ("Poisson", "a count"),
    "negative_binomial": ("negative binomial", "a count"),
}
PRIORS = {"zellner-siow": "Zellner-Siow", "unit": "unit-information"}
CAUTION = "None of this shows cause: a column may matter only as a sign of something else."
LIMITS = (
    "A column acts as a straight line unless a candidate curves it, so one whose effect rises and falls may seem to "
    "have none. Rows of different groups are taken as independent, which those of a time series are not."
)
FOR, AGAINST, OPEN = "evidence of an effect", "evidence of no effect", "too little evidence"


class ComparisonView(View):
    title, file = "Which columns matter", "inclusion.csv"

    def __init__(self, found: Comparison) -> None:
        self.found, self.has_candidates = found, bool(found.models[0].name)
        factors = found.log_bayes_factors
        # The columns that are in doubt, the likeliest first.
        self.ranked = sorted(factors, key=lambda name: (-found.inclusion[name], -factors[name]))
        # Each candidate's or column's probability, under our priors and then under the others.
        ours = {model.name: model.probability for model in found.models} if self.has_candidates else found.inclusion
        self.ours = {name: ours[name] for name in (ours if self.has_candidates else self.ranked)}

    def words(self) -> Result:
        found, notes = self.found, []
        if found.likelihood != "bernoulli":
            taken = REGRESSIONS[found.likelihood][1]
            notes.append(f'Took "{found.target}" for {taken}.')
        if found.method == "sampling":
            error = max(found.monte_carlo_error, 0.001)
            notes.append(f"The models were sampled. No probability has a Monte Carlo error above {error:.1g}.")
        notes += self._stand_ins()[:MOST_NAMED]
        if spans := self._spans():
            name = max(spans, key=lambda name: spans[name][1] - spans[name][0])
            low, high = map(_probability, spans[name])
            if low != high:
                notes.append(f'The priors matter most to "{name}", whose probability runs from {low} to {high}.')
        answer = self._of_candidates_in_words() if self.has_candidates else self._of_subsets_in_words()
        return Result(self.title, answer, notes=[*notes, CAUTION], warnings=list(found.warnings))

    def numbers(self) -> dict[str, Any]:
        found = self.found
        copied = ["inclusion", "log_bayes_factors", "scale", "stand_ins", "likelihood", "rows", "method"]
        return {name: getattr(found, name) for name in [*copied, "monte_carlo_error", "other_priors"]} | {
            "models": [model._asdict() for model in found.models[:MOST_TABLED]],
            "coefficients": {name: values._asdict() for name, values in found.coefficients.items()},
        }

    def frame(self) -> pd.DataFrame:
        found = self.found
        rows = [
            [name, found.inclusion[name], found.log_bayes_factors[name], self.verdict(name)] for name in self.ranked
        ]
        return pd.DataFrame(rows, columns=["column", "probability", "log_bayes_factor", "verdict"])

    def tables(self) -> dict[str, Any]:
        models = [[", ".join(model.columns), *model[1:]] for model in self.found.models]
        coefficients = [[name, *values] for name, values in self.found.coefficients.items()]
        return super().tables() | {
            "models.csv": pd.DataFrame(models, columns=["columns", "log_bayes_factor", "probability", "name"]),
            "coefficients.csv": pd.DataFrame(coefficients, columns=["column", *Coefficient._fields]),
        }

    def body(self) -> Iterator[Item]:
        if self.ranked and not self.has_candidates:
            yield from self._of_columns()
        yield from self._of_models()
        if self.found.coefficients:
            yield from self._of_coefficients()
        if self.ours and self.found.other_priors:
            yield from (Heading("How much the priors matter"), self._of_priors())
        yield from (Heading("What it assumes"), LIMITS)

    def verdict(self, name: str) -> str:
        factor = self.found.log_bayes_factors[name]
        if abs(factor) < POSITIVE:
            return OPEN
        return ("strong " if abs(factor) > STRONG else "") + (FOR if factor > 0 else AGAINST)

    def _setting(self) -> str:
        found, count = self.found, self.found.model_count
        target = f'"{found.target}"' + ("" if found.event is None else f" = {found.event}")
        models = "the" if count is None else f"{count:,}" if count < 1e9 else f"about 10^{math.log10(count):.0f}"
        rows = counted(found.rows, "row") + (f" in {found.groups:,} groups" if found.groups else "")
        prior = f"; {PRIORS[found.priors[0]]} prior" if found.priors[0] else ""
        kind = f"{REGRESSIONS[found.likelihood][0]} regression{'' if count == 1 else 's'}"
        return f"{models} {kind} of {target} ({rows}{prior})"

    def _of_subsets_in_words(self) -> str:
        def named(names: list[str]) -> str:
            shown = ", ".join(f"{name} ({_probability(self.found.inclusion[name])})" for name in names[:MOST_NAMED])
            return shown + (f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else "")

        findings = []
        for verdict in (FOR, OPEN, AGAINST):
            if names := [name for name in self.ranked if self.verdict(name).endswith(verdict)]:
                findings.append(f"{verdict} {'on' if verdict == OPEN else 'of'} {named(names)}")
        if not findings:
            return f"There is no column to weigh in {self._setting()}."
        return (
            f"Averaging over {self._setting()} gives {'; '.join(findings)}. In brackets is the posterior probability "
            "of inclusion."
        )

    def _of_candidates_in_words(self) -> str:
        best, *others = self.found.models
        if not others:
            return f'"{best.name}" is the only one of {self._setting()}.'
        lead = best.log_bayes_factor - others[0].log_bayes_factor
        verb = "strongly favour" if lead > STRONG else "favour" if lead > POSITIVE else "barely favour"
        return (
            f'Among {self._setting()}, the data {verb} "{best.name}", with a posterior probability of '
            f'{_probability(best.probability)} and a Bayes factor of {_factor(lead)} against "{others[0].name}".'
        )

    def _stand_ins(self) -> list[str]:
        return [
            f'"{first}" and "{second}" stand in for one another, so each looks weaker than the pair is.'
            for first, second in self.found.stand_ins
        ]

    def _under(self, name: str, others: list[dict[str, Any]]) -> list[float]:
        """A candidate's or a column's probability under our priors, and then under some others."""
        return [
            self.ours[name],
            *(other["candidates" if self.has_candidates else "inclusion"][name] for other in others),
        ]

    def _spans(self) -> dict[str, tuple[float, float]]:
        settled = [other for other in self.found.other_priors if other["is_settled"]]
        return {name: (min(self._under(name, settled)), max(self._under(name, settled))) for name in self.ours}

    def _of_columns(self) -> Iterator[Item]:
        found, ranked, drawn, spans = self.found, self.ranked, self.ranked[:MOST_DRAWN], self._spans()
        figure = inclusion_figure(drawn, [found.inclusion[name] for name in drawn], [spans[name] for name in drawn])
        caption = "The probability that each column is in the model. The line spans what the other priors give."
        rows = [
            [name, _probability(found.inclusion[name]), _factor(found.log_bayes_factors[name]), self.verdict(name)]
            for name in ranked[:MOST_TABLED]
        ]
        yield from (Heading("Which columns matter"), Picture("inclusion", caption + _of(drawn, ranked), figure))
        yield Grid("The columns" + _of(rows, ranked), ["column", "probability", "Bayes factor", "verdict"], rows)
        yield from (
            "The Bayes factor says by how much the data multiplied a column's odds. Above 3 it is evidence of an "
            "effect, and below 1/3 evidence of none that these rows could show, given the other columns. In between, "
            "the data do not say.",
            *self._stand_ins()[:MOST_DRAWN],
        )
        if kept := [name for name in found.inclusion if name not in found.log_bayes_factors]:
            yield f"Kept in every model: {listing(kept)}."

    def _of_models(self) -> Iterator[Item]:
        models = self.found.models[: MOST_TABLED if self.has_candidates else MOST_MODELS]
        labels = [model.name or str(rank) for rank, model in enumerate(models, 1)]
        held = {name for model in models for name in model.columns if name in self.found.inclusion}
        yield Heading("The candidates" if self.has_candidates else "The best models")
        if columns := sorted(held, key=lambda name: (-self.found.inclusion[name], name))[:MOST_DRAWN]:
            has = [[name in model.columns for name in columns] for model in models[:MOST_MODELS]]
            chances = [model.probability for model in models[:MOST_MODELS]]
            caption = (
                f"Each row is a model, best first. Together they have a probability of {_probability(sum(chances))}."
            )
            yield Picture("models", caption, models_figure(labels[:MOST_MODELS], columns, has, chances))
        rows = [
            [
                label,
                ", ".join(model.columns) or INTERCEPT,
                _probability(model.probability),
                _factor(model.log_bayes_factor),
            ]
            for label, model in zip(labels, models, strict=True)
        ]
        yield Grid("The models", ["model", "columns", "probability", "Bayes factor against the intercept alone"], rows)

    def _of_coefficients(self) -> Iterator[Item]:
        found, ranked = self.found, list(self.found.coefficients)
        yield Heading("How large the effects are")
        if found.level and (steps := found.steps):
            ranked.sort(key=lambda name: -found.inclusion[steps[name][0]])
            drawn, is_ratio = ranked[:MOST_DRAWN], found.scale != "difference"
            figure = coefficients_figure(
                drawn,
                [found.coefficients[name] for name in drawn],
                [steps[name][1] for name in drawn],
                found.scale if is_ratio else f"difference in {found.target}",
                is_ratio=is_ratio,
            )
            caption = (
                f"Effects with {100 * found.level:g}% intervals. So that they can be compared, each is here for one "
                "standard deviation of its column, or for the step between its only two values."
            )
            yield Picture("coefficients", caption + _of(drawn, ranked), figure)
        rows = [
            [name, _spanned(*found.coefficients[name][:3]), _spanned(*found.coefficients[name][3:])]
            for name in ranked[:MOST_TABLED]
        ]
        caption = f"The {found.scale} for one unit of each column" + _of(rows, ranked)
        yield Grid(caption, ["column", "over all models", "over those that have it"], rows)
        if found.first_levels:
            yield f"A category's levels are set against its first: {listing(found.first_levels)}."

    def _of_priors(self) -> Grid:
        others, named = self.found.other_priors, slice(1 if self.has_candidates else 2)
        header = ["candidate" if self.has_candidates else "column", ", ".join(self.found.priors[named])] + [
            ", ".join([other["prior"], other["model_prior"]][named]) + ("" if other["is_settled"] else " (not settled)")
            for other in others
        ]
        rows = [[name, *map(_probability, self._under(name, others))] for name in list(self.ours)[:MOST_TABLED]]
        return Grid("The probability under each prior", header, rows)


def _of(shown: list[Any], every: list[Any]) -> str:
    return f" (the likeliest {len(shown)} of {len(every):,})" if len(shown) < len(every) else ""


def _probability(value: float) -> str:
    return ">0.99" if value > 0.995 else "<0.01" if value < 0.005 else f"{value:.2f}"


def _factor(log_factor: float) -> str:
    if abs(log_factor) > math.log(1e5):
        return f"10^{log_factor / math.log(10):.0f}"
    return rounded(math.exp(log_factor)) if log_factor >= 0 else f"1/{rounded(math.exp(-log_factor))}"


def _spanned(*values: float) -> str:
    """With digits enough to tell the ends apart, which a ratio near 1 needs."""
    size, width = max(map(abs, values)), values[2] - values[1]
    digits = 3 if not 0 < width < math.inf else min(max(3, math.ceil(math.log10(size / width)) + 2), 9)
    middle, low, high = (rounded(value) if digits == 3 else f"{value:,.{digits}g}" for value in values)
    return f"{middle} ({low} to {high})"
