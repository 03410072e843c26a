"""What the user declares: each column's likelihood, and classes and levels that the rows may lack."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torchbayes.core.arrays import SparseRows
from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, Level, ordered
from torchbayes.core.roles import has_words
from torchbayes.core.settings import column_position, listing, one_of
from torchbayes.core.table import Table
from torchbayes.naive_bayes.statistics import Statistics

KINDS = ("auto", "categorical", "bernoulli", "multinomial", "gaussian", "binned", "text", "ignored")

Likelihood = str | Mapping[str, str] | Mapping[int, str] | Mapping[str | int, str]


def checked_likelihood(likelihood: object) -> Likelihood:
    if isinstance(likelihood, Mapping):
        return {
            column: one_of(f'The likelihood of column "{column}"', kind, KINDS) for column, kind in likelihood.items()
        }
    return one_of("likelihood", likelihood, KINDS)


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


@dataclass(frozen=True)
class Known:
    classes: Iterable[Any] | None = None
    levels: Mapping[Any, Iterable[Any]] | None = None  # by a column's name or position

    def kinds(self, kinds: list[str], table: Table) -> list[str]:
        """A column that has levels is categorical, unless it was declared otherwise."""
        kinds = list(kinds)
        for column in self._levels():
            position = column_position(column, table.names, table.width)
            if kinds[position] == "auto":
                kinds[position] = "categorical"
        return kinds

    def add_to(self, counted: Statistics) -> Statistics:
        classes = counted.classes if self.classes is None else _covering("classes", self.classes, counted.classes)
        levels = list(counted.tally.levels)
        for column, told in self._levels().items():
            position = column_position(column, counted.names, len(counted.declared))
            if (kind := counted.declared[position]) != "categorical":
                raise InputError(f'`levels` is for categorical columns, and the likelihood of "{column}" is "{kind}".')
            index = counted.tally.columns.index(position)
            levels[index] = _covering(f'levels["{column}"]', told, levels[index])
        if self.classes is not None or self.levels:
            counted.widen(classes, levels)
        return counted

    def _levels(self) -> Mapping[Any, Iterable[Any]]:
        if not isinstance(self.levels, Mapping | None):
            raise InputError('`levels` must map each column to its levels, as {"size": ["small", "large"]} does.')
        return self.levels or {}


def _covering(name: str, told: Iterable[Any], seen: list[Level]) -> list[Level]:
    if isinstance(told, str) or not isinstance(told, Iterable):
        raise InputError(f"`{name}` must be a list, not {told!r}.")
    values = [value.item() if hasattr(value, "item") else value for value in told]
    levels = ordered(as_table(values).coded(0).levels) if values else []
    if others := ordered(set(seen) - set(levels)):
        raise InputError(f"The rows have {listing(others)}, which `{name}` lacks.")
    return levels
