"""Which frames hold speech, and what each says of the voice, with what it says of the sound taken out."""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, one_hot

from torchbayes.core.sampling import sample_rows
from torchbayes.speech.cepstra import Cepstra, Spectra, cosines, log_power

# The telephone band: every recording has it, so the sample rate changes nothing.
HIGHEST = 4_000
BANDS, COEFFICIENTS = 40, 19
FLOOR = 1e-3  # of a frame's mean power. A band that a channel has emptied holds no more than this
NEARBY = 50  # frames to each side, whose peak a frame's loudness is measured from
RANK_POWER = 0.7  # a frame's weight is this power of its rank by loudness
# Kinds of sound, such as open vowels and hisses, are told by loudness and by the spectrum's broadest shapes.
BROAD_SHAPES = 3
ROUNDS, FITTED_FRAMES = 20, 30_000
# Speech stands this share of the way from the background's loudness to the peaks', and within so many dB of those.
SPEECH_SHARE, SPEECH_RANGE = 0.25, 40.0
LEAST_RANGE = 3.0
LONG_PAUSE = 75  # frames; it ends a turn
# A sound between two gaps of so many frames is a click or a rustle, unless so many of its frames stand this high.
GAP, CLEAR_FRAMES, CLEAR_SHARE = 30, 5, 0.4


def speech_frames(samples: Tensor, rate: int, device: torch.device) -> Cepstra:
    """Decibels, and then cepstra of even bands. Narrow low bands would follow the pitch, which one voice varies."""
    spectra = Spectra(samples.to(device), rate, 0.032, 0.01, HIGHEST)  # frames of 32 ms, every 10 ms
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
    """Each frame's share in each Gaussian of a mixture, by EM from the quadrants of (n, d) -> (n, 4)."""
    sample = values[sample_rows(len(values), FITTED_FRAMES)]
    shares = one_hot(2 * (sample[:, 0] > 0) + (sample[:, 1] > 0), 4).double()
    identity = torch.eye(values.shape[1], dtype=values.dtype, device=values.device)
    for turn in range(1, ROUNDS + 1):
        counts = shares.sum(0) + 1  # each has seen one frame like the whole
        means = shares.T @ sample / counts[:, None]
        centred = sample - means[:, None]
        covariances = (centred.mT * shares.T[:, None] @ centred + identity) / counts[:, None, None]
        mixture = torch.distributions.MultivariateNormal(means, covariances, validate_args=False)
        shares = (mixture.log_prob((values if turn == ROUNDS else sample)[:, None]) + counts.log()).softmax(1)
    return shares


def spoken_frames(decibels: Tensor) -> Tensor:
    """(frames,) -> the positions of those that are loud enough, rising (spoken,)."""
    ranked = decibels.sort().values
    ranked = ranked[ranked > ranked[-1] - 2 * SPEECH_RANGE]  # digital silence is not the room's background
    background = ranked[len(ranked) // 20]
    peaks = ranked[len(ranked) * 39 // 40]
    if peaks - background < LEAST_RANGE:
        return torch.zeros(0, dtype=torch.int64, device=decibels.device)
    threshold = (background + SPEECH_SHARE * (peaks - background)).maximum(peaks - SPEECH_RANGE)
    loud = (decibels > threshold).nonzero()[:, 0]
    sounds = (pauses_before(loud) >= GAP).cumsum(0)
    is_clear = decibels[loud] > background + CLEAR_SHARE * (peaks - background)
    return loud[sounds.bincount(is_clear.double())[sounds] >= CLEAR_FRAMES]


def pauses_before(spoken: Tensor) -> Tensor:
    """The silent frames before each spoken one, and 0 for the first: (spoken,)."""
    return spoken.diff(prepend=spoken[:1] - 1) - 1
