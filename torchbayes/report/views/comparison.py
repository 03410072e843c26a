"""The view of a Comparison."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchbayes.comparison import Comparison
from torchbayes.comparison.compare import Coefficient
from torchbayes.comparison.evidence import POSITIVE, STRONG
from torchbayes.comparison.question import INTERCEPT
from torchbayes.core.bounds import TINY
from torchbayes.core.settings import counted, listing, rounded
from torchbayes.report.plots.canvas import PALETTE
from torchbayes.report.plots.comparison import (
    arms_figure,
    coefficients_figure,
    inclusion_figure,
    models_figure,
    survival_figure,
)
from torchbayes.report.result import Grid, Heading, Item, Picture, Result, shown
from torchbayes.report.views.base import View

MOST_NAMED, MOST_DRAWN, MOST_MODELS, MOST_TABLED = 5, 25, 15, 60
REGRESSIONS = {
    "gaussian": ("linear", "a measurement"),
    "bernoulli": ("logistic", "a yes or no"),
    "binomial": ("logistic", "successes among trials"),
    "ordinal": ("proportional-odds", "ordered grades"),
    "cox": ("Cox", "a time to an event"),
    "poisson": ("Poisson", "a count"),
    "negative_binomial": ("negative binomial", "a count"),
}
PRIORS = {"zellner-siow": "Zellner-Siow", "unit": "unit-information"}
LIMITS = (
    "A column acts as a straight line unless a candidate curves it, so one whose effect rises and falls may seem to "
    "have none. Rows of different groups are taken as independent, which those of a time series are not."
)
FOR, AGAINST, OPEN = "evidence of an effect", "evidence of no effect", "too little evidence"
PAIRED, CURVED = "matters in a pair", "has a curved effect"
OPENINGS = {
    FOR: f"{FOR} of",
    PAIRED: "evidence of an effect in a pair, though not alone, of",
    CURVED: "evidence of a curve, though not of a line, in",
    OPEN: f"{OPEN} on",
    AGAINST: f"{AGAINST} of",
}


class ComparisonView(View):
    title, file = "Which columns matter", "inclusion.csv"
    caution = "None of this shows cause: a column may matter only as a sign of something else."

    def __init__(self, found: Comparison) -> None:
        self.found, self.has_candidates = found, bool(found.models[0].name)
        factors = found.log_bayes_factors
        # The columns that are in doubt, the likeliest first.
        self.ranked = sorted(factors, key=lambda name: (-found.inclusion[name], -factors[name]))
        # Each candidate's or column's probability, under our priors and then under the others.
        ours = {model.name: model.probability for model in found.models} if self.has_candidates else found.inclusion
        self.ours = {name: ours[name] for name in (ours if self.has_candidates else self.ranked)}
        self.effects: dict[str, dict[str, Coefficient]] = {}  # of each term
        for name, values in found.coefficients.items():
            self.effects.setdefault(found.steps[name][0] if found.steps else name.split("=")[0], {})[name] = values

    def words(self) -> Result:
        found, notes = self.found, []
        if found.likelihood != "bernoulli":
            taken = REGRESSIONS[found.likelihood][1]
            grades = f": {listing(map(shown, found.grades))}, from the lowest" if found.grades else ""
            notes.append(f'Took "{found.target}" for {taken}{grades}.')
        if found.shares and not found.arms and self.ranked and self.verdict(self.ranked[0]).endswith(FOR):
            shares = [f"{share:.1%} with {name}" for name, share in found.shares.items()]
            listed = ", ".join(shares[:MOST_NAMED]) + ", ..." * bool(shares[MOST_NAMED:])
            notes.append(f"Allowing for no other column, the share is {listed}.")
        if found.disputed:
            notes.append(
                f'The errors are not as the likelihood "{found.likelihood}" says, and the default, "auto", disagrees '
                f"on {listing(found.disputed)}."
            )
        if found.method == "sampling":
            error = max(found.monte_carlo_error, 0.001)
            notes.append(f"The models were sampled. No probability has a Monte Carlo error above {error:.1g}.")
        notes += [*self._within_groups(), *self._pairs()[:MOST_NAMED], *self._stand_ins()[:MOST_NAMED]]
        if first_levels := [level for level in found.first_levels if level != f"{found.treatment}={found.control}"]:
            notes.append(f"A category's levels are set against its first: {listing(first_levels, MOST_NAMED)}.")
        if spans := self._spans():
            name = max(spans, key=lambda name: spans[name][1] - spans[name][0])
            low, high = map(_probability, spans[name])
            if low != high:
                notes.append(f'The priors matter most to "{name}", whose probability runs from {low} to {high}.')
        answer = self._of_candidates_in_words() if self.has_candidates else self._of_subsets_in_words()
        return Result(self.title, answer, notes=[*notes, self.caution], warnings=list(found.warnings))

    def numbers(self) -> dict[str, Any]:
        found = self.found
        copied = ["inclusion", "log_bayes_factors", "scale", "stand_ins", "likelihood", "rows", "method"]
        copied += ["event", "grades", "units", "pairs", "between_groups", "disputed", "shares"]
        return {name: getattr(found, name) for name in [*copied, "monte_carlo_error", "other_priors"]} | {
            "models": [model._asdict() for model in found.models[:MOST_TABLED]],
            "coefficients": {name: values._asdict() for name, values in found.coefficients.items()},
        }

    def frame(self) -> pd.DataFrame:
        found = self.found
        rows = [
            [name, found.inclusion[name], found.log_bayes_factors[name], self.verdict(name), *self._bounds(name)]
            for name in self.ranked
        ]
        return pd.DataFrame(rows, columns=["column", "probability", "log_bayes_factor", "verdict", "low", "high"])

    def tables(self) -> dict[str, Any]:
        found, units = self.found, self.found.units or {}
        models = [[", ".join(model.columns), *model[1:]] for model in found.models]
        coefficients = [[name, *values, units.get(name, 1)] for name, values in found.coefficients.items()]
        return {
            self.file: self.frame(),
            ComparisonView.file: ComparisonView.frame(self),
            "models.csv": pd.DataFrame(models, columns=["columns", "log_bayes_factor", "probability", "name"]),
            "coefficients.csv": pd.DataFrame(coefficients, columns=["column", *Coefficient._fields, "unit"]),
        }

    def body(self) -> Iterator[Item]:
        if self.ranked and not self.has_candidates:
            yield from self._of_columns()
        yield from self._of_survival()
        yield from self._of_models()
        if self.found.coefficients:
            yield from self._of_coefficients()
        if self.ours and self.found.other_priors:
            yield from (Heading("How much the priors matter"), self._of_priors())
        yield from (Heading("What it assumes"), LIMITS)

    def verdict(self, name: str) -> str:
        factor = self.found.log_bayes_factors[name]
        pairs = [pair for pair in self.found.pairs if name in pair]
        if factor < POSITIVE and pairs:
            return CURVED if pairs[0] == (name, name) else PAIRED
        has_stand_in = any(name in pair for pair in self.found.stand_ins)
        if abs(factor) < POSITIVE or (factor < 0 and (has_stand_in or not self._is_near_nothing(name))):
            return OPEN
        return ("strong " if abs(factor) > STRONG else "") + (FOR if factor > 0 else AGAINST)

    def _is_near_nothing(self, name: str) -> bool:
        """Whether each of a term's intervals holds no effect, and rules out a large one."""
        found, effects = self.found, self.effects.get(name, {})
        ends = np.array([each[4:] for each in effects.values()]).reshape(-1, 2)
        ends = ends if found.scale == "difference" else np.log(ends.clip(TINY))
        low, high = ends.T * [found.steps[each][1] if found.steps else 1 for each in effects]
        return bool(((-found.large_effect < low) & (low <= 0) & (high >= 0) & (high < found.large_effect)).all())

    def _bounds(self, name: str) -> tuple[float, float]:
        """Of a term's effects, if it has any. A category's are those of all its levels."""
        effects = self.effects.get(name, {}).values()
        lows, highs = [each.low_if_included for each in effects], [each.high_if_included for each in effects]
        return min(lows, default=math.nan), max(highs, default=math.nan)

    def _ruled_out(self, name: str) -> str:
        if name not in self.effects or not self.verdict(name).endswith(AGAINST):
            return ""
        low, high = _digits(*self._bounds(name))
        unit, is_number = (self.found.units or {}).get(name), name in self.found.coefficients
        return f"none beyond {self.found.scale}s of {low} to {high}" + (f" per {unit or 'unit'}" * is_number)

    def _in_full(self, name: str) -> str:
        return ": ".join(filter(None, [self.verdict(name), self._ruled_out(name)]))

    def _with_unit(self, name: str) -> str:
        unit = (self.found.units or {}).get(name)
        return f"{name}, for {unit:g}" if unit else name

    def _setting(self) -> str:
        found, count = self.found, self.found.model_count
        target = f'"{found.target}"' + ("" if found.event is None else f" = {found.event}")
        models = "the" if count is None else f"{count:,}" if count < 1e9 else f"about 10^{math.log10(count):.0f}"
        rows = counted(found.rows, "row") + (f" in {found.groups:,} groups" if found.groups else "")
        prior = f"; {PRIORS[found.priors[0]]} prior" if found.priors[0] else ""
        kind = f"{REGRESSIONS[found.likelihood][0]} regression{'' if count == 1 else 's'}"
        return f"{models} {kind} of {target} ({rows}{prior})"

    def _of_subsets_in_words(self) -> str:
        def named(name: str) -> str:
            return (
                f"{name} ({'; '.join(filter(None, [_probability(self.found.inclusion[name]), self._ruled_out(name)]))})"
            )

        findings = []
        for verdict, opening in OPENINGS.items():
            if names := [name for name in self.ranked if self.verdict(name).endswith(verdict)]:
                more = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
                findings.append(f"{opening} {', '.join(map(named, names[:MOST_NAMED]))}{more}")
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

    def _pairs(self) -> list[str]:
        return [
            f'The effect of "{first}" is no straight line, as the term s({first}) would show.'
            if first == second
            else f'"{first}" and "{second}" matter together, as the term {first}*{second} would show.'
            for first, second in self.found.pairs
        ]

    def _within_groups(self) -> list[str]:
        found, effect = self.found, self.found.scale.replace("difference", "effect")
        return [
            f'The effects of "{self._with_unit(name)}" within and between groups differ. The {effect} is '
            f"{_spanned(*found.coefficients[name][3:])} within them, which the answer is about, and {rounded(between)} "
            "between them."
            for name, between in (found.between_groups or {}).items()
        ]

    def _of_survival(self) -> Iterator[Item]:
        if curves := self.found.survival:
            caption = "Kaplan-Meier curves, which allow for censoring and for no other column." + (
                f" These are the first {len(PALETTE)} of {len(curves)}." * (len(curves) > len(PALETTE))
            )
            yield from (Heading("Survival"), Picture("survival", caption, survival_figure(curves, self.found.target)))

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
            [name, _probability(found.inclusion[name]), _factor(found.log_bayes_factors[name]), self._in_full(name)]
            for name in ranked[:MOST_TABLED]
        ]
        yield from (Heading("Which columns matter"), Picture("inclusion", caption + _of(drawn, ranked), figure))
        yield Grid("The columns" + _of(rows, ranked), ["column", "probability", "Bayes factor", "verdict"], rows)
        yield from (
            "The Bayes factor says by how much the data multiplied a column's odds. Above 3 it is evidence of an "
            "effect. Below 1/3 it is evidence of none beyond the column's own interval, given the other columns, if "
            "that interval holds zero effect and no large one. Otherwise the data do not say.",
            *self._pairs(),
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
            [self._with_unit(name), _spanned(*found.coefficients[name][:3]), _spanned(*found.coefficients[name][3:])]
            for name in ranked[:MOST_TABLED]
        ]
        caption = f"The {found.scale} for one unit of each column, unless another step is given" + _of(rows, ranked)
        yield Grid(caption, ["column", "over all models", "over those that have it"], rows)
        yield from self._within_groups()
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


