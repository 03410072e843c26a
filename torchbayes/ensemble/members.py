"""The kinds of model in an ensemble. An output is a number (n,), or log probabilities (n, classes)."""

from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from torchbayes.boosting import Booster, TreeLearner
from torchbayes.core.batches import Batch
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Table
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import AdditiveBasis, BasisRegression


class Member(Protocol):
    cells: ClassVar[int]  # the most that it learns from: rows times columns times outputs

    def build(self, of_classes: bool, seed: int, progress: bool) -> Any:
        """An unfitted model, into which a fitted one's state can be loaded."""

    def fit(self, model: Any, rows: Batch) -> tuple[Any, Tensor | None]:
        """The fitted model, and the only rows (m,) that it can judge itself on, unless it can on any."""

    def output(self, model: Any, table: Table) -> Tensor: ...

    def held_out(self, model: Any, rows: Batch, wanted: Tensor) -> Tensor:
        """The output for some (m,) of its training rows, as if it had not learnt from them."""


class Trees:
    cells: ClassVar[int] = 10_000_000
    # With more rows than this, longer steps lose little and save many rounds.
    FEW_ROWS, LONGEST_STEP = 30_000, 0.2

    def build(self, of_classes: bool, seed: int, progress: bool) -> Booster:
        return Booster(TreeLearner(), "logistic" if of_classes else "squared", "auto", seed=seed, progress=progress)

    def fit(self, model: Booster, rows: Batch) -> tuple[Booster, Tensor]:
        model.shrinkage = min(model.shrinkage * max(rows.table.rows / self.FEW_ROWS, 1) ** 0.5, self.LONGEST_STEP)
        return model.fit(rows.table, rows.y, rows.weights), model.out_of_fold.rows.cpu()

    def output(self, model: Booster, table: Table) -> Tensor:
        return model(table) if model.loss == "squared" else model.predict_proba(table).log()

    def held_out(self, model: Booster, rows: Batch, wanted: Tensor) -> Tensor:
        held, predictions = model.out_of_fold
        predictions = predictions[torch.searchsorted(held, wanted.to(held.device))]
        return predictions if model.loss == "squared" else predictions.log()


class _LeavesOut:
    def output(self, model: Any, table: Table) -> Tensor:
        return model(table)

    def held_out(self, model: Any, rows: Batch, wanted: Tensor) -> Tensor:
        some = rows.take(wanted)
        return model.predict_left_out(some.table, some.y, sample_weight=some.weights)


class Additive(_LeavesOut):
    cells: ClassVar[int] = 1_200_000

    def build(self, of_classes: bool, seed: int, progress: bool) -> BasisRegression:
        return BasisRegression(AdditiveBasis(), likelihood="categorical" if of_classes else "auto")

    def fit(self, model: BasisRegression, rows: Batch) -> tuple[BasisRegression, None]:
        return model.fit(rows.table, rows.y, rows.weights), None


class Bayes(_LeavesOut):
    cells: ClassVar[int] = 2_000_000
    # Of more columns than this, those with fractions are taken as Gaussian, since a choice for each is slow.
    MOST_CHOSEN = 200

    def build(self, of_classes: bool, seed: int, progress: bool) -> NaiveBayes:
        return NaiveBayes(prior="evidence", calibrate=True)

    def fit(self, model: NaiveBayes, rows: Batch) -> tuple[NaiveBayes, None]:
        table = rows.table
        if table.width > self.MOST_CHOSEN and not isinstance(table.cells, SparseRows):
            has_fractions = (
                (table.text_as_missing().numbers().double().frac().abs() > 0).any(0).nonzero()[:, 0].tolist()
            )
            model.likelihood = {table.names[i] if table.names else i: "gaussian" for i in has_fractions}
        return model.fit(table, rows.y, rows.weights), None


# The trees come first, since the others are judged on the rows that they held out.
MEMBERS: dict[str, Member] = {"trees": Trees(), "additive": Additive(), "naive_bayes": Bayes()}
