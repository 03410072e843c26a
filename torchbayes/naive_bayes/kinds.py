"""The likelihood that the user asks for in each column, and what a column's type alone settles."""

from collections.abc import Mapping

from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded
from torchbayes.core.roles import has_words
from torchbayes.core.settings import listing, one_of, suggestion
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Table

KINDS = ("auto", "categorical", "bernoulli", "multinomial", "gaussian", "binned", "text", "ignored")

Likelihood = str | Mapping[str, str] | Mapping[int, str] | Mapping[str | int, str]


def checked_likelihood(likelihood: object) -> Likelihood:
    if isinstance(likelihood, Mapping):
        return {
            column: one_of(f'The likelihood of column "{column}"', kind, KINDS) for column, kind in likelihood.items()
        }
    return one_of("likelihood", likelihood, KINDS)


def column_position(column: str | int, names: list[str] | None, width: int) -> int:
    """A column by its name or, failing that, by its position."""
    if names and str(column) in names:
        return names.index(str(column))
    if isinstance(column, int) and 0 <= column < width:
        return column
    there = f"its columns are {listing(names)}" if names else f"its columns are numbered 0 to {width - 1}"
    raise InputError(f'X has no column "{column}": {there}.{suggestion(column, names or [])}')


def declared_kinds(likelihood: Likelihood, table: Table) -> list[str]:
    """Each column's kind. "auto" remains where the counts will decide."""
    default = likelihood if isinstance(likelihood, str) else "auto"
    kinds = ["multinomial" if default == "auto" and isinstance(table.cells, SparseRows) else default] * table.width
    if isinstance(likelihood, Mapping):
        for column, kind in likelihood.items():
            kinds[column_position(column, table.names, table.width)] = kind
    if isinstance(table.cells, list):
        for index, cells in enumerate(table.cells):
            if isinstance(cells, Coded) and kinds[index] in ("auto", "multinomial"):
                kinds[index] = _kind_of_coded(cells, table) if kinds[index] == "auto" else "text"
    return kinds


def _kind_of_coded(column: Coded, table: Table) -> str:
    if not any(isinstance(level, str) for level in column.levels):
        return "auto" if column.levels == [None] else "categorical"  # numbers that a frame marks as categories
    return "text" if has_words(column, table) else "auto"
