"""What the model asks of a likelihood."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution

from torchbayes.core.batches import Batch, Batches
from torchbayes.core.conversion import as_labels, require_few_classes
from torchbayes.core.devices import can_peek, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level
from torchbayes.core.pickling import Stateful
from torchbayes.core.ranks import Ranks
from torchbayes.core.table import Table
from torchbayes.evidence.spectrum import EPSILON
from torchbayes.regression.equations import Equations
from torchbayes.regression.posterior import Posterior, Solver
from torchbayes.regression.rows import DesignChunk, Rows

MOST_CLASSES = 100
# Squares of numbers beyond these, summed over many rows, leave the range of float64.
LARGEST, NARROWEST = 1e100, 1e-90


@dataclass(frozen=True)
class Outcomes:
    rows: int
    least: list[float] = field(default_factory=list)  # of each target; none if they are labels
    greatest: list[float] = field(default_factory=list)
    squares: float = 0.0  # their weighted sum, by which the training rows are known again
    whole: bool = False
    labels: Counter[Level] = field(default_factory=Counter)  # rows of each, where they were counted

    def __add__(self, other: "Outcomes") -> "Outcomes":
        labels = self.labels + other.labels
        require_few_classes(list(labels), MOST_CLASSES)
        return Outcomes(
            self.rows + other.rows,
            list(map(min, self.least, other.least)),
            list(map(max, self.greatest, other.greatest)),
            self.squares + other.squares,
            self.whole and other.whole,
            labels,
        )

    @property
    def signs(self) -> list[float]:
        return [-1.0 if least < 0 else 0.0 for least in self.least]

    def require_ordinary_units(self) -> None:
        for least, greatest in zip(self.least, self.greatest, strict=True):
            if max(-least, greatest) > LARGEST or 0 < greatest - least < NARROWEST:
                raise InputError(
                    f"y runs from {least:.3g} to {greatest:.3g}, and its variance would be too "
                    f"{'small' if greatest - least < 1 else 'large'} for float64. Give it in other units."
                )


def of_numbers(batch: Batch) -> Outcomes:
    targets = batch.y.finite_numbers().detach()
    totals = targets.new_zeros(2, dtype=torch.float64)
    for rows in row_chunks(len(targets), targets.shape[1], targets.device):
        part = targets[rows].double()
        squares = part.square().sum(1) * (1 if batch.weights is None else batch.weights[rows].to(part))
        totals += torch.stack([squares.sum(), (part != part.round()).sum()])
    least, greatest = torch.stack([targets.amin(0), targets.amax(0)]).double().tolist()
    total, fractions = totals.tolist()
    return Outcomes(len(targets), least, greatest, total, whole=not fractions)


def of_labels(batch: Batch) -> Outcomes:
    coded = as_labels(batch.y, batch.table.rows)
    require_few_classes([level for level in coded.levels if level is not None], MOST_CLASSES)
    labels = Counter[Level]()
    for level, rows in zip(coded.levels, coded.codes.bincount(minlength=len(coded.levels)).tolist(), strict=True):
        if level is not None and rows:
            labels[level] += rows
    return Outcomes(batch.table.rows, labels=labels)


@dataclass(frozen=True)
class Latent:
    """The posterior of the linear predictor at some rows."""

    table: Table
    mean: Tensor  # (n, T)
    variance: Tensor  # (n, T)
    posterior: Posterior
    of_subjects: Tensor | None = None  # (n, T) the part of the variance that is new subjects'


class Likelihood(Stateful, ABC):
    """How a target depends on the linear predictor."""

    name: str
    closed_form: ClassVar[bool] = False  # whether a fit is weighted least squares
    has_log_link = False
    _described_by: ClassVar[tuple[str, ...]] = ("least", "squares", "rows")
    log_jacobian: Tensor  # () or (T,): what the solver's evidence lacks of the targets' own

    def __init__(self, *buffers: str) -> None:
        super().__init__(**dict.fromkeys(("log_jacobian", *buffers), torch.float64))
        # As in `Outcomes`. A model of format 1 does not know them.
        self.least: list[float] = []  # only its sign, since it is one row's target
        self.squares: float | None = None
        self.rows = 0

    # Before a fit

    def readable(self, batches: Batches, ranks: Ranks) -> Batches:
        """The rows in the form that `fit` needs."""
        return batches

    def survey(self, batch: Batch) -> Outcomes:
        """Check a batch's targets."""
        return of_numbers(batch)

    def candidates(self, outcomes: Outcomes) -> list["Likelihood"]:
        """The likelihoods among which the evidence is to choose."""
        return [self]

    def candidates_for_rates(self, outcomes: Outcomes) -> list["Likelihood"]:
        """The same, where the mean is proportional to an exposure."""
        if not self.has_log_link:
            raise InputError(
                f'exposure= needs a likelihood whose predictor is the log of the mean, which "{self.name}" is not. '
                'Use likelihood="auto".'
            )
        return [self]

    def learn(self, outcomes: Outcomes) -> None:
        outcomes.require_ordinary_units()
        self.least, self.squares, self.rows = outcomes.signs, outcomes.squares, outcomes.rows

    def named(self, name: str) -> "Likelihood":
        """The candidate with this name, unfitted."""
        return self

    def for_search(self) -> "Likelihood":
        """The likelihood under which a basis chooses its terms."""
        return self

    def strata(self, batch: Batch) -> Tensor:
        """Codes (n,) such that a sample should hold rows of each."""
        return torch.zeros(batch.table.rows, dtype=torch.int64, device="cpu")

    def stratum_sizes(self, outcomes: Outcomes) -> list[int]:
        return [outcomes.rows]

    def encode(self, y: Table) -> Tensor:
        """y as numbers: (n, T)."""
        return y.finite_numbers()

    # Fitting

    @abstractmethod
    def intercept(self, chunk: DesignChunk) -> Tensor:
        """A constant predictor to start from: (T,)."""

    @abstractmethod
    def fit(self, rows: Rows, solver: Any) -> None:
        """Leave the solver at the posterior of these rows."""

    def refit_for_wild_rows(self, sample: DesignChunk, solver: Equations) -> None:
        """After a first fit to these rows, refit if their errors call for it."""

    @abstractmethod
    def held_out_score(self, chunk: DesignChunk, predictor: Tensor) -> float:
        """The log-likelihood of rows that the predictor (n, T) did not learn from, up to a constant."""

    @property
    def has_wild_rows(self) -> bool:
        return False

    def wild_chances(self, chunk: DesignChunk, predictor: Tensor) -> Tensor:
        """That each row's target is no draw from the noise at all: (..., n, T)."""
        return torch.zeros_like(predictor)

    def learn_noise_curve(self, sample: DesignChunk, solver: Solver) -> None:
        """After a fit, learn from some of its rows how the noise follows the mean, if this likelihood lets it."""

    def comparable_evidence(self, sample: DesignChunk, posterior: Posterior) -> float:
        """The log evidence of a fit to these rows, on a scale that is common to all likelihoods of numbers.

        Whole targets and zeros have a probability, not a density, and a flat intercept has a density of 1 in y's units.
        """
        return float((posterior.log_evidence() + self.log_jacobian).sum())

    def require_one_pass(self) -> None:
        raise InputError(
            f'likelihood="{self.name}" needs several passes over all rows, so it has no partial_fit or merge. '
            "Give fit an iterable of batches."
        )

    def extend(self, batch: Batch, rows: Rows, solver: Solver) -> None:
        """Add the rows of a batch to those that the solver has."""
        self.require_one_pass()

    def merge(self, other: "Likelihood", solver: Solver) -> None:
        """After the solver has taken in the rows of another model."""
        self.require_one_pass()

    @abstractmethod
    def derivatives(self, chunk: DesignChunk, predictor: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient and curvature of each row's log-likelihood in its predictor, for a noise variance of 1.

        They count the rows' weights. (..., n, T) -> two that broadcast to it.
        """

    def was_fitted_to(self, batch: Batch) -> bool:
        """False if the targets' sum of squares differs from that of training."""
        return self.squares is None or math.isclose(self.survey(batch).squares, self.squares, rel_tol=1e-9)

    def left_out(self, chunk: DesignChunk, posterior: Posterior) -> tuple[Tensor, Tensor]:
        """Each training row's predictor and leverage under the fit without it, by one Newton step: (..., n, T).

        That is exact for Gaussian noise. A row that the fit must pass through has an infinite predictor.
        """
        predictor = chunk.features @ posterior.weights
        leverage = posterior.leverage(chunk.features)
        gradients, curvatures = self.derivatives(chunk, predictor)
        free = (leverage * curvatures).neg_().add_(1)
        predictor.addcmul_(leverage.div_(free), gradients, value=-1)
        if not (can_peek(free) and free.min() > 1e3 * EPSILON):
            predictor = predictor.where(free > 1e3 * EPSILON, math.inf)
        return predictor, leverage

    # Predicting

    @abstractmethod
    def mean(self, predictor: Tensor) -> Tensor:
        """Of the encoded target: (..., n, T) -> (..., n, T)."""

    def averaged(self, predictor: Tensor, variance: Tensor) -> Tensor:
        """The predictor whose mean is the mean over a Gaussian effect of this variance: (..., n, T)."""
        return predictor + variance / 2 if self.has_log_link else predictor

    def centre_of(self, latent: Latent) -> Tensor:
        """The predictor, averaged over the effects that new subjects may have: (n, T)."""
        return latent.mean if latent.of_subjects is None else self.averaged(latent.mean, latent.of_subjects)

    def output(self, predictor: Tensor) -> Tensor:
        """What calling the model gives."""
        return self.mean(predictor).squeeze(-1)

    def prediction(self, output: Tensor) -> Any:
        return output

    def known_classes(self) -> list[Level]:
        raise InputError(
            f'This model predicts a number, by likelihood="{self.name}". For classes, fit it with '
            'likelihood="categorical".'
        )

    def noise_variance(self, solver: Solver) -> Tensor:
        """The value of the model's `noise_variance`."""
        return solver.noise.squeeze(-1)

    @abstractmethod
    def predictive(self, latent: Latent, noise: bool) -> Distribution:
        """Of a new target or, without `noise`, of the curve."""

    @abstractmethod
    def interval(self, latent: Latent, level: float, noise: bool) -> tuple[Tensor, Tensor]:
        """The ends of a central interval, each (n, T)."""
