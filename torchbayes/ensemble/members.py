"""The kinds of model in an ensemble. An output is a number (n,), or log probabilities (n, classes)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchbayes.boosting import Booster, TreeLearner
from torchbayes.core.batches import Batch
from torchbayes.core.sparse import SparseRows
from torchbayes.core.structure import Structure
from torchbayes.core.table import Table
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import AdditiveBasis, BasisRegression


@dataclass(frozen=True)
class Job:
    of_classes: bool
    has_exposure: bool
    seed: int
    progress: bool


@dataclass(frozen=True)
class MemberRows:
    """A member's own columns, and after them the `added` ones that only say which rows go together."""

    batch: Batch
    structure: Structure

    def take(self, rows: Tensor) -> "MemberRows":
        return replace(self, batch=self.batch.take(rows))

    def teach(self, model: Any) -> Any:
        table = self.batch.table
        own = table.width - self.structure.added
        places = {name: at for name, at in self.structure.state().items() if name != "added"}
        given = {name: at if at < own else table.only([at]) for name, at in places.items()}
        return model.fit(table.only(range(own)), self.batch.y, self.batch.weights, **given)


class Member(ABC):
    cells: ClassVar[int]  # the most that it learns from: rows times columns times outputs

    @abstractmethod
    def build(self, job: Job) -> Any:
        """An unfitted model, into which a fitted one's state can be loaded."""

    def fit(self, model: Any, rows: MemberRows) -> Tensor | None:
        """Returns the only rows (m,) that it can judge itself on, unless it can on any."""
        rows.teach(model)
        return None

    def output(self, model: Any, table: Table) -> Tensor:
        return model(table)

    def held_out(self, model: Any, rows: MemberRows, wanted: Tensor) -> Tensor:
        """The output for some (m,) of its training rows, as if it had not learnt from them. NaN where it cannot say."""
        if rows.structure.groups is None and rows.structure.time is None:
            some = rows.batch.take(wanted)
            return model.predict_left_out(some.table, some.y, sample_weight=some.weights)
        every = rows.batch
        return model.predict_left_out(every.table, every.y, sample_weight=every.weights)[wanted]

    def wild_probabilities(self, model: Any, rows: MemberRows) -> Tensor | None:
        """Of its training rows (n,), if it can tell."""
        return None


class Trees(Member):
    cells = 10_000_000
    # With more rows than this, longer steps lose little and save many rounds.
    FEW_ROWS, LONGEST_STEP = 30_000, 0.2

    def build(self, job: Job) -> Booster:
        loss = "logistic" if job.of_classes else "poisson" if job.has_exposure else "squared"
        return Booster(TreeLearner(), loss, "auto", seed=job.seed, progress=job.progress)

    def fit(self, model: Booster, rows: MemberRows) -> Tensor:
        longer = max(rows.batch.table.rows / self.FEW_ROWS, 1) ** 0.5
        model.shrinkage = min(model.shrinkage * longer, self.LONGEST_STEP)
        return rows.teach(model).out_of_fold.rows.cpu()

    def output(self, model: Booster, table: Table) -> Tensor:
        return model.predict_proba(table).log() if model.loss == "logistic" else torch.as_tensor(model.predict(table))

    def held_out(self, model: Booster, rows: MemberRows, wanted: Tensor) -> Tensor:
        held, predictions = model.out_of_fold
        every = predictions.new_full((rows.batch.table.rows, *predictions.shape[1:]), torch.nan)
        predictions = every.index_copy_(0, held, predictions)[wanted]
        return predictions.log() if model.loss == "logistic" else predictions


class Additive(Member):
    cells = 1_200_000

    def build(self, job: Job) -> BasisRegression:
        return BasisRegression(AdditiveBasis(), likelihood="categorical" if job.of_classes else "auto")

    def wild_probabilities(self, model: BasisRegression, rows: MemberRows) -> Tensor:
        return model.wild_probabilities(rows.batch.table, rows.batch.y)


class Bayes(Member):
    cells = 2_000_000
    # Of more columns than this, those with fractions are taken as Gaussian, since a choice for each is slow.
    MOST_CHOSEN = 200

    def build(self, job: Job) -> NaiveBayes:
        return NaiveBayes(prior="evidence", calibrate=True)

    def fit(self, model: NaiveBayes, rows: MemberRows) -> None:
        table = rows.batch.table
        if table.width > self.MOST_CHOSEN and not isinstance(table.cells, SparseRows):
            has_fractions = (
                (table.text_as_missing().numbers().double().frac().abs() > 0).any(0).nonzero()[:, 0].tolist()
            )
            model.likelihood = {table.names[i] if table.names else i: "gaussian" for i in has_fractions}
        rows.teach(model)


# Timeless trees see a date's hour, weekday and day of the month, but not the date.
MEMBERS: dict[str, Member] = {
    "trees": Trees(),
    "timeless_trees": Trees(),
    "additive": Additive(),
    "naive_bayes": Bayes(),
}
