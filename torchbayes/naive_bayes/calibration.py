"""What is made of the classes' log likelihoods: calibrated probabilities, and each feature's share of the log odds.

Columns that depend on one another are counted again and again, so large log odds are far too large. Each class's log
likelihood L, less the best class's, becomes `slope knee asinh(L / knee) + offset`: a line near 0, and then a logarithm.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchbayes.core.arrays import SparseRows
from torchbayes.core.batches import Batch
from torchbayes.core.conversion import known_labels
from torchbayes.core.devices import row_chunks
from torchbayes.core.pickling import Stateful
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import Reservoir, sample_rows
from torchbayes.core.table import Table
from torchbayes.core.validation import Structure
from torchbayes.evidence.optimisation import log_loss_and_slopes, minimise
from torchbayes.naive_bayes.likelihoods.bernoulli import BernoulliFeatures
from torchbayes.naive_bayes.likelihoods.multinomial import MultinomialFeatures
from torchbayes.naive_bayes.predictor import GroupInUse, Predictor
from torchbayes.naive_bayes.statistics import Statistics

# Gaussian priors, which matter only if the rows are few.
SLOPE_DEVIATION, USUAL_KNEE, LOG_KNEE_DEVIATION, OFFSET_DEVIATION = 1.0, 3.0, 1.5, 0.5
FOLDS, LEAST_ROWS = 5, 200
# A sample has so many rows; or fewer, if the columns or the classes are very many.
SAMPLE_ROWS, SAMPLE_CELLS, SAMPLE_SCORES = 20_000, 20_000_000, 2_000_000


class Calibration(Stateful):
    _described_by = ("rows",)
    curve: Tensor  # the slope and the knee; empty if nothing has been learnt
    offsets: Tensor  # (classes,)

    def __init__(self) -> None:
        super().__init__(curve=torch.float64, offsets=torch.float64)
        self.rows = 0  # that it was learnt from

    def learn(self, likelihoods: Tensor, log_shares: Tensor, labels: Tensor, weights: Tensor) -> None:
        """From held-out log likelihoods (n, classes), with their rows' labels and weights (n,)."""
        behind = _below_the_best(likelihoods)
        weights = weights / weights.mean()
        has_offsets = len(labels.unique()) == len(log_shares)  # or they would favour the classes that were drawn
        means = behind.new_tensor([0, math.log(USUAL_KNEE), *[0] * len(log_shares)])
        deviations = [SLOPE_DEVIATION, LOG_KNEE_DEVIATION, *[OFFSET_DEVIATION] * len(log_shares)]
        precisions = behind.new_tensor(deviations) ** -2

        def cost(point: Tensor) -> tuple[Tensor, Tensor]:
            slope = point[0]
            knee = point[1].clamp(-20, 20).exp()
            offsets = point[2:]
            softened = knee * (behind / knee).asinh()
            loss, slopes = log_loss_and_slopes(slope * softened + offsets + log_shares, labels, weights)
            by_knee = slope * (softened - behind / behind.new_ones(()).hypot(behind / knee))
            gradient = torch.cat(
                [(slopes * softened).sum()[None], (slopes * by_knee).sum()[None], slopes.sum(0) * has_offsets]
            )
            prior_gradient = precisions * (point - means)
            prior_cost = prior_gradient @ (point - means) / 2
            return (loss + prior_cost) / len(labels), (gradient + prior_gradient) / len(labels)

        best = minimise(cost, torch.cat([means.new_tensor([0.5]), means[1:]]), least=[0])
        self.curve = torch.stack([best[0], best[1].exp()])
        self.offsets = best[2:]
        self.rows = len(labels)

    def widen(self, positions: Tensor, classes: int) -> None:
        """Make room for new classes. `positions` says where the present ones go."""
        if len(self.curve):
            self.offsets = self.offsets.new_zeros(classes).index_copy(0, positions, self.offsets)

    def forward(self, joint: Tensor, log_shares: Tensor) -> Tensor:
        """log P(x, y) -> logits: (n, classes)."""
        if not len(self.curve):
            return joint
        slope, knee = self.curve
        return slope * knee * (_below_the_best(joint - log_shares) / knee).asinh() + self.offsets + log_shares


def _below_the_best(likelihoods: Tensor) -> Tensor:
    likelihoods = likelihoods.nan_to_num(nan=-torch.inf, neginf=-torch.inf)  # NaN is of a class without rows
    return (likelihoods - likelihoods.amax(1, keepdim=True)).nan_to_num(nan=0).clamp_min(-1e6)


