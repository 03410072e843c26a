"""What enters or leaves a model as a whole: a column, a product of columns, or a smooth curve in one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, suggestion

MOST_FACTORS = 4


@dataclass(frozen=True)
class Term:
    columns: tuple[int, ...]  # rising; several are multiplied
    is_curve: bool = False  # what a spline adds to the column's line

    def name(self, names: Sequence[str]) -> str:
        product = ":".join(names[column] for column in self.columns)
        return f"s({product})" if self.is_curve else product


def parsed(written: object, names: Sequence[str], place: str) -> list[Term]:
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
        return [Term((position(text),))]
    if smooth := re.fullmatch(r"\s*s\((.*)\)\s*", text):
        column = position(smooth[1])
        return [Term((column,)), Term((column,), is_curve=True)]
    factors = sorted(map(position, text.split("*" if "*" in text else ":")))
    if len(factors) > MOST_FACTORS:
        raise InputError(f'{place}: "{text}" multiplies {len(factors)} columns, and the most is {MOST_FACTORS}.')
    orders = range(1, len(factors) + 1) if "*" in text else [len(factors)]
    return [Term(columns) for order in orders for columns in combinations(factors, order)]


def require_margins(terms: Sequence[Term], categories: set[int], names: Sequence[str], place: str) -> None:
    """A product has no coefficient for a category's first level. The other factors' own term must supply it."""
    for term in terms:
        for category in categories.intersection(term.columns):
            margin = Term(tuple(column for column in term.columns if column != category))
            if margin.columns and margin not in terms:
                product = term.name(names)
                raise InputError(
                    f'{place}: "{product}" needs "{margin.name(names)}" beside it, since "{names[category]}" is a '
                    f'category. Write "{product.replace(":", "*")}".'
                )
