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
# Keeps the logarithm of digital silence finite, far below the noise of 16-bit sound.
LEAST_POWER = 1e-14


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
    sound = as_vector(samples, "The recording")
    rate = positive_number("The sample rate", rate)
    coefficients = whole_number("coefficients", coefficients, 1, whole_number("bands", bands, 1))
    size = max(round(positive_number("length", length) * rate), 2)
    step = max(round(positive_number("hop", hop) * rate), 1)
    highest = min(positive_number("highest", highest), rate / 2)
    lag = round(rate / 2 / highest)  # so that pre-emphasis shapes the band alike at every rate
    if len(sound) < size + lag:
        raise InputError(f"The recording has {len(sound)} samples: it is shorter than one frame of {size}.")
    frames = sound.unfold(0, size + lag, step)  # a view, so a long recording is never copied whole
    points = 1 << (size - 1).bit_length()
    window = torch.hamming_window(size, periodic=False, dtype=torch.float64, device=sound.device)
    filters = _mel_filters(points, rate, bands, highest, sound.device)
    cosines = _cosines(bands, coefficients, sound.device)
    # Filled in place: small results left between the large temporaries would keep their memory from being reused.
    values = cosines.new_empty(len(frames), coefficients)
    for chunk in row_chunks(len(frames), points, sound.device):
        part = frames[chunk].double()
        spectrum = torch.fft.rfft((part[:, lag:] - PRE_EMPHASIS * part[:, :-lag]) * window, points)
        power = spectrum.real.square() + spectrum.imag.square()
        values[chunk] = (power @ filters).clamp_min(LEAST_POWER).log() @ cosines
    return Cepstra(values, step / rate, size / rate)


def _mel_filters(points: int, rate: float, bands: int, highest: float, device: torch.device) -> Tensor:
    """Triangles evenly spaced on the mel scale: (frequencies, bands)."""
    top = math.log1p(highest / 700)
    corners = 700 * torch.linspace(0, top, bands + 2, dtype=torch.float64, device=device).expm1()
    hertz = torch.fft.rfftfreq(points, 1 / rate, dtype=torch.float64, device=device)[:, None]
    rising = (hertz - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - hertz) / (corners[2:] - corners[1:-1])
    return rising.minimum(falling).clamp_min(0)


def _cosines(bands: int, coefficients: int, device: torch.device) -> Tensor:
    """The orthonormal DCT-II: (bands, coefficients)."""
    index = torch.arange(bands, dtype=torch.float64, device=device)
    cosines = torch.cos(math.pi / bands * (index[:, None] + 0.5) * index[:coefficients])
    return cosines / cosines.norm(dim=0)
