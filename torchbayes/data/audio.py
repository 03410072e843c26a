"""Sound files."""

from pathlib import Path

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.data.files import PathLike, existing_file

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_audio(path: PathLike) -> tuple[Tensor, int]:
    """A recording, its channels averaged: float32 (samples,) in [-1, 1], and samples per second."""
    import soundfile  # loads a C library, which tables do not need

    file = existing_file(path)
    try:
        samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InputError(f"{file} cannot be read as sound: {error.error_string}") from error
    if not len(samples):
        raise InputError(f"{file} is empty: it holds no sound.")
    return torch.from_numpy(samples).mean(1), rate
