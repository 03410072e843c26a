"""The Booster module."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.boosting.held_out import NONE_HELD_OUT, HeldOut, OutOfFoldPredictions, calibrated
from torchbayes.boosting.learners import Learner, StumpLearner, TreeLearner
from torchbayes.boosting.learners.base import Traits
from torchbayes.boosting.losses import Differentiated
from torchbayes.boosting.members import Forest, Members
from torchbayes.boosting.objectives import LossSetting, Objective, is_numeric, objective_for
from torchbayes.boosting.rows import ClassWeight, DateParts, Labelled, LearnerInputs, column_means, date_parts_of
from torchbayes.boosting.training import BoosterTraining
from torchbayes.boosting.trend import Trend
from torchbayes.core.arrays import as_vector, require_same_rows
from torchbayes.core.attribution import importances, share_names
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.bounds import TINY
from torchbayes.core.conversion import as_labels, as_table, known_labels, require_few_classes, require_two_classes
from torchbayes.core.encoder import Encoder, levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.intervals import ErrorModel, HeldOutErrors
from torchbayes.core.levels import MOST_LEVELS, Level, decode, level_array, ordered
from torchbayes.core.ranks import ALONE, RankGroup, Ranks
from torchbayes.core.roles import InputColumn
from torchbayes.core.sampling import sampled
from torchbayes.core.settings import counted, fractions, one_of, positive_number, whole_number
from torchbayes.core.table import Table, joined
from torchbayes.core.table_model import TableModel
from torchbayes.core.validation import IndependentRows, structured

MOST_CLASSES = 200
IMPORTANCE_ROWS = 2_000


class Booster(TableModel):
    """h(x) = start + sum_j alpha_j h(x; theta_j), built one learner a round.

    For two classes, a vote above 0 is for `classes[1]`. With K > 2, votes and alphas gain a last dimension K.

    Args:
        learner: the family of weak learners; None is `StumpLearner()`.
        loss: for classes, "logistic", "exponential", or any convex, decreasing torch function of the margin. For a
            number, "squared", "huber", "poisson", "gamma", or any torch function of the prediction and the target.
        rounds: the most learners to add, or "auto" to stop by the out-of-fold loss. `stop_reason` tells of any stop.
        shrinkage: the share of the best alpha to take, up to 1. None is 1, or a small share if rounds is "auto".
        class_weight: "balanced", or a weight for each label.
        patience: stop when the loss on held-out rows has not fallen for this many rounds, and keep the best.
        seed: for the rows that are held out, and for trees that are drawn at random.
        progress: show a bar on a terminal when a fit takes more than two seconds.
    """

    _described_by = ("_classes", "stop_reason", "_unit", "_never_negative", "_calendar", "_trend", "_errors")
    _calendar: DateParts = ()
    _trend: Sequence[Any] | None = None  # a `Trend`'s fields
    _errors: dict[str, Any] | None = None  # an `ErrorModel`'s
    _start: Tensor  # (outputs,)
    _alphas: Tensor  # (rounds, outputs); 0 where an output took no step
    _thetas: Tensor  # (rounds, outputs, k); empty if the `_forest` has them
    _means: Tensor  # as `LearnerInputs` has them

    def __init__(
        self,
        learner: Learner | None = None,
        loss: LossSetting = "logistic",
        rounds: int | str = 100,
        *,
        shrinkage: float | None = None,
        class_weight: ClassWeight = None,
        patience: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        super().__init__(**dict.fromkeys(("_start", "_alphas", "_thetas", "_means"), torch.float64))
        self.learner = StumpLearner() if learner is None else learner
        # Not by isinstance, which from Python 3.12 on misses what a wrapper passes on through __getattr__.
        if isinstance(learner, type) or not (hasattr(self.learner, "prepare") and hasattr(self.learner, "votes")):
            raise InputError(
                f"learner must be an object with `prepare` and `votes`, such as RBFLearner(), not {learner!r}."
            )
        if not is_numeric(loss) and callable(loss):
            Differentiated(loss).require_convex_and_decreasing(self.device)
        if is_numeric(loss) and class_weight is not None:
            raise InputError("class_weight is for classes, and this loss is for a number. Give fit a sample_weight.")
        self.loss = loss
        self.rounds = (
            one_of("rounds", rounds, ["auto"]) if isinstance(rounds, str) else whole_number("rounds", rounds, 1)
        )
        unless_given = self._traits.auto_shrinkage if rounds == "auto" else 1.0
        self.shrinkage = positive_number("shrinkage", unless_given if shrinkage is None else shrinkage)
        if self.shrinkage > 1:
            raise InputError(f"shrinkage must be at most 1, not {shrinkage}.")
        if not isinstance(class_weight, Mapping | None):
            one_of("class_weight", class_weight, ["balanced"])
        self.class_weight = class_weight
        self.patience = None if patience is None else whole_number("patience", patience, 1)
        self.seed = whole_number("seed", seed, 0)
        self.progress = progress
        self.stop_reason: str | None = None
        self._classes: list[Level] = []
        self._unit, self._never_negative = 1.0, False
        self._encoder, self._held_out = Encoder("X"), HeldOut()
        self._forest = Forest()

    def extra_repr(self) -> str:
        # A function's own repr holds its address, which would differ from rank to rank.
        function_name = getattr(self.loss, "__name__", type(self.loss).__name__)
        loss = repr(self.loss) if isinstance(self.loss, str) else function_name
        settings = ("rounds", "shrinkage", "class_weight", "patience", "seed")
        others = ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)
        return f"{self.learner!r}, loss={loss}, {others}"

    def choice(self) -> str:
        rounds = counted(len(self.alphas), "round") + (", counting each fold's" if self.rounds == "auto" else "")
        of_rate = "" if self._encoder.structure.exposure is None else " It is scored for one unit of exposure."
        return f"It has {rounds}{f': {self.stop_reason}' if self.stop_reason else ''}.{of_rate}"

    @property
    def classifies(self) -> bool:
        return not is_numeric(self.loss)

    @property
    def classes(self) -> Tensor | NDArray[np.str_]:
        """The labels, sorted."""
        self._require_classes("classes")
        return level_array(self._classes, self.device)

    @property
    def alphas(self) -> Tensor:
        """(rounds,)."""
        self._require_fit(self._start.numel())
        return self._shaped(self._alphas)

    @property
    def thetas(self) -> Tensor:
        """Each round's learner: (rounds, k), or (rounds, K, k)."""
        return self._members.thetas[:, 0] if self.alphas.ndim == 1 else self._members.thetas

    @property
    def out_of_fold(self) -> OutOfFoldPredictions:
        """The rows that the last fit held out, each predicted by a model that had not seen it. They are not saved."""
        self._require_fit(self._start.numel())
        if not len(self._held_out.rows):
            raise InputError(f"{NONE_HELD_OUT} A saved or pickled one does not keep them.")
        return OutOfFoldPredictions(self._held_out.rows, self._held_out.predictions)

    @property
    def takes_gaps(self) -> bool:
        """Whether a row that lacks a number can be predicted."""
        return self._inputs.takes_gaps

    def input_columns(self) -> dict[str, InputColumn]:
        """What each column holds, by its name or else its position."""
        self._require_fit(self._start.numel())
        return self._encoder.columns()

    @torch.no_grad()
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        held_out: tuple[Any, Any] | None = None,
        group: RankGroup = None,
        groups: Any = None,
        time: Any = None,
        exposure: str | int | None = None,
    ) -> Self:
        """Boost on rows X (n, d) with targets y (n,). `held_out` is (X, y) to stop by, in place of some of the rows.

        Without y, X is a DataLoader or any iterable of (X, y) or (X, y, sample_weight), whose rows are all kept in
        memory. With stumps or trees and a torch.distributed `group`, each rank passes its own rows to one model.
        `groups`, `time` and `exposure` are as for `Ensemble.fit`.
        """
        ranks = Ranks(group)
        with self._where_quickest(ranks), self._all_or_nothing(), ranks.in_step():
            ranks.require_same((self.extra_repr(), held_out is None), "the model's settings")
            if not (ranks.alone or self._traits.takes_ranks):
                raise InputError(
                    f"Only StumpLearner and TreeLearner can be shared among ranks, not {type(self.learner).__name__}."
                )
            X, structure = structured(X, y, ranks, {"groups": groups, "time": time, "exposure": exposure})
            batches = Batches(X, y, sample_weight, ranks)
            rows = batches.whole()
            most = self._traits.takes_levels or MOST_LEVELS
            numeric = is_numeric(self.loss)
            if exposure is not None and not numeric:
                raise InputError('exposure= is for a count or an amount. Use loss="poisson".')
            self._encoder.arrange(structure, rows.table.width)
            labels = as_labels(rows.y, rows.table.rows).levels if rows.table.rows and not numeric else []
            levels, classes = zip(
                *ranks.gather((levels_of(rows.table, most, self._encoder.aside), labels)), strict=True
            )
            self._encoder.learn(batches.head.table, levels, most)
            self._classes = ordered(label for of_rank in classes for label in of_rank)
            if not numeric:
                require_two_classes(self._classes)
                require_few_classes(self._classes, MOST_CLASSES)
            self._encoder.require_known_levels(rows.table)
            outputs, zeros = self._objective.outputs, self._alphas.new_zeros
            self._start = zeros(outputs)
            self._alphas = zeros(0, outputs)
            self._keep(zeros(0, outputs, 0), packed=False)
            self._means, self._never_negative = zeros(0), numeric
            self._calendar, self._trend, self._errors = (), None, None
            monotone = getattr(self.learner, "monotone", None) or ()
            if self._traits.takes_curvatures:
                self._calendar = date_parts_of(self._encoder, rows.table, ranks, monotone)
            if self._traits.takes_means:
                self._means = column_means(self._encoder.numbers(rows.table), rows.weights, ranks)
            train, held = self._training_rows(rows, held_out, self.rounds == "auto", ranks)
            # Learners of labels start from even votes, as AdaBoost's do, if they are given their rounds.
            if numeric or self.rounds == "auto" or self._traits.takes_curvatures:
                self._start, self._unit = self._objective.scale(*train.of_all_ranks(ranks))
            of_trees = numeric and self._traits.takes_curvatures
            trend = self._trend = self._first_trend(train, ranks, monotone) if of_trees else None
            self.keep_training(batches, structure)
            self._boost(train, held, self.rounds, ranks)
            self._trend = trend and trend.carried_on(self._members.total, train.X, ranks)
            self._learn_errors(rows.table, held_out, ranks)
        return self

    @torch.no_grad()
    def continue_fit(
        self, X: Any, y: Any, rounds: int, sample_weight: Any = None, *, held_out: tuple[Any, Any] | None = None
    ) -> Self:
        """Add so many rounds to a fitted model, on the same rows or on others."""
        with self._where_quickest(ALONE), self._all_or_nothing():
            table = self._table(X)
            rows = self._training_rows(Batch.of(table, y, sample_weight), held_out, False, ALONE)
            self._boost(*rows, whole_number("rounds", rounds, 1), ALONE)
            self._learn_errors(table, held_out, ALONE)
        return self

    def forward(self, X: Any) -> Tensor:
        """The ensemble's vote: (n, d) -> (n,). For a number it is the prediction, or its log.

        That is under "poisson" and "gamma". With an exposure, it is of the rate.
        """
        return self._shaped(self._members.total(self._matrix(X)))

    def predict(self, X: Any) -> Tensor | NDArray[np.str_]:
        """The label that the vote favours, or the number: (n, d) -> (n,)."""
        if (labels := self._flagged(X)) is not None:
            return labels
        table = self._to_predict(self._table(X))
        votes = self._members.total(self._inputs.matrix(table))
        if not self._classes:
            exposures = self._encoder.exposures(table)
            return self._objective.predictions(votes) * (1 if exposures is None else exposures)
        return decode(self._classes, (votes[:, 0] > 0).long() if votes.shape[1] == 1 else votes.argmax(1))

    def predict_proba(self, X: Any) -> Tensor:
        """The class probabilities for which the vote minimises the expected loss: (n, d) -> (n, classes).

        After rounds="auto" they are also calibrated on the out-of-fold predictions.
        """
        self._require_classes("predict_proba")
        return calibrated(self._objective.predictions(self._members.total(self._matrix(X))), self._held_out.mixture)

    def interval(self, X: Any, level: float | Sequence[float] = 0.95) -> tuple[Tensor, Tensor]:
        """The ends of a central interval for a new numeric y, from the held-out errors: (n,), or (levels, n)."""
        levels, shape = fractions("level", level)
        table = self._to_predict(self._table(X))
        if self._classes:
            raise InputError("interval is for a number, and this booster predicts classes. Use predict_proba.")
        if not self._errors:
            raise InputError(NONE_HELD_OUT)
        low, high = ErrorModel(**self._errors).interval(
            self._number, table, self._columns, self._number(table), levels, self._never_negative
        )
        return low.reshape(*shape, table.rows), high.reshape(*shape, table.rows)

    def explain(self, X: Any) -> dict[str, Tensor]:
        """The share (n,) of "intercept" and of each column, which sum to the vote. For trees and stumps."""
        matrix, encoder = self._matrix(X), self._encoder
        shares = self._members.shares(matrix)
        owners = torch.tensor(self._inputs.owners(), device=self.device)
        by_column = shares.new_zeros(len(shares), encoder.width, shares.shape[2]).index_add_(1, owners, shares)
        rest = self._members.total(matrix) - shares.sum(1)
        given = len(self._columns)
        names = share_names(map(encoder.name, range(given)))
        return dict(zip(names, map(self._shaped, [rest, *by_column.unbind(1)[:given]]), strict=True))

    def staged(self, X: Any) -> Tensor:
        """The vote after each round: (n, d) -> (rounds, n)."""
        stages = self._members.stages(self._matrix(X))
        return self._shaped(torch.cat([votes for _, votes in stages], dim=1))

    def staged_loss(self, X: Any, y: Any) -> Tensor:
        """The mean loss after each round, summed over the classes if each is against the rest: (rounds,)."""
        table, objective = self._table(X), self._objective
        targets = objective.encode(self._targets(y, table))
        stages = self._members.stages(self._inputs.matrix(table))
        sums = [objective.losses(votes.permute(2, 0, 1), targets[:, chunk]).sum(1) for chunk, votes in stages]
        return torch.stack(sums).sum(0) / table.rows

    def margins(self, X: Any, y: Any) -> Tensor:
        """y h(x) / sum_j alpha_j, in [-1, 1]: (n,). With more classes, h(x) is the lead over the best rival."""
        self._require_classes("A margin")
        table, members = self._table(X), self._members
        return members.margins(members.total(self._inputs.matrix(table))[None], self._targets(y, table))[0]

    def margin_errors(self, X: Any, y: Any, rho: float | Sequence[float] | Tensor = (0.1, 0.5)) -> Tensor:
        """The share of rows whose margin is at most rho, after each round: (rounds, len(rho))."""
        self._require_classes("A margin")
        table, members = self._table(X), self._members
        levels = as_vector([rho] if isinstance(rho, int | float) else rho, "rho").to(self._alphas)
        labels = self._targets(y, table)
        stages = members.stages(self._inputs.matrix(table))
        errors = [(members.margins(votes, labels[chunk])[..., None] <= levels).sum(1) for chunk, votes in stages]
        return torch.stack(errors).sum(0).double() / table.rows

    def row_weights(self, X: Any, y: Any) -> Tensor:
        """The weight that a further round would give each row: (n,), summing to 1. The heaviest may be mislabelled."""
        return self.log_row_weights(X, y).softmax(0)

    def feature_importances(self, X: Any) -> Tensor:
        """How far the votes move when one column of X is shuffled, as shares that sum to 1: (features,)."""
        table = sampled(self._table(X), IMPORTANCE_ROWS, self.seed)
        columns = [[column] for column in range(len(self._columns))]
        moves = importances(lambda rows: self._members.total(self._inputs.matrix(rows)), table, columns, self.seed)
        return moves / moves.sum().clamp_min(TINY)

    def log_row_weights(self, X: Any, y: Any) -> Tensor:
        """The logs of `row_weights` before they are scaled to sum to 1, so that batches can be compared: (n,)."""
        table, objective = self._table(X), self._objective
        scores = self._members.total(self._inputs.matrix(table)).T
        return objective.log_residuals(scores, objective.encode(self._targets(y, table)))

    @contextmanager
    def _where_quickest(self, ranks: Ranks) -> Iterator[None]:
        """Trees grow on the CPU, since a round is thousands of small calls to a GPU. Ranks and a user's own parts may
        need the device."""
        home = self.device
        if type(self.learner) is TreeLearner and isinstance(self.loss, str) and ranks.alone:
            self.cpu()
        try:
            yield
        finally:
            self.to(home)

    def _boost(self, rows: Labelled, held: Labelled | None, rounds: int | str, ranks: Ranks) -> None:
        members, objective = self._members, self._objective
        context = self._inputs.context(rows.X, objective.outputs, ranks)
        most = None if isinstance(rounds, str) else rounds
        settings = most, self.shrinkage, self.patience, self.seed, "Boosting" if self.progress else None
        added = BoosterTraining(members, objective, context, *settings).run(rows, held)
        self._alphas, thetas = members.followed_by(added.alphas, added.thetas)
        self._keep(thetas, packed=most is None and type(self.learner) is TreeLearner and len(thetas) > 0)
        self.stop_reason = added.stop_reason
        self._never_negative = self._never_negative and float(ranks.least(rows.targets)) >= 0
        self.remember(held_out=self._held_out.keep(added.stopping, ranks, calibrate=most is None))

    def _keep(self, thetas: Tensor, *, packed: bool) -> None:
        self._thetas = thetas.new_empty(0) if packed else thetas
        with self.device:
            self._forest = Forest()
        if packed:
            self._forest.keep(thetas.flatten(0, 1), self.learner.depth)  # type: ignore[attr-defined]

    def _first_trend(self, rows: Labelled, ranks: Ranks, monotone: Collection[object]) -> Trend | None:
        """Along the declared time, or else the first date."""
        encoder = self._encoder
        clocks = [
            each for each in (encoder.structure.time, *(at for at, _ in encoder.zones)) if each in encoder.numeric
        ]
        if not clocks or clocks[0] in monotone or encoder.name(clocks[0]) in monotone:
            return None
        return Trend.of_targets(rows, encoder.numeric.index(clocks[0]), self._objective, ranks)

    def _learn_errors(self, table: Table, held_out: tuple[Any, Any] | None, ranks: Ranks) -> None:
        held, structure, self._errors = self._held_out, self._encoder.structure, None
        if self._classes or not len(held.rows):
            return
        table = self._table(table if held_out is None else held_out[0])
        table = joined(ranks.gather(table.head(table.rows))) if not ranks.alone else table
        if (exposures := self._encoder.exposures(table)) is not None:
            held.predictions, held.targets = (part * exposures[held.rows] for part in (held.predictions, held.targets))
        validation = structure.validation(table) if held_out is None else IndependentRows()
        errors = HeldOutErrors(held.rows.cpu(), held.predictions, held.targets, validation)
        self._errors = ErrorModel.learnt(self._number, table, self._columns, structure.time, errors).state()

    def _number(self, table: Table) -> Tensor:
        return torch.as_tensor(self.predict(replace(table, is_checked=True)))

    @property
    def _keeps_rows(self) -> bool:
        return getattr(self.learner, "keeps_rows", False)

    @property
    def _columns(self) -> list[InputColumn]:
        return list(self._encoder.columns().values())

    def _training_rows(
        self, given: Batch, held_out: tuple[Any, Any] | None, automatic: bool, ranks: Ranks
    ) -> tuple[Labelled, Labelled | None]:
        if held_out is not None and self.patience is None and not automatic:
            raise InputError("held_out is for early stopping. Give the Booster a patience as well.")
        rows = self._labelled(given, ranks, to_split=held_out is None and (automatic or bool(self.patience)))
        held = None if held_out is None else self._labelled(Batch.of(self._table(held_out[0]), held_out[1]), ranks)
        rows = rows.weighted_by_class(self.class_weight, self._classes, ranks)
        rows = rows if rows.counts is None else rows.take(rows.counts > 0)
        rows.require_contrast(self._objective, ranks)
        if held is not None:
            held = held.weighted_by_class(self.class_weight, self._classes, ranks)
        return rows, held

    def _labelled(self, rows: Batch, ranks: Ranks, to_split: bool = False) -> Labelled:
        table = self._table(rows.table)
        nothing = self._alphas.new_zeros(0, dtype=torch.int64 if self._classes else None)
        counts = None if rows.weights is None else rows.weights.to(self.device)
        if (exposures := self._encoder.exposures(table)) is not None:  # a rate is surer from more exposure
            counts = exposures / exposures.mean() * (1 if counts is None else counts)
        matrix = self._inputs.matrix(table)
        targets = self._targets(rows.y, table) if table.rows else nothing
        before = sum(ranks.gather(table.rows)[: ranks.index])  # by when each rank's own rows have passed their checks
        positions = torch.arange(before, before + table.rows, device=self.device)
        validation = self._encoder.structure.validation(table, ranks) if to_split else IndependentRows()
        return Labelled(matrix, targets, counts, positions, validation)

    @property
    def _traits(self) -> Traits:
        return Traits.of(self.learner)

    @property
    def _inputs(self) -> LearnerInputs:
        return LearnerInputs(self._encoder, self._traits, self._means, self._calendar)

    @property
    def _objective(self) -> Objective:
        return objective_for(self.loss, len(self._classes), self._unit, softmax=self._traits.takes_curvatures)

    @property
    def _members(self) -> Members:
        trend = Trend(*self._trend) if self._trend else None
        return Members(self.learner, self._start, self._alphas, self._forest or self._thetas, trend)

    def _require_classes(self, what: str) -> None:
        self._require_fit(self._start.numel())
        if not self._classes:
            raise InputError(f"{what} is for classes, and this booster predicts a number.")

    def _table(self, X: Any) -> Table:
        self._require_fit(self._start.numel())
        return self._inputs.checked(as_table(X))

    def _matrix(self, X: Any) -> Tensor:
        return self._inputs.matrix(self._to_predict(self._table(X)))

    def _targets(self, y: Any, table: Table) -> Tensor:
        """Positions among the classes, or numbers for each unit of any exposure: (n,)."""
        if self._classes:
            return known_labels(y, table.rows, self._classes).to(self.device)
        targets = as_table(y, "y")
        require_same_rows(table.rows, targets.rows)
        if targets.width != 1 or targets.dates:
            raise InputError("y must be one column of numbers. For a date, give the days from some start.")
        numbers = targets.finite_numbers()[:, 0].detach().to(self._alphas)
        self._objective.require_support(numbers)
        exposures = self._encoder.exposures(table)
        return numbers if exposures is None else numbers / exposures

    def _shaped(self, by_output: Tensor) -> Tensor:
        return by_output[..., 0] if len(self._start) == 1 else by_output
