"""What a regression on the columns one by one would miss: wild targets, effects of pairs, and stand-ins."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.comparison.evidence import STRONG, Evidence
from torchbayes.comparison.expansion import Expansion
from torchbayes.comparison.gram import COLLINEAR, inverse_root
from torchbayes.comparison.posterior import neighbours
from torchbayes.comparison.rows import ComparedRows
from torchbayes.comparison.sandwich import dispersion_and_kurtosis
from torchbayes.core.arrays import sums_by
from torchbayes.core.sampling import sample_rows
from torchbayes.evidence.tails import beyond_the_tail

# Priors. More rows than so many, or rows that are not so many times as far out as any other, are part of the data.
MOST_WILD, WILD = 3, 10.0
MOST_PAIRS, MOST_CELLS, LEAST_ROWS = 10, 10_000_000, 100  # limits of the search for pairs


def wild_rows(rows: ComparedRows) -> Tensor:
    """Whose targets neither the others' tail nor their own columns explain: (n,) bool."""
    y = rows.y / rows.offsets.exp()
    distances = (y - y.median()).abs()
    largest = distances.topk(min(MOST_WILD + 1, len(y))).values
    if not (largest[:-1] > WILD * largest[1:])[largest[1:] > 0].any():
        return torch.zeros_like(y, dtype=torch.bool)
    is_far = distances > beyond_the_tail(distances)
    is_far &= (distances > WILD * distances[~is_far].max()) & (rows.frequencies[is_far].sum() <= MOST_WILD)
    columns = rows.columns(slice(None))
    columns = pad((columns - columns.nanmean(0)).nan_to_num(0), (1, 0), value=1.0)
    basis = columns @ inverse_root(columns.T @ columns)
    unfitted = 1 - basis.square().sum(1)
    left_out = (y - basis @ (y @ basis)) / unfitted  # each row's error, had it been left out
    return is_far & (unfitted > COLLINEAR) & (left_out.abs() > distances / 2)


def swaps(evidence: Evidence, best: Tensor, kept: Tensor) -> list[list[int]]:
    """The pairs of a term that the best model (terms,) strongly needs, and one that would do nearly as well.

    Among many such terms each is seldom in a model, which is no sign that it has no effect.
    """
    held, lacking = (best & ~kept).nonzero()[:MOST_PAIRS, 0], (~best).nonzero()[:, 0]
    if not len(held) * len(lacking):
        return []
    without, top = neighbours(best, held), evidence.screen(best[None])
    swapped = evidence.screen((without[:, None] | neighbours(torch.zeros_like(best), lacking)).flatten(0, 1))
    floor = (evidence.screen(without) + STRONG).maximum(top - STRONG)
    first, second = (swapped.reshape(len(held), -1) > floor[:, None]).nonzero().T
    return torch.column_stack([held[first], lacking[second]]).sort(1).values.tolist()


def pairs_that_matter(expansion: Expansion) -> list[tuple[int, int]]:
    """The terms whose product the typical model lacks, strongest first. A term paired with itself has a curve.

    A product's score, over its spread, must give a Bayes factor of 3 by BIC, against prior odds of one in all.
    """
    rows, columns = expansion.rows, expansion.fitter.columns
    width, device = len(rows.owners), columns.device
    count = width * (width + 1) // 2
    if not 0 < count * min(LEAST_ROWS, len(rows.y)) <= MOST_CELLS:
        return []
    taken = sample_rows(len(rows.y), MOST_CELLS // count).to(device)
    first, second = pairs = torch.triu_indices(width, width, device=device)
    columns, weights = columns[:, taken], (expansion.weights * rows.frequencies)[taken]
    products = columns[1:][first].mul_(columns[1:][second])
    least = COLLINEAR * products.square() @ weights
    residuals = (expansion.point.residuals[0] * rows.frequencies)[taken]
    units, copies = (None, rows.copies[taken]) if rows.groups is None else (rows.groups[taken], rows.copies)

    dispersion = dispersion_and_kurtosis(expansion)[0]
    fitted, found = columns[pad(expansion.typical[rows.owners], (1, 0), value=True)], []
    for _ in range(MOST_PAIRS):
        basis = inverse_root(fitted * weights @ fitted.T).T @ fitted
        products -= products @ (basis * weights).T @ basis
        scores = products * residuals
        scores = scores if units is None else sums_by(scores, units, len(copies))
        informations = products.square() @ weights
        variances = (scores.square() @ (1 / copies)).maximum(dispersion * informations)
        square, best = (scores.sum(1).square() / variances).where(informations > least, 0).max(0)
        if square < math.log(copies.sum()) + 2 * math.log(3 * count):
            break
        fitted = products[best][None].clone()
        found.append(tuple(rows.owners[pairs[:, best]].tolist()))
    return list(dict.fromkeys(found))
