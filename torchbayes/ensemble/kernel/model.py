"""RBFs at means of the training rows, with closed-form weights, under a metric that the rows have chosen."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbayes.boosting import TreeLearner
from torchbayes.boosting.objectives import objective_for
from torchbayes.boosting.rows import Labelled
from torchbayes.boosting.trend import Trend
from torchbayes.core.batches import Batch
from torchbayes.core.bounds import TINY
from torchbayes.core.conversion import as_table
from torchbayes.core.encoder import Encoder, levels_of
from torchbayes.core.pickling import Stateful
from torchbayes.core.ranks import ALONE
from torchbayes.core.roles import InputColumn
from torchbayes.core.sampling import shuffled
from torchbayes.core.validation import IndependentRows
from torchbayes.ensemble.kernel.cells import KernelCells
from torchbayes.evidence.metric import Metric, learn_metrics
from torchbayes.evidence.optimisation import log_loss_and_slopes, log_softmax, minimise
from torchbayes.regression.bases.additive.functions import Standardised
from torchbayes.regression.bases.additive.inputs import Axes

# If so many rows are not to be judged, one metric learns from those. Otherwise each half is judged by the other's.
SPARE_ROWS = 2_000
LEAST_STEPS, MOST_STEPS, ROWS_PER_STEP = 30, 100, 50
MOST_LEVELS = 20  # of one column, that get an indicator
# Two different levels are then about as far apart as two rows are along a number.
INDICATOR_SIZE = 1.2
MOST_MIXED = 64  # coordinates, of which the metric may also take combinations
LEAST_CHANCE = 0.02  # below which a fitted indicator is noise
LINK_PRECISION = 0.2


class Coordinates(Stateful):
    sources: Tensor  # (k,) of each indicator: a number, whose gaps it marks, or after those a category
    codes: Tensor  # (k,)

    def __init__(self) -> None:
        super().__init__(sources=torch.int64, codes=torch.int64)
        self.axes, self.places = Axes(), Standardised()

    def learn(self, numbers: Tensor, codes: Tensor, counts: Tensor) -> Tensor:
        """From numbers (n, d), codes (n, c) and weights (n,). Returns which coordinates share a scale: (q,) codes."""
        self.axes.learn(numbers.T, counts)
        self.places.learn(self.axes(numbers.T)[1], counts)
        pairs = [(source, 1) for source in numbers.isnan().any(0).nonzero()[:, 0].tolist()]
        for source, column in enumerate(codes.T, numbers.shape[1]):
            levels, rows = column.unique(return_counts=True)
            pairs += [
                (source, code) for code in levels[rows.argsort(descending=True, stable=True)][:MOST_LEVELS].tolist()
            ]
        self.sources, self.codes = codes.new_tensor(pairs).reshape(-1, 2).T.contiguous()
        of_numbers = torch.arange(numbers.shape[1], device=self.device)
        return torch.cat([of_numbers, len(of_numbers) + self.sources.unique(return_inverse=True)[1]])

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(n, q). A missing number lies at its column's mean."""
        places = self.places(self.axes(numbers.T)[1]).T
        indicators = torch.cat([numbers.isnan(), codes], dim=1)[:, self.sources] == self.codes
        return torch.cat([places, indicators.double() * INDICATOR_SIZE], dim=1)


