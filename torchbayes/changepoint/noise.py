"""What kind of noise a channel has. Every function takes (N, d) and answers for each channel."""

import math

import torch
from torch import Tensor

from torchbayes.changepoint.lines import Lines
from torchbayes.core.bounds import TINY
from torchbayes.core.sampling import sample_rows

# A spike stands this many local steps from the median of the five rows around it.
SPIKE = 5.0
# And a holiday this many median deviations from the median of a longer stretch.
HOLIDAY = 3.5
# Dickey and Fuller's 1% point of N (1 - rho), with a trend: below it, a series may be a random walk.
UNIT_ROOT = 29.5
MOST_LAGS = 24
SIGNIFICANCE = 1e-3
MOST_CORRELATION = 0.99
# Variances within this factor of one another are pooled.
ALIKE = 2.0


def without_spikes(values: Tensor) -> Tensor:
    """Spikes of one or two rows, replaced by the median around them. The values are in typical steps."""
    rows, reach = len(values), 10
    padded = _mirrored(values, reach)
    medians = padded[reach - 2 : rows + reach + 2].unfold(0, 5, 1).median(-1).values
    row, channel = ((values - medians).abs() > SPIKE).nonzero().T
    local_step = padded.unfold(0, 2 * reach + 1, 1)[row, channel].diff().abs().median(-1).values
    is_spike = (values - medians)[row, channel].abs() > SPIKE * local_step
    return values.index_put((row[is_spike], channel[is_spike]), medians[row, channel][is_spike])


