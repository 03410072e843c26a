"""The Ensemble module."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from torchbayes.boosting import TreeLearner
from torchbayes.core.attribution import Typical, new_level_spreads, shapley_shares, share_names, typical_rows
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.bounds import ROWS_TO_TRUST_A_FLOOR
from torchbayes.core.columns import InputColumn, Kind
from torchbayes.core.conformal import conformal_interval
from torchbayes.core.conforming import conformed
from torchbayes.core.conversion import as_table
from torchbayes.core.encoder import levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.labels import as_labels, known_labels, log_odds, require_two_classes
from torchbayes.core.levels import Level, decode, level_array, ordered
from torchbayes.core.notes import collected_notes, tell
from torchbayes.core.pickling import PublicModel
from torchbayes.core.roles import left_out_notes, roles_of
from torchbayes.core.settings import fractions, one_of, whole_number
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Table
from torchbayes.ensemble.members import MEMBERS
from torchbayes.ensemble.task import are_classes
from torchbayes.ensemble.training import Training
from torchbayes.ensemble.weights import held_out_loss, learn_weights, pooled

TASKS = ("auto", "classify", "regress")
MOST_DENSE = 1_000  # columns of a sparse matrix; more are taken for counts of words


class Ensemble(PublicModel):
    """An additive model, boosted trees and, for classes, naive Bayes, weighted by their held-out predictions.

    After a fit, `task` is "classify" or "regress", `members` has the models that earned a weight, and `notes` says
    what was assumed or sampled.

    Args:
        task: "classify", "regress", or "auto" to tell from the target.
        seed: for the folds and the samples.
        progress: show a bar on a terminal when a fit takes more than two seconds.
    """

    _described_by = (
        "task",
        "notes",
        "held_out_losses",
        "_classes",
        "_names",
        "_width",
        "_columns",
        "_typical",
        "_never_negative",
    )
    _weights: Tensor  # (members,)
    _baseline: Tensor  # the targets' mean (), or the classes' log shares (classes,)
    _held: Tensor  # (m,) held-out predictions of a number
    _targets: Tensor  # (m,) of those rows

    def __init__(self, task: str = "auto", *, seed: int = 0, progress: bool = True) -> None:
        super().__init__(**dict.fromkeys(("_weights", "_baseline", "_held", "_targets"), torch.float64))
        self.task = one_of("task", task, TASKS)
        self.seed = whole_number("seed", seed, 0)
        self.progress = progress
        self.arguments = {"task": self.task}
        self.members = nn.ModuleDict()
        self.notes: list[str] = []
        self.held_out_losses: dict[str, float] = {}  # RMSE or log loss: of all members, "ensemble" and "baseline"
        self._classes: list[Level] = []
        self._names: list[str] | None = None
        self._columns: dict[str, list[int]] = {}  # of each member
        self._typical: Typical = []
        self._width, self._never_negative = 0, False

    def __repr__(self) -> str:
        if not self.members:
            return f"Ensemble(task={self.task!r})"
        weights = ", ".join(f"{name} {weight:.2f}" for name, weight in self.weights.items())
        return f"Ensemble(task={self.task!r}, weights: {weights})"

    @property
    def classes(self) -> Tensor | NDArray[np.str_]:
        """The labels, sorted."""
        self._require_task("classify", "classes")
        return level_array(self._classes, self.device)

    @property
    def weights(self) -> dict[str, float]:
        """Each member's share. They sum to 1."""
        self._require_fit(self.members)
        return dict(zip(self.members, (self._weights / self._weights.sum()).tolist(), strict=True))

    def input_columns(self) -> dict[str, InputColumn]:
        """What each column holds, by its name or else its position."""
        self._require_fit(self.members)
        found = [InputColumn(Kind.UNUSED)] * self._width
        for name, model in reversed(list(self.members.items())):
            for index, column in zip(self._columns[name], model.input_columns().values(), strict=True):  # type: ignore[operator]
                found[index] = column
        return dict(zip(self._names or map(str, range(len(found))), found, strict=True))

    @torch.no_grad()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit rows X (n, d) to targets y (n,). Without y, X is an iterable of (X, y), all kept in memory."""
        with self._all_or_nothing():
            rows = self._checked(Batches(X, y, sample_weight).whole())
            targets = self._learn_target(rows)
            if rows.table.width <= MOST_DENSE or not self._classes:
                rows = replace(rows, table=rows.table.dense())
            plain, text = self._usable_columns(rows.table)
            columns = dict.fromkeys(["trees", "additive"] if plain else [], plain)
            if self._classes:  # it reads only the text, if there is any, so that its evidence adds to the others'
                columns["naive_bayes"] = text or plain
            training = Training(rows, targets, len(self._classes), self.seed, self.progress)
            judged = training.run(columns, self.device).to(self.device)
            counts = self._baseline.new_ones(len(targets)) if rows.weights is None else rows.weights.to(self.device)
            totals = targets.bincount(counts) if self._classes else counts @ targets
            self._baseline = (totals / counts.sum()).log() if self._classes else totals / counts.sum()
            self._never_negative = (
                not self._classes and len(targets) >= ROWS_TO_TRUST_A_FLOOR and bool(targets.min() >= 0)
            )
            self._weigh(training, targets[judged], counts[judged], bool(text))
            self.notes = self.notes + training.notes
            self._columns = {name: columns[name] for name in self.members}
            self._names, self._width = rows.table.names, rows.table.width
            self._typical = [] if isinstance(rows.table.cells, SparseRows) else typical_rows(rows.table)
        return self

    def forward(self, X: Any) -> Tensor:
        """The number (n,), or the classes' log probabilities (n, classes)."""
        return self.by_member(X)["ensemble"]

    def by_member(self, X: Any) -> dict[str, Tensor]:
        """What calling the model gives, as "ensemble", and the same of each member."""
        table = self._table(X)
        outputs = {
            name: self._as_asked(MEMBERS[name].output(model, table.only(self._columns[name])))
            for name, model in self.members.items()
        }
        return {"ensemble": self._pooled(torch.stack(list(outputs.values())))} | outputs

    def predict(self, X: Any) -> Tensor | NDArray[np.str_]:
        """The number, or the likeliest label: (n,)."""
        return decode(self._classes, self(X).argmax(1)) if self._classes else self(X)

    def predict_proba(self, X: Any) -> Tensor:
        """(n, classes)."""
        self._require_task("classify", "predict_proba")
        return self(X).exp()

    def interval(
        self, X: Any, level: float | Sequence[float] = 0.95, *, around: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The ends of a central interval for a new y, from the held-out errors: (n,), or (levels, n).

        `around` takes the predictions for X (n,), if they were made already.
        """
        self._require_task("regress", "interval")
        levels, shape = fractions("level", level)
        table = self._table(X)
        predictions = self(table) if around is None else around
        spreads = new_level_spreads(self, table, self.input_columns().values())
        ends = conformal_interval(self._held, self._targets, predictions, spreads, levels, self._never_negative)
        return ends[0].reshape(*shape, -1), ends[1].reshape(*shape, -1)

    @torch.no_grad()
    def explain(self, X: Any) -> dict[str, Tensor]:
        """The share (n,) of "intercept", which is a typical row's, and of each column; approximate Shapley values.

        They sum to the number, or to the log odds of `classes[1]`. With more classes a share is (n, classes), of each
        one's log odds against the rest. It costs six predictions for each cell.
        """

        def output(table: Table) -> Tensor:
            return log_odds(self(table)) if self._classes else self(table)[:, None]

        table = self._table(X)
        if not self._typical:
            raise InputError('For a wide sparse matrix, use members["naive_bayes"].explain.')
        with collected_notes():
            start, shares = shapley_shares(output, table, self._typical)
        names = share_names(self.input_columns())
        shares = torch.cat([start.expand(len(shares), 1, -1), shares], dim=1)
        return dict(zip(names, (shares if len(self._classes) > 2 else shares[..., -1]).unbind(1), strict=True))

    def _checked(self, rows: Batch) -> Batch:
        rows.table.require_no_infinity()
        if rows.y.width != 1 or rows.y.dates:
            raise InputError("y must be one column of labels or numbers. For a date, give the days from some start.")
        if self.arguments["task"] == "regress":
            rows.y.finite_numbers()
        as_labels(rows.y, rows.table.rows)  # names a gap, before rows without weight go
        return rows if rows.weights is None else rows.take(rows.weights.nonzero()[:, 0])

    def _learn_target(self, rows: Batch) -> Tensor:
        """Positions among the classes, or numbers: (n,)."""
        cells = rows.y.column(0)
        self.task = self.arguments["task"]
        self.notes = []
        if self.task == "auto" and isinstance(cells, Tensor):
            values, counts = np.unique(cells.cpu().double().numpy(), return_counts=True)
            self.task = "classify" if are_classes(values, counts) else "regress"
            taken, other = ("classes", "regress") if self.task == "classify" else ("a number", "classify")
            self.notes = [f'Took the target for {taken}; task="{other}" says otherwise.']
        elif self.task == "auto":
            self.task = "classify"
        if self.task == "regress":
            self._classes = []
            return rows.y.numbers()[:, 0].to(self._baseline)
        self._classes = ordered(rows.y.coded(0).levels)
        require_two_classes(self._classes)
        return known_labels(rows.y, rows.table.rows, self._classes).to(self.device)

    def _usable_columns(self, table: Table) -> tuple[list[int], list[int]]:
        """Those of numbers, dates and categories, and those of free text."""
        if isinstance(table.cells, SparseRows):
            return [], list(range(table.width))
        plain, text, reasons = list[int](), list[int](), dict[int, str]()
        for column, role in enumerate(roles_of(table)):
            if role.is_free_text and self._classes:
                text.append(column)
            elif role.is_free_text:
                reasons[column] = "free text, which is read only for classes"
            elif reason := role.why_left_out(TreeLearner.takes_levels):
                reasons[column] = reason
            else:
                plain.append(column)
        notes = left_out_notes(table.names or range(table.width), reasons)
        if not (plain or text):
            raise InputError(f"X has no numbers or categories to predict from. {' '.join(notes)}")
        if plain:
            levels_of(table.only(plain), TreeLearner.takes_levels)  # names text among numbers
        for note in notes:
            tell(note)
        return plain, text

    def _weigh(self, training: Training, targets: Tensor, counts: Tensor, has_text: bool) -> None:
        outputs = torch.stack([self._as_asked(output) for output in training.outputs.values()])
        outputs = outputs.where(~outputs.isnan() & (outputs < torch.inf), self._baseline)  # a row that a fit hangs on
        usual = [float(has_text) if name == "naive_bayes" else 0.5 for name in training.models]
        weights = learn_weights(outputs, targets, counts, self._baseline, counts.new_tensor(usual))
        kept = (weights > 0).tolist()
        self.members = nn.ModuleDict(pair for pair, keep in zip(training.models.items(), kept, strict=True) if keep)  # type: ignore[arg-type]
        self._weights = weights[weights > 0]
        together = self._pooled(outputs[weights > 0])
        judged = {"ensemble": together, **dict(zip(training.models, outputs, strict=True))}
        judged["baseline"] = self._baseline.expand_as(together)
        self.held_out_losses = {name: held_out_loss(output, targets, counts) for name, output in judged.items()}
        self._held, self._targets = (counts[:0], counts[:0]) if self._classes else (together, targets)

    def _as_asked(self, output: Tensor) -> Tensor:
        """The additive model makes classes of 0 and 1, even where they are wanted as a number."""
        return output[:, 1].exp() if output.ndim == 2 and not self._classes else output

    def _pooled(self, outputs: Tensor) -> Tensor:
        together = pooled(outputs, self._weights, self._baseline)
        return together.clamp_min(0) if self._never_negative else together

    def _table(self, X: Any) -> Table:
        self._require_fit(self.members)
        table = as_table(X)
        if not self._typical:
            return table.like(self._names, self._width)
        columns = enumerate(self.input_columns().values())
        levels = {index: column.levels for index, column in columns if column.kind is not Kind.NUMBER}
        return conformed(table.dense().like(self._names, self._width), levels)  # each member sets its own clock

    def _require_task(self, task: str, what: str) -> None:
        self._require_fit(self.members)
        if self.task != task:
            has, other = ("classes", "a number") if self._classes else ("a number", "classes")
            raise InputError(f'{what} is for {other}, and this ensemble took y for {has}. Fit it with task="{task}".')

    def set_extra_state(self, state: Tensor) -> None:
        """The members are made before their own states are loaded."""
        super().set_extra_state(state)
        of_classes = self.task == "classify"
        with self.device:
            members = {name: MEMBERS[name].build(of_classes, self.seed, self.progress) for name in self._columns}
        self.members = nn.ModuleDict(members)
