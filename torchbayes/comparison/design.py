"""The terms that enter or leave a model as a whole, and their columns of numbers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import torch
from torch import Tensor

from torchbayes.core.encoder import levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.sampling import sample_rows
from torchbayes.core.settings import listing, suggestion
from torchbayes.core.table import Table

MOST_FACTORS = 4
MOST_COEFFICIENTS = 5_000
KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)  # Harrell's quantiles, for four degrees of freedom


@dataclass(frozen=True)
class FormulaTerm:
    """A column, a product of columns, or a smooth curve in one."""

    columns: tuple[int, ...]  # rising; several are multiplied
    is_curve: bool = False  # what a spline adds to the column's line

    def name(self, names: Sequence[str]) -> str:
        product = ":".join(names[column] for column in self.columns)
        return f"s({product})" if self.is_curve else product


def parsed(written: object, names: Sequence[str], place: str) -> list[FormulaTerm]:
    """As in R: "a:b" is a product, "a*b" is a, b and a:b, and "s(a)" is a and a curve. A column's own name wins."""

    def position(name: str) -> int:
        for spelling in (name, name.strip()):
            if spelling in names:
                return names.index(spelling)
        raise InputError(
            f'{place}: there is no column "{name.strip()}" to compare. The columns are {listing(names)}.'
            f"{suggestion(name, names)}"
        )

    text = str(written)
    if text in names:
        return [FormulaTerm((position(text),))]
    if smooth := re.fullmatch(r"\s*s\((.*)\)\s*", text):
        column = position(smooth[1])
        return [FormulaTerm((column,)), FormulaTerm((column,), is_curve=True)]
    factors = sorted(map(position, text.split("*" if "*" in text else ":")))
    if len(factors) > MOST_FACTORS:
        raise InputError(f'{place}: "{text}" multiplies {len(factors)} columns, and the most is {MOST_FACTORS}.')
    orders = range(1, len(factors) + 1) if "*" in text else [len(factors)]
    return [FormulaTerm(columns) for order in orders for columns in combinations(factors, order)]


def require_margins(terms: Sequence[FormulaTerm], categories: set[int], names: Sequence[str], place: str) -> None:
    """A product has no coefficient for a category's first level. The other factors' own term must supply it."""
    for term in terms:
        for category in categories.intersection(term.columns):
            margin = FormulaTerm(tuple(column for column in term.columns if column != category))
            if margin.columns and margin not in terms:
                product = term.name(names)
                raise InputError(
                    f'{place}: "{product}" needs "{margin.name(names)}" beside it, since "{names[category]}" is a '
                    f'category. Write "{product.replace(":", "*")}".'
                )


