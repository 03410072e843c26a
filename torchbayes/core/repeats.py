"""Rows that are one subject's, though nobody said so: copies, near copies, or rows that share a fingerprint."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.levels import Coded
from torchbayes.core.sampling import Whole, sample_rows
from torchbayes.core.settings import listing
from torchbayes.core.table import Column, Table

Hashes = NDArray[np.uint64]

LEAST_GROUPS = 20  # of two rows or more
LEAST_COPIED = 0.1  # exact copies, target and all, matter from this share of the rows
# Discrete columns repeat by chance, but then many rows also differ in just one column.
# Repeats count as copies only if less than this share of them have such a neighbour.
MOST_NEIGHBOURED = 0.25
LEAST_REPEATED = 0.5  # the share of rows that must repeat, if their targets differ
MOST_LEFT = 0.5  # the share of the target's variance that may remain among rows with one fingerprint
CONSTANT, CLEAR = 0.98, 4.0  # the share of pairs in which a fingerprint's column agrees; in standard errors
MOST_ANCHORS, PAIRED_ANCHORS = 50, 6
# Near copies lie within some radius, with hardly a row out to twice that. Under a third of evenly spread rows do.
ISOLATED, PROBES, NEIGHBOURS, MOST_COORDINATES = 0.6, 200, 100, 30


@dataclass(frozen=True)
class Repeats:
    groups: Whole  # (n,) codes from 0
    fingerprint: list[int]  # the columns that are the same within a group; none for near copies

    def describe(self, table: Table, columns: int) -> str:
        """The groups in words. `columns` is how many were searched."""
        names = listing((table.names[each] if table.names else each for each in self.fingerprint), 5)
        how = "are copies" if len(self.fingerprint) == columns else f"share {names}" if names else "are near copies"
        return f"The {len(self.groups):,} rows fall into {self.groups.max() + 1:,} groups, whose rows {how}"


def find_repeats(table: Table, columns: Sequence[int], y: Column, share: float = 1.0) -> Repeats | None:
    """Groups of rows that repeat in these columns, if there are any. A `y` of classes must be `Coded`.

    The table may be a random `share` of the rows, which has only that share of each row's copies.
    """
    if table.rows < 2 * LEAST_GROUPS or not columns:
        return None
    hashes = cell_hashes(table, columns)
    numeric = [at for at, column in enumerate(columns) if isinstance(table.column(column), Tensor)]
    values = np.empty((table.rows, 0))
    if numeric := numeric[:MOST_ANCHORS]:
        values = table.numbers([columns[at] for at in numeric]).detach().cpu().double().numpy()
    found_groups = _fingerprint(hashes, values, numeric, y) or (
        list(range(len(columns))) if _has_copies(hashes, y, share) else []
    )
    if found_groups:
        return Repeats(
            np.unique(hashes[:, found_groups].sum(1), return_inverse=True)[1], [columns[at] for at in found_groups]
        )
    groups = _near_copies(values)
    return None if groups is None else Repeats(groups, [])


def cell_hashes(table: Table, columns: Sequence[int]) -> Hashes:
    """The same in any process, and for any type that holds a cell: (n, columns). Their sums tell rows apart."""

    def bits(cells: Column) -> Hashes:
        if isinstance(cells, Tensor):
            return (np.nan_to_num(cells.detach().cpu().double().numpy(), nan=np.inf) + 0.0).view(np.uint64)
        digests = (
            hashlib.blake2b(str(level).encode(errors="replace"), digest_size=8).digest() for level in cells.levels
        )
        return np.frombuffer(b"".join(digests), "<u8")[cells.codes.cpu().numpy()]

    if isinstance(table.cells, Tensor):
        mixed = bits(table.numbers(columns))
    else:
        mixed = np.column_stack([bits(table.column(column)) for column in columns])
    mixed = mixed + np.arange(1, len(columns) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # those of Steele and Lea's SplitMix
        mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(factor)
    return mixed ^ mixed >> np.uint64(31)


def _has_copies(hashes: Hashes, y: Column, share: float) -> bool:
    totals, firsts, sizes = np.unique(hashes.sum(1), return_index=True, return_counts=True)
    repeated = sizes > 1
    if repeated.sum() < max(LEAST_GROUPS * share, 2):
        return False
    with_target = np.unique(hashes.sum(1) ^ cell_hashes(Table([y]), [0])[:, 0], return_counts=True)[1]
    copied, measured_again = (group_sizes[group_sizes > 1].sum() / len(hashes) for group_sizes in (with_target, sizes))
    if copied < LEAST_COPIED * share and measured_again < LEAST_REPEATED * share:
        return False
    has_neighbour = np.zeros(len(totals), bool)
    for column in hashes[firsts].T:
        _, others, alike = np.unique(totals - column, return_inverse=True, return_counts=True)
        has_neighbour |= alike[others] > 1
    return bool(has_neighbour[repeated].mean() < MOST_NEIGHBOURED)


def _fingerprint(hashes: Hashes, values: NDArray[np.float64], numeric: list[int], y: Column) -> list[int]:
    """The columns that identify a subject, or none.

    They start from one or two numbers whose exact value predicts the target far better than nearby values do, and
    include every column that is constant along with those.
    """
    distinct = (np.diff(np.sort(hashes[:, numeric], 0), axis=0) != 0).sum(0) + 1
    anchors = [at for at in np.argsort(-distinct).tolist() if LEAST_GROUPS <= distinct[at] <= 0.75 * len(hashes)]
    if not anchors:
        return []
    outcomes = y.codes.cpu().numpy() if isinstance(y, Coded) else _ranks(y.cpu().numpy())
    shuffle = np.random.default_rng(0).permutation(len(hashes))
    for anchor in [*([each] for each in anchors), *map(list, combinations(anchors[:PAIRED_ANCHORS], 2))]:
        order = shuffle[np.lexsort(values[:, anchor][shuffle].T)]
        is_same = (np.diff(values[:, anchor][order], axis=0) == 0).all(1)
        # The first pair of rows of each value, and each pair that straddles two values.
        within, across = np.flatnonzero(is_same & np.r_[True, ~is_same[:-1]]), np.flatnonzero(~is_same)
        if len(within) < LEAST_GROUPS or len(within) < LEAST_REPEATED * len(across):
            continue
        steps = np.diff(outcomes[order])
        inner, outer = ((steps[at] != 0) * 1.0 if isinstance(y, Coded) else steps[at] ** 2 for at in (within, across))
        error = np.sqrt(inner.var() / len(inner) + outer.var() / len(outer))
        if inner.mean() > MOST_LEFT * outer.mean() or outer.mean() - inner.mean() <= CLEAR * error:
            continue
        agree, agree_across = ((hashes[order[at]] == hashes[order[at + 1]]).mean(0) for at in (within, across))
        constant = np.flatnonzero(agree >= CONSTANT).tolist()
        # One number alone may be a category's code, and so may its functions.
        if len(constant) == hashes.shape[1] or (agree_across[constant] < 1 - MOST_NEIGHBOURED).sum() > 1:
            return constant
    return []


def _near_copies(values: NDArray[np.float64]) -> Whole | None:
    values = values[:, np.isfinite(values).all(0)]
    values = values[:, (np.diff(np.sort(values, 0), axis=0) != 0).mean(0) > 1 / 3][:, :MOST_COORDINATES]
    if values.shape[1] < 2:
        return None
    values = values / np.abs(values).max(0)
    points = torch.from_numpy((values - values.mean(0)) / values.std(0))
    nearest = min(NEIGHBOURS, len(points) // LEAST_GROUPS + 2)
    probes = points[sample_rows(len(points), PROBES)]
    distances = probes[:, :0]
    for others in points.split(10_000):
        distances = torch.cat([distances, torch.cdist(probes, others)], dim=1).topk(nearest, largest=False).values
    distances = distances[:, 1:]
    if distances[:, 0].median() < 1e-6:  # exact ties, which `_fingerprint` has dealt with
        return None
    radii = distances[:, 0].median() * 2 ** torch.arange(0, 4, 0.25, dtype=points.dtype, device="cpu")
    inside, near = ((distances <= factor * radii[:, None, None]).sum(2) for factor in (1, 2))
    isolated = ((inside > 0) & (3 * (near - inside) <= inside) & (near < nearest - 1)).double().mean(1)
    if isolated.max() < ISOLATED:
        return None
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    # Each row is linked to a few within the radius, which is enough to join a group, however large.
    found = KDTree(points.numpy()).query(points.numpy(), nearest, distance_upper_bound=float(radii[isolated.argmax()]))
    rows, ranks = np.isfinite(found[0]).nonzero()
    links = coo_array((np.ones(len(rows)), (rows, np.asarray(found[1])[rows, ranks])), shape=(len(points),) * 2)
    count, groups = csgraph.connected_components(links, directed=False)
    return groups.astype(np.int64) if count >= LEAST_GROUPS else None


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.searchsorted(np.sort(values), values) / len(values)
