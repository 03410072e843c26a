"""Models whose likelihood depends on a segment only through sums over its rows. Users' own are of this kind."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from torchbayes.changepoint.models.base import BaseSegmentModel
from torchbayes.changepoint.scoring import ModelScoring, aligned
from torchbayes.core.errors import InputError
from torchbayes.core.series import Series
from torchbayes.kernels.partitions import Recipe

# The default prior is as strong as this many typical rows.
PRIOR_ROWS = 0.5


class SegmentModel(BaseSegmentModel):
    """Subclass this for a model of your own. In every method, "..." stands for any number of segments or rows."""

    min_size = 2  # the fewest rows whose likelihood is bounded

    @abstractmethod
    def parameters(self, channels: int) -> int:
        """How many one segment has."""

    @abstractmethod
    def statistics(self, x: Tensor) -> Tensor:
        """What each row adds to its segment's sums: (channels, ...) -> (sums, ...)."""

    @abstractmethod
    def log_likelihood(self, count: Tensor, sums: Tensor) -> Tensor:
        """At the best parameters for segments of `count` (...) rows with these sums: (sums, ...) -> (...)."""

    def log_evidence(self, count: Tensor, sums: Tensor, typical: Tensor) -> Tensor | None:
        """The exact evidence, given the series' mean statistics (sums, ...). None takes Laplace's approximation."""
        return None

    def log_constant(self, x: Tensor) -> Tensor:
        """The part of each row's log-likelihood that is free of the parameters: (channels, ...) -> (...)."""
        return torch.zeros_like(x[0])

    @property
    def _takes_a_season(self) -> bool:
        return False

    def _channels(self, series: Series) -> Tensor:
        """The x of the methods above."""
        return series.values.movedim(-1, 0)

    def _recipe(self, statistics: Tensor, typical: Tensor | None) -> Recipe | None:
        """If the compiled searches know this model: for the evidence or, with nothing `typical`, for BIC."""
        return None

    def _bic(self, series: Series, penalty_scale: float) -> ModelScoring:
        return SummedBIC(self, series, penalty_scale)

    def _evidence(self, series: Series, penalty_scale: float) -> ModelScoring:
        return SummedEvidence(self, series, penalty_scale)


class Summed(ModelScoring):
    """The values are the statistics themselves, and nothing is anchored."""

    typical: Tensor | None = None  # their mean, from which the evidence's prior is scaled

    def __init__(self, model: SegmentModel, series: Series) -> None:
        self.model, self.min_size = model, model.min_size
        x = model._channels(series)
        self.values = self._statistics(x, series)
        self.parameters = model.parameters(len(x))
        self.term_count = len(self.values)
        self.baseline = model.log_constant(x).sum(-1)

    def values_of(self, series: Series) -> Tensor:
        return self._statistics(self.model._channels(series), series)

    def _statistics(self, x: Tensor, series: Series) -> Tensor:
        values = self.model.statistics(x)
        name = type(self.model).__name__
        if values.shape[1:] != x.shape[1:]:
            raise InputError(
                f"{name}.statistics must turn (channels, ...) into (sums, ...), "
                f"but it turned {tuple(x.shape)} into {tuple(values.shape)}."
            )
        if not values.isfinite().all():
            row = series.clock.rows[(~values.isfinite()).nonzero()[0, -1]]
            raise InputError(f"X, row {int(row)}: {name}.statistics gives a value that is not finite.")
        return values.double().contiguous()

    def recipe(self) -> Recipe | None:
        """None for a user's subclass of one of our models, which may score otherwise."""
        return self.model._recipe(self.values, self.typical) if "_recipe" in vars(type(self.model)) else None

    def anchor(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values)

    def terms(self, deviations: Tensor) -> Tensor:
        return deviations

    def moved(self, count: Tensor, sums: Tensor, by: Tensor) -> Tensor:
        return sums.clone()

    def bound(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        greatest = self.model.log_likelihood(count, sums).nan_to_num(math.inf, math.inf)
        return greatest.where(count >= self.min_size, math.inf)

    def _checked(self, scores: Tensor) -> Tensor:
        if not (scores < math.inf).all():
            raise InputError(
                f"{type(self.model).__name__} gives a segment a log-likelihood of NaN or infinity. "
                "Raise its min_size, or bound the likelihood, as a least variance does."
            )
        return scores


class SummedBIC(Summed):
    def __init__(self, model: SegmentModel, series: Series, penalty_scale: float) -> None:
        super().__init__(model, series)
        each = penalty_scale / 2 * math.log(self.rows)
        self.baseline, self.penalty = self.baseline - self.parameters * each, (self.parameters + 1) * each
        self.fewest_rows = model.min_size

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        return self._checked(self.model.log_likelihood(count, sums).where(count >= self.fewest_rows, -math.inf))


class SummedEvidence(Summed):
    typical: Tensor
    slack = math.inf

    def __init__(self, model: SegmentModel, series: Series, penalty_scale: float) -> None:
        super().__init__(model, series)
        self.penalty = penalty_scale * math.log(self.rows)
        self.typical = self.values.mean(-1)

    def score(self, count: Tensor, sums: Tensor, anchor: Tensor) -> Tensor:
        typical = aligned(self.typical, sums)
        exact = self.model.log_evidence(count, sums, typical)
        return self._checked(self._laplace(count, sums, typical) if exact is None else exact)

    def _laplace(self, count: Tensor, sums: Tensor, typical: Tensor) -> Tensor:
        """The conjugate evidence is a ratio of two integrals, of the prior with the rows and without them."""
        prior_count = count.new_tensor(PRIOR_ROWS)
        prior_sums = PRIOR_ROWS * typical
        posterior = self.model.log_likelihood(count + prior_count, sums + prior_sums)
        prior = self.model.log_likelihood(prior_count, prior_sums)
        return posterior - prior - self.parameters / 2 * (count / PRIOR_ROWS).log1p()
