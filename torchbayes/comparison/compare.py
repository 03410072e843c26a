"""`compare_models` and its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import torch

from torchbayes.comparison.coefficients import averaged
from torchbayes.comparison.evidence import Evidence
from torchbayes.comparison.posterior import SETTLED, Posterior
from torchbayes.comparison.priors import G_PRIORS, MODEL_PRIORS
from torchbayes.comparison.question import Question, question_of
from torchbayes.comparison.spaces import EFFORT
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
    inclusion: dict[str, float]  # the probability that each column is in the model
    log_bayes_factors: dict[str, float]  # for each column that some models have and some lack
    models: list[Model]  # the best 1,024, best first
    coefficients: dict[str, Coefficient]  # per unit of a column, or against its first level
    scale: str  # of those: "difference", "odds ratio" or "rate ratio"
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

    _shown_by = "comparison:ComparisonView"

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
        likelihood: "auto", "gaussian", "bernoulli", "poisson" or "negative_binomial".
        prior: on the coefficients: "zellner-siow", or "unit" for g = n.
        model_prior: on subsets: "beta-binomial" makes every size equally likely, and "uniform" every model.
        keep: what is in every model.
        sample_weight: how many rows each stands for.
        groups: the subjects, as a column's name or as values (n,). Each gets a random effect.
        exposure: the column to which a count's mean is proportional.
        level: that the intervals hold.
        seed: of the sampler.
        device: None is that of X.
    """
    one_of("prior", prior, G_PRIORS)
    one_of("model_prior", model_prior, MODEL_PRIORS)
    level, seed = fraction("level", level), whole_number("seed", seed, 0, 2**63 - 1)
    chosen = None if device is None else choose_device(str(device))
    related = {"groups": groups, "exposure": exposure}
    with told_notes() as warnings:
        question = question_of(X, y, candidates, likelihood, keep, sample_weight, related, chosen)
        evidence, typical = question.evidence(G_PRIORS[prior], MODEL_PRIORS[model_prior])
        found = _answered(question, evidence, model_prior, level, seed)
    found = replace(found, priors=(prior, model_prior), warnings=warnings + leak_warnings(question.leaks, found.target))
    pairs = product(G_PRIORS, MODEL_PRIORS if candidates is None else [model_prior])
    others = [partial(_under, question, *pair, typical, seed) for pair in pairs if pair != found.priors]
    vars(found)["_under_other_priors"] = others
    return found


@torch.no_grad()
def _under(question: Question, prior: str, model_prior: str, typical: torch.Tensor, seed: int) -> dict[str, Any]:
    evidence = question.regression(G_PRIORS[prior], typical)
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
    steps = zip(design.names, question.rows.owners.tolist(), question.rows.steps().tolist(), strict=True)
    return Comparison(
        {name: probability for name, probability, varies in inclusion if varies},
        {name: factor for name, factor, is_open in factors if is_open},
        _best_models(question, evidence, posterior),
        _coefficients(question, evidence, posterior, level, seed),
        evidence.scale,
        [(names[first], names[second]) for first, second in pairs],
        evidence.likelihood,
        len(question.rows.y),
        posterior.method,
        error,
        question.leaks,
        target=question.target_name,
        event=question.target.event,
        model_count=space.count,
        groups=question.rows.group_count,
        level=level,
        steps={name: (names[owner], step) for name, owner, step in steps},
        first_levels=[f"{name}={first}" for name, first in design.first_levels.items()],
    )


def _best_models(question: Question, evidence: Evidence, posterior: Posterior) -> list[Model]:
    best = posterior.log_probabilities.argsort(descending=True, stable=True)[:MOST_LISTED]
    subsets = posterior.subsets[best]
    factors = posterior.log_evidence[best] - evidence(torch.zeros_like(subsets[:1]))
    factors = factors.where(subsets.any(1), 0)
    columns = [
        tuple(name for name, has in zip(question.names, subset, strict=True) if has) for subset in subsets.tolist()
    ]
    probabilities = posterior.log_probabilities[best].exp().tolist()
    return list(map(Model, columns, factors.tolist(), probabilities, question.space.names_of(subsets)))


def _coefficients(
    question: Question, evidence: Evidence, posterior: Posterior, level: float, seed: int
) -> dict[str, Coefficient]:
    sample = posterior.thinned(min(MOST_AVERAGED, evidence.affordable // 2), seed)
    weights = sample.log_weights.softmax(0)
    owners, varies = question.rows.owners, evidence.screen.gram.norms[0, :-1] > 0
    # A term that no likely model has still gets its effect if included.
    unseen = question.varies & ~sample.subsets.any(0)
    others = question.space.holding(unseen, posterior.best)
    weights = torch.cat([weights, weights.new_zeros(len(others))]).clamp_min(TINY**0.5)
    components = evidence.components(torch.cat([sample.subsets, others]), weights)
    values = evidence.shown(averaged(components, posterior.log_odds.sigmoid()[owners], evidence.degrees, level))
    found = zip(question.design.names, values.flatten(1).tolist(), varies.tolist(), strict=True)
    return {name: Coefficient(*ends) for name, ends, is_varying in found if name and is_varying}
