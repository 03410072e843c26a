"""Whether a target holds classes or a number."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.batches import Batch
from torchbayes.core.bounds import TINY
from torchbayes.core.errors import InputError
from torchbayes.core.labels import as_labels, known_labels, require_two_classes
from torchbayes.core.levels import Level, ordered

FEW_VALUES, MOST_CODES, LEAST_FOR_A_SCALE = 20, 200, 5


class Target(NamedTuple):
    task: str  # "classify" or "regress"
    classes: list[Level]
    values: Tensor  # (n,) positions among the classes, or numbers
    notes: list[str]


def weighted_rows(rows: Batch, task: str) -> tuple[Batch, Tensor]:
    """The rows that have any weight, and their positions. All are checked first, so that errors name the right row."""
    rows.table.require_no_infinity()
    if rows.y.width != 1:
        raise InputError("y must be one column of labels or numbers.")
    if task == "regress":
        rows.y.finite_numbers()
    as_labels(rows.y, rows.table.rows)  # names a gap
    if rows.weights is None:
        return rows, torch.arange(rows.table.rows, device="cpu")
    positions = rows.weights.nonzero()[:, 0].cpu()
    return rows.take(positions), positions


def target_of(rows: Batch, task: str, is_rate: bool) -> Target:
    cells, notes = rows.y.column(0), []
    if is_rate and (task == "classify" or not isinstance(cells, Tensor)):
        raise InputError("exposure= is for a count or an amount, and not for classes.")
    if is_rate:
        task = "regress"
    if task == "auto" and isinstance(cells, Tensor):
        values, counts = np.unique(cells.cpu().double().numpy(), return_counts=True)
        task = "classify" if are_classes(values, counts) else "regress"
        taken, other = ("classes", "regress") if task == "classify" else ("a number", "classify")
        notes = [f'Took the target for {taken}; task="{other}" says otherwise.']
    if task == "regress":
        targets = rows.y.numbers()[:, 0].double()
        if is_rate and (targets < 0).any():
            raise InputError(f"y, row {int((targets < 0).nonzero()[0])}: with an exposure, y cannot be negative.")
        return Target(task, [], targets, notes)
    classes = ordered(rows.y.coded(0).levels)
    require_two_classes(classes)
    return Target("classify", classes, known_labels(rows.y, rows.table.rows, classes), notes)


def are_classes(values: NDArray[Any], counts: NDArray[Any]) -> bool:
    """Whether a numeric target holds classes, from its different values, rising, and how often each comes.

    Two values are classes. More are if they are whole and repeat, unless their counts rise to one peak and fall away
    to a rare end, as those of a rating or a count do.
    """
    if len(values) <= 2:
        return True
    if (values % 1 != 0).any() or counts.mean() < 3 or len(values) > MOST_CODES:
        return False
    if len(values) > FEW_VALUES:
        return bool(counts.min() >= max(counts.mean() / 5, 3) and counts.min() >= counts.max() / 3)
    # Depth of each valley in the histogram.
    dips = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]) - counts
    has_one_peak = (dips <= 3 * np.sqrt(counts + dips)).all()
    return not (len(values) >= LEAST_FOR_A_SCALE and has_one_peak and min(counts[0], counts[-1]) < counts.max() / 5)


def loss_for(targets: Tensor, is_rate: bool) -> str:
    """The trees' loss for numbers (n,). Amounts, which are skewed and never negative, are modelled by their logs."""
    skewness = ((targets - targets.mean()) / targets.std().clamp_min(TINY)).pow(3).mean()
    if is_rate or not (targets.min() >= 0 and skewness > 1.7 and len(targets.unique()) > 2):
        return "poisson" if is_rate else "squared"
    # Across orders of magnitude, Poisson's loss would not heed the small ones.
    return "gamma" if targets.min() > 0 and targets.log().std() > 1.2 else "poisson"
