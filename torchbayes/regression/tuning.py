"""Alpha and the noise variance that maximise the evidence."""

from torch import Tensor

from torchbayes.evidence.search import maximise
from torchbayes.regression.spectrum import Spectrum

# The evidence bends over no less than a unit of log ridge, so a grid this fine sees every mode.
GRID_STEP = 0.1
PRECISION = 1e-8
# The ridge is sought between these multiples of the largest squared singular value.
RIDGE_RANGE = (1e-28, 1e12)


def tune(spectrum: Spectrum, alpha: float | None, noise: float | None, least_noise: Tensor) -> tuple[Tensor, Tensor]:
    """(alpha, noise variance), with each that is None set to its global optimum.

    Whichever are free, one number is left to search for, the ridge: with both free, the best noise
    variance for a ridge has a closed form.
    """
    given = least_noise.new_tensor
    if alpha is not None and noise is not None:
        return given(alpha), given(noise)

    def noise_at(ridge: Tensor) -> Tensor:
        if noise is not None:
            return given(noise)
        return ridge / alpha if alpha else (spectrum.misfit(ridge) / spectrum.freedom).maximum(least_noise)

    if alpha == 0:
        return given(0.0), noise_at(given(0.0))
    if alpha is None:
        largest = float(spectrum.singular[:1].square().sum()) or 1.0
        low, high = (largest * end for end in RIDGE_RANGE)
    else:
        total = spectrum.unexplained + spectrum.projection.square().sum()
        low, high = alpha * float(least_noise), alpha * float(total.maximum(least_noise)) * 10
    ridge = maximise(
        lambda ridge: spectrum.log_evidence(ridge, noise_at(ridge)),
        low,
        high,
        least_noise.device,
        step=GRID_STEP,
        precision=PRECISION,
    )
    return ridge / noise_at(ridge) if alpha is None else given(alpha), noise_at(ridge)
