"""Log odds, taken apart by feature."""

import torch
from torch import Tensor

from torchbayes.core.devices import row_chunks
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Table
from torchbayes.naive_bayes.calibration import Calibration
from torchbayes.naive_bayes.likelihoods.bernoulli import BernoulliFeatures
from torchbayes.naive_bayes.likelihoods.multinomial import MultinomialFeatures
from torchbayes.naive_bayes.predictor import GroupInUse, Predictor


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