class ExperimentView(ComparisonView):
    title, file = "What the treatment did", "arms.csv"
    caution = "These are the treatment's effects only if the arms were assigned at random."

    def __init__(self, found: Comparison) -> None:
        super().__init__(found)
        self.arms, target, at = found.arms or {}, f'"{found.target}"', found.measured_at
        mean = f"the mean of {target}" + " per unit of exposure" * found.is_rate
        shares = {
            "bernoulli": f"the share with {target} = {found.event}",
            "binomial": f"the share of successes in {target}",
            "ordinal": f"the share with {target} at {at} or above",
            "cox": f"the share with the event by {target} = {rounded(at) if isinstance(at, float) else at}",
        }
        self.is_share, self.measure = found.likelihood in shares, shares.get(found.likelihood, mean)

    def words(self) -> Result:
        found, rest = self.found, super().words()
        sentences = [
            f"With {found.treatment}={name}, {self.measure} is {mean} against {control} with {found.treatment}="
            f"{found.control}: a difference of {difference}{f', or {percent}' * bool(percent)}. The probability "
            f"that it is better is {better}."
            for name, mean, control, difference, percent, better in self._in_words()[:MOST_NAMED]
        ]
        better = "a later event" if found.likelihood == "cox" else "more"
        sentences.append(f"The intervals hold {100 * (found.level or 0):g}%, and better means {better}.")
        notes = [
            f"The {found.scale} of {name} is {_spanned(*values[3:])}."
            for name, values in self.effects[str(found.treatment)].items()
            if found.likelihood in ("cox", "ordinal")
        ]
        others = [rest.answer] if self.ours else []
        return replace(rest, answer=" ".join(sentences), notes=[*notes[:MOST_NAMED], *others, *rest.notes])

    def numbers(self) -> dict[str, Any]:
        arms = {str(name): arm._asdict() for name, arm in self.arms.items()}
        copied = {name: getattr(self.found, name) for name in ("treatment", "control", "measured_at")}
        return copied | {"arms": arms} | super().numbers()

    def frame(self) -> pd.DataFrame:
        rows = [
            [name, *arm[:3], *arm.difference_interval, arm.percent, *(arm.percent_interval or [None] * 2), arm[-1]]
            for name, arm in self.arms.items()
        ]
        effects = [f"{effect}{end}" for effect in ("difference", "percent") for end in ("", "_low", "_high")]
        return pd.DataFrame(rows, columns=["arm", "mean", "control_mean", *effects, "probability_better"])

    def body(self) -> Iterator[Item]:
        found, scale = self.found, 100 if self.is_share else 1
        ends = [[scale * end for end in (arm.difference, *arm.difference_interval)] for arm in self.arms.values()]
        label = f"difference from {found.treatment}={found.control}" + ", in points" * self.is_share
        caption = f"Each arm's effect on {self.measure}, with its {100 * (found.level or 0):g}% interval."
        figure = arms_figure([f"{found.treatment}={name}" for name in self.arms], ends, label)
        yield from (Heading("The arms"), Picture("arms", caption, figure))
        header = [str(found.treatment), "mean", "in the control", "difference", "in per cent", "probability better"]
        yield Grid(f"The arms against {found.control}", header, self._in_words())
        yield from super().body() if self.ours else self._of_survival()

    def _in_words(self) -> list[list[str]]:
        scale, mark, points = (100, "%", " points") if self.is_share else (1, "", "")
        return [
            [
                str(name),
                *(mean + mark for mean in _digits(scale * arm.mean, scale * arm.control_mean, spare=1)),
                _signed(scale * arm.difference, [scale * end for end in arm.difference_interval], "", points),
                "" if arm.percent is None else _signed(arm.percent, arm.percent_interval or (), "%"),
                _probability(arm.probability_better),
            ]
            for name, arm in self.arms.items()
        ]


