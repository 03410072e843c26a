"""Alpha and the noise variance that maximise the evidence."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchbayes.evidence.search import maximise
from torchbayes.evidence.spectrum import Spectrum

# The evidence bends over no less than a unit of log ridge, so a grid this fine sees every mode.
GRID_STEP = 0.1
PRECISION = 1e-4
NEWTON_STEPS, SPAN, LONGEST_STEP = 3, 1e-4, 0.01  # in log ridge
# The ridge is sought between these multiples of the largest squared singular value.
RIDGE_RANGE = (1e-28, 1e12)


def tune(spectrum: Spectrum, alpha: float | None, noise: float | None) -> Tensor:
    """Alpha and the noise variance of each target (2, T), with each that is None set to its global optimum."""
    return torch.stack([_tune(spectrum.of_target(i), alpha, noise) for i in range(len(spectrum.projection))], dim=1)


def _tune(spectrum: Spectrum, alpha: float | None, noise: float | None) -> Tensor:
    """Whichever are free, only the ridge is searched for: the best noise variance for a ridge has a closed form."""
    least_noise, given = spectrum.least_noise, spectrum.least_noise.new_tensor
    if alpha is not None and noise is not None:
        return given([alpha, noise])

    def noise_at(ridge: Tensor) -> Tensor:
        if noise is not None:
            return given([noise])
        if alpha:
            return ridge / alpha
        return (spectrum.misfit(ridge) / spectrum.degrees_of_freedom).maximum(least_noise)

    if alpha == 0:
        return torch.cat([given([0.0]), noise_at(given([0.0]))])
    if alpha is None:
        largest = float(spectrum.singular[:1].square().sum()) or 1.0
        low, high = (largest * end for end in RIDGE_RANGE)
    else:
        total = spectrum.unexplained + spectrum.projection.square().sum()
        low = alpha * float(least_noise)
        high = alpha * float(total.maximum(least_noise)) * 10

    def evidence(ridges: Tensor) -> Tensor:
        return spectrum.log_evidence(ridges[:, None], noise_at(ridges[:, None]))[:, 0]

    def slope(ridges: Tensor) -> Tensor:
        variance = noise_at(ridges[:, None])
        # If alpha is fixed, the noise moves with the ridge. Otherwise it is fixed, or at its own optimum.
        by_noise = (spectrum.misfit(ridges[:, None]) / variance - spectrum.degrees_of_freedom) / 2 if alpha else 0
        return (spectrum.evidence_slope(ridges[:, None], variance) + by_noise)[:, 0]

    ridge = _polished(maximise(evidence, low, high, least_noise.device, step=GRID_STEP, precision=PRECISION), slope)
    return torch.cat([ridge / noise_at(ridge) if alpha is None else given([alpha]), noise_at(ridge)])


def _polished(ridge: Tensor, slope: Callable[[Tensor], Tensor]) -> Tensor:
    """Newton's method on the slope: () -> (1,). Comparing heights would place the peak to only half the digits."""
    around = ridge.new_tensor([-SPAN, 0, SPAN]).exp()
    for _ in range(NEWTON_STEPS):
        below, here, above = slope(ridge * around)
        step = 2 * SPAN * here / (below - above)
        ridge = ridge * step.where((below > above) & (step.abs() < LONGEST_STEP), 0.0).exp()
    return ridge[None]
