"""Likelihoods in a linear predictor: of a number, a yes or no, a count, a grade, and a time to an event."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from torchbayes.comparison.gram import centred
from torchbayes.comparison.rows import ComparedRows
from torchbayes.core.arrays import sums_by
from torchbayes.core.bounds import LARGEST_EXPONENT, TINY
from torchbayes.evidence.conjugate import (
    binomial_log_density,
    log_rising_factorial,
    negative_binomial_slopes,
    poisson_log_density,
)

MOST_STEPS, CONVERGED = 100, 1e-7  # limits of Newton's method; the gain is in nats


@dataclass
class LikelihoodAt:
    """A likelihood at m predictors (m, n), with any parameters of its own at their best."""

    log_likelihood: Tensor  # (m,) of all rows, less the family's `constant`
    residuals: Tensor  # (m, n) its slope in the predictor, for one copy of a row
    weights: Tensor  # (m, n) minus its second derivative
    mean: Callable[[Tensor], Tensor]  # what the first model expects of a row at any predictor
    log_volume: Tensor | float = 0.0  # what summing over those parameters adds to the evidence

    def absorbed(self, columns: Tensor) -> Tensor | float:
        """The curvature (m, k, k) that those parameters take from columns (m, k, n), the first of which is 1."""
        return 0.0

    def scores(self, columns: Tensor) -> Tensor:
        """Each row's part of the first model's gradient along columns (k, n), net of those parameters."""
        return columns * self.residuals[0]


class Family(ABC):
    name: ClassVar[str]
    scale: ClassVar[str]  # on which a coefficient is given
    unit_variance = 1.0  # the inverse of one row's information, at a predictor of 0
    discreteness = 1.0  # a bound on a row's third and fourth cumulants, over its second
    has_random_effects = True  # or else groups count only in the sandwich

    @abstractmethod
    def at(self, rows: ComparedRows, predictor: Tensor) -> LikelihoodAt: ...

    def intercept(self, mean: Tensor) -> Tensor:
        return torch.zeros_like(mean)

    def constant(self, y: Tensor) -> Tensor:
        """What tells one family of counts from another, and does not depend on the predictor: (n,)."""
        return y * 0


@dataclass(frozen=True)
class NormalFamily(Family):
    """Of a known variance, and under a prior so wide that the mode is that of least squares."""

    variance: float
    name, scale, discreteness = "gaussian", "difference", 0.0

    def __post_init__(self) -> None:
        vars(self)["unit_variance"] = 1e12 * self.variance

    def intercept(self, mean: Tensor) -> Tensor:
        return mean

    def at(self, rows: ComparedRows, predictor: Tensor) -> LikelihoodAt:
        errors = rows.y - predictor
        residuals, weights = errors / self.variance, torch.full_like(errors, 1 / self.variance)
        return LikelihoodAt(errors * residuals @ rows.frequencies / -2, residuals, weights, torch.clone)


class BernoulliFamily(Family):
    """y may be a share, of as many trials as the row's frequency."""

    name, scale, unit_variance = "bernoulli", "odds ratio", 4.0

    def intercept(self, mean: Tensor) -> Tensor:
        return mean.logit()

    def at(self, rows: ComparedRows, predictor: Tensor) -> LikelihoodAt:
        chances, logs = predictor.sigmoid(), logsigmoid(predictor) - (1 - rows.y) * predictor
        return LikelihoodAt(logs @ rows.frequencies, rows.y - chances, chances * (1 - chances), torch.sigmoid)


class PoissonFamily(Family):
    name, scale = "poisson", "rate ratio"

    def intercept(self, mean: Tensor) -> Tensor:
        return mean.log()

    def at(self, rows: ComparedRows, predictor: Tensor) -> LikelihoodAt:
        means = predictor.clamp_max(LARGEST_EXPONENT).exp()
        return LikelihoodAt(poisson_log_density(rows.y, predictor) @ rows.frequencies, rows.y - means, means, torch.exp)


@dataclass(frozen=True)
class NegativeBinomialFamily(PoissonFamily):
    shape: float
    name = "negative_binomial"

    def constant(self, y: Tensor) -> Tensor:
        return log_rising_factorial(y.new_tensor(self.shape), y)

    def at(self, rows: ComparedRows, predictor: Tensor) -> LikelihoodAt:
        shape = predictor.new_tensor(self.shape)
        logs = binomial_log_density(rows.y, shape, predictor - math.log(self.shape))
        return LikelihoodAt(logs @ rows.frequencies, *negative_binomial_slopes(rows.y, predictor, shape), torch.exp)


@dataclass(frozen=True)
class OrdinalFamily(Family):
    """Proportional odds (McCullagh, 1980). y counts the grades from 0, and the thresholds have a flat prior."""

    cut: int  # the mean is the chance of this grade or a higher one
    name, scale, unit_variance, has_random_effects = "ordinal", "odds ratio", 4.0, False

    def at(self, rows: ComparedRows, predictor: Tensor) -> LikelihoodAt:
        return _Thresholds(rows, predictor, self.cut)


@dataclass(frozen=True)
class CoxFamily(Family):
    """Proportional hazards (Cox, 1972), by the partial likelihood. y counts the distinct times from 0."""

    cut: int  # the mean is the chance of the event by this time
    name, scale, has_random_effects = "cox", "hazard ratio", False

    def at(self, rows: ComparedRows, predictor: Tensor) -> LikelihoodAt:
        return _RiskSets(rows, predictor, self.cut)


