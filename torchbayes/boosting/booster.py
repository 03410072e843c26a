"""The Booster module."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.boosting.chain import Chain
from torchbayes.boosting.early_stopping import EarlyStopping
from torchbayes.boosting.learners import Learner, StumpLearner
from torchbayes.boosting.learners.base import Context, Traits
from torchbayes.boosting.loop import Loop
from torchbayes.boosting.losses import Differentiated, LossFunction, as_loss
from torchbayes.boosting.members import Members
from torchbayes.boosting.objectives import AgainstTheRest, Objective
from torchbayes.boosting.picking import Picking
from torchbayes.boosting.rows import ClassWeight, Labelled
from torchbayes.core.arrays import as_vector
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.encoder import Encoder, levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.labels import as_labels, known_labels, require_few_classes, require_two_classes
from torchbayes.core.levels import Level, decode, level_array, ordered
from torchbayes.core.ranks import ALONE, Ranks
from torchbayes.core.settings import one_of, positive_number, whole_number
from torchbayes.core.state import Stateful
from torchbayes.core.table import Table, as_table

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

MOST_CLASSES = 200
HELD_OUT_SHARE = 0.1
IMPORTANCE_ROWS = 2_000


class Booster(Stateful):
    """h(x) = sum_j alpha_j h(x; theta_j), built one learner a round. A vote above 0 is for `classes[1]`.

    With K > 2 classes, each is boosted against the rest, and votes and alphas gain a last dimension K.

    Args:
        learner: the family of weak learners; None is `StumpLearner()`.
        loss: "logistic", "exponential", or any convex, decreasing torch function of the margin.
        rounds: the most learners to add. If the loop stops sooner, `stop_reason` says why.
        shrinkage: the share of the best alpha to take, up to 1.
        class_weight: "balanced", or a weight for each label.
        patience: stop when the loss on held-out rows has not fallen for this many rounds, and keep the best.
        seed: for the rows that are held out, if `fit` is given none.
        progress: show a bar on a terminal when a fit takes more than two seconds.
    """

    _described_by = ("_classes", "stop_reason")
    _alphas: Tensor  # (rounds, chains); 0 once a chain has stopped
    _thetas: Tensor  # (rounds, chains, k)

    def __init__(
        self,
        learner: Learner | None = None,
        loss: str | LossFunction = "logistic",
        rounds: int = 100,
        *,
        shrinkage: float = 1.0,
        class_weight: ClassWeight = None,
        patience: int | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        super().__init__(_alphas=torch.float64, _thetas=torch.float64)
        self.learner = StumpLearner() if learner is None else learner
        if isinstance(learner, type) or not isinstance(self.learner, Learner):
            raise InputError(
                f"learner must be an object with `prepare` and `votes`, such as RBFLearner(), not {learner!r}."
            )
        if isinstance(checked := as_loss(loss), Differentiated):
            checked.require_convex_and_decreasing(self.device)
        self.loss, self.rounds = loss, whole_number("rounds", rounds, 1)
        self.shrinkage = positive_number("shrinkage", shrinkage)
        if self.shrinkage > 1:
            raise InputError(f"shrinkage must be at most 1, not {shrinkage}.")
        self.class_weight = (
            class_weight
            if isinstance(class_weight, Mapping | None)
            else one_of("class_weight", class_weight, ["balanced"])
        )
        self.patience = None if patience is None else whole_number("patience", patience, 1)
        self.seed, self.progress = whole_number("seed", seed, 0), progress
        self.stop_reason: str | None = None
        self._classes: list[Level] = []
        self._encoder = Encoder("X")

    def __repr__(self) -> str:
        # A function's own repr holds its address, which would differ from rank to rank.
        loss = (
            repr(self.loss) if isinstance(self.loss, str) else getattr(self.loss, "__name__", type(self.loss).__name__)
        )
        settings = ("rounds", "shrinkage", "class_weight", "patience", "seed")
        others = ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)
        return f"Booster({self.learner!r}, loss={loss}, {others})"

    @property
    def classes(self) -> Tensor | NDArray[np.str_]:
        """The labels, sorted."""
        self._require_fit(self._classes)
        return level_array(self._classes, self.device)

    @property
    def alphas(self) -> Tensor:
        """(rounds,)."""
        self._require_fit(self._classes)
        return self._shaped(self._alphas)

    @property
    def thetas(self) -> Tensor:
        """Each round's learner: (rounds, k), or (rounds, K, k)."""
        return self._thetas[:, 0] if len(self.classes) == 2 else self._thetas

    @torch.no_grad()
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        held_out: tuple[Any, Any] | None = None,
        group: "ProcessGroup | None" = None,
    ) -> Self:
        """Boost on rows X (n, d) with labels y (n,). For `patience`, `held_out` is (X, y), or a tenth of the rows.

        Without y, X is a DataLoader or any iterable of (X, y) or (X, y, sample_weight), whose rows are all kept in
        memory. With stumps and a torch.distributed `group`, each rank passes its own rows, and all get one model.
        """
        ranks = Ranks(group)
        with self._all_or_nothing(), ranks.in_step():
            ranks.require_same((repr(self), held_out is None), "the model's settings")
            if not (ranks.alone or self._traits.takes_ranks):
                raise InputError(f"Only StumpLearner can be shared among ranks, not {type(self.learner).__name__}.")
            batches = Batches(X, y, sample_weight, ranks)
            rows = batches.whole()
            labels = as_labels(rows.y, rows.table.rows).levels if rows.table.rows else []
            levels, classes = zip(*ranks.gather((levels_of(rows.table), labels)), strict=True)
            self._encoder.learn(batches.head.table, levels)
            self._classes = ordered(label for own in classes for label in own)
            require_two_classes(self._classes)
            require_few_classes(self._classes, MOST_CLASSES)
            self._encoder.require_known_levels(rows.table)
            chains = 1 if len(self._classes) == 2 else len(self._classes)
            self._alphas, self._thetas = self._alphas.new_empty(0, chains), self._alphas.new_empty(0, chains, 0)
            self._boost(rows, held_out, self.rounds, ranks)
        return self

    @torch.no_grad()
    def continue_fit(
        self, X: Any, y: Any, rounds: int, sample_weight: Any = None, *, held_out: tuple[Any, Any] | None = None
    ) -> Self:
        """Add so many rounds to a fitted model, on the same rows or on others."""
        with self._all_or_nothing():
            self._boost(Batch.of(self._table(X), y, sample_weight), held_out, whole_number("rounds", rounds, 1), ALONE)
        return self

    def forward(self, X: Any) -> Tensor:
        """The ensemble's vote: (n, d) -> (n,)."""
        return self._shaped(self._members.total(self._matrix(self._table(X))))

    def predict(self, X: Any) -> Tensor | NDArray[np.str_]:
        """The label that the vote favours: (n, d) -> (n,)."""
        votes = self(X)
        return decode(self._classes, (votes > 0).long() if votes.ndim == 1 else votes.argmax(1))

    def predict_proba(self, X: Any) -> Tensor:
        """The class probabilities for which the vote minimises the expected loss: (n, d) -> (n, classes)."""
        return self._objective.predictions(self._members.total(self._matrix(self._table(X))))

    def staged(self, X: Any) -> Tensor:
        """The vote after each round: (n, d) -> (rounds, n)."""
        stages = self._members.stages(self._matrix(self._table(X)))
        return self._shaped(torch.cat([votes for _, votes in stages], dim=1))

    def staged_loss(self, X: Any, y: Any) -> Tensor:
        """The mean loss after each round, summed over the classes if each is against the rest: (rounds,)."""
        table, objective = self._table(X), self._objective
        targets, stages = objective.encode(self._labels(y, table)), self._members.stages(self._matrix(table))
        sums = [objective.losses(votes.permute(2, 0, 1), targets[:, chunk]).sum(1) for chunk, votes in stages]
        return torch.stack(sums).sum(0) / table.rows

    def margins(self, X: Any, y: Any) -> Tensor:
        """y h(x) / sum_j alpha_j, in [-1, 1]: (n,). With more classes, h(x) is the lead over the best rival."""
        table, members = self._table(X), self._members
        return members.margins(members.total(self._matrix(table))[None], self._labels(y, table))[0]

    def margin_errors(self, X: Any, y: Any, rho: float | Sequence[float] | Tensor = (0.1, 0.5)) -> Tensor:
        """The share of rows whose margin is at most rho, after each round: (rounds, len(rho))."""
        table, members = self._table(X), self._members
        levels = as_vector([rho] if isinstance(rho, int | float) else rho, "rho").to(self._alphas)
        labels, stages = self._labels(y, table), members.stages(self._matrix(table))
        errors = [(members.margins(votes, labels[chunk])[..., None] <= levels).sum(1) for chunk, votes in stages]
        return torch.stack(errors).sum(0).double() / table.rows

    def row_weights(self, X: Any, y: Any) -> Tensor:
        """The weight that a further round would give each row: (n,), summing to 1. The heaviest may be mislabelled."""
        return self._log_row_weights(X, y).softmax(0)

    def feature_importances(self, X: Any) -> Tensor:
        """How far the votes move when one column of X is shuffled, as shares that sum to 1: (features,)."""
        table, encoder = self._table(X), self._encoder
        rows = torch.randperm(table.rows, generator=torch.Generator().manual_seed(self.seed), device="cpu")[
            :IMPORTANCE_ROWS
        ]
        matrix = self._matrix(table.take(rows))
        copies = [1 if self._traits.takes_levels else len(levels) for levels in encoder.levels]
        owners = torch.tensor([*encoder.numeric, *np.repeat(encoder.categorical, copies).tolist()], device=self.device)
        votes, shuffled = self._members.total(matrix), matrix.roll(1, 0)
        moves = torch.stack(
            [
                (self._members.total(shuffled.where(owners == column, matrix)) - votes).abs().mean()
                for column in range(encoder.width)
            ]
        )
        return moves / moves.sum().clamp_min(1e-300)

    def _log_row_weights(self, X: Any, y: Any) -> Tensor:
        """Before they are scaled to sum to 1, so that those of several batches can be compared: (n,)."""
        table = self._table(X)
        targets, objective = self._labels(y, table), self._objective
        return objective.log_pulls(self._members.total(self._matrix(table)).T, objective.encode(targets))

    def _boost(self, rows: Batch, held_out: tuple[Any, Any] | None, rounds: int, ranks: Ranks) -> None:
        train, held = self._training_rows(rows, held_out, ranks)
        objective, members = self._objective, self._members
        levels = [len(each) for each in self._encoder.levels] if self._traits.takes_levels else []
        X, targets = Context(levels, ranks).attached(train.X), objective.encode(train.targets)
        scores, counts = members.total(X).T[:, None].contiguous(), None if train.counts is None else train.counts[None]
        chains = [
            Chain(Picking(self.learner, X, y), own, counts, ranks) for y, own in zip(targets, scores, strict=True)
        ]
        watch = None
        if held and self.patience:
            watch = EarlyStopping(self.learner, objective, held, members.total(held.X).T, self.patience, ranks)
        loop = Loop(objective, targets, scores, chains)
        added = loop.run(rounds, self.shrinkage, watch, "Boosting" if self.progress else None)
        self.stop_reason = added.stop_reason
        self._alphas, self._thetas = members.followed_by(added.alphas[..., 0], added.thetas[:, :, 0])

    def _training_rows(
        self, given: Batch, held_out: tuple[Any, Any] | None, ranks: Ranks
    ) -> tuple[Labelled, Labelled | None]:
        if held_out is not None and self.patience is None:
            raise InputError("held_out is for early stopping. Give the Booster a patience as well.")
        rows = self._labelled(given)
        held = None if held_out is None else self._labelled(Batch.of(self._table(held_out[0]), held_out[1]))
        ranks.gather(None)  # each rank's own rows have passed their checks
        rows = rows.weighted_by_class(self.class_weight, self._classes, ranks)
        rows = rows if rows.counts is None else rows.take(rows.counts > 0)
        rows.require_contrast(ranks)
        if held is None and self.patience is not None:
            return rows.split(len(self._classes), HELD_OUT_SHARE, self.seed, ranks)
        return rows, held and held.weighted_by_class(self.class_weight, self._classes, ranks)

    def _labelled(self, rows: Batch) -> Labelled:
        table = self._table(rows.table)
        counts = None if rows.weights is None else rows.weights.to(self.device)
        labels = self._labels(rows.y, table) if table.rows else self._alphas.new_zeros(0, dtype=torch.int64)
        return Labelled(self._matrix(table), labels, counts)

    @property
    def _traits(self) -> Traits:
        return Traits.of(self.learner)

    @property
    def _objective(self) -> Objective:
        return AgainstTheRest(as_loss(self.loss), len(self._classes))

    @property
    def _members(self) -> Members:
        return Members(self.learner, self._alphas, self._thetas)

    def _columns(self) -> dict[str, list[Any] | None]:
        self._require_fit(self._classes)
        return self._encoder.columns()

    def _table(self, X: Any) -> Table:
        self._require_fit(self._classes)
        return self._encoder.checked(as_table(X), or_nan=self._traits.takes_gaps)

    def _labels(self, y: Any, table: Table) -> Tensor:
        return known_labels(y, table.rows, self._classes).to(self.device)

    def _matrix(self, table: Table) -> Tensor:
        numbers = self._encoder.numbers(table)
        if not self._encoder.categorical:
            return numbers
        if not self._traits.takes_levels:
            return torch.cat([numbers, self._encoder.indicators(table)], dim=1)
        codes = self._encoder.codes(table)
        return torch.cat([numbers, codes.double().masked_fill(codes < 0, torch.nan)], dim=1)

    def _shaped(self, by_chain: Tensor) -> Tensor:
        return by_chain[..., 0] if len(self._classes) == 2 else by_chain
