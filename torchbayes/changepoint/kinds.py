"""What kind of data one channel (n,) is."""

from torch import Tensor

from torchbayes.changepoint.models.level_or_line import MIN_SIZE
from torchbayes.changepoint.sizes import is_noiseless

# Counts that are typically larger than this are as good as measurements, which may also have slopes.
LARGEST_COUNT = 15
# Whole numbers whose steps vary less than this share of what Poisson counts' would are ratings or roundings.
LEAST_DISPERSION = 0.6
ZERO_SHARE = 0.05


def is_yes_or_no(values: Tensor) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def is_small_counts(values: Tensor, share: float = 0.5) -> bool:
    """Whether the values are noisy counts, of which at least this share of those above 0 are small."""
    if len(values) <= MIN_SIZE or not ((values >= 0) & (values % 1 == 0)).all():
        return False
    is_noisy = values.diff().square().mean() / 2 > LEAST_DISPERSION * values.mean()
    return bool(
        is_noisy
        and (values[values > 0] <= LARGEST_COUNT).double().mean() >= share
        and not is_noiseless(values, MIN_SIZE)
    )


def is_zero_heavy(values: Tensor, fewest_runs: int) -> bool:
    """Whether they are amounts that are often 0. Zeros in fewer runs than this are an outage, or a late start."""
    zero = values == 0
    runs = (zero[1:] & ~zero[:-1]).sum() + zero[0]
    return bool((values >= 0).all() and zero.sum() >= ZERO_SHARE * len(values) and runs >= fewest_runs)
