"""Rows that belong together: the groups that the user names, those that repeat, and columns that may name some."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.conversion import as_regressors, as_table
from torchbayes.core.repeats import LEAST_GROUPS, cell_hashes, find_repeats
from torchbayes.core.roles import is_named_like_an_identifier, roles_of
from torchbayes.core.validation import WholeGroups
from torchbayes.data.census import Census
from torchbayes.data.split import FOUND_GROUPS, Examples

SERIAL = r"([^\W\d]{1,10})[-_ #]?(\d+)"  # as in C0042
LEAST_REPEATS = 1.5  # rows for each identifier


def identifier_notes(censuses: dict[str, Census]) -> list[str]:
    """For the first column that looks like an identifier and repeats."""
    for name, census in censuses.items():
        labels, rows = len(census.counts), census.counts.total()
        if census.uncounted or census.is_cut or labels < LEAST_GROUPS or rows < LEAST_REPEATS * labels:
            continue
        if is_named_like_an_identifier(name) or _are_serial(census.counts):
            return [
                f'"{name}" looks like an identifier, and its {labels:,} values repeat. If the model will meet new '
                f"ones, set data.group={name if name.isidentifier() else repr(name)}."
            ]
    return []


def _are_serial(labels: Collection[str]) -> bool:
    """Grades such as A1 to G5 are not: most of what tells them apart is their letters."""
    parts = [found.groups() for label in labels if (found := re.fullmatch(SERIAL, label))]
    return len(parts) == len(labels) and len({number for _, number in parts}) > len(parts) / 2


def with_found_groups(rows: Examples, of_classes: bool, share: float) -> tuple[Examples, list[str], list[str]]:
    """Of that `share` of a table: the rows, the columns that are the same within a group, and notes."""
    table, y = as_regressors(rows.X), as_table(rows.y.to_frame(), "y")
    columns = [at for at, role in enumerate(roles_of(table)) if role.is_free_text or not role.is_identifier]
    if not (repeats := find_repeats(table, columns, y.coded(0) if of_classes else y.column(0), share)):
        return rows, [], []
    found = repeats.describe(table, len(columns)).replace("The", "A sample's" if share < 1 else "The", 1)
    note = (
        f"{found}. Wherever we hold rows out, a group stays together. data.group=false takes the rows as independent."
    )
    groups = pd.Series(repeats.groups, rows.y.index, name=FOUND_GROUPS)
    return replace(rows, groups=groups), list(rows.X.columns[repeats.fingerprint]), [note]


def group_keys(cells: pd.DataFrame, seed: int) -> NDArray[np.uint64]:
    """A hash of each row, which is the same in any chunk and on any rank: (n,)."""
    hashes = cell_hashes(as_regressors(cells), range(cells.shape[1])).sum(1)
    return pd.util.hash_array(hashes + np.uint64(seed)) >> np.uint64(11)


def split_by_group(rows: Examples, of_classes: bool, share: float, seed: int) -> tuple[Examples, Examples]:
    assert rows.groups is not None
    strata = rows.y.factorize(sort=True)[0] if of_classes else np.zeros(len(rows), np.int64)
    is_test = WholeGroups(rows.groups.factorize(sort=True)[0]).test_rows(strata, share, seed)
    return rows.take(~is_test), rows.take(is_test)