class KernelModel(Stateful):
    """It gives a number (n,), or log probabilities (n, classes), which follow from a fit to the classes' indicators."""

    _described_by = ("trend",)
    mean: Tensor  # (1,), or the classes' shares
    unit: Tensor  # () the targets' deviation
    link: Tensor  # (4,) the weights of the `_terms` in the log odds

    def __init__(self, seed: int, keep_rows: bool = False) -> None:
        super().__init__(**dict.fromkeys(("mean", "unit", "link", *Metric._fields), torch.float64))
        self.seed, self.keep_rows = seed, keep_rows
        self.trend: Sequence[Any] = ()  # a `Trend`'s fields
        self.encoder, self.coordinates, self.cells = Encoder("X"), Coordinates(), KernelCells()

    def input_columns(self) -> dict[str, InputColumn]:
        return self.encoder.columns()

    def learn(self, rows: Batch, targets: Tensor, classes: int, judged: Tensor) -> Tensor:
        """From numbers, or positions among so many classes (n,).

        Returns the output for some rows (m,), each left out of the weights, and by a metric that has not seen it.
        """
        table, judged = rows.table, judged.to(self.device)
        self.encoder.learn(table, [levels_of(table, TreeLearner.takes_levels)], TreeLearner.takes_levels)
        counts = self.mean.new_ones(table.rows) if rows.weights is None else rows.weights.to(self.mean)
        counts = counts / counts.mean()
        numbers, codes = self.encoder.numbers(table), self.encoder.codes(table)
        owners = self.coordinates.learn(numbers, codes, counts)
        self.trend = () if classes else self._first_trend(numbers, targets, counts)
        coordinates = self.coordinates(numbers, codes)
        centred = self._centred(targets - self._line(numbers), classes, counts)

        order = judged.new_tensor(shuffled(np.arange(table.rows), table.rows, self.seed))
        spare = order[~torch.isin(order, judged)]
        pools = spare[None] if len(spare) >= SPARE_ROWS else order[: table.rows // 2 * 2].view(2, -1)
        steps = min(max(pools.shape[1] // ROWS_PER_STEP, LEAST_STEPS), MOST_STEPS)
        mixed = len(owners) if len(owners) <= MOST_MIXED else 0
        metrics = learn_metrics(coordinates, owners, centred, counts, pools, steps, self.seed, mixed)
        values = centred.new_empty(len(judged), centred.shape[1])
        learn = partial(self.cells.learn, targets=centred, counts=counts, keep_rows=self.keep_rows)
        for metric, pool in zip(metrics.each(), pools, strict=True):
            unseen = ~torch.isin(judged, pool)
            values[unseen] = learn(metric, metric.points(coordinates), judged=judged[unseen])
        if table.rows < SPARE_ROWS:  # half of these few would be a waste
            metric = metrics.mean()
            learn(metric, metric.points(coordinates), judged=judged[:0])
        for name, part in metric._asdict().items():
            setattr(self, name, part.clone())
        if classes:
            self._learn_link(values, targets[judged], counts[judged])
        return self._output(values) + self._line(numbers[judged])

    def forward(self, X: Any) -> Tensor:
        metric, table = self._metric, self.encoder.checked(as_table(X), or_nan=True)
        numbers = self.encoder.numbers(table)
        points = metric.points(self.coordinates(numbers, self.encoder.codes(table)))
        return self._output(self.cells(metric, points)) + self._line(numbers)

    def _first_trend(self, numbers: Tensor, targets: Tensor, counts: Tensor) -> Sequence[Any]:
        """Along the first date, as the trees have it. Past the last one, the kernel would fall back to the mean."""
        if not self.encoder.zones:
            return ()
        rows = Labelled(numbers, targets, counts, torch.arange(len(targets), device=self.device), IndependentRows())
        column = self.encoder.numeric.index(self.encoder.zones[0][0])
        return Trend.of_targets(rows, column, objective_for("squared", 0, 1.0, softmax=False), ALONE) or ()

    def _line(self, numbers: Tensor) -> Tensor | int:
        return Trend(*self.trend).votes(numbers)[:, 0] if self.trend else 0

    def _centred(self, targets: Tensor, classes: int, counts: Tensor) -> Tensor:
        """(n, T). Two classes need only the second's indicator."""
        values = one_hot(targets, classes).double() if classes else targets[:, None]
        self.mean = counts @ values / len(values)
        centred = (values - self.mean)[:, int(classes == 2) :]
        self.unit = centred.square().mean().sqrt().clamp_min(TINY)
        return centred / self.unit

    def _learn_link(self, values: Tensor, labels: Tensor, counts: Tensor) -> None:
        terms = self._terms(values)

        def cost(link: Tensor) -> tuple[Tensor, Tensor]:
            loss, slopes = log_loss_and_slopes(torch.tensordot(link, terms, 1), labels, counts)
            pull = LINK_PRECISION * link
            return (loss + pull @ link / 2) / len(labels), ((terms * slopes).sum((1, 2)) + pull) / len(labels)

        self.link = minimise(cost, values.new_tensor((1.0, 0.0, 0.5, 0.0)))

    def _terms(self, values: Tensor) -> Tensor:
        """(n, T) -> (4, n, classes)."""
        moves = self.unit * (torch.cat([-values, values], dim=1) if len(self.mean) == 2 else values)
        chances, prior = moves + self.mean, self.mean.clamp_min(TINY).log().expand_as(moves)
        return torch.stack([moves, prior, chances.clamp_min(LEAST_CHANCE).log(), chances.clamp(0, 1).square()])

    def _output(self, values: Tensor) -> Tensor:
        if len(self.mean) == 1:
            return self.mean + self.unit * values[:, 0]
        return log_softmax(torch.tensordot(self.link, self._terms(values), 1))

    @property
    def _metric(self) -> Metric:
        return Metric(*(getattr(self, name) for name in Metric._fields))
