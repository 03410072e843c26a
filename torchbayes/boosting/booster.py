"""The Booster module."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.boosting.learner import Learner
from torchbayes.boosting.line_search import best_alpha, sufficient_alpha
from torchbayes.boosting.losses import LossFunction, as_loss
from torchbayes.boosting.stump import StumpLearner
from torchbayes.core.arrays import as_row_weights, as_vector
from torchbayes.core.chunks import row_chunks
from torchbayes.core.errors import InputError, warn
from torchbayes.core.labels import as_labels, known_labels, require_two_classes
from torchbayes.core.levels import Level, decode, level_array, ordered
from torchbayes.core.settings import listing, whole_number
from torchbayes.core.state import Stateful
from torchbayes.core.table import as_table

# An edge this small is rounding error.
LEAST_EDGE = 1e-12


class Booster(Stateful):
    """h(x) = sum_j alpha_j h(x; theta_j), built one learner a round. A vote above 0 is for `classes[1]`.

    Args:
        learner: the family of weak learners; None is `StumpLearner()`.
        loss: "logistic", "exponential", or any convex, decreasing torch function of the margin.
        rounds: the most learners to add. If the loop stops sooner, `stop_reason` says why.
    """

    _described_by = ("_classes", "_names", "_width", "stop_reason")
    alphas: Tensor  # (rounds,)
    thetas: Tensor  # (rounds, k)

    def __init__(
        self, learner: Learner | None = None, loss: str | LossFunction = "logistic", rounds: int = 100
    ) -> None:
        super().__init__(alphas=torch.float64, thetas=torch.float64)
        self.learner = StumpLearner() if learner is None else learner
        if isinstance(learner, type) or not isinstance(self.learner, Learner):
            raise InputError(
                f"learner must be an object with `prepare` and `votes`, such as RBFLearner(), not {learner!r}."
            )
        as_loss(loss)
        self.loss = loss
        self.rounds = whole_number("rounds", rounds, 1)
        self.stop_reason: str | None = None
        self._classes: list[Level] = []
        self._names: list[str] | None = None
        self._width = 0

    def extra_repr(self) -> str:
        return f"{self.learner!r}, loss={self.loss!r}, rounds={self.rounds}"

    @property
    def classes(self) -> Tensor | NDArray[np.str_]:
        """The two labels, sorted."""
        self._require_fit(self._width)
        return level_array(self._classes, self.device)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost on rows X (n, d) with labels y (n,) of two classes."""
        table = as_table(X)
        rows = table.finite_numbers().detach().to(self.device, torch.float64)
        labels, counts = as_labels(y, table.rows), as_row_weights(sample_weight, table.rows)
        classes = ordered(labels.levels)
        require_two_classes(classes)
        if len(classes) > 2:
            raise InputError(f"Booster takes two classes, but y has {len(classes)}: {listing(classes)}.")
        signs = 2 * labels.positions_in(classes).to(rows) - 1
        counts = torch.ones_like(signs) if counts is None else counts.to(self.device)
        rows, signs, counts = (values[counts > 0] for values in (rows, signs, counts))
        if signs.min() == signs.max():
            raise InputError("sample_weight leaves only one class. A classifier needs at least two.")
        if (rows == rows[0]).all():
            raise InputError("X is constant: every row is the same, so no learner can tell the classes apart.")
        with self._all_or_nothing():
            self._classes, self._names, self._width = classes, table.names, table.width
            self._boost(rows, signs, counts.log())
            if self.stop_reason:
                warn(f"Boosting stopped after {len(self.alphas)} of {self.rounds} rounds: {self.stop_reason}.")
        return self

    def forward(self, X: Any) -> Tensor:
        """The ensemble's vote: (n, d) -> (n,)."""
        return torch.cat([self.alphas @ votes for votes in self._votes(X)])

    def predict(self, X: Any) -> Tensor | NDArray[np.str_]:
        """The label that the vote favours: (n, d) -> (n,)."""
        return decode(self._classes, (self(X) > 0).long())

    def predict_proba(self, X: Any) -> Tensor:
        """The class probabilities for which this vote minimises the expected loss: (n, d) -> (n, 2)."""
        votes = self(X)
        return as_loss(self.loss).log_slope(torch.stack([votes, -votes], dim=1)).nan_to_num().softmax(1)

    def staged(self, X: Any) -> Tensor:
        """The vote after each round: (n, d) -> (rounds, n)."""
        return torch.cat([(self.alphas[:, None] * votes).cumsum(0) for votes in self._votes(X)], dim=1)

    def margins(self, X: Any, y: Any) -> Tensor:
        """y h(x) / sum_j alpha_j, in [-1, 1]: (n,)."""
        votes = self(X)
        return self._signs(y, len(votes)) * votes / (self.alphas.sum() if len(self.alphas) else 1)

    def margin_errors(self, X: Any, y: Any, rho: float | Sequence[float] | Tensor = (0.1, 0.5)) -> Tensor:
        """The share of rows whose margin is at most rho, after each round: (rounds, len(rho))."""
        levels = as_vector([rho] if isinstance(rho, int | float) else rho, "rho").to(self.alphas)
        staged = self.staged(X)
        margins = self._signs(y, staged.shape[1]) * staged / self.alphas.cumsum(0)[:, None]
        return (margins[:, :, None] <= levels).sum(1).double() / staged.shape[1]

    def row_weights(self, X: Any, y: Any) -> Tensor:
        """The weight that a further round would give each row: (n,), summing to 1."""
        votes = self(X)
        return as_loss(self.loss).log_slope(self._signs(y, len(votes)) * votes).nan_to_num().softmax(0)

    def _boost(self, X: Tensor, y: Tensor, log_counts: Tensor) -> None:
        loss, pick = as_loss(self.loss), self.learner.prepare(X, y)
        margins = torch.zeros_like(y)
        alphas: list[float] = []
        thetas: list[Tensor] = []
        self.stop_reason = None
        while len(alphas) < self.rounds and not self.stop_reason:
            log_weights = loss.log_slope(margins) + log_counts
            if log_weights.max() == -math.inf:
                self.stop_reason = "the loss is at its minimum on every row"
                break
            weights = log_weights.softmax(0)
            theta = pick(weights)
            agreement = y * self.learner.votes(X, theta[None])[0]
            edge = float(weights @ agreement)
            if not math.isfinite(edge):
                raise InputError(f"Round {len(alphas) + 1}: the learner's votes or the loss's slopes are not finite.")
            alpha = best_alpha(loss, margins, agreement, log_counts) if edge > LEAST_EDGE else 0
            if alpha == 0:
                self.stop_reason = "no learner has a positive edge, so none can lower the loss"
                break
            if alpha == math.inf:
                alpha = sufficient_alpha(loss, margins, agreement, log_counts)
                self.stop_reason = (
                    f"the last learner makes no mistake, so its best alpha is unbounded; {alpha:g} stands for it"
                )
            margins = margins + alpha * agreement
            alphas.append(alpha)
            thetas.append(theta)
        self.alphas = y.new_tensor(alphas)
        self.thetas = torch.stack(thetas).to(y) if thetas else y.new_empty(0, 0)

    def _votes(self, X: Any) -> Iterator[Tensor]:
        """Each learner's votes, a chunk of rows at a time: (rounds, rows)."""
        self._require_fit(self._width)
        rows = as_table(X).like(self._names, self._width).finite_numbers()
        for chunk in row_chunks(len(rows), len(self.alphas) + self._width, self.device, least=256):
            part = rows[chunk].to(self.device, torch.float64)
            yield self.learner.votes(part, self.thetas) if len(self.alphas) else part.new_empty(0, len(part))

    def _signs(self, y: Any, rows: int) -> Tensor:
        return 2 * known_labels(y, rows, self._classes).to(self.alphas) - 1
