"""What any set of terms explains of a target, from their Gram matrix alone."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.devices import chunk_rows, row_chunks

# A column adds nothing if the others leave less than this share of its variance.
COLLINEAR = 1e-8
RIDGE = 1e-11  # lets Cholesky's method run on past such a column


def centred(products: Tensor) -> Tensor:
    """Sums of products whose first column is 1 -> those of the rest about their means: (..., r, r) -> r - 1."""
    return products[..., 1:, 1:] - products[..., 1:, :1] * products[..., :1, 1:] / products[..., :1, :1]


class Gram:
    """The correlations of d columns and, last, the target, under each of several settings of the noise."""

    def __init__(self, products: Tensor, owners: Tensor) -> None:
        """Centred sums of products (settings, d + 1, d + 1), and each column's term (d,)."""
        self.owners = owners
        self.norms = products.diagonal(dim1=1, dim2=2).clamp_min(0).sqrt()
        scales = self.norms.reciprocal().nan_to_num(posinf=0)
        # A further row and column of zeros is what the smaller models of a batch are padded with.
        self.correlations = pad(products * scales[:, :, None] * scales[:, None], (0, 1, 0, 1))

    def columns_of(self, subsets: Tensor) -> Tensor:
        """Sets of terms (m, terms) -> the positions of their columns (m, k), padded with d + 1."""
        return padded_positions(subsets[:, self.owners], len(self.owners) + 1)

    def blocks(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """(m, k) -> correlations among those (settings, m, k, k), and with the target (settings, m, k)."""
        return self.correlations[:, columns[:, :, None], columns[:, None]], self.correlations[:, -2, columns]

    def batches(self, subsets: Tensor) -> Iterator[Tensor]:
        """The `columns_of` so many models at a time as have room for their `blocks`."""
        columns = self.columns_of(subsets)
        cells = len(self.correlations) * columns.shape[1] ** 2
        return (columns[models] for models in row_chunks(len(columns), cells // 8, columns.device))

    def explained(self, subsets: Tensor) -> tuple[Tensor, Tensor]:
        """(m, terms) -> R² and rank, each (settings, m)."""
        shares, ranks = [], []
        for columns in self.batches(subsets):
            among, with_target = self.blocks(columns)
            among.diagonal(dim1=-2, dim2=-1).add_(RIDGE)
            factor = torch.linalg.cholesky(among)
            adds = factor.diagonal(dim1=-2, dim2=-1).square() > COLLINEAR
            parts = torch.linalg.solve_triangular(factor, with_target[..., None], upper=False)[..., 0]
            shares.append((parts.square() * adds).sum(-1))
            ranks.append(adds.sum(-1))
        return torch.cat(shares, dim=1), torch.cat(ranks, dim=1)

    def explained_by_all(self, setting: int, kept: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        """R² and rank (2^p,) of the `kept` terms (bool) with each subset of those at the positions `free` (p,).

        Counted in binary, with the first of them as the highest bit.
        """
        fixed = kept[self.owners].nonzero()[:, 0]
        belongs = free[:, None] == self.owners
        order = torch.cat([fixed, belongs.nonzero()[:, 1], fixed.new_tensor([len(self.owners)])])
        matrix = self.correlations[setting][order][:, order, None]
        start = _eliminated(matrix, fixed.new_zeros(1, dtype=torch.int16), len(fixed))
        residuals, ranks = map(torch.cat, zip(*_branches(*start, belongs.sum(1).tolist()), strict=True))
        return 1 - residuals, ranks.long()

    def collinear_columns(self, rows: float) -> Tensor:
        """Those that others determine: (d,) bool. Where all are, for want of rows, those that one other does."""
        among = self.correlations[0, :-2, :-2]
        identity = torch.eye(len(among), dtype=among.dtype, device=among.device)
        if len(among) >= rows - 1:
            return ((among - identity).square() > 1 - COLLINEAR).any(1) & (among.diagonal() > 0)
        inflations = torch.cholesky_inverse(torch.linalg.cholesky(among + RIDGE * identity)).diagonal()
        return (inflations > 1 / COLLINEAR) & (among.diagonal() > 0)


def padded_positions(chosen: Tensor, padding: int) -> Tensor:
    """(m, d) bool -> the positions that each row has: (m, k)."""
    width = max(int(chosen.sum(1).max()), 1)
    positions = torch.arange(chosen.shape[1], device=chosen.device).expand_as(chosen)
    return positions.new_full((len(chosen), width + 1), padding).scatter_(1, chosen.cumsum(1) * chosen, positions)[
        :, 1:
    ]


def inverse_root(products: Tensor) -> Tensor:
    """B with B'GB = I on the span of G (k, k): the one that keeps each column most like itself, whatever its unit."""
    scales = products.diagonal().rsqrt().nan_to_num(0, 0)
    values, vectors = torch.linalg.eigh(products * scales * scales[:, None])
    return scales[:, None] * (vectors * values.rsqrt().where(values > COLLINEAR, 0) @ vectors.T)


def whitening(among: Tensor) -> Tensor:
    """B with B'GB = I on the span of G, and with zero columns for the rest: (..., k, k) -> the same."""
    values, vectors = torch.linalg.eigh(among)
    return vectors * values.rsqrt().where(values > COLLINEAR, 0)[..., None, :]


def subset_sums(values: Tensor) -> Tensor:
    """(p,) -> (2^p,), in the order of `Gram.explained_by_all`."""
    sums = values.new_zeros(1)
    for value in values.flip(0):
        sums = torch.cat([sums, sums + value])
    return sums


def _eliminated(matrices: Tensor, ranks: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    """The Schur complements (r - columns, r - columns, m) of the first columns of (r, r, m), and the new ranks."""
    for _ in range(columns):
        pivots = matrices[0, 0]
        adds = pivots > COLLINEAR
        slopes = matrices[0, 1:] / pivots.where(adds, math.inf)
        matrices = torch.addcmul(matrices[1:, 1:], matrices[1:, :1], slopes[None], value=-1)
        ranks = ranks + adds
    return matrices, ranks


def _branches(matrices: Tensor, ranks: Tensor, widths: list[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each model branches in two at each term. Models share their work so far, so one costs a few operations."""
    if not widths:
        yield matrices[0, 0], ranks
    elif len(ranks) > chunk_rows(len(matrices) ** 2, ranks.device):
        for half in zip(matrices.chunk(2, dim=2), ranks.chunk(2), strict=True):
            yield from _branches(*half, widths)
    else:
        width, *later = widths
        with_term, raised = _eliminated(matrices, ranks, width)
        both = torch.stack([matrices[width:, width:], with_term], dim=3).flatten(2)
        yield from _branches(both, torch.stack([ranks, raised], dim=1).flatten(), later)
