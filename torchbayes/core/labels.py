"""Class labels of any type."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torchbayes.core.arrays import require_same_rows
from torchbayes.core.conversion import as_table
from torchbayes.core.errors import InputError
from torchbayes.core.levels import Coded, Level
from torchbayes.core.settings import listing


def as_labels(y: Any, rows: int) -> Coded:
    """One label for each of `rows` rows, none of them missing."""
    table = as_table(y, "y")
    if table.width != 1:
        raise InputError(f"y must have one label per row, but it has {table.width} columns.")
    require_same_rows(rows, table.rows)
    table.require_no_infinity()
    labels = table.coded(0)
    if None in labels.levels:
        row = int((labels.codes == labels.levels.index(None)).nonzero()[0])
        raise InputError(f"y, row {row}: the label is missing (NaN or empty). Correct it or drop the row.")
    return labels


def known_labels(y: Any, rows: int, classes: Sequence[Level]) -> Tensor:
    """Each label's position in `classes`: (rows,). Any other label is an error."""
    labels = as_labels(y, rows)
    codes = labels.positions_in(classes)
    if (codes < 0).any():
        row = int((codes < 0).nonzero()[0])
        label = labels.levels[int(labels.codes[row])]
        raise InputError(f'y, row {row}: "{label}" is not among the fitted classes, {listing(classes)}.')
    return codes


def require_few_classes(classes: Sequence[Level], most: int) -> None:
    if len(classes) > most:
        raise InputError(
            f"y has {len(classes):,} different labels, and the most is {most:,}. Is it a number to predict?"
        )


def require_two_classes(classes: Sequence[Level]) -> None:
    if len(classes) < 2:
        raise InputError(f"y has only one class, {listing(classes)}. A classifier needs at least two.")


def log_odds(logs: Tensor) -> Tensor:
    """Log probabilities -> each class's log odds against the rest, within what float64 tells apart: (n, classes)."""
    logs = logs.clamp(-36, -2.4e-16)
    return logs - (-logs.expm1()).log()
