"""Cepstra of a recording's frames, which of them hold speech, and what each says of the voice."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, one_hot

from torchbayes.core.arrays import as_vector
from torchbayes.core.devices import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.sampling import sample_rows
from torchbayes.core.settings import positive_number, whole_number

PRE_EMPHASIS = 0.97
# Keeps the logarithm of digital silence finite, far below the noise of 16-bit sound.
LEAST_POWER = 1e-14

# The telephone band: every recording has it, so the sample rate changes nothing.
HIGHEST = 4_000
BANDS, COEFFICIENTS, FRAME_SECONDS, HOP_SECONDS = 40, 19, 0.032, 0.01
FLOOR = 1e-3  # of a frame's mean power. A band that a channel has emptied holds no more than this
NEARBY = 50  # frames to each side, whose peak a frame's loudness is measured from
RANK_POWER = 0.7  # a frame's weight is this power of its rank by loudness
# Kinds of sound, such as open vowels and hisses, are told by loudness and by the spectrum's broadest shapes.
SOUNDS, BROAD_SHAPES = 4, 3
ROUNDS, FITTED_FRAMES = 20, 30_000
# Speech stands this share of the way from the background's loudness to the peaks', and within so many dB of those.
SPEECH_SHARE, SPEECH_RANGE = 0.25, 40.0
LEAST_RANGE = 3.0
LONG_PAUSE = 75  # frames; it ends a turn
# A sound between two gaps of so many frames is a click or a rustle, unless so many of its frames stand this high.
GAP, CLEAR_FRAMES, CLEAR_SHARE = 30, 5, 0.4


@dataclass(frozen=True)
class Cepstra:
    values: Tensor  # (frames, coefficients); the first coefficient is the loudness
    hop: float  # seconds from one frame to the next
    length: float  # seconds in a frame

    def seconds(self, frame: float) -> float:
        """The time of a change at this frame: midway between its centre and the one before."""
        return frame * self.hop + (self.length - self.hop) / 2


def cepstra(
    samples: Any,
    rate: float,
    coefficients: int = 13,
    *,
    length: float = 0.025,
    hop: float = 0.010,
    bands: int = 26,
    highest: float = 8000,
) -> Cepstra:
    """The cepstra of mono sound (samples,) at `rate` Hz, in frames of `length` seconds every `hop`.

    The mel `bands` reach up to `highest` Hz, or to half the rate.
    """
    coefficients = whole_number("coefficients", coefficients, 1, whole_number("bands", bands, 1))
    spectra = Spectra(samples, rate, length, hop, highest)
    filters, transform = spectra.mel_filters(bands), cosines(bands, coefficients, spectra.hertz.device)
    return spectra.mapped(lambda power: log_power(power @ filters) @ transform, coefficients)


class Spectra:
    """The power spectra of a sound's frames, which are never all in memory."""

    def __init__(self, samples: Any, rate: float, length: float, hop: float, highest: float) -> None:
        sound = as_vector(samples, "The recording")
        self.rate = rate = positive_number("The sample rate", rate)
        self.size = size = max(round(positive_number("length", length) * rate), 2)
        self.step = max(round(positive_number("hop", hop) * rate), 1)
        self.highest = min(positive_number("highest", highest), rate / 2)
        self.lag = round(rate / 2 / self.highest)  # so that pre-emphasis shapes the band alike at every rate
        if len(sound) < size + self.lag:
            raise InputError(f"The recording has {len(sound)} samples: it is shorter than one frame of {size}.")
        self.frames = sound.unfold(0, size + self.lag, self.step)  # a view, so a long recording is never copied whole
        self.points = 1 << (size - 1).bit_length()
        self.hertz = torch.fft.rfftfreq(self.points, 1 / rate, dtype=torch.float64, device=sound.device)

    def mapped(self, function: Callable[[Tensor], Tensor], width: int) -> Cepstra:
        """By a function of (frames, frequencies) -> (frames, width)."""
        window = torch.hamming_window(self.size, periodic=False, dtype=torch.float64, device=self.hertz.device)
        # Filled in place: small results left between the large temporaries would keep their memory from being reused.
        values = window.new_empty(len(self.frames), width)
        for chunk in row_chunks(len(self.frames), self.points, window.device):
            part = self.frames[chunk].double()
            emphasised = part[:, self.lag :] - PRE_EMPHASIS * part[:, : -self.lag]
            spectrum = torch.fft.rfft(emphasised * window, self.points)
            values[chunk] = function(spectrum.real.square() + spectrum.imag.square())
        return Cepstra(values, self.step / self.rate, self.size / self.rate)

    def mel_filters(self, bands: int) -> Tensor:
        """(frequencies, bands)."""
        return self._triangles(700 * (self._even_corners(bands) * math.log1p(self.highest / 700)).expm1())

    def linear_filters(self, bands: int) -> Tensor:
        return self._triangles(self._even_corners(bands) * self.highest)

    def _even_corners(self, bands: int) -> Tensor:
        return torch.linspace(0, 1, bands + 2, dtype=torch.float64, device=self.hertz.device)

    def _triangles(self, corners: Tensor) -> Tensor:
        rising = (self.hertz[:, None] - corners[:-2]) / (corners[1:-1] - corners[:-2])
        falling = (corners[2:] - self.hertz[:, None]) / (corners[2:] - corners[1:-1])
        return rising.minimum(falling).clamp_min(0)


def log_power(power: Tensor) -> Tensor:
    return power.clamp_min(LEAST_POWER).log()


def cosines(bands: int, coefficients: int, device: torch.device) -> Tensor:
    """The orthonormal DCT-II: (bands, coefficients)."""
    index = torch.arange(bands, dtype=torch.float64, device=device)
    waves = torch.cos(math.pi / bands * (index[:, None] + 0.5) * index[:coefficients])
    return waves / waves.norm(dim=0)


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
