"""The rows that every model sees: their sums of squares, and several plausible fillings of their gaps."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.comparison.gram import Gram, centred, padded_positions
from torchbayes.core.arrays import sums_by
from torchbayes.core.devices import row_chunks

# Limits: how many fillings there are, within so many cells in all; and the sampler's steps before each.
FEWEST_FILLINGS, MOST_FILLINGS, MOST_CELLS = 5, 20, 20_000_000
FIRST_STEPS, LATER_STEPS = 10, 3


class Sums(NamedTuple):
    """Of z = [1, columns, y], the last two less their `origin`."""

    origin: Tensor  # (d + 1,)
    products: Tensor  # (d + 2, d + 2)
    by_group: Tensor  # (groups, d + 2)


@dataclass(frozen=True)
class ComparedRows:
    columns: Callable[[slice], Tensor]  # of these rows: (rows, d)
    owners: Tensor  # (d,) the term of each column
    y: Tensor  # (n,)
    weights: Tensor | None  # (n,) how many rows each stands for
    groups: Tensor | None  # (n,) codes from 0
    offsets: Tensor  # (n,) or (): the logarithm of a count's exposure
    trials: Tensor | None = None  # (n,) of which y is the share that succeeded
    events: Tensor | None = None  # (n,) 0 where a time is censored, and else 1

    @property
    def has_exposure(self) -> bool:
        return self.offsets.ndim > 0

    @cached_property
    def count(self) -> float:
        return float(self.frequencies.sum())

    @cached_property
    def frequencies(self) -> Tensor:
        """How many observations each row stands for: (n,)."""
        return math.prod(
            (each for each in (self.weights, self.trials) if each is not None), start=torch.ones_like(self.y)
        )

    @cached_property
    def copies(self) -> Tensor:
        """How often each independent unit was seen. Units are the groups, or else the rows."""
        if self.groups is None and self.weights is not None:
            return self.weights
        return self.y.new_ones(self.group_count or len(self.y))

    def by_group(self, values: Tensor) -> Tensor:
        """(..., n) -> (..., groups)."""
        assert self.groups is not None
        return sums_by(values, self.groups, self.group_count)

    def by_unit(self, values: Tensor) -> Tensor:
        """From one observation of each row to the sum over one copy of each unit: (..., n) -> (..., units)."""
        if self.groups is not None:
            return self.by_group(values * self.frequencies)
        return values if self.trials is None else values * self.trials

    @cached_property
    def group_count(self) -> int:
        return 0 if self.groups is None else int(self.groups.max()) + 1

    def chunks(self) -> Iterator[slice]:
        return row_chunks(len(self.y), len(self.owners) + 2, self.y.device, least=1_024)

    @cached_property
    def sums(self) -> Sums:
        """In one pass. An origin among the values keeps their digits, and makes a constant column exactly 0."""
        first = slice(0, 1_001)  # whose medians are the origin
        origin = torch.column_stack([self.columns(first), self.y[first]]).median(0).values
        size = len(origin) + 1
        products, by_group = origin.new_zeros(size, size), origin.new_zeros(self.group_count, size)
        for rows in self.chunks():
            z = torch.column_stack([torch.ones_like(self.y[rows]), self.columns(rows), self.y[rows]])
            z[:, 1:] -= origin
            weighted = z * self.frequencies[rows, None]
            products.addmm_(z.T, weighted)
            if self.groups is not None:
                by_group.index_add_(0, self.groups[rows], weighted)
        return Sums(origin, products, by_group)

    @cached_property
    def gram(self) -> Gram:
        """Of the centred columns and y, with the rows taken as independent."""
        return Gram(centred(self.sums.products)[None], self.owners)

    def thinned(self, most: int) -> "ComparedRows":
        """About so many rows whose y is not the commonest, and that share of the rest. Small groups stay whole."""
        if (stride := int((self.y != self.y.median()).sum()) // most) < 2:
            return self
        is_small = self.groups is not None and self.group_count > math.sqrt(len(self.y))
        keys = self.groups if self.groups is not None and is_small else torch.arange(len(self.y), device=self.y.device)
        kept = (keys * 0.6180339887).frac() * stride < 1  # by the golden ratio, to fall in with no cycle of the rows
        fields = {
            name: each[kept]
            for name, each in vars(self).items()
            if name in ("y", "weights", "groups", "offsets", "trials", "events") and each is not None and each.ndim
        }
        if self.groups is not None:
            fields["groups"] = fields["groups"].unique(return_inverse=True)[1]
        return replace(self, columns=self.columns(slice(None))[kept].__getitem__, **fields)

    def varies_within_groups(self) -> bool:
        assert self.groups is not None
        of_groups = self.y.new_zeros(self.group_count).index_put_((self.groups,), self.y)
        return bool((of_groups[self.groups] != self.y).any())

    def group_means(self) -> Tensor:
        """Of the columns: (groups, d)."""
        origin, _, by_group = self.sums
        return by_group[:, 1:-1] / by_group[:, :1] + origin[:-1]

    def one_for_each_group(self) -> "ComparedRows":
        """With the mean of each column. For a target that is the same throughout a group."""
        assert self.groups is not None
        sizes = self.groups.bincount()
        y = self.y.new_zeros(self.group_count).index_put_((self.groups,), self.y)
        weights = None if self.weights is None else self.by_group(self.weights) / sizes
        weights = None if weights is None else weights / weights.mean()
        offsets = (self.by_group(self.offsets.exp()) / sizes).log() if self.has_exposure else self.offsets
        events = None if self.events is None else (self.by_group(self.events) > 0).double()
        return ComparedRows(self.group_means().__getitem__, self.owners, y, weights, None, offsets, None, events)

    def with_group_means(self, terms: Tensor) -> "ComparedRows":
        """Each of these terms (terms,) gets a further one, of its columns' means over the row's group."""
        groups, has = cast(Tensor, self.groups), terms[self.owners]
        owners = torch.cat([self.owners, (terms.cumsum(0) + len(terms) - 1)[self.owners[has]]])
        means = self.group_means()[:, has]
        return replace(
            self, columns=lambda part: torch.cat([self.columns(part), means[groups[part]]], 1), owners=owners
        )


def imputations(rows: ComparedRows, seed: int) -> Iterator[ComparedRows]:
    """By data augmentation under a joint normal law of the columns and the outcome (Schafer, 1997).

    Indicators and products are filled as variables of their own, and not rounded, which keeps their covariances.
    """
    columns = rows.columns(slice(None))
    gaps, width = columns.isnan(), columns.shape[1]
    every = torch.column_stack([columns, *_predictors(rows, columns)])
    origin = every.nanmedian(0).values
    scales = (every - origin).square().nanmean(0).sqrt()
    standard = pad(((every - origin) / scales).nan_to_num(0), (0, 1), value=1.0)
    generator = torch.Generator().manual_seed(seed)
    starts = pad(gaps.sum(1).cumsum(0), (1, 0))

    def filled(values: Tensor, part: slice) -> Tensor:
        return columns[part].masked_scatter(gaps[part], values[starts[part.start or 0] :])

    gapped = gaps.any(1).nonzero()[:, 0]
    patterns, which = gaps[gapped].unique(dim=0, return_inverse=True)
    places = padded_positions(patterns, standard.shape[1])
    count = min(max(MOST_CELLS // (width * max(len(every), width)), FEWEST_FILLINGS), MOST_FILLINGS)
    for step in range(1, FIRST_STEPS + LATER_STEPS * (count - 1) + 1):
        precision = _drawn_precision(standard, rows, generator)
        known = standard[gapped].masked_fill_(pad(gaps[gapped], (0, standard.shape[1] - width)), 0)
        standard[gapped] = _drawn_cells(known, precision, places, which, generator)
        if step >= FIRST_STEPS and (step - FIRST_STEPS) % LATER_STEPS == 0:
            yield replace(rows, columns=partial(filled, (standard[:, :-1] * scales + origin)[:, :width][gaps]))


def _predictors(rows: ComparedRows, columns: Tensor) -> Iterator[Tensor]:
    """What else tells of a gap. Without the outcome, a filled column would lose its effect."""
    yield rows.y
    if rows.y.min() >= 0 and not rows.y.frac().any():  # counts and times follow a column on a logarithmic scale
        yield rows.y.log1p()
    yield from (each for each in (rows.events, rows.offsets) if each is not None and each.ndim)
    if rows.groups is not None:
        values = torch.column_stack([columns, rows.y]).T
        known = torch.stack([values.nan_to_num(0), values.isfinite().double()])
        sums, counts = rows.by_group(known)[..., rows.groups] - known
        yield (sums / counts).where(counts > 0, values.nanmean(1, keepdim=True)).T  # the means of a group's other rows


def _drawn_precision(standard: Tensor, rows: ComparedRows, generator: torch.Generator) -> Tensor:
    """Of the columns (n, r), by a Bayesian bootstrap of the independent units, and one more row's worth of ridge."""
    weights = torch.empty(len(rows.copies), dtype=torch.float64, device="cpu").exponential_(generator=generator)
    weights = weights.to(standard.device)[slice(None) if rows.groups is None else rows.groups] * rows.frequencies
    products = standard.T * (weights / weights.mean()) @ standard + torch.ones_like(standard[0]).diag()
    return torch.linalg.inv(products / len(standard))


def _drawn_cells(known: Tensor, precision: Tensor, places: Tensor, which: Tensor, generator: torch.Generator) -> Tensor:
    """Rows (m, r) with 0 for a gap -> with a draw given their other cells. A row's gaps are at `places[which]`."""
    precision, known = pad(precision, (0, 1, 0, 1)), pad(known, (0, 1))
    is_padding = places == len(precision) - 1
    roots = torch.linalg.cholesky(precision[places[:, :, None], places[:, None]] + is_padding.diag_embed())
    roots = torch.linalg.solve_triangular(roots, torch.ones_like(roots[0, 0]).diag(), upper=False)
    noise = torch.randn(len(known), places.shape[1], generator=generator, dtype=torch.float64, device="cpu")
    for part in row_chunks(len(known), places.shape[1] ** 2, known.device):
        root, at = roots[which[part]], places[which[part]]
        pulls = (root * (known[part] @ precision).gather(1, at)[:, None]).sum(2)
        known[part].scatter_(1, at, (root * (noise[part].to(known.device) - pulls)[..., None]).sum(1))
    return known[:, :-1]