def reservoir_for(head: Table, ranks: Ranks) -> Reservoir:
    width = 1 if isinstance(head.cells, SparseRows) else head.width
    return Reservoir(min(SAMPLE_ROWS, SAMPLE_CELLS // width), SAMPLE_SCORES, ranks)


def thinned(sample: Batch, classes: int) -> Batch:
    """Fewer rows if the classes are very many, since a reservoir keeps some rows of each."""
    most = max(SAMPLE_SCORES // classes, LEAST_ROWS)
    return sample.take(sample_rows(sample.table.rows, most)) if sample.table.rows >= 2 * most else sample


def held_out_likelihoods(counted: Statistics, rows: Batch, predictor_of: Callable[[Statistics], Predictor]) -> Tensor:
    """Of training rows, by the counts that are left without each one's fold.

    log P(x | y): (n, classes), NaN for a row that no fold holds out.
    """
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


def log_odds_shares(
    predictor: Predictor, calibration: Calibration, table: Table, label: Tensor | None, against: Tensor | None
) -> Tensor:
    """Of one class (1,) against another (1,): (n, features + 1), with the classes' own odds last.

    None is each row's likeliest class that is not the other.
    """
    exact = predictor.possible_joint(table)
    log_shares = predictor.log_class_shares()
    joint = calibration(exact, log_shares).nan_to_num(neginf=-1e300)

    def likeliest(but: Tensor | None) -> Tensor:
        return (joint if but is None else joint.scatter(1, but.expand(table.rows)[:, None], -torch.inf)).argmax(1)

    first = likeliest(against) if label is None else label.expand(table.rows)
    second = likeliest(first) if against is None else against.expand(table.rows)
    shares = _exact_shares(predictor.never_zero(), table, first, second)
    if not len(calibration.curve):
        return shares
    rows = torch.arange(table.rows, device=joint.device)
    base = log_shares + calibration.offsets
    odds = joint[rows, first] - joint[rows, second]
    prior = log_shares[first] - log_shares[second]
    return _tempered(shares, prior, odds - (base[first] - base[second]), odds, calibration.curve[0])


def _tempered(shares: Tensor, prior: Tensor, wanted: Tensor, odds: Tensor, slope: Tensor) -> Tensor:
    """The features' shares shrink alike until they sum to what is `wanted`, and the last makes up the `odds`: (n,)."""
    sums = shares.sum(1).to_dense()
    factors = (wanted / (sums - prior)).where((sums - prior).abs() > 1e-9, slope)
    rows = torch.arange(len(odds), device=odds.device)
    last = torch.stack([rows, torch.full_like(rows, shares.shape[1] - 1)])
    rest = torch.sparse_coo_tensor(last, odds - factors * sums, shares.shape, check_invariants=False)
    tempered = shares * factors[:, None] + rest
    return tempered.coalesce() if tempered.is_sparse else tempered


def _exact_shares(predictor: Predictor, table: Table, first: Tensor, second: Tensor) -> Tensor:
    groups = list(predictor.groups.values())
    class_shares = predictor.log_class_shares()
    if isinstance(table.cells, SparseRows):
        return _sparse_shares(
            table.cells.part(slice(0, table.rows), first.device), groups[0], class_shares, first, second
        )
    shares = class_shares.new_zeros(table.rows, table.width + 1)
    shares[:, -1] = class_shares[first] - class_shares[second]
    for group, prior, used in groups:
        for chunk in row_chunks(table.rows, len(group.columns) * len(class_shares), first.device, least=1024):
            by_class = group.shares(table.take(chunk), prior, used)
            rows = torch.arange(len(by_class), device=first.device)
            shares[chunk, group.columns] = by_class[rows, :, first[chunk]] - by_class[rows, :, second[chunk]]
    return shares


def _sparse_shares(
    cells: SparseRows, in_use: GroupInUse, class_shares: Tensor, first: Tensor, second: Tensor
) -> Tensor:
    assert isinstance(in_use.group, BernoulliFeatures | MultinomialFeatures)
    empty, weights = in_use.group.linear_form(in_use.prior, in_use.used)
    rows = cells.rows_of_entries()
    columns = cells.columns.long()
    base = class_shares + empty
    amounts = cells.values > 0 if isinstance(in_use.group, BernoulliFeatures) else cells.values
    values = torch.cat(
        [amounts * (weights[columns, first[rows]] - weights[columns, second[rows]]), base[first] - base[second]]
    )
    every_row = torch.arange(len(first), device=first.device)
    places = torch.stack([torch.cat([rows, every_row]), torch.cat([columns, torch.full_like(every_row, cells.width)])])
    return torch.sparse_coo_tensor(
        places, values, (len(first), cells.width + 1), device=first.device, check_invariants=False
    ).coalesce()