def view_of(found: Comparison) -> ComparisonView:
    return ExperimentView(found) if found.arms else ComparisonView(found)


def _of(some: list[Any], every: list[Any]) -> str:
    return f" (the likeliest {len(some)} of {len(every):,})" if len(some) < len(every) else ""


def _probability(value: float) -> str:
    return ">0.99" if value > 0.995 else "<0.01" if value < 0.005 else f"{value:.2f}"


def _factor(log_factor: float) -> str:
    if abs(log_factor) > math.log(1e5):
        return f"10^{log_factor / math.log(10):.0f}"
    return rounded(math.exp(log_factor)) if log_factor >= 0 else f"1/{rounded(math.exp(-log_factor))}"


def _digits(*values: float, spare: int = 2) -> list[str]:
    """With digits enough to tell the last two apart, which a ratio near 1 needs."""
    size, width = max(map(abs, values)), abs(values[-1] - values[-2])
    digits = 3 if not 0 < width < math.inf else min(max(3, math.ceil(math.log10(size / width)) + spare), 9)
    return [rounded(value) if digits == 3 else f"{value:,.{digits}g}" for value in values]


def _spanned(*values: float) -> str:
    return "{} ({} to {})".format(*_digits(*values))


def _signed(middle: float, interval: Sequence[float], mark: str, unit: str = "") -> str:
    middle_text, low, high = (("" if text[0] == "-" else "+") + text + mark for text in _digits(middle, *interval))
    return f"{middle_text}{unit} ({low} to {high})"
