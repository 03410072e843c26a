"""Mel-frequency cepstral coefficients."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchbayes.core.arrays import as_vector
from torchbayes.core.chunks import row_chunks
from torchbayes.core.errors import InputError
from torchbayes.core.settings import positive_number, whole_number

PRE_EMPHASIS = 0.97
BANDS = 26
# Speech has little above this frequency, in Hz.
HIGHEST = 8_000
# Keeps the logarithm of digital silence finite, far below the noise of 16-bit sound.
LEAST_POWER = 1e-14


@dataclass(frozen=True)
class Cepstra:
    values: Tensor  # (frames, coefficients); the first coefficient is the loudness
    hop: float  # seconds from one frame to the next
    length: float  # seconds in a frame

    def seconds(self, frame: int) -> float:
        """The time of a change at this frame: midway between its centre and the one before."""
        return frame * self.hop + (self.length - self.hop) / 2


def cepstra(samples: Any, rate: float, coefficients: int = 13, length: float = 0.025, hop: float = 0.010) -> Cepstra:
    """The cepstra of mono sound (samples,) at `rate` Hz, in frames of `length` seconds every `hop`."""
    sound = as_vector(samples, "The recording")
    rate = positive_number("The sample rate", rate)
    coefficients = whole_number("coefficients", coefficients, 1, BANDS)
    size = max(round(positive_number("length", length) * rate), 2)
    step = max(round(positive_number("hop", hop) * rate), 1)
    if len(sound) <= size:
        raise InputError(f"The recording has {len(sound)} samples: it is shorter than one frame of {size}.")
    frames = sound.unfold(0, size + 1, step)  # a view, so a long recording is never copied whole
    points = 1 << (size - 1).bit_length()
    window = torch.hamming_window(size, periodic=False, dtype=torch.float64, device=sound.device)
    filters, cosines = _mel_filters(points, rate, sound.device), _cosines(coefficients, sound.device)
    values = []
    for chunk in row_chunks(len(frames), points, sound.device):
        part = frames[chunk].double()
        spectrum = torch.fft.rfft((part[:, 1:] - PRE_EMPHASIS * part[:, :-1]) * window, points)
        power = spectrum.real.square() + spectrum.imag.square()
        values.append((power @ filters).clamp_min(LEAST_POWER).log() @ cosines)
    return Cepstra(torch.cat(values), step / rate, size / rate)


def _mel_filters(points: int, rate: float, device: torch.device) -> Tensor:
    """Triangles evenly spaced on the mel scale: (frequencies, BANDS)."""
    top = math.log1p(min(rate / 2, HIGHEST) / 700)
    corners = 700 * torch.linspace(0, top, BANDS + 2, dtype=torch.float64, device=device).expm1()
    hertz = torch.fft.rfftfreq(points, 1 / rate, dtype=torch.float64, device=device)[:, None]
    rising = (hertz - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - hertz) / (corners[2:] - corners[1:-1])
    return rising.minimum(falling).clamp_min(0)


def _cosines(coefficients: int, device: torch.device) -> Tensor:
    """The orthonormal DCT-II: (BANDS, coefficients)."""
    bands = torch.arange(BANDS, dtype=torch.float64, device=device)
    cosines = torch.cos(math.pi / BANDS * (bands[:, None] + 0.5) * bands[:coefficients])
    return cosines / cosines.norm(dim=0)
