"""Which likelihood a target has."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import torch
from torch import Tensor

from torchbayes.comparison.evidence import Evidence, GPrior, Regression
from torchbayes.comparison.expansion import Expansion
from torchbayes.comparison.families import BernoulliFamily, CoxFamily, Family, OrdinalFamily, PoissonFamily
from torchbayes.comparison.gaussian import GaussianEvidence
from torchbayes.comparison.inputs import Study
from torchbayes.comparison.laplace import LaplaceEvidence, noise_grid
from torchbayes.comparison.modes import Fitter
from torchbayes.comparison.rows import ComparedRows
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, Level, lowered, ordered
from torchbayes.core.settings import listing
from torchbayes.evidence.conjugate import negative_binomial_log_density

LIKELIHOODS = ("auto", "gaussian", "bernoulli", "binomial", "poisson", "negative_binomial", "ordinal", "cox")
# Priors. Whole numbers that never come this near to 0 are measurements, such as ages or grams.
# Those that do are counts, unless a bell curve suits them better by so many nats.
NEAR_ZERO, FOR_COUNTS = 10, 3.0
# Whole numbers up to NEAR_ZERO are grades if counts would have left their range, but for a chance of so many nats.
# A survey's scale of up to so many points, from 1 or around 0, needs no such proof.
FOR_GRADES, LONGEST_SCALE = 7.0, 7
MOST_GRADES, STUDIED_ROWS = 100, 10_000  # limits; a sandwich needs no better idea of the noise than those rows give
SCALES = (
    "none|very low|low|medium|mid|moderate|high|very high",
    "none|absent|minimal|mild|some|moderate|marked|severe|very severe|critical",
    "terrible|very bad|very poor|bad|poor|fair|ok|okay|neutral|average|good|very good|great|excellent",
    "strongly disagree|disagree|somewhat disagree|neutral|neither agree nor disagree|"
    "somewhat agree|agree|strongly agree",
    "very dissatisfied|dissatisfied|somewhat dissatisfied|neutral|somewhat satisfied|satisfied|very satisfied",
    "never|rarely|seldom|occasionally|sometimes|often|usually|very often|always",
    "much worse|worse|same|unchanged|no change|better|improved|much better",
    "small|medium|large",
)


@dataclass(frozen=True)
class ComparedTarget:
    likelihood: str  # "auto" is left only for counts
    values: Tensor  # (n,) float64: numbers, shares of trials, or positions among the levels
    levels: Sequence[Level] = ()  # of a yes or no, of grades, or the distinct times
    cut: int = 1  # the level at which an experiment's arms are compared

    @property
    def family(self) -> Family:
        families = {
            "bernoulli": BernoulliFamily(),
            "binomial": BernoulliFamily(),
            "ordinal": OrdinalFamily(self.cut),
            "cox": CoxFamily(self.cut),
        }
        return families.get(self.likelihood, PoissonFamily())

    def regression(self, rows: ComparedRows, *, is_exact: bool) -> Regression:
        """Unless it `is_exact`, the noise has only its likeliest setting."""
        fitter = Fitter(rows)
        if self.likelihood == "gaussian":
            return partial(GaussianEvidence, fitter)
        may_disperse = None if self.likelihood == "auto" else self.likelihood == "negative_binomial"
        has_settings = may_disperse is not False or (rows.groups is not None and self.family.has_random_effects)
        sample = rows.thinned(STUDIED_ROWS) if has_settings and not is_exact else rows
        studied = fitter if sample is rows else Fitter(sample)

        def evidence(prior: GPrior, typical: Tensor) -> Evidence:
            noises, log_weights = noise_grid(studied, self.family, may_disperse, prior, typical)
            kept = slice(None if is_exact else 1)
            return LaplaceEvidence(Expansion(fitter, noises[0], typical), (noises[kept], log_weights[kept]), prior)

        return evidence


def target_of(study: Study, likelihood: str) -> ComparedTarget:
    if study.events is not None or likelihood == "cox":
        return _times(study, likelihood)
    if study.exposures is not None or likelihood == "binomial":
        return _among_exposures(study, likelihood)
    cells = study.cells
    if isinstance(cells, Coded) and likelihood in ("auto", "bernoulli", "ordinal"):
        return _labels(study, cells, likelihood)
    y = _numbers(study)
    low, high = y.aminmax()
    if low == high:
        raise InputError(f'"{study.name}" is {float(low):g} in every row, so there is nothing to explain.')
    if likelihood == "auto":
        likelihood = "bernoulli" if ((y == low) | (y == high)).all() else _likelihood_of(y, _frequencies(study, y))
    if likelihood in ("bernoulli", "ordinal"):
        return _labels(study, study.targets.coded(0), likelihood)
    return ComparedTarget(
        likelihood, y if likelihood == "gaussian" else _counts(study, f'the likelihood "{likelihood}"')
    )


def _frequencies(study: Study, values: Tensor) -> Tensor:
    return torch.ones_like(values) if study.weights is None else study.weights.to(values)


def _require(study: Study, right: Tensor, fault: Callable[[int], str]) -> None:
    if not right.all():
        row = int(right.long().argmin())
        raise InputError(f"{study.place(row)}: {fault(row)}.")


def _numbers(study: Study) -> Tensor:
    if isinstance(cells := study.cells, Coded) and isinstance(last := ordered(cells.levels)[-1], str):
        raise InputError(f'"{study.name}" holds text, such as "{last}", and this likelihood needs numbers.')
    return study.targets.numbers()[:, 0].detach().double()


def _counts(study: Study, needed_by: str) -> Tensor:
    y = _numbers(study)
    _require(study, (y >= 0) & (y == y.round()), lambda row: f"{float(y[row]):g} is no count, as {needed_by} needs")
    if not y.any():
        raise InputError(f'"{study.name}" is 0 in every row, so there is nothing to explain.')
    return y


def _among_exposures(study: Study, likelihood: str) -> ComparedTarget:
    if study.exposures is None:
        raise InputError(
            f'The likelihood "binomial" needs the column of trials, as {study.table.argument("exposure")}.'
        )
    if likelihood in ("gaussian", "bernoulli", "ordinal"):
        raise InputError(f'An exposure is for counts, and not for the likelihood "{likelihood}".')
    y = _counts(study, "an exposure")
    trials = study.exposures.to(y)
    if likelihood != "binomial" and not (likelihood == "auto" and (y <= trials).all() and not trials.frac().any()):
        return ComparedTarget(likelihood, y)
    _require(
        study, y <= trials, lambda row: f"{float(y[row]):g} successes are more than the {float(trials[row]):g} trials"
    )
    if (y == trials).all():
        raise InputError(f'"{study.name}" equals the trials in every row, so there is nothing to explain.')
    return ComparedTarget("binomial", y / trials)


def _labels(study: Study, column: Coded, likelihood: str) -> ComparedTarget:
    levels = column.in_order()
    has = f'"{study.name}" has {len(levels):,} values: {listing(levels, 5)}.'
    if len(levels) == 1:
        raise InputError(f'"{study.name}" is {levels[0]} in every row, so there is nothing to explain.')
    if len(levels) == 2:
        return ComparedTarget("bernoulli", column.positions_in(levels).double(), levels)
    if likelihood == "bernoulli" or len(levels) > MOST_GRADES:
        raise InputError(f"{has} A yes or no has no more than two values, and grades no more than {MOST_GRADES}.")
    if isinstance(levels[-1], str) and not set(levels) <= set(column.order):
        levels = _on_a_known_scale(list(map(str, levels)))
    if not levels:
        raise InputError(
            f"{has} If they are grades, list them from the lowest in {study.table.argument('order')}. Classes that "
            "have no order can be compared only two at a time."
        )
    grades = column.positions_in(levels)
    below = grades.bincount(_frequencies(study, grades.double())).cumsum(0)
    return ComparedTarget("ordinal", grades.double(), levels, 1 + int((below[:-1] - below[-1] / 2).abs().argmin()))


def _times(study: Study, likelihood: str) -> ComparedTarget:
    if study.events is None or study.exposures is not None or likelihood not in ("auto", "cox"):
        raise InputError(
            f'A time to an event needs {study.table.argument("event")}, no exposure, and the likelihood "auto" '
            'or "cox".'
        )
    y = _numbers(study)
    _require(study, y >= 0, lambda row: f"the time {float(y[row]):g} is negative")
    if not study.events.any():
        raise InputError(f'There is no event at all: every time in "{study.name}" is censored.')
    times, positions = y.unique(return_inverse=True)
    if len(times) == 1:
        raise InputError(f'"{study.name}" is {float(y[0]):g} in every row. Take the event itself for the target.')
    cut = max(positions.median(), positions[study.events.to(y.device) > 0].median())
    return ComparedTarget("cox", positions.double(), times.tolist(), int(cut))


def _on_a_known_scale(labels: list[str]) -> list[Level]:
    """In the order of a usual scale, or of the numbers that they begin with. Empty if there is none."""
    numbers = ["".join(takewhile(str.isdecimal, label.strip())) for label in labels]
    if all(numbers) and len(set(numbers)) == len(labels):
        return [label for _, label in sorted(zip(map(int, numbers), labels, strict=True))]
    words = {lowered(label.replace("_", " ")): label for label in labels}
    found: list[list[Level]] = [[words[word] for word in scale.split("|") if word in words] for scale in SCALES]
    return next((levels for levels in found if len(levels) == len(labels)), [])


def _likelihood_of(y: Tensor, weights: Tensor) -> str:
    """By the likelihoods of the target alone, each with its mean and variance."""
    low, high = map(float, y.aminmax())
    if not 0 <= low <= NEAR_ZERO or y.frac().any():
        return "ordinal" if not y.frac().any() and -low == high <= LONGEST_SCALE // 2 else "gaussian"
    count = float(weights.sum())
    mean = float(weights @ y) / count
    variance = float(weights @ (y - mean).square()) / count
    shape = y.new_tensor(mean**2 / max(variance - mean, 1e-4 * mean))

    def as_counts(values: Tensor) -> Tensor:
        return negative_binomial_log_density(values, y.new_tensor(mean).log(), shape) - (values + 1).lgamma()

    if high <= NEAR_ZERO:
        within = as_counts(torch.arange(low, high + 1, dtype=y.dtype, device=y.device)).logsumexp(0)
        if (low > 0 and high <= LONGEST_SCALE) or -count * within > FOR_GRADES:
            return "ordinal"
    as_numbers = -math.log(2 * math.pi * math.e * (variance + 1 / 12)) / 2  # each spread over its unit
    return "auto" if float(weights @ as_counts(y)) + FOR_COUNTS > count * as_numbers else "gaussian"
