"""What a frame says of the voice, with what it says of the sound being spoken taken out."""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, one_hot

from torchbayes.core.sampling import sample_rows
from torchbayes.speech.cepstra import Cepstra, Spectra, cosines, log_power

# The telephone band: every recording has it, so the sample rate changes nothing.
HIGHEST = 4_000
BANDS, COEFFICIENTS, FRAME_SECONDS, HOP_SECONDS = 40, 19, 0.032, 0.01
FLOOR = 1e-3  # of a frame's mean power. A band that a channel has emptied holds no more than this
NEARBY = 50  # frames to each side, whose peak a frame's loudness is measured from
RANK_POWER = 0.7  # a frame's weight is this power of its rank by loudness
# Kinds of sound, such as open vowels and hisses, are told by loudness and by the spectrum's broadest shapes.
SOUNDS, BROAD_SHAPES = 4, 3
ROUNDS, FITTED_FRAMES = 20, 30_000


def speech_frames(samples: Tensor, rate: int, device: torch.device) -> Cepstra:
    """Decibels, and then cepstra of even bands. Narrow low bands would follow the pitch, which one voice varies."""
    spectra = Spectra(samples.to(device), rate, FRAME_SECONDS, HOP_SECONDS, HIGHEST)
    mel, even = spectra.mel_filters(BANDS), spectra.linear_filters(BANDS)
    shapes = cosines(BANDS, COEFFICIENTS + 1, device)[:, 1:]

    def described(power: Tensor) -> Tensor:
        bands = power @ even
        decibels = log_power(power @ mel).mean(1) * 10 / math.log(10)
        return torch.column_stack([decibels, log_power(bands + FLOOR * bands.mean(1, keepdim=True)) @ shapes])

    return spectra.mapped(described, COEFFICIENTS + 1)


def voice_features(frames: Tensor, spoken: Tensor) -> tuple[Tensor, Tensor]:
    """Of the frames (n, 1 + d) at these positions: white features (spoken, d), and weights with a mean of 1."""
    decibels = frames[:, 0]
    loudness = (decibels - max_pool1d(decibels[None], 2 * NEARBY + 1, 1, NEARBY)[0])[spoken]
    # The faint ends of words are mostly the room.
    weights = (loudness.argsort().argsort() + 1).double().pow(RANK_POWER)
    weights /= weights.mean()
    values = frames[spoken, 1:]
    sounds = _sounds(whitened(torch.column_stack([loudness, values[:, :BROAD_SHAPES]])))
    values = values - sounds @ (torch.linalg.pinv(sounds.T @ sounds, hermitian=True) @ (sounds.T @ values))
    # Each frame's scale is its own, as under Student's distribution, so that a few odd ones cannot make a voice.
    scales = torch.ones_like(weights)
    for _ in range(5):
        scales = 1 / (1 + whitened(values, scales).square().sum(1))
    return whitened(whitened(values, scales) * scales.sqrt()[:, None], weights), weights


def whitened(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """(n, d) -> the same, with a weighted mean of 0 and covariance I. A direction that does not vary becomes 0."""
    shares = torch.ones_like(values[:, 0]) if weights is None else weights
    shares = shares / shares.sum()
    centred = values - shares @ values
    variances, axes = torch.linalg.eigh(centred.T * shares @ centred)
    return centred @ (axes * variances.rsqrt().where(variances > 1e-9 * variances[-1] + 1e-20, 0)) @ axes.T


def _sounds(values: Tensor) -> Tensor:
    """Each frame's share in each Gaussian of a mixture, by EM from the quadrants of (n, d) -> (n, SOUNDS)."""
    sample = values[sample_rows(len(values), FITTED_FRAMES)]
    shares = one_hot(2 * (sample[:, 0] > 0) + (sample[:, 1] > 0), SOUNDS).double()
    identity = torch.eye(values.shape[1], dtype=values.dtype, device=values.device)
    for turn in range(1, ROUNDS + 1):
        counts = shares.sum(0) + 1  # each has seen one frame like the whole
        means = shares.T @ sample / counts[:, None]
        centred = sample - means[:, None]
        covariances = (centred.mT * shares.T[:, None] @ centred + identity) / counts[:, None, None]
        mixture = torch.distributions.MultivariateNormal(means, covariances, validate_args=False)
        shares = (mixture.log_prob((values if turn == ROUNDS else sample)[:, None]) + counts.log()).softmax(1)
    return shares