class TermDesign:
    """Every coefficient's column is a product of features: numbers, indicators of later levels, and splines."""

    def __init__(self, table: Table, terms: Sequence[FormulaTerm], device: torch.device) -> None:
        names = table.names or []
        self.levels = {column: table.coded(column).in_order() for column in levels_of(table)}
        numeric = [column for column in range(table.width) if column not in self.levels]
        codes = [table.coded(column).positions_in(levels).to(device) for column, levels in self.levels.items()]
        self.codes = torch.stack(codes, 1) if codes else torch.empty(table.rows, 0, dtype=torch.int64, device=device)
        self.numbers = table.numbers(numeric).detach() if numeric else self.codes[:, :0]
        self.first_levels = {names[column]: levels[0] for column, levels in self.levels.items()}
        later = [(at, code) for at, levels in enumerate(self.levels.values()) for code in range(1, len(levels))]
        self._indicated = self.codes.new_tensor(later).reshape(-1, 2).T
        self.splines: dict[int, _Spline] = {}  # by position among the numbers
        features = [(FormulaTerm((column,)), names[column]) for column in numeric]
        for column, levels in self.levels.items():
            features += [(FormulaTerm((column,)), f"{names[column]}={level}") for level in levels[1:]]
        for term in (term for term in terms if term.is_curve):
            (column,) = term.columns
            if column not in numeric:
                raise InputError(f'{term.name(names)} needs numbers, and "{names[column]}" is a category.')
            at = numeric.index(column)
            sample = self.numbers[sample_rows(table.rows, 100_000), at].to(device, torch.float64)
            spline = self.splines[at] = _Spline(sample[~sample.isnan()], names[column])
            features += [(term, "")] * spline.size
        of_term: dict[FormulaTerm, list[int]] = {}
        for feature, (term, _) in enumerate(features):
            of_term.setdefault(term, []).append(feature)

        choices = [[of_term.get(FormulaTerm((at,), term.is_curve), []) for at in term.columns] for term in terms]
        widths = [math.prod(map(len, options)) for options in choices]
        if sum(widths) > MOST_COEFFICIENTS:
            raise InputError(f"The terms have {sum(widths):,} coefficients, and the most is {MOST_COEFFICIENTS:,}.")
        self.factors = [factors for options in choices for factors in product(*options)]
        self.names = [":".join(features[at][1] for at in factors) for factors in self.factors]  # "" for a spline's
        self.owners = torch.repeat_interleave(torch.tensor(widths, dtype=torch.int64, device=device))
        order = max(map(len, self.factors), default=1)
        padded = [[*factors, *[len(features)] * (order - len(factors))] for factors in self.factors]
        self._index = self.owners.new_tensor(padded).reshape(-1, order)
        self._is_plain = self.factors == [(feature,) for feature in range(len(features))]

    def __call__(self, rows: slice | Tensor) -> Tensor:
        """(rows, coefficients), with NaN for a gap."""
        numbers = self.numbers[rows].to(self.codes.device, torch.float64)
        codes = self.codes[rows][:, self._indicated[0]]
        features = [numbers, (codes == self._indicated[1]).double().masked_fill_(codes < 0, math.nan)]
        features += [spline(numbers[:, at]) for at, spline in self.splines.items()]
        if self._is_plain:
            return torch.cat(features, dim=1)
        return torch.cat([*features, numbers.new_ones(len(numbers), 1)], dim=1)[:, self._index].prod(2)

    def extents(self) -> tuple[Tensor, Tensor]:
        """A usual change in each column (d,), and its range. The first is its deviation, or the gap of two values."""
        sample = self(sample_rows(len(self.codes), MOST_COEFFICIENTS))
        sample = sample.where(~sample.isnan(), sample.nanmedian(0).values)
        low, high = sample.aminmax(dim=0)
        ranges = (high - low).where(high > low, 1)  # a rare level may be missed
        return ranges.where(
            ((sample == low) | (sample == high)).all(0), (sample - sample.mean(0)).square().mean(0).sqrt()
        ), ranges


class _Spline:
    """A natural cubic spline less its best line, so that the column's own coefficient stays its average slope."""

    def __init__(self, values: Tensor, name: str) -> None:
        distinct, shares = values.unique(), values.new_tensor(KNOTS)
        if len(distinct) < 3:
            raise InputError(f's({name}) needs three different values, and "{name}" has {len(distinct)}.')
        self.knots = values.quantile(shares, interpolation="nearest").unique()
        if len(self.knots) < 3:  # most rows share a value
            self.knots = distinct.quantile(shares, interpolation="nearest").unique()
        self.size = len(self.knots) - 2
        self.centre = values.mean()
        centred = values - self.centre
        self.slopes = centred @ self._cubics(values) / centred.square().sum()

    def __call__(self, values: Tensor) -> Tensor:
        """(n,) -> (n, size)."""
        return self._cubics(values) - (values - self.centre)[:, None] * self.slopes

    def _cubics(self, values: Tensor) -> Tensor:
        span = self.knots[-1] - self.knots[0]
        cubes = ((values[:, None] - self.knots) / span).clamp_min(0) ** 3
        differences = (cubes[:, :-1] - cubes[:, -1:]) * span / (self.knots[-1] - self.knots[:-1])
        return differences[:, :-1] - differences[:, -1:]