class _Thresholds(LikelihoodAt):
    """A grade's probability is s(upper - x) s(x - lower) (1 - exp(lower - upper)), where s is the logistic curve."""

    def __init__(self, rows: ComparedRows, predictor: Tensor, cut: int) -> None:
        self.grades, self.frequencies = rows.y.long(), rows.frequencies
        self.count = len(counts := self.grades.bincount(self.frequencies))
        differences = torch.eye(len(counts) - 1, dtype=counts.dtype, device=counts.device).diff(dim=0)
        spread = (1 + predictor.var(1, keepdim=True) / 3).sqrt()
        thresholds = predictor.mean(1, keepdim=True) + spread * (counts.cumsum(0)[:-1] / counts.sum()).logit()
        for _ in range(MOST_STEPS):
            under = pad(thresholds, (0, 1), value=math.inf)[:, self.grades] - predictor
            over = predictor - pad(thresholds, (1, 0), value=-math.inf)[:, self.grades]
            self.up, self.down, gaps = (-under).sigmoid(), (-over).sigmoid(), thresholds.diff()
            self.of_up, self.of_down = self.up * (1 - self.up), self.down * (1 - self.down)
            self.pushes = 1 / gaps.expm1()
            gradient = self._by_threshold(self.up, -self.down) + counts[1:-1] * self.pushes @ differences
            of_gaps = (counts[1:-1] * self.pushes * (1 + self.pushes))[..., None]
            diagonal = self._by_threshold(self.of_up, self.of_down) + 1e-12
            self.curvature = diagonal.diag_embed() + differences.T @ (of_gaps * differences)
            step = torch.linalg.solve_ex(self.curvature, gradient)[0].nan_to_num(0, 0, 0)
            if (step * gradient).sum(1).max() < CONVERGED:
                break
            # No threshold moves by more than 1, and no gap loses more than half.
            excess = torch.cat([step.abs(), -2 * step.diff() / gaps], dim=1).amax(1, keepdim=True)
            thresholds = thresholds + step / excess.clamp_min(1)
        logs = (logsigmoid(under) + logsigmoid(over)) @ self.frequencies + (-(-gaps).expm1()).log() @ counts[1:-1]
        weights = self.of_up + self.of_down
        volume = ((weights @ self.frequencies).log() - self.curvature.logdet()) / 2
        super().__init__(logs, self.down - self.up, weights, lambda x: (x - thresholds[0, cut - 1]).sigmoid(), volume)

    def _by_threshold(self, below: Tensor, above: Tensor) -> Tensor:
        """Sums over the rows whose grade is just below each, and just above: (..., n) -> (..., thresholds)."""
        lower, upper = (sums_by(values * self.frequencies, self.grades, self.count) for values in (below, above))
        return lower[..., :-1] + upper[..., 1:]

    def _crossed(self, columns: Tensor) -> Tensor:
        return self._by_threshold(columns * self.of_up[:, None], columns * self.of_down[:, None])

    def absorbed(self, columns: Tensor) -> Tensor:
        crossed = self._crossed(columns)
        return _sparing_the_intercept(crossed @ torch.linalg.solve(self.curvature, crossed.mT))

    def scores(self, columns: Tensor) -> Tensor:
        follows = pad(torch.linalg.solve(self.curvature, self._crossed(columns[None]), left=False)[0], (1, 1))
        pushes = pad(self.pushes[0], (1, 1))[self.grades]
        of_upper, of_lower = follows[:, self.grades + 1], follows[:, self.grades]
        return super().scores(columns) + of_upper * (self.up[0] + pushes) - of_lower * (self.down[0] + pushes)


class _RiskSets(LikelihoodAt):
    """Of d events at one time, each leaves the risk set by (d - 1) / 2d: the mean of Efron's (1977) steps."""

    def __init__(self, rows: ComparedRows, predictor: Tensor, cut: int) -> None:
        assert rows.events is not None
        self.times, self.events, self.frequencies = rows.y.long(), rows.events, rows.frequencies
        self.counts = self.times.bincount(self.events * self.frequencies)
        self.leaving = self.events * ((self.counts - 1).clamp_min(0) / (2 * self.counts + TINY))[self.times]
        top = predictor.amax(1, keepdim=True)
        self.risks = (predictor - top).clamp_min(-LARGEST_EXPONENT).exp()
        self.at_risk = self._over_risk_sets(self.risks)
        self.hazards = self.counts / self.at_risk
        weights, by_then = self.risks * self._over_past(self.hazards), self.hazards[0, : cut + 1].sum()
        logs = (predictor - top) @ (self.events * self.frequencies) - self.at_risk.log() @ self.counts
        super().__init__(logs, self.events - weights, weights, lambda x: -(-by_then * (x - top[0]).exp()).expm1())

    def _over_risk_sets(self, values: Tensor) -> Tensor:
        """(..., n) -> (..., times)."""
        values = values * self.frequencies
        every, leaving = (sums_by(each, self.times, len(self.counts)) for each in (values, values * self.leaving))
        return every.flip(-1).cumsum(-1).flip(-1) - leaving

    def _over_past(self, values: Tensor) -> Tensor:
        """Over the risk sets that each row was in: (..., times) -> (..., n)."""
        return values.cumsum(-1)[..., self.times] - self.leaving * values[..., self.times]

    def _means(self, columns: Tensor) -> Tensor:
        return self._over_risk_sets(columns * self.risks[:, None]) / self.at_risk[:, None]

    def absorbed(self, columns: Tensor) -> Tensor:
        means = self._means(columns)
        return _sparing_the_intercept(means * self.counts @ means.mT)

    def scores(self, columns: Tensor) -> Tensor:
        means = self._means(columns[None])[0]
        expected = self.risks[0] * self._over_past(self.hazards[0] * means)
        return super().scores(columns) - self.events * means[:, self.times] + expected


def _sparing_the_intercept(absorbed: Tensor) -> Tensor:
    """The intercept keeps its curvature and takes the slopes' share of it, so that they end with the same."""
    return pad(centred(absorbed), (1, 0, 1, 0))
