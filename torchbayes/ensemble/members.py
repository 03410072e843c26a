"""The kinds of model in an ensemble. An output is a number (n,), or log probabilities (n, classes)."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from torchbayes.boosting import Booster, TreeLearner
from torchbayes.boosting.training import PATIENCE
from torchbayes.core.arrays import SparseRows
from torchbayes.core.batches import Batch
from torchbayes.core.bounds import FEWEST_SHARING
from torchbayes.core.levels import Coded
from torchbayes.core.roles import roles_of, words
from torchbayes.core.table import Table
from torchbayes.core.validation import Structure
from torchbayes.ensemble.kernel import KernelModel
from torchbayes.ensemble.kernel.cells import EXACT_CELL_ROWS
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import AdditiveBasis, BasisRegression
from torchbayes.regression.model import lean_state

LEAST_SAMPLE = 20_000
DEPTH = 6
# The trees' histograms take so many bytes for each column and leaf. They get FREE_BYTES, or 16 times the table's size.
FREE_BYTES = 300e6


def depth_for(table: Table) -> int:
    """The trees' depth. It is less only for thousands of columns and few rows, which could not fill many leaves."""
    # The histograms take 1,700 bytes for each column and leaf.
    leaves = max(FREE_BYTES / table.width, 16 * 8 * table.rows) / 1_700
    return min(max(int(math.log2(leaves)), 2), DEPTH)


@dataclass(frozen=True)
class Job:
    classes: int  # 0 for a number
    loss: str  # of the trees
    seed: int
    progress: bool
    depth: int  # of the trees
    keep_rows: bool

    @property
    def is_amount(self) -> bool:
        return self.loss in ("poisson", "gamma")


@dataclass(frozen=True)
class MemberRows:
    """A member's own columns, and after them the `added` ones that only say which rows go together."""

    batch: Batch
    structure: Structure
    targets: Tensor  # (n,) positions among the classes, or numbers
    monotone: dict[str | int, int]  # by position

    def take(self, rows: Tensor) -> "MemberRows":
        return replace(self, batch=self.batch.take(rows), targets=self.targets[rows])

    def fit_model(self, model: Any) -> Any:
        table = self.batch.table
        given_width = table.width - self.structure.added
        places = {name: at for name, at in self.structure.state().items() if name != "added"}
        given = {name: at if at < given_width else table.only([at]) for name, at in places.items()}
        return model.fit(table.only(range(given_width)), self.batch.y, self.batch.weights, **given)


class FittedMember(NamedTuple):
    model: Any
    held_out: Callable[[Tensor], Tensor]  # for some of its rows, as if it had not learnt from them; NaN if it cannot
    judgeable: Tensor | None = None  # the only rows that it can hold out, unless it can any


