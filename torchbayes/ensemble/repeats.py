"""Whose rows an ensemble's are: by the groups that it was told of, or by those that it finds."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.levels import Coded, code_numbers
from torchbayes.core.notes import Topic, TopicalNote
from torchbayes.core.repeats import cell_hashes, find_repeats
from torchbayes.core.structure import Structure, with_columns
from torchbayes.core.table import Column, Table
from torchbayes.ensemble.training import Training


@dataclass(frozen=True)
class FoundGroups:
    groups: Tensor  # (n,) codes
    fingerprint: list[int]  # the columns by which new rows of a group are known, if any
    names: list[int]  # the columns of labels that only name the groups
    firsts: Tensor  # (m,) the rows that are no copy of an earlier one, target and all
    copy_of: Tensor  # (n,) positions among those
    note: str

    @property
    def are_copies(self) -> bool:
        """Whether each group is one row and its copies."""
        return len(self.firsts) == int(self.groups.max()) + 1

    def applied_to(self, training: Training) -> Training:
        """The training without the copies, and with the groups as one more column."""
        rows, structure = training.rows, training.structure
        if not self.are_copies:
            structure = replace(structure, groups=rows.table.width)
            rows = replace(rows, table=with_columns(rows.table, ["(groups)"], [self.groups]))
        return replace(training, rows=rows, structure=structure).take(self.firsts)

    def with_copies(self, judged: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        """Rows of that training (m,) and their held-out outputs -> the same among all rows, copies too."""
        places = judged.new_full((len(self.firsts),), -1).index_copy_(
            0, judged, torch.arange(len(judged), device="cpu")
        )
        rows = (places[self.copy_of] >= 0).nonzero()[:, 0]
        return rows, held[places[self.copy_of[rows]]]


def groups_found_in(training: Training) -> FoundGroups | None:
    table, y, columns = training.rows.table, training.rows.y, sorted(training.plain + training.text)
    if not (repeats := find_repeats(table, columns, y.coded(0) if training.job.classes else y.column(0))):
        return None
    count = int(repeats.groups.max()) + 1
    names = [column for column in columns if _names_groups(table.column(column), repeats.groups, count)]
    names = names if len(names) < len(columns) else []
    whole_rows = cell_hashes(table, columns).sum(1) ^ cell_hashes(y, [0])[:, 0]
    _, firsts, copy_of = np.unique(whole_rows, return_index=True, return_inverse=True)
    order = firsts.argsort()
    copies = (
        f", and {table.rows - len(firsts):,} exact copies were not counted again" if len(firsts) < table.rows else ""
    )
    note = (
        f"{repeats.describe(table, len(columns))}. Each group was held out whole{copies}. "
        "groups=False takes the rows as independent."
    )
    rows = map(torch.from_numpy, (repeats.groups, firsts[order], order.argsort()[copy_of]))
    groups, kept, originals = rows
    return FoundGroups(
        groups, names[:1] or repeats.fingerprint, names, kept, originals, TopicalNote.on(Topic.FOUND_GROUPS, note)
    )


def subjects_of(table: Table, structure: Structure, fingerprint: list[int]) -> Coded | None:
    if fingerprint:
        return code_numbers(
            torch.from_numpy((cell_hashes(table, fingerprint).sum(1) >> np.uint64(11)).astype(np.int64))
        )
    return None if structure.groups is None else table.coded(structure.groups)


def _names_groups(column: Column, groups: np.ndarray, count: int) -> bool:
    """Whether a column has about one label for each group."""
    if not isinstance(column, Coded):
        return False
    pairs = len(np.unique(groups * len(column.levels) + column.codes.numpy()))
    return pairs <= 1.25 * min(count, len(column.levels))
