"""model="auto": a model that suits a stream's recent rows, and errs towards no alarm where they are few."""

import math

from torch import Tensor

from torchbayes.changepoint import kinds
from torchbayes.changepoint.models.base import Model
from torchbayes.changepoint.models.counts import NegativeBinomial
from torchbayes.changepoint.models.gaussian import Gaussian
from torchbayes.changepoint.models.linear import Linear
from torchbayes.changepoint.models.zero_heavy import ZeroHeavy

# Each channel is regressed on all the others' last values, so their number is bounded.
MOST_LAGGED_CHANNELS = 8
# The dispersion is taken this many standard errors above its estimate.
CAUTION = 1.0
FEW_AMOUNTS = 5


def suited_model(values: Tensor, season: Tensor) -> Model:
    """The model that suits rows (n, d), of which this much (n, d) is their season."""
    if all(kinds.is_small_counts(channel) for channel in values.T):
        means = values.mean(0)
        variances = (values - season).diff(dim=0).square().mean(0) / 2 * (1 + CAUTION * math.sqrt(3 / len(values)))
        dispersion = float(((variances - means) / means.square()).maximum(0.01 / means).max())
        return NegativeBinomial(2 ** (math.ceil(2 * math.log2(dispersion)) / 2))  # rounded, so that it seldom changes
    # The first few amounts cannot show more than one run of zeros.
    if all(kinds.is_zero_heavy(channel, 1 if channel.count_nonzero() < FEW_AMOUNTS else 2) for channel in values.T):
        return ZeroHeavy()
    return Linear(lags=1) if values.shape[1] <= MOST_LAGGED_CHANNELS else Gaussian("diagonal")
