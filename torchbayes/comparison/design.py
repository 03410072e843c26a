"""The terms of a table as columns of numbers."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from torchbayes.comparison.terms import Term
from torchbayes.core.encoder import Encoder, levels_of
from torchbayes.core.errors import InputError
from torchbayes.core.sampling import sample_rows
from torchbayes.core.table import Table

MOST_COEFFICIENTS = 5_000
KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)  # Harrell's quantiles, for four degrees of freedom
KNOT_ROWS = 100_000


class Design:
    """Every coefficient's column is a product of features: numbers, indicators of later levels, and splines."""

    def __init__(self, table: Table, names: Sequence[str], terms: Sequence[Term], device: torch.device) -> None:
        with device:
            self.encoder = encoder = Encoder(table.title)
        encoder.learn(table, [levels_of(table)])
        self.codes = encoder.codes(table)
        self.numbers = table.numbers(encoder.numeric).detach() if encoder.numeric else self.codes[:, :0]
        self.first_levels = {names[at]: own[0] for at, own in zip(encoder.categorical, encoder.levels, strict=True)}
        self.splines: dict[int, _Spline] = {}  # by position among the numbers
        features = [(Term((column,)), names[column]) for column in encoder.numeric]
        for column, levels in zip(encoder.categorical, encoder.levels, strict=True):
            features += [(Term((column,)), f"{names[column]}={level}") for level in levels[1:]]
        for term in (term for term in terms if term.is_curve):
            (column,) = term.columns
            if column not in encoder.numeric:
                raise InputError(f'{term.name(names)} needs numbers, and "{names[column]}" is a category.')
            at = encoder.numeric.index(column)
            sample = self.numbers[sample_rows(table.rows, KNOT_ROWS), at].to(device, torch.float64)
            spline = self.splines[at] = _Spline(sample, names[column])
            features += [(term, "")] * spline.size
        of_term: dict[Term, list[int]] = {}
        for feature, (term, _) in enumerate(features):
            of_term.setdefault(term, []).append(feature)

        choices = [[of_term.get(Term((at,), term.is_curve), []) for at in term.columns] for term in terms]
        widths = [math.prod(map(len, own)) for own in choices]
        if sum(widths) > MOST_COEFFICIENTS:
            raise InputError(f"The terms have {sum(widths):,} coefficients, and the most is {MOST_COEFFICIENTS:,}.")
        self.factors = [factors for own in choices for factors in product(*own)]
        self.names = [":".join(features[at][1] for at in factors) for factors in self.factors]  # "" for a spline's
        self.owners = torch.repeat_interleave(torch.tensor(widths, dtype=torch.int64, device=device))
        order = max(map(len, self.factors), default=1)
        padded = [[*factors, *[len(features)] * (order - len(factors))] for factors in self.factors]
        self._index = self.owners.new_tensor(padded).reshape(-1, order)
        self._is_plain = self.factors == [(feature,) for feature in range(len(features))]

    def __call__(self, rows: slice) -> Tensor:
        """(rows, coefficients)."""
        numbers = self.numbers[rows].to(self.codes.device, torch.float64)
        features = [numbers, self.encoder.indicators_of(self.codes[rows], skip=1)]
        features += [spline(numbers[:, at]) for at, spline in self.splines.items()]
        if self._is_plain:
            return torch.cat(features, dim=1)
        return torch.cat([*features, numbers.new_ones(len(numbers), 1)], dim=1)[:, self._index].prod(2)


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
