"""The NaiveBayes module."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Dirichlet

from torchbayes.core.arrays import SparseRows
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.conversion import as_labels, as_table, known_labels, require_two_classes
from torchbayes.core.devices import is_tracing, row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Level, decode, level_array, positions
from torchbayes.core.ranks import ALONE, RankGroup, Ranks
from torchbayes.core.roles import InputColumn, Kind
from torchbayes.core.settings import column_position, one_of
from torchbayes.core.table import Table
from torchbayes.core.table_model import TableModel
from torchbayes.core.validation import Structure, structured
from torchbayes.evidence import bic, dirichlet_log_evidence
from torchbayes.naive_bayes.calibration import (
    FOLDS,
    Calibration,
    held_out_likelihoods,
    log_odds_shares,
    reservoir_for,
    thinned,
)
from torchbayes.naive_bayes.kinds import Known, Likelihood, checked_likelihood, declared_kinds
from torchbayes.naive_bayes.likelihoods.base import DirichletPrior
from torchbayes.naive_bayes.likelihoods.bernoulli import BernoulliFeatures
from torchbayes.naive_bayes.likelihoods.categorical import CategoricalFeatures
from torchbayes.naive_bayes.likelihoods.tree import TreeFeatures
from torchbayes.naive_bayes.predictor import GroupInUse, Predictor
from torchbayes.naive_bayes.statistics import Statistics, count_batches


class NaiveBayes(TableModel):
    """P(x, y) = P(y) prod_i P(x_i | y), with conjugate priors and exact evidence.

    Args:
        likelihood: "categorical", "bernoulli", "multinomial", "gaussian", "binned", "text", "ignored" or
            "auto"; or a mapping from column names or positions to these, where the others are "auto".
        prior: the Dirichlet concentration of each level, (absent, present) for Bernoulli columns, or "evidence".
        class_prior: the concentration of each class. None takes `prior`, or 1 if that is not one number.
        estimate: "ml", "map" or "predictive".
        structure: "independent", or "tree" to let each categorical column depend on one other.
        calibrate: temper the probabilities to what held-out rows bear out. The evidence stays that of the exact model.
    """

    selected: Tensor  # (features,) those that prediction uses

    def __init__(
        self,
        likelihood: Likelihood = "auto",
        prior: float | tuple[float, float] | str = 1.0,
        class_prior: float | None = None,
        estimate: str = "predictive",
        structure: str = "independent",
        *,
        calibrate: bool = False,
    ) -> None:
        super().__init__(selected=torch.bool)
        self.likelihood = checked_likelihood(likelihood)
        self.prior, self.class_prior, self.estimate = prior, class_prior, estimate
        self.structure = one_of("structure", structure, ("independent", "tree"))
        if not isinstance(calibrate, bool | np.bool_):
            raise InputError(f"calibrate must be true or false, not {calibrate!r}.")
        self.calibrate = bool(calibrate)
        self._class_prior()
        self._statistics = Statistics()
        self._calibration = Calibration()
        self._cached_predictor: Predictor | None = None
        self.register_load_state_dict_post_hook(NaiveBayes._renew)  # type: ignore[no-untyped-call]

    _of_numbers = "how often each of a column's values comes in each class"
    _of_words = "the words that five rows share, a digest of each rarer one"

    def extra_repr(self) -> str:
        settings = ["likelihood", "prior", "class_prior", "estimate", "structure"]
        if self.calibrate:
            settings.append("calibrate")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)

    def choice(self) -> str:
        kinds = Counter(self.kinds[: len(self.input_columns())]).most_common()
        return f"It took the columns as {', '.join(f'{kind} ({count:,})' for kind, count in kinds)}."

    def _left_out(self, rows: Batch) -> Tensor:
        return self.predict_left_out(rows.table, rows.y, sample_weight=rows.weights)

    @property
    def classifies(self) -> bool:
        return True

    @property
    def classes(self) -> Tensor | NDArray[np.str_]:
        """The labels, sorted, in the order of the columns of `forward`: (classes,)."""
        return level_array(self._counted().classes, self.device)

    @property
    def class_counts(self) -> Tensor:
        """(classes,)."""
        return self._counted().class_counts

    @property
    def kinds(self) -> list[str]:
        """The likelihood of each column."""
        return list(self._predictor().kinds)

    @property
    def concentrations(self) -> dict[str, float]:
        """The Dirichlet concentration of each kind of column that has one."""
        priors = {kind.removeprefix("auto "): in_use.prior for kind, in_use in self._predictor().groups.items()}
        return {kind: prior.level for kind, prior in priors.items() if kind != "gaussian"}

    @property
    def parents(self) -> dict[str | int, str | int]:
        """Under structure="tree", the column that each depends on, by name or else by position."""
        tree = getattr(self._predictor().groups.get("categorical"), "group", None)
        if not isinstance(tree, TreeFeatures):
            return {}
        names = self._statistics.names or range(len(self.selected))
        return {names[tree.columns[child]]: names[tree.columns[link.parent]] for child, link in tree.links.items()}

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        group: RankGroup = None,
        classes: Iterable[Any] | None = None,
        levels: Mapping[Any, Iterable[Any]] | None = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Count the rows of X (n, features) by their labels y (n,), forgetting any earlier fit.

        Without y, X is a DataLoader or any iterable of (X, y) or (X, y, sample_weight), and is read once.
        With a torch.distributed `group`, each rank passes its own rows, and all get the model of all rows.
        `classes`, and `levels` by column, name all that there are, so that the prior covers those that no row has.
        `groups` and `time` are as for `Ensemble.fit`, and say which rows are held out to calibrate on.
        """
        ranks = Ranks(group)
        X, structure = structured(X, y, ranks, {"groups": groups, "time": time})
        statistics, sample, batches = self._count(
            X, y, sample_weight, Known(classes, levels), ranks, structure=structure
        )
        require_two_classes(statistics.classes)
        statistics.require_ordinary_units()
        return self._take(statistics, sample, batches)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to the counts. They may bring new levels and classes, or hold only one class."""
        if not self._statistics.declared:
            return self._take(*self._count(X, y, sample_weight, Known()))
        if self._statistics.places:
            raise InputError("A model with groups or a time has no partial_fit. Fit all the rows.")
        counted = self._count(self._table(X), y, sample_weight, Known(), declared=self._statistics.declared)
        return self._take(*counted, add=True)

    def merge(self, other: "NaiveBayes") -> Self:
        """Add the counts of a model that was fitted on other rows of the same columns."""
        if not isinstance(other, NaiveBayes):
            raise InputError(f"merge takes another NaiveBayes, not {type(other).__name__}.")
        with self._all_or_nothing():
            self._take(copy.deepcopy(other._counted()).to(self.device), add=bool(self._statistics.declared))
            if self.calibrate and other._calibration.rows > self._calibration.rows:
                classes = self._statistics.classes
                self._calibration = copy.deepcopy(other._calibration).to(self.device)
                self._calibration.widen(positions(other._statistics.classes, classes, self.device), len(classes))
        return self

    def forward(self, X: Any) -> Tensor:
        """log P(y | x): (n, features) -> (n, classes)."""
        return self._normalised(X, torch.log_softmax)

    def predict_proba(self, X: Any) -> Tensor:
        """P(y | x): (n, features) -> (n, classes)."""
        return self._normalised(X, torch.softmax)

    def predict(self, X: Any) -> Tensor | NDArray[np.str_]:
        """The most probable label: (n, features) -> (n,)."""
        if (labels := self._flagged(X)) is not None:
            return labels
        return decode(self._statistics.classes, self._logits(self._to_predict(self._table(X))).argmax(1))

    @torch.no_grad()
    def predict_left_out(self, X: Any, y: Any, *, sample_weight: Any = None) -> Tensor:
        """What calling the model would give for some of its training rows, each without its fifth of them."""
        rows = Batch.of(self._table(X), y, sample_weight)
        shares = self._predictor().log_class_shares()
        likelihoods = held_out_likelihoods(self._statistics, rows, self._predictor_of)
        logs = self._calibration(likelihoods + shares, shares).log_softmax(1)
        return logs.masked_fill(likelihoods.isnan().all(1, keepdim=True), torch.nan)

    def explain(self, X: Any, label: Level | None = None, against: Level | None = None) -> Tensor:
        """Each feature's share of log P(label | x) / P(against | x), then the prior's: (n, features + 1).

        With two classes, `label` is `classes[1]` unless given; with more, each row's likeliest. `against` is
        the likeliest other class unless given. For a sparse X the result is sparse, and its last column holds
        all that a row of zeros gets.
        """
        table, classes = self._table(X), self._statistics.classes
        require_two_classes(classes)
        if label is None and against is None and len(classes) == 2:
            label = classes[1]
        pair = (None if one is None else known_labels([one], 1, classes).to(self.device) for one in (label, against))
        return log_odds_shares(self._predictor(), self._calibration, table, *pair)

    def log_likelihood(self, X: Any, y: Any) -> Tensor:
        """Sum of log P(x, y) over the rows; -inf if one is impossible, as one of an unseen class is."""
        table = self._table(X)
        labels = as_labels(y, table.rows).positions_in(self._statistics.classes).to(self.device)
        joint = self._predictor().log_joint(table)
        return joint.gather(1, labels.clamp_min(0)[:, None])[:, 0].masked_fill(labels < 0, -torch.inf).sum()

    def log_evidence(self) -> Tensor:
        """log p(X, y) of the training rows, the parameters integrated out, whichever features are selected."""
        labels = dirichlet_log_evidence(self.class_counts, self._class_prior().level)
        return labels + sum(in_use.group.total_log_evidence(in_use.prior) for in_use in self._groups())

    def log_bayes_factors(self) -> Tensor:
        """Evidence that each feature depends on the class, against that it does not: (features,)."""
        factors = self.class_counts.new_zeros(len(self.selected))
        for group, prior, _ in self._groups():
            factors[group.columns] = group.log_evidence(prior) - group.log_evidence(prior, pooled=True)
        return factors

    def bic(self) -> Tensor:
        """BIC of the training rows, whichever features are selected; higher is better."""
        counts = self.class_counts
        groups = [in_use.group for in_use in self._groups()]
        fit = counts.xlogy(counts / counts.sum()).sum() + sum(group.maximum_log_likelihood() for group in groups)
        return bic(fit, len(counts) - 1 + sum(group.free_parameters() for group in groups), counts.sum())

    def select_features(self) -> Tensor:
        """Predict from only the features whose log Bayes factor is above 0; returns that mask (features,).

        More rows (`partial_fit`, `merge`) bring all features back.
        """
        self.selected = self.log_bayes_factors() > 0
        return self.selected.clone()

    def levels(self, column: str | int) -> list[Level]:
        """A categorical column's levels, or a text column's vocabulary, sorted."""
        (group, _, _), index = self._discrete(column)
        return list(group.levels[index]) if isinstance(group, CategoricalFeatures) else [False, True]

    def posterior(self, column: str | int) -> Dirichlet:
        """The posterior of the probabilities of a column's `levels`: batch (classes,), event (levels,)."""
        (group, prior, _), index = self._discrete(column)
        assert isinstance(group, CategoricalFeatures | BernoulliFeatures)
        return Dirichlet(group.posterior(index, prior))

    def input_columns(self) -> dict[str, InputColumn]:
        """What each column holds, by its name or else its position."""
        counted = self._counted()
        levels = {
            column: values
            for column, values in zip(counted.tally.columns, counted.tally.levels, strict=True)
            if values and isinstance(values[-1], str)
        }
        special = {"text": InputColumn(Kind.TEXT), "ignored": InputColumn(Kind.UNUSED)}
        return {
            counted.names[i] if counted.names else str(i): special.get(kind, InputColumn.with_levels(levels.get(i)))
            for i, kind in enumerate(self.kinds[: len(counted.declared) - counted.places.get("added", 0)])
        }

    def _discrete(self, column: str | int) -> tuple[GroupInUse, int]:
        position = column_position(column, self._counted().names, len(self.selected))
        for in_use in self._groups():
            if position in in_use.group.columns and isinstance(in_use.group, CategoricalFeatures | BernoulliFeatures):
                return in_use, in_use.group.columns.index(position)
        raise InputError(f'Column "{column}" is {self.kinds[position]}, and has no levels.')

    def _counted(self) -> Statistics:
        self._require_fit(self._statistics.declared)
        return self._statistics

    def _count(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        known: Known,
        ranks: Ranks = ALONE,
        declared: list[str] | None = None,
        structure: Structure | None = None,
    ) -> tuple[Statistics, Batch | None, Batches]:
        """The statistics of every batch on every rank, and some rows to calibrate on if that is wanted."""

        with ranks.in_step():
            ranks.require_same(self.extra_repr(), "the model's settings")
            batches = Batches(X, y, sample_weight, ranks)
            first_rows = batches.head.table
            kinds = declared or known.kinds(declared_kinds(self.likelihood, first_rows), first_rows)
            for column in structure.aside(first_rows.width) if structure else ():
                kinds[column] = "ignored"
            tree = self.structure == "tree"
            is_sparse = isinstance(first_rows.cells, SparseRows)
            if tree and not isinstance(self.prior, list | tuple) and not is_sparse:  # only a tally has pairs of levels
                kinds = ["categorical" if kind == "bernoulli" else kind for kind in kinds]
            reservoir = reservoir_for(first_rows, ranks) if self.calibrate else None
            statistics = count_batches(batches, ranks, kinds, reservoir, self.device, with_pairs=tree)
            statistics.places = structure.state() if structure else {}
            return known.add_to(statistics), reservoir.sample() if reservoir else None, batches

    def _take(
        self, statistics: Statistics, sample: Batch | None = None, batches: Batches | None = None, *, add: bool = False
    ) -> Self:
        with self._all_or_nothing():
            before = self._statistics.classes
            self._statistics = self._statistics.add(statistics) if add else statistics
            self.selected = torch.ones(len(statistics.declared), dtype=torch.bool, device=self.device)
            classes = self._statistics.classes
            if add:
                self._calibration.widen(positions(before, classes, self.device), len(classes))
            else:
                with self.device:
                    self._calibration = Calibration()
            has_all_classes = len(statistics.classes) == len(classes) > 1
            if sample and has_all_classes and sample.table.rows >= max(self._calibration.rows, FOLDS):
                self._calibrate(thinned(sample, len(classes)))
            self.keep_training(None if add else batches, Structure(**statistics.places))
        return self

    @torch.no_grad()
    def _calibrate(self, sample: Batch) -> None:
        """Each class's rows in the sample stand for all of its own."""
        labels = known_labels(sample.y, sample.table.rows, self._statistics.classes).to(self.device)
        weights = self.class_counts.new_ones(len(labels)) if sample.weights is None else sample.weights.to(self.device)
        weights = weights * (self.class_counts / labels.bincount(weights, len(self.class_counts)))[labels]
        likelihoods = held_out_likelihoods(self._statistics, sample, self._predictor_of)
        held = ~likelihoods.isnan().all(1)
        self._calibration.learn(likelihoods[held], self._predictor().log_class_shares(), labels[held], weights[held])

    def _logits(self, table: Table) -> Tensor:
        predictor = self._predictor()
        return self._calibration(predictor.possible_joint(table), predictor.log_class_shares())

    def _table(self, X: Any) -> Table:
        return self._counted().conformed(as_table(X))

    def _class_prior(self) -> DirichletPrior:
        shared = DirichletPrior.of(self.prior, self.estimate)
        return shared if self.class_prior is None else DirichletPrior.of(self.class_prior, self.estimate, "class_prior")

    def _predictor(self) -> Predictor:
        if self._cached_predictor is None:
            self._cached_predictor = self._predictor_of(self._counted())
        return self._cached_predictor

    def _predictor_of(self, counted: Statistics) -> Predictor:
        tree = self.structure == "tree"
        if tree and not counted.has_pairs:
            raise InputError('These counts were taken without structure="tree". Fit again with it.')
        priors = DirichletPrior.of(self.prior, self.estimate), self._class_prior()
        return Predictor.of(counted, self.selected, *priors, tune=self.prior == "evidence", tree=tree)

    def _renew(self, *_: object) -> None:
        """Follow a change of the counts or the settings. Settings that do not go together are refused when used."""
        self._cached_predictor = None
        if self._statistics.declared and self.device.type != "meta":
            with suppress(InputError):
                self._predictor()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # `selected` is set after every change of the counts.
        if name in ("prior", "class_prior", "estimate", "structure", "selected") and hasattr(self, "_cached_predictor"):
            self._renew()
            self.outdate_score()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self.device
        super()._apply(fn, recurse)
        if self.device != before:
            self._renew()
        return self

    def _groups(self) -> list[GroupInUse]:
        return list(self._predictor().groups.values())

    def _normalised(self, X: Any, softmax: Callable[[Tensor, int], Tensor]) -> Tensor:
        joint = self._logits(self._to_predict(self._table(X)))
        if joint.requires_grad or is_tracing():
            return softmax(joint, 1)
        # In place, since fresh memory costs as much as the softmax.
        for chunk in row_chunks(len(joint), joint.shape[1], self.device):
            joint[chunk] = softmax(joint[chunk], 1)
        return joint
