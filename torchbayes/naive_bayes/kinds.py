"""Which likelihood each column gets."""

from collections.abc import Mapping

from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing, one_of, suggestion
from torchbayes.core.table import Column, Table

KINDS = ("categorical", "bernoulli")

Likelihood = str | Mapping[str | int, str]


def checked_likelihood(likelihood: object) -> Likelihood:
    if isinstance(likelihood, Mapping):
        return {
            column: one_of(f'The likelihood of column "{column}"', kind, ("auto", *KINDS))
            for column, kind in likelihood.items()
        }
    return one_of("likelihood", likelihood, ("auto", *KINDS))


def column_position(column: str | int, names: list[str] | None, width: int) -> int:
    """A column by its name or, failing that, by its position."""
    if names and str(column) in names:
        return names.index(str(column))
    if isinstance(column, int) and 0 <= column < width:
        return column
    there = f"its columns are {listing(names)}" if names else f"its columns are numbered 0 to {width - 1}"
    raise InputError(f'X has no column "{column}": {there}.{suggestion(column, names or [])}')


def choose_kinds(likelihood: Likelihood, table: Table) -> list[str]:
    kinds = [likelihood if isinstance(likelihood, str) else "auto"] * table.width
    if isinstance(likelihood, Mapping):
        for column, kind in likelihood.items():
            kinds[column_position(column, table.names, table.width)] = kind
    return [_kind_of(table, index) if kind == "auto" else kind for index, kind in enumerate(kinds)]


def _kind_of(table: Table, index: int) -> str:
    column: Column = table.column(index)
    if not isinstance(column, Tensor):
        return "categorical"
    values = column[~column.isnan()].double()
    if (values != values.round()).any():
        raise InputError(f"{table.place(index)} holds fractions. Cut it into a few levels first.")
    binary = ((values == 0) | (values == 1)).all() or (values.abs() == 1).all()
    return "bernoulli" if binary else "categorical"
