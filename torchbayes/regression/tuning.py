"""Alpha and the noise variance that maximise the evidence."""

import torch
from torch import Tensor

from torchbayes.evidence.search import maximise
from torchbayes.regression.spectrum import Spectrum

# The evidence bends over no less than a unit of log ridge, so a grid this fine sees every mode.
GRID_STEP = 0.1
PRECISION = 1e-8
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
        return ridge / alpha if alpha else (spectrum.misfit(ridge) / spectrum.freedom).maximum(least_noise)

    if alpha == 0:
        return torch.cat([given([0.0]), noise_at(given([0.0]))])
    if alpha is None:
        largest = float(spectrum.singular[:1].square().sum()) or 1.0
        low, high = (largest * end for end in RIDGE_RANGE)
    else:
        total = spectrum.unexplained + spectrum.projection.square().sum()
        low, high = alpha * float(least_noise), alpha * float(total.maximum(least_noise)) * 10

    def evidence(ridges: Tensor) -> Tensor:
        return spectrum.log_evidence(ridges[:, None], noise_at(ridges[:, None]))[:, 0]

    ridge = maximise(evidence, low, high, least_noise.device, step=GRID_STEP, precision=PRECISION)[None]
    return torch.cat([ridge / noise_at(ridge) if alpha is None else given([alpha]), noise_at(ridge)])
