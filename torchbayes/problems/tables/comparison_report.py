"""The words, tables and figures of problem=compare."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from torchbayes.comparison import Comparison
from torchbayes.comparison.question import INTERCEPT, Question
from torchbayes.core.settings import listing
from torchbayes.report.plots.comparison import coefficients_figure, inclusion_figure, models_figure
from torchbayes.report.result import Grid, Heading, Item, Picture, Result, counted, rounded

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


class OtherPrior(NamedTuple):
    prior: str
    model_prior: str
    inclusion: dict[str, float]
    candidates: dict[str, float]
    is_settled: bool


@dataclass(frozen=True)
class Report:
    found: Comparison
    question: Question
    target: str
    prior: str
    model_prior: str
    level: float
    others: list[OtherPrior]

    @property
    def has_candidates(self) -> bool:
        return bool(self.found.models[0].name)

    @property
    def ranked(self) -> list[str]:
        """The columns that are in doubt, the likeliest first."""
        factors, inclusion = self.found.log_bayes_factors, self.found.inclusion
        return sorted(factors, key=lambda name: (-inclusion[name], -factors[name]))

    def result(self, title: str) -> Result:
        columns, models, coefficients = self._tables()
        files: dict[str, Any] = {"inclusion.csv": columns, "models.csv": models, "coefficients.csv": coefficients}
        body = [] if self.has_candidates else self._of_columns()
        body += [*self._of_models(), *self._of_coefficients(), *self._of_priors()]
        body += [Heading("What it assumes"), LIMITS]
        answer = self._of_candidates_in_words() if self.has_candidates else self._of_subsets_in_words()
        return Result(title, answer, self._numbers(), body, self._notes(), files)

    def verdict(self, name: str) -> str:
        factor = self.found.log_bayes_factors[name]
        if abs(factor) < POSITIVE:
            return OPEN
        return ("strong " if abs(factor) > STRONG else "") + (FOR if factor > 0 else AGAINST)

    def _setting(self) -> str:
        kind, event = REGRESSIONS[self.found.likelihood][0], self.question.target.event
        target = f'"{self.target}"' if event is None else f'"{self.target}" = {event}'
        count = self.question.space.count
        models = f"{count:,}" if count < 1e9 else f"about 10^{math.log10(count):.0f}"
        groups = self.question.rows.group_count
        rows = counted(self.found.rows, "row") + (f" in {groups:,} groups" if groups else "")
        plural = "" if count == 1 else "s"
        return f"{models} {kind} regression{plural} of {target} ({rows}; {PRIORS[self.prior]} prior)"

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

    def _notes(self) -> list[str]:
        found, notes = self.found, []
        if found.likelihood != "bernoulli":
            taken = REGRESSIONS[found.likelihood][1]
            notes.append(f'Took "{self.target}" for {taken}; problem.likelihood says otherwise.')
        if found.method == "sampling":
            error = max(found.monte_carlo_error, 0.001)
            notes.append(f"The models were sampled. No probability has a Monte Carlo error above {error:.1g}.")
        notes += self._stand_ins()[:MOST_NAMED]
        if shifts := self._shifts():
            name = max(shifts, key=lambda name: shifts[name][1] - shifts[name][0])
            low, high = map(_probability, shifts[name])
            if low != high:
                notes.append(f'The priors matter most to "{name}", whose probability runs from {low} to {high}.')
        return [*notes, CAUTION]

    def _stand_ins(self) -> list[str]:
        return [
            f'"{first}" and "{second}" stand in for one another, so each looks weaker than the pair is.'
            for first, second in self.found.stand_ins
        ]

    def _by_prior(self) -> dict[str, list[float]]:
        """Each candidate's or column's probability, under our priors and then under the others."""
        if self.has_candidates:
            ours = {model.name: model.probability for model in self.found.models}
            return {name: [ours[name], *(other.candidates[name] for other in self.others)] for name in ours}
        return {
            name: [self.found.inclusion[name], *(other.inclusion[name] for other in self.others)]
            for name in self.ranked
        }

    def _shifts(self) -> dict[str, tuple[float, float]]:
        settled = [True, *(other.is_settled for other in self.others)]
        kept = {
            name: [value for value, counts in zip(values, settled, strict=True) if counts]
            for name, values in self._by_prior().items()
        }
        return {name: (min(values), max(values)) for name, values in kept.items()}

    def _of_columns(self) -> list[Item]:
        if not (ranked := self.ranked):
            return []
        found, drawn, shifts = self.found, ranked[:MOST_DRAWN], self._shifts()
        figure = inclusion_figure(drawn, [found.inclusion[name] for name in drawn], [shifts[name] for name in drawn])
        caption = "The probability that each column is in the model. The line spans what the other priors give."
        rows = [
            [name, _probability(found.inclusion[name]), _factor(found.log_bayes_factors[name]), self.verdict(name)]
            for name in ranked[:MOST_TABLED]
        ]
        items: list[Item] = [
            Heading("Which columns matter"),
            Picture("inclusion", caption + _of(drawn, ranked), figure),
        ]
        items += [Grid("The columns" + _of(rows, ranked), ["column", "probability", "Bayes factor", "verdict"], rows)]
        items.append(
            "The Bayes factor says by how much the data multiplied a column's odds. Above 3 it is evidence of an "
            "effect, and below 1/3 evidence of none that these rows could show, given the other columns. In between, "
            "the data do not say."
        )
        if kept := [name for name in found.inclusion if name not in found.log_bayes_factors]:
            items.append(f"Kept in every model: {listing(kept)}.")
        return [*items, *self._stand_ins()[:MOST_DRAWN]]

    def _of_models(self) -> list[Item]:
        models = self.found.models[: MOST_TABLED if self.has_candidates else MOST_MODELS]
        held = {name for model in models for name in model.columns if name in self.found.inclusion}
        columns = sorted(held, key=lambda name: (-self.found.inclusion[name], name))[:MOST_DRAWN]
        items: list[Item] = [Heading("The candidates" if self.has_candidates else "The best models")]
        if columns:
            drawn = models[:MOST_MODELS]
            labels = [model.name or str(rank) for rank, model in enumerate(drawn, 1)]
            has = [[name in model.columns for name in columns] for model in drawn]
            figure = models_figure(labels, columns, has, [model.probability for model in drawn])
            total = _probability(sum(model.probability for model in drawn))
            caption = f"Each row is a model, best first. Together they have a probability of {total}."
            items.append(Picture("models", caption, figure))
        header = ["model", "columns", "probability", "Bayes factor against the intercept alone"]
        rows = [
            [
                model.name or rank,
                ", ".join(model.columns) or INTERCEPT,
                _probability(model.probability),
                _factor(model.log_bayes_factor),
            ]
            for rank, model in enumerate(models, 1)
        ]
        return [*items, Grid("The models", header, rows)]

    def _of_coefficients(self) -> list[Item]:
        found, question = self.found, self.question
        terms = dict(zip(question.design.names, question.rows.owners.tolist(), strict=True))
        ranked = sorted(found.coefficients, key=lambda name: -found.inclusion[question.names[terms[name]]])
        if not ranked:
            return []
        drawn, is_ratio = ranked[:MOST_DRAWN], found.scale != "difference"
        spreads = dict(zip(question.design.names, question.rows.steps().tolist(), strict=True))
        figure = coefficients_figure(
            drawn,
            [found.coefficients[name] for name in drawn],
            [spreads[name] for name in drawn],
            found.scale if is_ratio else f"difference in {self.target}",
            is_ratio=is_ratio,
        )
        caption = (
            f"Effects with {100 * self.level:g}% intervals. So that they can be compared, each is here for one "
            "standard deviation of its column, or for the step between its only two values."
        )
        rows = [
            [name, _spanned(*found.coefficients[name][:3]), _spanned(*found.coefficients[name][3:])]
            for name in ranked[:MOST_TABLED]
        ]
        items: list[Item] = [
            Heading("How large the effects are"),
            Picture("coefficients", caption + _of(drawn, ranked), figure),
        ]
        title = f"The {found.scale} for one unit of each column" + _of(rows, ranked)
        items.append(Grid(title, ["column", "over all models", "over those that have it"], rows))
        if firsts := [f"{name}={level}" for name, level in question.design.first_levels.items()]:
            items.append(f"A category's levels are set against its first: {listing(firsts)}.")
        return items

    def _of_priors(self) -> list[Item]:
        def label(prior: str, model_prior: str) -> str:
            return prior if self.has_candidates else f"{prior}, {model_prior}"

        header = ["candidate" if self.has_candidates else "column", label(self.prior, self.model_prior)]
        header += [label(*other[:2]) + ("" if other.is_settled else " (not settled)") for other in self.others]
        rows = [[name, *map(_probability, values)] for name, values in self._by_prior().items()][:MOST_TABLED]
        return (
            [Heading("How much the priors matter"), Grid("The probability under each prior", header, rows)]
            if rows
            else []
        )

    def _tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        found = self.found
        columns = [
            [name, found.inclusion[name], found.log_bayes_factors[name], self.verdict(name)] for name in self.ranked
        ]
        models = [[", ".join(model.columns), *model[1:]] for model in found.models]
        fields = ["estimate", "low", "high"]
        return (
            pd.DataFrame(columns, columns=["column", "probability", "log_bayes_factor", "verdict"]),
            pd.DataFrame(models, columns=["columns", "log_bayes_factor", "probability", "name"]),
            pd.DataFrame(
                [[name, *own] for name, own in found.coefficients.items()],
                columns=["column", *fields, *(f"{field}_if_included" for field in fields)],
            ),
        )

    def _numbers(self) -> dict[str, Any]:
        found = self.found
        return vars(found) | {
            "models": [model._asdict() for model in found.models[:MOST_TABLED]],
            "coefficients": {name: own._asdict() for name, own in found.coefficients.items()},
            "other_priors": [other._asdict() for other in self.others],
        }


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
