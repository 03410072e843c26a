"""`compare_models` and its answer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbayes.comparison.arms import Arm, Curve, arm_effects, strata_of, survival_curves
from torchbayes.comparison.diagnostics import pairs_that_matter, swaps
from torchbayes.comparison.evidence import G_PRIORS, MODEL_PRIORS, Evidence
from torchbayes.comparison.inputs import study_of
from torchbayes.comparison.posterior import SETTLED, ModelPosterior, averaged
from torchbayes.comparison.question import Question, question_of
from torchbayes.comparison.spaces import EFFORT
from torchbayes.comparison.targets import LIKELIHOODS
from torchbayes.comparison.weighing import exact_evidence, robust_evidence
from torchbayes.core.answers import Answer
from torchbayes.core.bounds import TINY
from torchbayes.core.devices import choose_device
from torchbayes.core.leaks import leak_warnings
from torchbayes.core.levels import Level
from torchbayes.core.notes import tell, told_notes
from torchbayes.core.settings import fraction, one_of, whole_number

MOST_LISTED = 1_024
MOST_AVERAGED = 2_048
# Two terms stand in for each other if their being in the model has a correlation below this.
STANDING_IN = -0.3
LARGE = 0.8  # Cohen's (1988) mark for an effect, in standard deviations of the target or of the logistic law


class Model(NamedTuple):
    columns: tuple[str, ...]
    log_bayes_factor: float  # against the intercept alone
    probability: float
    name: str  # of a candidate


class Coefficient(NamedTuple):
    """Over all models, and then over those that have its column."""

    estimate: float
    low: float
    high: float
    estimate_if_included: float
    low_if_included: float
    high_if_included: float


@dataclass(frozen=True, repr=False)
class Comparison(Answer):
    """What `compare_models` found: each term's evidence and effects, the best models, and any arms."""

    inclusion: dict[str, float]  # the probability that each column is in the model
    log_bayes_factors: dict[str, float]  # for each column that some models have and some lack
    models: list[Model]  # the best 1,024, best first
    coefficients: dict[str, Coefficient]  # per unit of a column, or against its first level
    scale: str  # of those: "difference", "odds ratio", "rate ratio" or "hazard ratio"
    stand_ins: list[tuple[str, str]]  # pairs of which a model needs one or the other
    likelihood: str
    rows: int  # that every model saw
    method: str  # "enumeration" or "sampling"
    monte_carlo_error: float  # the largest standard error of an inclusion probability
    leaks: Sequence[str] = ()  # columns that alone give the target away
    warnings: Sequence[str] = field(default=(), compare=False)
    # The question as it was put, for the view. A pickle of model format 3 has these defaults.
    target: str = "y"
    event: Level | None = None  # the label that counts as 1
    model_count: float | None = None
    groups: int = 0
    priors: tuple[str, str] = ("", "")  # on the coefficients, and on the models
    level: float | None = None
    steps: Mapping[str, tuple[str, float]] | None = None  # each coefficient's term, and a typical step of its column
    first_levels: Sequence[str] = ()  # as "race=black"
    large_effect: float = math.inf  # of a typical step, as a difference or as the logarithm of a ratio
    grades: Sequence[Level] = ()  # from the lowest
    units: Mapping[str, float] | None = None  # of the ratios that are for less than one unit of their column
    pairs: Sequence[tuple[str, str]] = ()  # that matter together; a column that is paired with itself has a curve
    between_groups: Mapping[str, float] | None = None  # the effects that differ from those within groups
    disputed: Sequence[str] = ()  # terms on which the default would disagree with the likelihood that was named
    treatment: str | None = None
    control: Level | None = None
    arms: Mapping[Level, Arm] | None = None  # each against the control
    is_rate: bool = False  # whether the arms' means are for one unit of an exposure
    measured_at: Level | None = None  # the grade to be reached, or the time, for the arms' means
    survival: Mapping[str, Curve] | None = None  # of the arms, or else along the likeliest column
    shares: Mapping[str, float] | None = None  # of yes or of successes, likewise

    _shown_by = "comparison:view_of"

    @cached_property
    def other_priors(self) -> list[dict[str, Any]]:
        """The probabilities under each other pair of priors. That repeats the work, so it waits until it is shown."""
        return [weigh() for weigh in vars(self).get("_under_other_priors", ())]

    def __getstate__(self) -> dict[str, Any]:
        """Without the rows."""
        return vars(self) | {"other_priors": self.other_priors, "_under_other_priors": ()}


