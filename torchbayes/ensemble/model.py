"""The Ensemble module."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from torchbayes.boosting import TreeLearner
from torchbayes.core.arrays import SparseRows
from torchbayes.core.attribution import Typical, shapley_shares, share_names, typical_rows
from torchbayes.core.batches import Batch, Batches
from torchbayes.core.bounds import FEWEST_SHARING, ROWS_TO_TRUST_A_FLOOR
from torchbayes.core.conforming import Zones, as_in_training, conformed
from torchbayes.core.conversion import as_table, log_odds
from torchbayes.core.errors import InputError
from torchbayes.core.intervals import ErrorModel, HeldOutErrors, Scale
from torchbayes.core.levels import Coded, decode, level_array
from torchbayes.core.notes import Topic, collected_notes, topic_of
from torchbayes.core.pickling import as_extra_state
from torchbayes.core.ranks import ALONE
from torchbayes.core.roles import InputColumn, Kind
from torchbayes.core.settings import fractions, one_of, whole_number
from torchbayes.core.table import Table
from torchbayes.core.table_model import TableModel, held_out_loss
from torchbayes.core.validation import Structure, missing_cells, structured, with_columns
from torchbayes.ensemble.inputs import (
    DateParts,
    date_parts_of,
    learn_scores,
    loss_for,
    members_columns,
    monotone_columns,
    target_of,
    usable_columns,
    weighted_rows,
    wild_rows,
    with_date_parts,
    with_scores,
)
from torchbayes.ensemble.level import Level
from torchbayes.ensemble.members import DEPTH, MEMBERS, Job, depth_for
from torchbayes.ensemble.scores import ColumnScore, WordEffects
from torchbayes.ensemble.subjects import FoundGroups, Predicted, SubjectEffects, groups_found_in, subjects_of
from torchbayes.ensemble.training import Training, as_asked, learn_weights, pooled
from torchbayes.kernels.dispatch import expect
from torchbayes.regression.likelihoods.contaminated import wild_note

MOST_DENSE = 1_000  # columns of a sparse matrix; more are taken for counts of words


class Ensemble(TableModel):
    """An additive model, boosted trees, a kernel and naive Bayes, weighted by their held-out predictions.

    After a fit, `task` is "classify" or "regress", `members` has the models that earned a weight, and `notes` says
    what was assumed or sampled. `wild_rows` are those whose targets were given no weight.

    Args:
        task: "classify", "regress", or "auto" to tell from the target.
        seed: for the folds and the samples.
        progress: show a bar on a terminal when a fit takes more than two seconds.
        monotone: 1 or -1 for each numeric column, by name or position, with which the prediction may only rise or only
            fall. The members are then trees alone.
        keep_rows: let the kernel stand on the training rows themselves, which a saved model then holds.
    """

    _described_by = (
        "task",
        "notes",
        "wild_rows",
        "held_out_losses",
        "_classes",
        "_names",
        "_width",
        "_columns",
        "_typical",
        "_never_negative",
        "_places",
        "_calendar",
        "_zones",
        "_fingerprint",
        "_subjects",
        "_errors",
        "_level",
        "_scored",
        "_depth",
        "_loss",
    )
    wild_rows: Sequence[int] = ()
    _places: dict[str, int] | None = None  # a `Structure`'s fields
    _calendar: DateParts = ()
    _zones: Zones = ()
    _fingerprint: Sequence[int] = ()  # the columns that tell a subject, where the groups were found and not given
    _subjects: dict[str, Any] | None = None  # the fields of `SubjectEffects`
    _errors: dict[str, Any] | None = None  # an `ErrorModel`'s
    _level: Sequence[Any] = ()  # a `Level`'s
    _loss = ""  # of the trees. Model format 3 does not say
    _scored: Sequence[int] = ()  # the columns that the `_scores` read
    _depth = DEPTH
    _weights: Tensor  # (members,)
    _baseline: Tensor  # the targets' mean (), or the classes' log shares (classes,)

    def __init__(
        self,
        task: str = "auto",
        *,
        seed: int = 0,
        progress: bool = True,
        monotone: Mapping[str | int, int] | None = None,
        keep_rows: bool = False,
    ) -> None:
        super().__init__(**dict.fromkeys(("_weights", "_baseline"), torch.float64))
        self.task = one_of("task", task, ("auto", "classify", "regress"))
        self.seed = whole_number("seed", seed, 0)
        if not isinstance(keep_rows, bool):
            raise InputError(f"keep_rows must be True or False, not {keep_rows!r}.")
        self.progress, self.keep_rows = progress, keep_rows
        self.monotone = TreeLearner(monotone=monotone).monotone  # which checks it
        self.arguments = {"task": self.task}
        self.members, self._scores = nn.ModuleDict(), nn.ModuleList()
        self.notes: list[str] = []
        self.held_out_losses: dict[str, float] = {}  # RMSE or log loss: of all members, "ensemble" and "baseline"
        self._classes: list[Any] = []
        self._names: list[str] | None = None
        self._columns: dict[str, list[int]] = {}  # of each member
        self._typical: Typical = []
        self._known_columns: dict[str, InputColumn] = {}  # `input_columns`, kept for the next prediction
        self._width, self._never_negative = 0, False

    def extra_repr(self) -> str:
        given = [f"{name}={value!r}" for name in ("task", "monotone", "keep_rows") if (value := getattr(self, name))]
        return ", ".join(given)

    def choice(self) -> str:
        return f"It weighs {', '.join(f'{name} {weight:.2f}' for name, weight in self.weights.items())}."

    def _held_out_losses(self) -> Sequence[float]:
        return self.held_out_losses["ensemble"], self.held_out_losses["baseline"]

    @property
    def classifies(self) -> bool:
        return self.task == "classify"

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
        structure, found = self._structure, defaultdict[int, InputColumn](lambda: InputColumn(Kind.UNUSED))
        for column, _, _ in self._calendar:
            found[column] = InputColumn(Kind.NUMBER)
        for name, model in reversed(list(self.members.items())):
            for index, column in zip(self._columns[name], model.input_columns().values(), strict=True):  # type: ignore[operator]
                found[index] = column
        found |= {index: score.column for index, score in self._column_scores.items()}
        for index in self._fingerprint:
            found[index] = InputColumn(Kind.GROUP) if found[index].kind is Kind.UNUSED else found[index]
        if structure.groups is not None and self._subjects:
            found[structure.groups] = InputColumn(Kind.GROUP, self._subjects["levels"])
        given = self._width - structure.added
        return {self._names[index] if self._names else str(index): found[index] for index in range(given)}

    @torch.no_grad()
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        exposure: str | int | None = None,
        group: None = None,
    ) -> Self:
        """Fit rows X (n, d) to targets y (n,). Without y, X is an iterable of (X, y), all kept in memory.

        Args:
            groups: a column of X, or (n,) values, that says whose each row is. The model will meet new subjects. None
                looks for rows that repeat, and False takes the rows as independent.
            time: a column of X, or (n,) values, of dates or numbers. The model will meet later rows.
            exposure: a column of X, to which the mean is proportional.
            group: refused. An ensemble has no process group.
        """
        if group is not None:
            raise InputError(
                "group= is a process group, and an Ensemble takes none. For the rows' subjects, use groups=."
            )
        with self._all_or_nothing():
            X, structure = structured(X, y, ALONE, {"groups": groups, "time": time, "exposure": exposure})
            batches = Batches(X, y, sample_weight)
            whole, found = self._prepared(batches.whole(), structure, looks=groups is None and time is None)
            training, columns = self._with_scores(whole, found)
            judged = training.run(columns, self.device)
            held = self._weigh(training, judged, columns)
            with collected_notes():
                self._calibrate(whole, training, found, judged, held)
            self.keep_training(batches, structure)
        return self

    def forward(self, X: Any) -> Tensor:
        """The number (n,), or the classes' log probabilities (n, classes)."""
        return self.by_member(X)["ensemble"]

    def by_member(self, X: Any) -> dict[str, Tensor]:
        """What calling the model gives, as "ensemble", and the same of each member, which knows no subject."""
        with torch.inference_mode():  # a quarter off the cost of each small operation
            table = self._table(X)
            expect(1e-2, self._weights)
            outputs = self._members_outputs(table)
            together = self._together(outputs, table)
            if subjects := self._subjects_of(table):
                together = SubjectEffects(**self._subjects or {}).applied(together, subjects, self._exposures(table))
                together = together.clamp_min(0) if self._never_negative else together
        return {name: output.clone() for name, output in ({"ensemble": together} | outputs).items()}

    def predict(self, X: Any) -> Tensor | NDArray[np.str_]:
        """The number, or the likeliest label: (n,)."""
        if (labels := self._flagged(X)) is not None:
            return labels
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
        predictions = self(replace(table, is_checked=True)) if around is None else around
        subjects = self._subjects_of(table)
        ends = ErrorModel(**self._errors or {}).interval(
            self._for_new_subjects,
            table,
            list(self.input_columns().values()),
            predictions,
            levels,
            self._never_negative,
            SubjectEffects(**self._subjects or {}).of(subjects, predictions)[1].cpu() if subjects else 1.0,
        )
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
        shares = torch.cat([start.expand(len(shares), 1, -1), shares[:, : len(names) - 1]], dim=1)
        return dict(zip(names, (shares if len(self._classes) > 2 else shares[..., -1]).unbind(1), strict=True))

    def _prepared(self, rows: Batch, structure: Structure, looks: bool) -> tuple[Training, FoundGroups | None]:
        """Learn what the target and the columns are, and leave out wild rows. It `looks` for undeclared groups."""
        rows, positions = weighted_rows(rows, self.arguments["task"])
        target = target_of(rows, self.arguments["task"], is_rate=structure.exposure is not None)
        self.task, self._classes, self.notes = target.task, target.classes, target.notes
        table = rows.table.dense() if rows.table.width <= MOST_DENSE or not self._classes else rows.table
        self._names, self._width, self._zones = table.names, table.width, sorted(table.dates.items())
        self._places, self._depth = structure.state(), depth_for(table)
        plain, text = usable_columns(table, structure.aside(table.width))
        training = Training(
            replace(rows, table=table), structure, target.values.to(self.device), self._job, plain, text
        )
        is_wild = wild_rows(training)
        self.wild_rows = positions[is_wild].tolist()
        if self.wild_rows:
            self.notes.append(wild_note(self.wild_rows, training.targets[is_wild].tolist()))
            training = training.take((~is_wild).nonzero()[:, 0])
        self._loss = "logistic" if self._classes else loss_for(training.targets, structure.exposure is not None)
        training.monotone = monotone_columns(self.monotone or {}, training)
        table, is_sparse = training.rows.table, isinstance(table.cells, SparseRows)
        found = groups_found_in(training) if looks and not is_sparse else None
        self.notes += [found.note] if found else []
        plain = [column for column in plain if not (found and column in found.names)]
        self._fingerprint = found.fingerprint if found else ()
        self._calendar = date_parts_of(table, set(plain) - set(training.monotone))
        self._typical = [] if is_sparse else typical_rows(table)
        rows = replace(training.rows, table=with_date_parts(table, self._calendar))
        return replace(training, rows=rows, plain=plain, job=self._job), found

    def _with_scores(self, training: Training, found: FoundGroups | None) -> tuple[Training, dict[str, list[int]]]:
        """The rows as the members take them, and each member's columns."""
        width = training.rows.table.width
        training = found.applied_to(training) if found else training
        learnt, table = learn_scores(training), training.rows.table
        scores = {column: score.to(self.device) for column, (score, _) in learnt.items()}
        self._scored, self._scores = list(scores), nn.ModuleList(scores.values())
        scored = with_scores(table.only(range(width)), {column: held for column, (_, held) in learnt.items()})
        training = replace(training, rows=replace(training.rows, table=scored))
        columns = members_columns(training, self._calendar, scores)
        if table.width > width:  # the groups that were found stay last, since new rows lack them
            rows = replace(training.rows, table=with_columns(scored, ["(groups)"], [table.column(width)]))
            training = replace(training, rows=rows, structure=replace(training.structure, groups=scored.width))
        return training, columns

    def _weigh(self, training: Training, judged: Tensor, columns: dict[str, list[int]]) -> Tensor:
        """Keep the members that earn a weight. Returns their pooled output for the rows that were judged."""
        targets, weights = training.targets, training.rows.weights
        counts = self._baseline.new_ones(len(targets)) if weights is None else weights.to(self.device)
        totals = targets.bincount(counts) if self._classes else counts @ targets
        self._baseline = (totals / counts.sum()).log() if self._classes else totals / counts.sum()
        self._never_negative = not self._classes and len(targets) >= ROWS_TO_TRUST_A_FLOOR and bool(targets.min() >= 0)
        rows = training.structure.validation(training.rows.table).take(judged.numpy()).effective_rows(len(judged))
        targets, counts = targets[judged], counts[judged]

        outputs = torch.stack(list(training.outputs.values()))
        outputs = outputs.where(~outputs.isnan() & (outputs < torch.inf), self._baseline)  # a row that a fit hangs on
        usual = counts.new_tensor([MEMBERS[name].usual_share for name in training.models])
        weights = learn_weights(outputs, targets, counts, self._baseline, usual / usual.sum().clamp_min(1), rows)
        kept = (weights > 0).tolist()
        self.members = nn.ModuleDict(pair for pair, keep in zip(training.models.items(), kept, strict=True) if keep)  # type: ignore[arg-type]
        self._columns, self._known_columns = {name: columns[name] for name in self.members}, {}
        self.notes += [note for name, note in training.notes.items() if name in self.members]
        self._weights = weights[weights > 0]
        together = self._pooled(outputs[weights > 0])
        every = {"ensemble": together, **dict(zip(training.models, outputs, strict=True))}
        every["baseline"] = self._baseline.expand_as(together)
        self.held_out_losses = {name: held_out_loss(output, targets, counts) for name, output in every.items()}
        return together

    def _calibrate(
        self, whole: Training, training: Training, found: FoundGroups | None, judged: Tensor, held: Tensor
    ) -> None:
        """Learn an amount's mean, the subjects' effects, the latest level and the intervals. `whole` has the copies."""
        structure, table, targets = self._structure, whole.rows.table.only(range(self._width)), whole.targets
        self._subjects, self._errors, self._level = None, None, ()
        subjects = subjects_of(table, structure, list(self._fingerprint))
        # New rows could not say whose they are, or would change hands along a monotone column.
        if (structure.groups or 0) >= table.width - structure.added or whole.monotone.keys() & self._fingerprint:
            subjects = None
        has_level = not self._classes and structure.time not in (None, *whole.monotone)
        fitted = self._for_new_subjects(table) if subjects or has_level or whole.job.is_amount else held
        if whole.job.is_amount:  # the members' likelihoods may be wrong about the tail, which holds much of the mean
            counts = torch.ones_like(fitted) if whole.rows.weights is None else whole.rows.weights.to(fitted)
            factor = counts @ targets / (counts @ fitted)
            self._weights, fitted, held = self._weights * factor, fitted * factor, held * factor
        scale = Scale() if self._classes else Scale.of(held, training.targets[judged])
        scale = scale._replace(power=max(scale.power, 0.5 * (structure.exposure is not None)))
        if subjects:
            rows, of_rows = found.with_copies(judged, held) if found else (judged, held)
            whole_fit, held_out = (
                Predicted(fitted, targets, bool(scale.power)),
                Predicted(of_rows, targets[rows], bool(scale.power)),
            )
            # The effect of one row, or of its copies, would be that row's error.
            fewest = 1 if self.keep_rows else FEWEST_SHARING if found and found.are_copies else 2
            effects = SubjectEffects.learnt(subjects, whole_fit, rows, held_out, fewest)
            self._subjects = effects.state() if effects.levels else None
            fitted = effects.applied(fitted, subjects, self._exposures(table)) if effects.levels else fitted
        if has_level and structure.time is not None:
            aside = {*table.dates, structure.time, structure.exposure, *whole.monotone}
            named = [
                at
                for at in (*whole.plain, structure.groups if subjects else None)
                if at is not None and at not in aside
            ]
            self._level = Level.learnt(table, structure.time, named, fitted, targets, scale)
        if not self._classes:
            learnt = training.rows.table
            errors = HeldOutErrors(judged, held, training.targets[judged], training.structure.validation(learnt))
            columns, learnt = list(self.input_columns().values()), learnt.only(range(self._width))
            self._errors = ErrorModel.learnt(self._for_new_subjects, learnt, columns, structure.time, errors).state()

    def _members_tables(self, table: Table) -> dict[str, Table]:
        scores = {column: score(table.coded(column)) for column, score in self._column_scores.items()}
        table = with_date_parts(table, self._calendar, set().union(*self._columns.values()) if self._calendar else ())
        table = replace(with_scores(table, scores), is_checked=bool(self._typical))
        tables = {columns: table.only(columns) for columns in set(map(tuple, self._columns.values()))}
        return {name: tables[tuple(columns)] for name, columns in self._columns.items()}

    def _members_outputs(self, table: Table) -> dict[str, Tensor]:
        return {
            name: as_asked(MEMBERS[name].output(self.members[name], inputs), len(self._classes))
            for name, inputs in self._members_tables(table).items()
        }

    def _for_new_subjects(self, table: Table) -> Tensor:
        return self._together(self._members_outputs(table), table)

    def _together(self, outputs: dict[str, Tensor], table: Table) -> Tensor:
        together = self._pooled(torch.stack(list(outputs.values())))
        if not self._level or (time := self._structure.time) is None:
            return together
        together = Level(*self._level).applied(together, table, time, self._exposures(table))
        return together.clamp_min(0) if self._never_negative else together

    def _subjects_of(self, table: Table) -> Coded | None:
        return subjects_of(table, self._structure, list(self._fingerprint)) if self._subjects else None

    def _exposures(self, table: Table) -> Tensor:
        exposures = self._structure.exposures(table)
        return self._weights.new_ones(table.rows) if exposures is None else exposures.to(self.device)

    @property
    def _keeps_rows(self) -> bool:
        return "kernel" in self.members and not len(self.members["kernel"].get_buffer("cells.axes"))

    @property
    def _structure(self) -> Structure:
        return Structure(**self._places or {})

    @property
    def _job(self) -> Job:
        plain = "logistic" if self._classes else "squared" if self._structure.exposure is None else "poisson"
        return Job(len(self._classes), self._loss or plain, self.seed, self.progress, self._depth, self.keep_rows)

    @property
    def _column_scores(self) -> dict[int, ColumnScore]:
        return dict(zip(self._scored, self._scores, strict=True))  # type: ignore[arg-type]

    def _pooled(self, outputs: Tensor) -> Tensor:
        together = pooled(outputs, self._weights, self._baseline)
        return together.clamp_min(0) if self._never_negative else together

    def _table(self, X: Any) -> Table:
        self._require_fit(self.members)
        table = as_table(X)
        if not self._typical:
            return table.like(self._names, self._width)
        columns = self._known_columns = self._known_columns or self.input_columns()
        levels = {at: column.levels for at, column in enumerate(columns.values()) if column.kind is not Kind.NUMBER}
        table = self._structure.completed(table, self._names, self._width)
        if self._fingerprint and self._names and table.names:  # nor need they name a group that was found
            absent = [name for name, column in columns.items() if column.kind is Kind.GROUP and name not in table.names]
            table = with_columns(table, absent, [missing_cells(table.rows)] * len(absent))
        table = conformed(table.dense().like(self._names, self._width), levels, self._zones)
        numeric = [at for at in range(len(columns)) if at not in levels]
        if isinstance(table.cells, list):  # once, and not by each member
            cells = [
                column.double() if at not in levels and isinstance(column, Tensor) else column
                for at, column in enumerate(table.cells)
            ]
            table = replace(table, cells=cells)
        if numeric and not math.isfinite(table.numbers(numeric).detach().nansum()):
            table.only(numeric).require_no_infinity()
        return as_in_training(table, columns.values())

    def _require_task(self, task: str, what: str) -> None:
        self._require_fit(self.members)
        if self.task != task:
            has, other = ("classes", "a number") if self._classes else ("a number", "classes")
            raise InputError(f'{what} is for {other}, and this ensemble took y for {has}. Fit it with task="{task}".')

    def state_dict(self, *args: Any, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """Without what its members need only for error bars of their own."""
        state = super().state_dict(*args, destination=destination, prefix=prefix, keep_vars=keep_vars)
        for name, model in self.members.items():
            state.update(
                {f"{prefix}members.{name}.{key}": value for key, value in MEMBERS[name].lean_state(model).items()}
            )
        return state

    def get_extra_state(self) -> Tensor:
        """Without the wild rows' numbers and targets."""
        described = {name: getattr(self, name) for name in self._described_by}
        notes = [note for note in self.notes if topic_of(note) is not Topic.WILD_ROWS]
        return as_extra_state(described | {"wild_rows": [], "notes": notes})

    def set_extra_state(self, state: Tensor) -> None:
        """The members are made before their own states are loaded."""
        super().set_extra_state(state)
        with self.device:
            members = {name: MEMBERS[name].build(self._job) for name in self._columns}
            self._scores = nn.ModuleList(ColumnScore() for _ in self._scored)
        self.members, self._known_columns = nn.ModuleDict(members), {}


def word_effects(model: Ensemble) -> dict[str, WordEffects]:
    """Of each column that has words."""
    labels, names = model._classes or ["lower", "higher"], list(model.input_columns())
    return {names[at]: score.word_effects(labels) for at, score in model._column_scores.items() if score.phrases}


def members_rows(model: Ensemble, X: Any) -> dict[str, Table]:
    """The rows as each member gets them."""
    with collected_notes():  # which a prediction gives
        return model._members_tables(model._table(X))
