"""Mel-frequency cepstral coefficients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.arrays import as_vector
from torchbayes.core.devices import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.settings import positive_number, whole_number

PRE_EMPHASIS = 0.97
# Keeps the logarithm of digital silence finite, far below the noise of 16-bit sound.
LEAST_POWER = 1e-14


@dataclass(frozen=True)
class Cepstra:
    """The coefficients of each frame of a recording."""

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
