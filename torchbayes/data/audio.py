"""Sound files."""

from pathlib import Path

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.data.files import PathLike, existing_file

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
MOST_SAMPLES = 2**31  # twelve hours at 48 kHz
BLOCK = 1 << 20


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_audio(path: PathLike) -> tuple[Tensor, int]:
    """A recording, its channels averaged: float32 (samples,) in [-1, 1], and samples per second."""
    import soundfile  # loads a C library, which tables do not need

    file = existing_file(path)
    try:
        with soundfile.SoundFile(file) as sound:
            if sound.frames > MOST_SAMPLES:
                raise InputError(f"{file} has more than {MOST_SAMPLES:,} samples a channel. Cut it into parts.")
            # Block by block, so that all the channels of a long recording are never in memory together.
            samples, filled, rate = torch.empty(sound.frames, dtype=torch.float32, device="cpu"), 0, sound.samplerate
            while len(block := sound.read(min(BLOCK, len(samples) - filled), "float32", always_2d=True)):
                samples[filled : filled + len(block)] = torch.from_numpy(block).mean(1)
                filled += len(block)
    except soundfile.LibsndfileError as error:
        raise InputError(f"{file} cannot be read as sound: {error.error_string}") from error
    if not filled:
        raise InputError(f"{file} is empty: it holds no sound.")
    return samples[:filled], rate
