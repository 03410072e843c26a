"""Rows that belong together: the groups that the user names, those that repeat, and columns that may name some."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from torchbayes.core.conversion import as_regressors, as_table
from torchbayes.core.repeats import LEAST_GROUPS, find_repeats
from torchbayes.core.roles import roles_of
from torchbayes.core.validation import WholeGroups
from torchbayes.data.census import Census
from torchbayes.data.split import FOUND_GROUPS, Examples

IDENTIFYING = r"(?i:(^|[\W_])(id|uuid|subject|patient|participant|person|customer|client|user)$)|[a-z]I[dD]$"
SERIAL = r"[^\W\d]{1,10}[-_ #]?\d+"  # as in C0042
LEAST_REPEATS = 1.5  # rows for each identifier


def is_named_like_an_identifier(name: str) -> bool:
    return bool(re.search(IDENTIFYING, name.strip()))


def identifier_notes(censuses: dict[str, Census]) -> list[str]:
    """For the first column that looks like an identifier and repeats."""
    for name, census in censuses.items():
        labels, rows = len(census.counts), census.counts.total()
        if census.uncounted or census.is_cut or labels < LEAST_GROUPS or rows < LEAST_REPEATS * labels:
            continue
        if is_named_like_an_identifier(name) or all(re.fullmatch(SERIAL, cell) for cell in census.counts):
            return [
                f'"{name}" looks like an identifier, and its {labels:,} values repeat. If the model will meet new '
                f"ones, set data.group={name if name.isidentifier() else repr(name)}."
            ]
    return []


def with_found_groups(rows: Examples, of_classes: bool) -> tuple[Examples, list[str]]:
    table, y = as_regressors(rows.X), as_table(rows.y.to_frame(), "y")
    columns = [at for at, role in enumerate(roles_of(table)) if role.is_free_text or not role.is_identifier]
    if not (repeats := find_repeats(table, columns, y.coded(0) if of_classes else y.column(0))):
        return rows, []
    note = (
        f"{repeats.describe(table, len(columns))}. Wherever we hold rows out, a group stays together. "
        "data.group=false takes the rows as independent."
    )
    return replace(rows, groups=pd.Series(repeats.groups, rows.y.index, name=FOUND_GROUPS)), [note]


def split_by_group(rows: Examples, of_classes: bool, share: float, seed: int) -> tuple[Examples, Examples]:
    assert rows.groups is not None
    strata = rows.y.factorize(sort=True)[0] if of_classes else np.zeros(len(rows), np.int64)
    is_test = WholeGroups(rows.groups.factorize(sort=True)[0]).test_rows(strata, share, seed)
    return rows.take(~is_test), rows.take(is_test)
