"""Training rows, each scored by the counts that are left when its fold is taken out."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchbayes.core.batches import Batch
from torchbayes.core.labels import known_labels
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import Reservoir, sample_rows
from torchbayes.core.sparse import SparseRows
from torchbayes.core.structure import Structure
from torchbayes.core.table import Table
from torchbayes.naive_bayes.predictor import Predictor
from torchbayes.naive_bayes.statistics import Statistics

FOLDS, LEAST_ROWS = 5, 200
# A sample has so many rows; or fewer, if the columns or the classes are very many.
SAMPLE_ROWS, SAMPLE_CELLS, SAMPLE_SCORES = 20_000, 20_000_000, 2_000_000


def reservoir_for(head: Table, ranks: Ranks) -> Reservoir:
    width = 1 if isinstance(head.cells, SparseRows) else head.width
    return Reservoir(min(SAMPLE_ROWS, SAMPLE_CELLS // width), SAMPLE_SCORES, ranks)


def thinned(sample: Batch, classes: int) -> Batch:
    """Fewer rows if the classes are very many, since a reservoir keeps some rows of each."""
    most = max(SAMPLE_SCORES // classes, LEAST_ROWS)
    return sample.take(sample_rows(sample.table.rows, most)) if sample.table.rows >= 2 * most else sample


def held_out_likelihoods(counted: Statistics, rows: Batch, predictor_of: Callable[[Statistics], Predictor]) -> Tensor:
    """log P(x | y): (n, classes), NaN for a row that no fold holds out."""
    labels = known_labels(rows.y, rows.table.rows, counted.classes)
    folds = Structure(**counted.places).validation(rows.table).folds(labels.cpu().numpy(), FOLDS, seed=0)
    likelihoods = counted.class_counts.new_full((len(labels), len(counted.classes)), torch.nan)
    for fold, trained in enumerate(folds.trained):
        if not len(positions := (folds.held == fold).nonzero()[:, 0]):
            continue
        held = rows.take(positions)
        removed = held if len(positions) == (~trained).sum() else rows.take((~trained).nonzero()[:, 0])
        predictor = predictor_of(counted.without(removed)).never_zero()
        joint = predictor.log_joint(counted.prepared(held.table))
        likelihoods[positions.to(counted.device)] = joint - predictor.log_class_shares()
    return likelihoods