@torch.no_grad()
def compare_models(
    X: Any,
    y: Any,
    candidates: Mapping[str, Sequence[str | int]] | None = None,
    likelihood: str = "auto",
    prior: str = "zellner-siow",
    model_prior: str = "beta-binomial",
    *,
    keep: Sequence[str | int] = (),
    treatment: str | int | None = None,
    event: Any = None,
    order: Mapping[str, Sequence[Level]] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    exposure: str | int | None = None,
    level: float = 0.95,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Comparison:
    """Which columns of X (n, p) belong in a regression of y (n,), and with what odds.

    Args:
        candidates: named lists of columns, products ("a:b", "a*b") and curves ("s(a)"). None weighs every subset.
        likelihood: "auto" chooses one, and allows for errors that are not as it says. One that is named is taken at
            its word: "gaussian", "bernoulli", "binomial", "poisson", "negative_binomial", "ordinal" or "cox".
        prior: on the coefficients: "zellner-siow", or "unit" for g = n.
        model_prior: on subsets: "beta-binomial" makes every size equally likely, and "uniform" every model.
        keep: what is in every model.
        treatment: the column of an experiment's arms. It is in every model, and the answer opens with its effects.
        event: makes y a time to an event, censored where this is 0. A column's name, or values (n,).
        order: for some columns, the levels that come first: a control, a reference, or grades from the lowest.
        sample_weight: how many rows each stands for.
        groups: the subjects, as a column's name or as values (n,). Their rows may err together.
        exposure: the column to which a count's mean is proportional, or that holds its trials.
        level: that the intervals hold.
        seed: of the sampler, and of the imputation of gaps.
        device: None is that of X.
    """
    one_of("prior", prior, G_PRIORS)
    one_of("model_prior", model_prior, MODEL_PRIORS)
    level, seed = fraction("level", level), whole_number("seed", seed, 0, 2**63 - 1)
    chosen = None if device is None else choose_device(str(device))
    one_of("likelihood", likelihood, LIKELIHOODS)
    roles = {"groups": groups, "exposure": exposure, "event": event, "treatment": treatment, "order": order}
    disputed: list[str] = []
    with told_notes() as warnings:
        question = question_of(study_of(X, y, sample_weight, roles, chosen), candidates, keep, likelihood, seed)
        # Grades and times have no random effects, so only a sandwich allows for their groups.
        if likelihood == "auto" or not (question.rows.groups is None or question.target.family.has_random_effects):
            question, evidence = robust_evidence(question, G_PRIORS[prior])
        else:
            evidence, disputed = exact_evidence(question, G_PRIORS[prior], MODEL_PRIORS[model_prior])
        found = _answered(question, evidence, model_prior, level, seed)
    warnings += leak_warnings(question.leaks, found.target)
    found = replace(found, priors=(prior, model_prior), disputed=disputed, warnings=warnings)
    pairs = product(G_PRIORS, MODEL_PRIORS if candidates is None else [model_prior])
    others = [partial(_under, question, evidence, *pair, seed) for pair in pairs if pair != found.priors]
    vars(found)["_under_other_priors"] = others
    return found


@torch.no_grad()
def _under(question: Question, evidence: Evidence, prior: str, model_prior: str, seed: int) -> dict[str, Any]:
    evidence = evidence.under(G_PRIORS[prior])
    posterior = question.space.posterior(evidence, MODEL_PRIORS[model_prior], seed, EFFORT / 4)
    models = zip(question.space.names_of(posterior.subsets), posterior.log_probabilities.exp().tolist(), strict=True)
    return {
        "prior": prior,
        "model_prior": model_prior,
        "inclusion": dict(zip(question.names, posterior.log_odds.sigmoid().tolist(), strict=True)),
        "candidates": {name: probability for name, probability in models if name},
        "is_settled": posterior.error <= 2 * SETTLED,
    }


def _answered(question: Question, evidence: Evidence, model_prior: str, level: float, seed: int) -> Comparison:
    names, space, design = question.names, question.space, question.design
    posterior = space.posterior(evidence, MODEL_PRIORS[model_prior], seed)
    error = posterior.error
    if error > SETTLED:
        tell(
            f'The sampling has not settled: the probability of "{names[int(posterior.errors.argmax())]}" has a Monte '
            f"Carlo error of {error:.2g}, and may be further off. Leave out columns, or name candidates."
        )
    for caution in evidence.cautions(posterior.best, names):
        tell(caution)

    before = space.prior_log_odds(MODEL_PRIORS[model_prior])
    factors = zip(
        names, (posterior.log_odds - before).tolist(), (before.isfinite() & question.varies).tolist(), strict=True
    )
    inclusion = zip(names, posterior.log_odds.sigmoid().tolist(), question.varies.tolist(), strict=True)
    can_tell = space.has_every_subset and error < 2 * SETTLED
    pairs = (posterior.correlations().triu() < STANDING_IN).nonzero().tolist() if can_tell else []
    pairs += [pair for pair in swaps(evidence, posterior.best, space.kept) if can_tell and pair not in pairs]
    values, chances = _averaged(question, evidence, posterior, level, seed)
    has_every, target = space.has_every_subset, question.target
    return Comparison(
        {name: probability for name, probability, varies in inclusion if varies},
        {name: factor for name, factor, is_open in factors if is_open},
        _best_models(question, evidence, posterior),
        scale=evidence.scale,
        stand_ins=[(names[first], names[second]) for first, second in pairs],
        likelihood=evidence.likelihood if target.likelihood == "auto" else target.likelihood,
        rows=len(question.rows.y),
        method=posterior.method,
        monte_carlo_error=error,
        leaks=question.leaks,
        target=question.target_name,
        event=target.levels[1] if target.likelihood == "bernoulli" else None,
        model_count=space.count,
        groups=question.rows.group_count,
        level=level,
        first_levels=[f"{name}={first}" for name, first in design.first_levels.items()],
        large_effect=LARGE
        * (float(question.rows.y.std()) if evidence.scale == "difference" else math.pi / math.sqrt(3)),
        grades=target.levels if target.likelihood == "ordinal" else (),
        pairs=[(names[a], names[b]) for a, b in (pairs_that_matter(evidence.expansion) if has_every else [])],
        **_observed(question, posterior),
        **_coefficients(question, evidence, values),
        **_experiment(question, evidence, values[:, 1], chances),
    )


def _best_models(question: Question, evidence: Evidence, posterior: ModelPosterior) -> list[Model]:
    best = posterior.log_probabilities.argsort(descending=True, stable=True)[:MOST_LISTED]
    log_evidence = evidence.screen if evidence.is_screen_exact and question.space.has_every_subset else evidence
    subsets = posterior.subsets[best]
    factors = posterior.log_evidence[best] - log_evidence(torch.zeros_like(subsets[:1]))
    factors = factors.where(subsets.any(1), 0)
    columns = [
        tuple(name for name, has in zip(question.names, subset, strict=True) if has) for subset in subsets.tolist()
    ]
    probabilities = posterior.log_probabilities[best].exp().tolist()
    return list(map(Model, columns, factors.tolist(), probabilities, question.space.names_of(subsets)))


def _averaged(
    question: Question, evidence: Evidence, posterior: ModelPosterior, level: float, seed: int
) -> tuple[Tensor, Tensor]:
    sample = posterior.thinned(min(MOST_AVERAGED, evidence.affordable // 2), seed)
    weights = sample.log_weights.softmax(0)
    # A term that no likely model has still gets its effect if included.
    unseen = question.varies & ~sample.subsets.any(0)
    others = question.space.holding(unseen, posterior.best)
    weights = torch.cat([weights, weights.new_zeros(len(others))]).clamp_min(TINY**0.5)
    components = evidence.components(torch.cat([sample.subsets, others]), weights)
    return averaged(components, posterior.log_odds.sigmoid()[question.rows.owners], evidence.degrees, level)


def _coefficients(question: Question, evidence: Evidence, values: Tensor) -> dict[str, Any]:
    """The fields of a `Comparison` that come of the `averaged` values (d, 2, 3)."""
    names, owners, (steps, ranges) = question.coefficients, question.rows.owners.tolist(), question.design.extents()
    sources = list(question.sources)
    steps, ranges = (torch.cat([each, each[sources]]) for each in (steps, ranges))
    # A ratio for a whole unit, of a column that spans a small part of one, would be absurd or overflow.
    is_small = (ranges < 0.5) & (evidence.scale != "difference")
    units = (10 ** (ranges / 2).log10().floor()).where(is_small, 1)
    values = values * units[:, None, None]
    between = evidence.shown(values[sources, 0, 0] + values[len(values) - len(sources) :, 0, 0])
    shown = [at for at, varies in enumerate((question.rows.gram.norms[0, :-1] > 0).tolist()) if varies and names[at]]
    ends, sizes = evidence.shown(values).flatten(1).tolist(), torch.column_stack([steps / units, units]).tolist()
    return {
        "coefficients": {names[at]: Coefficient(*ends[at]) for at in shown},
        "steps": {names[at]: (question.names[owners[at]], sizes[at][0]) for at in shown},
        "units": {names[at]: float(f"{sizes[at][1]:.0e}") for at in shown if sizes[at][1] != 1},
        "between_groups": {
            names[at]: value for at, value in zip(sources, between.tolist(), strict=True) if at in shown
        },
    }


def _experiment(question: Question, evidence: Evidence, values: Tensor, chances: Tensor) -> dict[str, Any]:
    """The fields of a `Comparison` on its treatment, from the coefficients' ends (d, 3) and chances above 0."""
    if question.treatment is None:
        return {}
    columns, target = (question.rows.owners == question.treatment).nonzero()[:, 0], question.target
    effects = arm_effects(evidence.expansion, columns, values[columns], chances[columns])
    return {
        "treatment": question.names[question.treatment],
        "control": question.arms[0],
        "arms": dict(zip(question.arms[1:], effects, strict=True)),
        "is_rate": question.rows.has_exposure,
        "measured_at": target.levels[target.cut] if target.likelihood in ("ordinal", "cox") else None,
    }


def _observed(question: Question, posterior: ModelPosterior) -> dict[str, Any]:
    """The fields of a `Comparison` that describe the rows as they are: by arm, or else along the likeliest term."""
    rows, term = question.rows, question.treatment
    if question.target.likelihood not in ("cox", "bernoulli", "binomial") or not question.varies.any():
        return {}
    strata = strata_of(
        question, int(posterior.log_odds.where(question.varies, -math.inf).argmax()) if term is None else term
    )
    if rows.events is not None:
        return {"survival": survival_curves(rows, question.target.levels, strata)}
    weights = {name: rows.frequencies * members for name, members in strata.items()}
    return {"shares": {name: float(each @ rows.y / each.sum()) for name, each in weights.items()}}
