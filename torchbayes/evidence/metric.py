"""The metric under which a kernel best predicts each row from its neighbours."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

LEAST_NOISE = 2e-4  # of the kernel's variance
NEIGHBOURS, POOL = 256, 20_000  # each step sees so many rows, found among so many
# Priors: the precision of the log scales about their mean, and of a mixing entry for each coordinate that there is.
SCALE_PRECISION, MIXING_PRECISION = 2.0, 30.0
RATE, MIXING_RATE = 0.25, 0.2
REMEASURED = 4  # steps, after which neighbours are found by the latest metric
MEMORY = 0.7  # of the errors' variance, which differs from one neighbourhood to the next
# Added to each squared distance. The root would otherwise magnify the rounding of one that is 0.
SOFTENING = 1e-6
FARTHEST = 50.0  # the kernel's products with itself then stay clear of subnormal numbers, which are slow


def distances(first: Tensor, second: Tensor) -> Tensor:
    """(..., n, q), (..., m, q) -> (..., n, m)."""
    squares = (first @ (-2 * second.mT)).add_(first.square().sum(-1, keepdim=True) + SOFTENING)
    return squares.add_(second.square().sum(-1)[..., None, :]).clamp_min_(SOFTENING).sqrt_()


def matern(apart: Tensor, smoothness: Tensor) -> Tensor:
    """Matern's kernels of order 1/2, 3/2 and 5/2, with the shares 1 - s, s - s^3 and s^3. Elementwise.

    k(r) = (1 + s r + s^3 r^2 / 3) exp(-r)
    """
    apart = apart.clamp_max(FARTHEST)
    return torch.addcmul(smoothness, apart, smoothness**3 / 3).mul_(apart).add_(1).mul_(apart.neg_().exp_())


class Metric(NamedTuple):
    """Any leading dimensions are of several metrics."""

    scales: Tensor  # (..., 1, q)
    mixing: Tensor  # (..., q, q), added to the identity; or (..., 0, 0)
    noise: Tensor  # (..., 1, 1) a variance
    smoothness: Tensor  # (..., 1, 1) from 0 to 1

    def points(self, coordinates: Tensor) -> Tensor:
        """(..., n, q) -> the same, among which distance is Euclid's."""
        scaled = coordinates * self.scales
        return scaled + scaled @ self.mixing if self.mixing.numel() else scaled

    def each(self) -> list["Metric"]:
        return [Metric(*parts) for parts in zip(*self, strict=True)]

    def mean(self) -> "Metric":
        return Metric(*(part.mean(0) for part in self))


