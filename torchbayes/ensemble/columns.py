"""Which of a table's columns each member gets."""

from dataclasses import dataclass, replace

from torch import Tensor

from torchbayes.boosting import TreeLearner
from torchbayes.core.encoder import MOST_LEVELS
from torchbayes.core.sparse import SparseRows
from torchbayes.core.table import Table
from torchbayes.naive_bayes.kinds import declared_kinds

MOST_DENSE = 1_000  # columns of a sparse matrix; more are taken for counts of words


@dataclass(frozen=True)
class Roles:
    plain: list[int]  # numbers, dates and categories
    text: list[int]
    left_out: dict[str, list[int]]  # by reason


def roles_of(table: Table, *, reads_text: bool) -> Roles:
    if isinstance(table.cells, SparseRows):
        return Roles([], list(range(table.width)), {})
    found: dict[str, list[int]] = {}
    for index, kind in enumerate(declared_kinds("auto", table)):
        found.setdefault(_role(table, index, kind == "text", reads_text), []).append(index)
    return Roles(found.pop("plain", []), found.pop("text", []), found)


def only(table: Table, columns: list[int]) -> Table:
    if len(columns) == table.width:
        return table
    names = [table.names[index] for index in columns] if table.names else None
    dates = tuple(columns.index(index) for index in table.dates if index in columns)
    if isinstance(table.cells, Tensor):
        return replace(table, cells=table.numbers(columns), names=names, dates=dates)
    return replace(table, cells=[table.column(index) for index in columns], names=names, dates=dates)


def _role(table: Table, index: int, has_words: bool, reads_text: bool) -> str:
    cells = table.column(index)
    if isinstance(cells, Tensor):
        return "empty" if cells.isnan().all() else "plain"
    levels = len(set(cells.levels) - {None})
    if has_words and levels > min(table.rows / 5, MOST_LEVELS):  # a few long answers are categories
        return "text" if reads_text else "free text, which is read only for classes"
    if levels > max(0.9 * table.rows, 10):
        return "texts that hardly repeat"
    if levels > TreeLearner.takes_levels:
        return f"more than {TreeLearner.takes_levels:,} different texts"
    return "plain" if levels else "empty"
