"""Several plausible fillings of the gaps in a design."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.comparison.gram import padded_positions
from torchbayes.comparison.rows import Rows
from torchbayes.core.devices import row_chunks

# Limits: how many fillings there are, within so many cells in all; and the sampler's steps before each.
FEWEST, MOST, MOST_CELLS = 5, 20, 20_000_000
FIRST_STEPS, LATER_STEPS = 10, 3


def imputations(rows: Rows, seed: int) -> Iterator[Rows]:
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
    count = min(max(MOST_CELLS // (width * max(len(every), width)), FEWEST), MOST)
    for step in range(1, FIRST_STEPS + LATER_STEPS * (count - 1) + 1):
        precision = _drawn_precision(standard, rows, generator)
        known = standard[gapped].masked_fill_(pad(gaps[gapped], (0, standard.shape[1] - width)), 0)
        standard[gapped] = _drawn_cells(known, precision, places, which, generator)
        if step >= FIRST_STEPS and (step - FIRST_STEPS) % LATER_STEPS == 0:
            yield replace(rows, columns=partial(filled, (standard[:, :-1] * scales + origin)[:, :width][gaps]))


def _predictors(rows: Rows, columns: Tensor) -> Iterator[Tensor]:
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


def _drawn_precision(standard: Tensor, rows: Rows, generator: torch.Generator) -> Tensor:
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