def learn_metrics(
    coordinates: Tensor,
    owners: Tensor,
    targets: Tensor,
    counts: Tensor,
    pools: Tensor,
    steps: int,
    seed: int,
    mixed: int = 0,
) -> Metric:
    """A metric from each pool (pools, m) of the rows (n, q), with their centred targets (n, T) and weights (n,).

    Coordinates with the same `owners` (q,) share a scale. `mixed` is q if it may also take their combinations.
    """
    pools, inputs = pools[:, :POOL], int(owners.max()) + 1
    # The logs of the scales and of the noise, and the log odds of the smoothness.
    start = [math.log(0.5 / inputs**0.5)] * inputs + [math.log(0.1), 0.0]
    logs, mixing = targets.new_tensor([start] * len(pools)), targets.new_zeros(len(pools), mixed, mixed)
    rates = RATE, MIXING_RATE / max(mixed, 1) ** 0.5
    moments: list[Any] = [
        [[torch.zeros_like(each)], [torch.zeros_like(each)], [], [torch.zeros((), device="cpu")]]
        for each in (logs, mixing)
    ]

    def metric() -> Metric:
        noise, smoothness = logs[:, -2:, None, None].unbind(1)
        return Metric(logs[:, None, owners].exp(), mixing, noise.exp() + LEAST_NOISE, smoothness.sigmoid())

    pooled, size = coordinates[pools], min(NEIGHBOURS, pools.shape[1])
    share = size / pools.shape[1]  # of the prior, that one step's rows bear
    firsts = torch.randint(pools.shape[1], (steps,), generator=torch.Generator().manual_seed(seed), device="cpu")
    variances = None
    for step, first in enumerate(firsts.tolist()):
        now = metric()
        if step % REMEASURED == 0:
            points = now.points(pooled)
            squares = points.square().sum(2)
        apart = squares - 2 * (points[:, first, None] @ points.mT)[:, 0]
        rows = pools.gather(1, apart.topk(size, largest=False).indices)
        near = coordinates[rows]
        slopes, variances = fit_slopes(now, near - near[:, :1], targets[rows], counts[rows], variances)
        pull = share * SCALE_PRECISION * (logs[:, :-2].mean(1, keepdim=True) - logs[:, :-2])
        by_log = [
            pull.index_add(1, owners, (slopes.scales * now.scales)[:, 0]),
            (slopes.noise * (now.noise - LEAST_NOISE))[:, 0],
            (slopes.smoothness * now.smoothness * (1 - now.smoothness))[:, 0],
        ]
        gradients = torch.cat(by_log, dim=1), slopes.mixing - share * MIXING_PRECISION * mixed * mixing
        for values, gradient, averages, rate in zip((logs, mixing), gradients, moments, rates, strict=True):
            lr = rate * min(2 * (1 - step / steps), 1)
            # The function, since torch.optim's classes take a second to import the compiler.
            adam(
                [values],
                [gradient],
                *averages,
                lr=lr,
                beta1=0.7,
                beta2=0.95,
                eps=1e-8,
                weight_decay=0,
                amsgrad=False,
                maximize=True,
            )
    return metric()


def fit_slopes(
    metric: Metric, coordinates: Tensor, targets: Tensor, counts: Tensor, variances: Tensor | None
) -> tuple[Metric, Tensor]:
    """The gradient, in each part of the metrics, of the leave-one-out log density plus one output's log evidence.

    The evidence alone gives up sharp boundaries between classes, and the errors alone overfit a few rows. The rows are
    (pools, m, q). `variances` (2, pools, 1, 1) are of the errors and of the process; they are returned updated.
    """
    points, smoothness = metric.points(coordinates), metric.smoothness
    apart = distances(points, points).clamp_max_(FARTHEST)
    covariance = matern(apart, smoothness)
    covariance.diagonal(0, 1, 2).add_(metric.noise[:, 0] / counts)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
    solved, precisions = inverse @ targets, inverse.diagonal(0, 1, 2)[..., None]
    errors = solved / precisions
    found = torch.stack([errors.square() * counts[..., None], solved * targets]).mean((2, 3), keepdim=True) + 1e-12
    variances = found if variances is None else found.lerp(variances, MEMORY)

    # First in the covariance, where only the symmetric part counts.
    pulls = errors * counts[..., None] / (variances[0] * precisions)
    slopes = (inverse * -(pulls * errors).sum(2)[:, None]).bmm(inverse).sub_(inverse, alpha=0.5)
    half = inverse @ pulls / 2 + solved / (4 * targets.shape[2] * variances[1])
    slopes.baddbmm_(torch.cat([half, solved], dim=2), torch.cat([solved, half], dim=2).mT)
    by_noise = (slopes.diagonal(0, 1, 2) / counts).sum(1)[:, None, None]
    slopes.mul_((-apart).exp_())
    by_smoothness = (apart * smoothness**2).add_(1).mul_(apart).mul_(slopes).sum((1, 2), keepdim=True)
    springs = ((smoothness - 1) / apart).add_(2 * smoothness**3 / 3 - smoothness)
    springs.addcmul_(apart, -(smoothness**3) / 3).mul_(slopes)
    by_point = 2 * (springs.sum(2, keepdim=True) * points - springs @ points)
    by_mixing = metric.mixing
    if metric.mixing.numel():
        by_mixing = (coordinates * metric.scales).mT @ by_point
        by_point = by_point + by_point @ metric.mixing.mT
    return Metric((by_point * coordinates).sum(1, keepdim=True), by_mixing, by_noise, by_smoothness), variances