class Member(ABC):
    cells: ClassVar[int]  # the most that it learns from: rows times columns times outputs
    usual_share: ClassVar[float] = 1.0  # of the weight, relative to the others'

    @abstractmethod
    def build(self, job: Job) -> Any:
        """An unfitted model, into which a fitted one's state can be loaded."""

    @abstractmethod
    def fit(self, model: Any, job: Job, rows: MemberRows, judged: Tensor) -> FittedMember:
        """`judged` (m,) are the positions among its rows on which all members will be compared."""

    def most_rows(self, job: Job, rows: MemberRows) -> int:
        table = rows.batch.table
        width = 1 if isinstance(table.cells, SparseRows) else table.width - rows.structure.added
        return max(self.cells // (width * (job.classes if job.classes > 2 else 1)), LEAST_SAMPLE)

    def output(self, model: Any, table: Table) -> Tensor:
        return model(table)

    def lean_state(self, model: Any) -> dict[str, Tensor]:
        """What takes the place of some of its state when an ensemble is saved."""
        return {}


class Trees(Member):
    cells = 10_000_000
    # With more rows than this, or more classes to a tree, longer steps lose little and save many rounds.
    FEW_ROWS, FEW_CLASSES, LONGEST_STEP = 15_000, 4, 0.2

    def build(self, job: Job) -> Booster:
        return Booster(TreeLearner(job.depth), job.loss, "auto", seed=job.seed, progress=job.progress)

    def fit(self, model: Any, job: Job, rows: MemberRows, judged: Tensor) -> FittedMember:
        count = len(rows.targets)
        longer = (max(count / self.FEW_ROWS, 1) * max(job.classes / self.FEW_CLASSES, 1)) ** 0.5
        longer = min(longer, self.LONGEST_STEP / model.shrinkage)
        model.shrinkage, model.patience = model.shrinkage * longer, round(PATIENCE / longer)
        model.learner = replace(model.learner, monotone=rows.monotone or None)
        held, predictions = rows.fit_model(model).out_of_fold
        every = predictions.new_full((count, *predictions.shape[1:]), torch.nan)
        every[held] = predictions.log() if job.classes else predictions
        return FittedMember(model, every.__getitem__, held.cpu())

    def output(self, model: Booster, table: Table) -> Tensor:
        return model.predict_proba(table).log() if model.loss == "logistic" else torch.as_tensor(model.predict(table))


class Additive(Member):
    cells = 1_200_000
    # On more rows its kernel term is slow, and adds nothing to subjects' effects.
    KERNEL_ROWS = 2_000
    CLASS_ROWS = 60_000  # rows times classes

    def build(self, job: Job) -> BasisRegression:
        return BasisRegression(AdditiveBasis(), likelihood="categorical" if job.classes else "auto")

    def most_rows(self, job: Job, rows: MemberRows) -> int:
        """Each class has equations of its own. Related rows are not thinned further, or few could be judged."""
        most = super().most_rows(job, rows)
        return most if job.classes <= 2 or rows.structure else min(most, max(self.CLASS_ROWS // job.classes, 2_000))

    def fit(self, model: Any, job: Job, rows: MemberRows, judged: Tensor) -> FittedMember:
        # Independent rows have the kernel member instead.
        has_kernel = rows.structure and (len(rows.targets) < self.KERNEL_ROWS or rows.structure.groups is None)
        model.basis.interactions = "auto" if has_kernel else "pairs"
        return FittedMember(rows.fit_model(model), partial(_left_out, model, rows))

    def lean_state(self, model: BasisRegression) -> dict[str, Tensor]:
        return lean_state(model)


class KernelMember(Member):
    cells = 3_000_000
    usual_share = 0.5  # it is the one that can be far the worst
    MOST_ROWS = 50_000

    def build(self, job: Job) -> KernelModel:
        return KernelModel(job.seed, job.keep_rows)

    def most_rows(self, job: Job, rows: MemberRows) -> int:
        return min(max(self.cells // (rows.batch.table.width + job.classes), EXACT_CELL_ROWS), self.MOST_ROWS)

    def fit(self, model: Any, job: Job, rows: MemberRows, judged: Tensor) -> FittedMember:
        outputs = model.learn(rows.batch, rows.targets, job.classes, judged)
        return FittedMember(model, lambda wanted: outputs[torch.searchsorted(judged, wanted)], judged)


class Bayes(Member):
    cells = 2_000_000
    usual_share = 0.0

    def build(self, job: Job) -> NaiveBayes:
        return NaiveBayes(prior="evidence", calibrate=True)

    def fit(self, model: Any, job: Job, rows: MemberRows, judged: Tensor) -> FittedMember:
        if not isinstance((table := rows.batch.table).cells, SparseRows):
            texts = [at for at, role in enumerate(roles_of(table)) if role.is_free_text]
            # A choice of likelihood counts each value's classes, which for a rare value gives a row's class away.
            ordered = table.text_as_missing().numbers().sort(0).values
            varied = ((ordered.diff(dim=0) > 0).sum(0) > max(table.rows / FEWEST_SHARING, 2)).nonzero()[:, 0].tolist()
            kinds = dict.fromkeys(varied, "gaussian") | dict.fromkeys(texts, "text")
            model.likelihood = {table.names[at] if table.names else at: kind for at, kind in kinds.items()} or "auto"
            table = table.with_cells({at: _in_common_words(table.coded(at)) for at in texts}) if texts else table
            rows = replace(rows, batch=replace(rows.batch, table=table))
        return FittedMember(rows.fit_model(model), partial(_left_out, model, rows))


def _in_common_words(texts: Coded) -> Coded:
    each = [dict.fromkeys(words(str(text or ""))) for text in texts.levels]
    rows = Counter(word for code in texts.codes.tolist() for word in each[code])
    return Coded(
        [" ".join(word for word in document if rows[word] >= FEWEST_SHARING) for document in each], texts.codes
    )


def _left_out(model: Any, rows: MemberRows, wanted: Tensor) -> Tensor:
    if rows.structure.groups is None and rows.structure.time is None:
        some = rows.batch.take(wanted)
        return model.predict_left_out(some.table, some.y, sample_weight=some.weights)
    every = rows.batch
    return model.predict_left_out(every.table, every.y, sample_weight=every.weights)[wanted]


# Timeless trees see a date's parts, but not the date.
MEMBERS: dict[str, Member] = {
    "additive": Additive(),
    "kernel": KernelMember(),
    "trees": Trees(),
    "timeless_trees": Trees(),
    "naive_bayes": Bayes(),
}
