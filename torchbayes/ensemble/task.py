"""Whether a target holds classes or a number."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FEW_VALUES, MOST_CODES, LEAST_FOR_A_SCALE = 20, 200, 5


def are_classes(values: NDArray[Any], counts: NDArray[Any]) -> bool:
    """Of a numeric target's different values, rising, and how often each comes.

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