def without_holidays(values: Tensor, longest: int) -> Tensor:
    """One channel (n,), with what stands out for at most `longest` rows cut back to the edge of the noise around it."""
    stride = max(longest // 10, 1)
    reach = longest // stride

    def medians(sample: Tensor, reach: int) -> Tensor:
        """Each end takes the nearest whole window, since a mirror would double a holiday there."""
        reach = min(reach, (len(sample) - 1) // 2)
        whole = sample.unfold(0, 2 * reach + 1, 1).median(-1).values
        return torch.cat([whole[:1].expand(reach), whole, whole[-1:].expand(reach)])

    sample = values[::stride]
    levels = medians(sample, reach)
    edge = HOLIDAY * medians((sample - levels).abs(), 3 * reach).clamp_min(1 / math.sqrt(2))
    # Beside a step the median is drawn towards the other side, so those nearby count too.
    nearby = _mirrored(levels, reach // 3).unfold(0, 2 * (reach // 3) + 1, 1)
    low, high = (
        bound.repeat_interleave(stride)[: len(values)] for bound in (nearby.amin(1) - edge, nearby.amax(1) + edge)
    )
    beyond = values - values.clamp(low, high)
    # What is far out goes altogether. What has not come back by the last row is no holiday yet.
    cleaned = (values - beyond).where(beyond.abs() < (high - low) / 2, (low + high) / 2)
    has_come_back = (beyond * beyond[-1] <= 0).flip(0).cumsum(0).flip(0) > 0
    return cleaned.where(has_come_back, values)


def _mirrored(values: Tensor, reach: int) -> Tensor:
    """With so many rows more at each end."""
    index = torch.arange(-reach, len(values) + reach, device=values.device).abs()
    return values[index.minimum(2 * len(values) - 2 - index).clamp_min(0)]


def step_correlation(values: Tensor, changes: Tensor) -> Tensor:
    """An AR(1) coefficient that needs no fitted mean: the variance of two steps is 1 + rho times that of one.

    Steps across the changes (m,) are left out. Above 1, steps tend to continue, which no AR(1) series does.
    """
    segment = torch.bucketize(torch.arange(len(values), device=values.device), changes, right=True)

    def variance(lag: int) -> Tensor:
        steps = (values[lag:] - values[:-lag])[segment[lag:] == segment[:-lag]]
        if not len(steps):  # a sparse channel, cut by the others' changes
            return torch.zeros_like(values[0])
        sizes = (steps - steps.median(0).values).abs()
        typical = sizes.kthvalue(math.ceil(0.8 * len(sizes)), dim=0).values / 1.28
        return sizes.minimum(3 * typical).square().mean(0)

    one, two = variance(1), variance(2)
    return (two / one - 1).where(one > 1e-12, 0.0)


def is_noiseless(values: Tensor, run: int) -> Tensor:
    """Whether every value is held for `run` rows or more, so that rounding cannot be what makes it jump."""
    return ((values.diff(dim=0) != 0).unfold(0, run, 1).sum(-1) <= 1).all(0)


def autocorrelation(residuals: Tensor, lag: int = 1) -> Tensor:
    return (residuals[lag:] * residuals[:-lag]).sum(0) / residuals.square().sum(0).clamp_min(1.0)


def kurtosis(residuals: Tensor) -> Tensor:
    return residuals.square().square().mean(0) / residuals.square().mean(0).square().clamp_min(TINY)


def innovations(residuals: Tensor) -> Tensor:
    """What AR(1) leaves of the residuals, with mean 0 and variance 1: (N - 1, d)."""
    left = residuals[1:] - autocorrelation(residuals) * residuals[:-1]
    return (left - left.mean(0)) / left.std(0).clamp_min(1e-6)


def wanders(residuals: Tensor, by_steps: Tensor) -> Tensor:
    """Whether the residuals show no pull back to the fit, and Gaussian AR(1) noise does not explain that.

    `by_steps` (d,) is the `step_correlation`.
    """
    rows, left = len(residuals), innovations(residuals)
    lags = min(MOST_LAGS, rows // 4)
    ljung_box = rows * (rows + 2) * sum(autocorrelation(left, k).square() / (rows - k) for k in range(1, lags + 1))
    patterned = torch.special.gammaincc(left.new_tensor(lags / 2), ljung_box / 2) < SIGNIFICANCE
    jumpy = kurtosis(left) > 3 + 6 * math.sqrt(24 / rows)
    smooth = by_steps > 1 + 2 / math.sqrt(rows)
    rho = autocorrelation(residuals)
    return (rows * (1 - rho) < UNIT_ROOT) & (rho > 0.5) & (patterned | jumpy | smooth)


def effective_fraction(correlation: Tensor) -> Tensor:
    """The mean of n AR(1) rows is as precise as that of n (1 - rho) / (1 + rho) independent ones."""
    rho = correlation.clamp(0, MOST_CORRELATION)
    return (1 - rho) / (1 + rho)


def residual_correlation(residuals: Tensor, lines: float) -> Tensor:
    """Of the residuals from so many lines; 0 if chance explains it."""
    rows, rho = len(residuals), autocorrelation(residuals)
    # Each line that was taken out lowers the residuals' correlation by about 2 (1 + rho) / N.
    rho = rho + 2 * lines * (1 + rho) / rows
    return rho * (rho > min(2.5 / math.sqrt(rows), 0.25))


def tail_fraction(residuals: Tensor) -> Tensor:
    """With heavy tails, a variance is estimated (kurtosis - 1) / 2 times as loosely; 1 if chance explains them."""
    fourth = kurtosis(residuals)
    return (2 / (fourth - 1)).where(fourth > 3 + 2 * math.sqrt(24 / len(residuals)), 1.0)


def fraction_of_rows(lines: Lines) -> Tensor:
    """What a row counts for, given the residuals' correlation and tails."""
    residuals = lines.standardised
    return effective_fraction(residual_correlation(residuals, len(lines.means))) * tail_fraction(residuals)


def usual_variance(lines: Lines, changes: Tensor) -> Tensor:
    """That of the segments which are about as noisy as the median row's."""
    rows = len(lines.segment)
    variances = lines.variances[lines.segment]
    median = variances[sample_rows(rows, 10_000)].median(0).values
    alike = (variances <= ALIKE * median) & (variances >= median / ALIKE)
    pooled = (variances * alike).sum(0) / alike.sum(0)
    return (pooled * (rows / max(rows - 2 * len(changes) - 2, rows / 2))).clamp_min(TINY)
