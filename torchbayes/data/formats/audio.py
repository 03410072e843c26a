"""Sound files."""

from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.data.files import PathLike, existing_file

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
MOST_SAMPLES = 2**31  # twelve hours at 48 kHz
UNKNOWN_LENGTH = 2**63 - 1
BLOCK = 1 << 20
LONGEST_TAG = 400  # bytes, after the sound


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_audio(path: PathLike) -> tuple[Tensor, int]:
    """A recording, its channels averaged: float32 (samples,) in [-1, 1], and samples per second."""
    import soundfile  # loads a C library, which tables do not need

    class Unbroken(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            return False  # or soundfile seeks after each block, which restarts an MP3's decoder

    file, blocks, is_inverted = existing_file(path), list[Tensor](), False
    try:
        with Unbroken(file) as sound:
            # Block by block, so that all the channels of a long recording are never in memory together.
            while len(block := sound.read(BLOCK, "float32", always_2d=True)):
                channels = torch.from_numpy(block)
                signs = _polarities(channels)
                is_inverted |= bool((signs < 0).any())
                blocks.append((channels * signs).mean(1))
                if MOST_SAMPLES < sound.frames < UNKNOWN_LENGTH or len(blocks) * BLOCK > MOST_SAMPLES:
                    raise InputError(f"{file} has more than {MOST_SAMPLES:,} samples a channel. Cut it into parts.")
            rate = sound.samplerate
            may_go_on = sound.format in ("MP3", "OGG")
    except soundfile.LibsndfileError as error:
        raise InputError(f"{file} cannot be read as sound: {error.error_string} Convert it to WAV or FLAC.") from error
    if not blocks:
        raise InputError(f"{file} is empty: it holds no sound.")
    samples = torch.cat(blocks)
    if is_inverted:
        tell(f"{file.name} has channels in opposite phase. One was inverted, so that they do not cancel.")
    if may_go_on and (unread := _bytes_after(file, len(samples))) > LONGEST_TAG:
        tell(
            f"{file.name} was read only to {len(samples) / rate:,.1f} s, and its last {unread:,} bytes were not: it "
            "may be joined from several, or lack its length. Convert it to WAV or FLAC."
        )
    return samples, rate


def _polarities(channels: Tensor) -> Tensor:
    """(samples, channels) -> (channels,): -1 for each that mostly runs against the first of the loud ones, else 1."""
    powers = channels.square().sum(0)
    leader = channels[:, (powers >= powers.max() / 2).int().argmax(), None]
    return 1 - 2 * (torch.cosine_similarity(channels, leader, dim=0) < -0.5).float()


def _bytes_after(file: Path, samples: int) -> int:
    """libsndfile stops at the length that the first header gives, or that it guesses."""
    import soundfile

    with file.open("rb", buffering=0) as stream, suppress(soundfile.LibsndfileError):
        with soundfile.SoundFile(stream.fileno(), closefd=False) as sound:
            sound.seek(max(samples - sound.samplerate, 0))
            sound.buffer_read(-1, "float32")
        return file.stat().st_size - stream.tell()
    return 0
