"""The NaiveBayes module."""

from collections.abc import Iterator
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.distributions import Dirichlet

from torchbayes.core.arrays import as_row_weights
from torchbayes.core.errors import InputError, warn
from torchbayes.core.labels import as_labels, require_two_classes
from torchbayes.core.levels import Level, decode, level_array, ordered, positions
from torchbayes.core.settings import one_of
from torchbayes.core.state import Stateful
from torchbayes.core.table import Table, as_table
from torchbayes.evidence import bic, dirichlet_log_evidence
from torchbayes.naive_bayes.bernoulli import BernoulliFeatures
from torchbayes.naive_bayes.categorical import CategoricalFeatures
from torchbayes.naive_bayes.features import Features, Rows
from torchbayes.naive_bayes.kinds import Likelihood, checked_likelihood, choose_kinds, column_position
from torchbayes.naive_bayes.prior import ESTIMATES, Prior


class NaiveBayes(Stateful):
    """P(x, y) = P(y) prod_i P(x_i | y), with conjugate priors and exact evidence.

    Args:
        likelihood: "categorical", "bernoulli", "auto" (by each column's values), or a mapping from
            column names or positions to these; columns that it leaves out are "auto".
        prior: the Dirichlet concentration of each level, or (absent, present) for Bernoulli columns.
        class_prior: the concentration of each class. None takes `prior`, or 1 if that is a pair.
        estimate: "ml", "map" or "predictive".
    """

    _described_by = ("_classes", "_names", "kinds")
    class_counts: Tensor  # (classes,)
    selected: Tensor  # (features,) those that prediction uses

    def __init__(
        self,
        likelihood: Likelihood = "auto",
        prior: float | tuple[float, float] = 1.0,
        class_prior: float | None = None,
        estimate: str = "predictive",
    ) -> None:
        super().__init__(class_counts=torch.float64, selected=torch.bool)
        self.likelihood = checked_likelihood(likelihood)
        self.prior = prior
        self.class_prior = class_prior
        self.estimate = one_of("estimate", estimate, ESTIMATES)
        self._pseudo_counts()
        self._groups = nn.ModuleDict({"categorical": CategoricalFeatures(), "bernoulli": BernoulliFeatures()})
        self._classes: list[Level] = []
        self._names: list[str] | None = None
        self.kinds: list[str] = []

    def extra_repr(self) -> str:
        settings = ("likelihood", "prior", "class_prior", "estimate")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)

    @property
    def classes(self) -> Tensor | NDArray[np.str_]:
        """The labels, sorted, in the order of the columns of `forward`: (classes,)."""
        self._require_fit(self.kinds)
        return level_array(self._classes, self.device)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Count the rows of X (n, features) by their labels y (n,), forgetting any earlier fit."""
        table = as_table(X)
        with self._all_or_nothing():
            self._count(table, y, sample_weight)
            require_two_classes(self._classes)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to the counts. They may bring new levels and classes, or hold only one class."""
        table = self._table(X) if self.kinds else as_table(X)
        with self.device:
            batch = NaiveBayes(self.likelihood)
        batch._count(table, y, sample_weight, self.kinds)
        return self.merge(batch)

    def merge(self, other: "NaiveBayes") -> Self:
        """Add the counts of a model that was fitted on other rows of the same columns."""
        if not isinstance(other, NaiveBayes):
            raise InputError(f"merge takes another NaiveBayes, not {type(other).__name__}.")
        other._require_fit(other.kinds)
        with self._all_or_nothing():
            if not self.kinds:
                self.load_state_dict(other.state_dict())
            else:
                self._add(other)
            self.selected = torch.ones_like(self.selected)
        return self

    def forward(self, X: Any) -> Tensor:
        """log P(y | x): (n, features) -> (n, classes)."""
        table, pseudo = self._table(X), self._pseudo_counts()
        joint = self._log_joint(table, pseudo)
        impossible = joint.amax(1).isinf()
        if impossible.any():
            warn(
                f"{int(impossible.sum())} of {table.rows} rows (the first is row {int(impossible.nonzero()[0])}) "
                f'are impossible under every class with estimate="{self.estimate}". They get the answer '
                'that a vanishing prior tends to; estimate="predictive" avoids this.'
            )
            joint[impossible] = self._log_joint(table, pseudo.never_zero())[impossible]
        return joint.log_softmax(1)

    def predict_proba(self, X: Any) -> Tensor:
        """P(y | x): (n, features) -> (n, classes)."""
        return self(X).exp()

    def predict(self, X: Any) -> Tensor | NDArray[np.str_]:
        """The most probable label: (n, features) -> (n,)."""
        return decode(self._classes, self(X).argmax(1))

    def log_likelihood(self, X: Any, y: Any) -> Tensor:
        """Sum of log P(x, y) over the rows; -inf if one is impossible, as one of an unseen class is."""
        table = self._table(X)
        labels = as_labels(y, table.rows).positions_in(self._classes).to(self.device)
        joint = self._log_joint(table, self._pseudo_counts())
        return joint.gather(1, labels.clamp_min(0)[:, None])[:, 0].masked_fill(labels < 0, -torch.inf).sum()

    def log_evidence(self) -> Tensor:
        """log p(X, y) of the training rows, the parameters integrated out, with all features."""
        features = self._by_feature(pooled=False).sum()
        return features + dirichlet_log_evidence(self.class_counts, self._prior().label)

    def log_bayes_factors(self) -> Tensor:
        """Evidence that each feature depends on the class, against that it does not: (features,)."""
        return self._by_feature(pooled=False) - self._by_feature(pooled=True)

    def bic(self) -> Tensor:
        """BIC of the training rows, with all features; higher is better."""
        self._require_fit(self.kinds)
        rows, classes = self.class_counts.sum(), len(self._classes)
        fit = self.class_counts.xlogy(self.class_counts / rows).sum()
        fit = fit + sum(group.maximum_log_likelihood() for group in self._fitted_groups())
        parameters = classes - 1 + classes * sum(group.parameters_per_class() for group in self._fitted_groups())
        return bic(fit, parameters, rows)

    def select_features(self) -> Tensor:
        """Predict from only the features whose log Bayes factor is above 0; returns that mask (features,).

        More rows (`partial_fit`, `merge`) bring all features back.
        """
        self.selected = self.log_bayes_factors() > 0
        return self.selected.clone()

    def posterior(self, column: str | int) -> Dirichlet:
        """The posterior of one column's level probabilities: batch (classes,), event (levels,).

        Levels are sorted; a Bernoulli column's are (absent, present).
        """
        self._require_fit(self.kinds)
        index = column_position(column, self._names, len(self.kinds))
        group = cast(CategoricalFeatures | BernoulliFeatures, self._groups[self.kinds[index]])
        return Dirichlet(group.posterior(group.columns.index(index), self._prior()))

    def _prior(self) -> Prior:
        return Prior.from_settings(self.prior, self.class_prior)

    def _pseudo_counts(self) -> Prior:
        return self._prior().pseudo_counts(one_of("estimate", self.estimate, ESTIMATES))

    def _all_groups(self) -> Iterator[tuple[str, Features]]:
        return ((kind, cast(Features, group)) for kind, group in self._groups.items())

    def _fitted_groups(self) -> Iterator[Features]:
        return (group for _, group in self._all_groups() if group.columns)

    def _table(self, X: Any) -> Table:
        self._require_fit(self.kinds)
        table = as_table(X).like(self._names, len(self.kinds))
        table.require_no_infinity()
        return table

    def _count(self, table: Table, y: Any, sample_weight: Any, kinds: list[str] | None = None) -> None:
        labels, weights = as_labels(y, table.rows), as_row_weights(sample_weight, table.rows)
        table.require_no_infinity()
        self._classes, self._names = ordered(labels.levels), table.names
        self.kinds = kinds or choose_kinds(self.likelihood, table)
        rows = Rows(
            table,
            labels.positions_in(self._classes).to(self.device),
            None if weights is None else weights.to(self.device),
            len(self._classes),
        )
        self.class_counts = rows.labels.bincount(rows.weights, minlength=rows.classes).double()
        self.selected = torch.ones(table.width, dtype=torch.bool, device=self.device)
        for kind, group in self._all_groups():
            group.columns = [index for index, chosen in enumerate(self.kinds) if chosen == kind]
            if group.columns:
                group.count(rows)

    def _add(self, other: "NaiveBayes") -> None:
        if len(other.kinds) != len(self.kinds) or (self._names and other._names not in (None, self._names)):
            raise InputError("The two models were fitted on different columns, or in a different order.")
        if other.kinds != self.kinds:
            raise InputError("The two models chose different likelihoods. Give both the same `likelihood`.")
        classes = ordered(self._classes + other._classes)
        ours, theirs = (positions(model._classes, classes, self.device) for model in (self, other))
        for group, other_group in zip(self._fitted_groups(), other._fitted_groups(), strict=True):
            group.widen(ours, len(classes))
            group.add(other_group, theirs)
        counts = self.class_counts.new_zeros(len(classes)).index_add(0, ours, self.class_counts)
        self.class_counts = counts.index_add(0, theirs, other.class_counts.to(self.device))
        self._classes = classes

    def _log_joint(self, table: Table, pseudo: Prior) -> Tensor:
        """log P(x, y): (n, classes)."""
        smoothed = self.class_counts + pseudo.label
        joint = (smoothed / smoothed.sum()).log()
        for group in self._fitted_groups():
            joint = joint + group.log_likelihood(table, pseudo, self.selected[group.columns])
        return joint

    def _by_feature(self, pooled: bool) -> Tensor:
        self._require_fit(self.kinds)
        evidence = self.class_counts.new_zeros(len(self.kinds))
        for group in self._fitted_groups():
            evidence[group.columns] = group.log_evidence(self._prior(), pooled=pooled)
        return evidence
