"""Sound files, and who speaks when in them, in NIST's RTTM format."""

import math
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.notes import tell
from torchbayes.core.settings import listing
from torchbayes.data.files import PathLike, encoding_of, existing_file, parsing
from torchbayes.data.options import Reading

MOST_SAMPLES = 2**31  # twelve hours at 48 kHz
BLOCK = 1 << 20
LONGEST_TAG = 400  # bytes, after the sound
MOST_BYTES = 100_000_000


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")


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
                # The greatest int64 stands for an unknown length.
                if MOST_SAMPLES < sound.frames < 2**63 - 1 or len(blocks) * BLOCK > MOST_SAMPLES:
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


def read_rttm(path: PathLike, recording: str) -> list[tuple[float, float, int]]:
    """The turns of the recording of that name, or of the only one: (start, stop, speaker's number), in order."""
    file = existing_file(path)
    recordings = dict[str, list[tuple[float, float, str]]]()
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is too large for an RTTM file: the limit is {MOST_BYTES // 10**6} MB.")
    with parsing(file):
        content = file.read_bytes()
        lines = content.decode(encoding_of(content, Reading().encodings)).splitlines()
    for number, fields in enumerate(map(str.split, lines), 1):
        if fields and fields[0].upper() == "SPEAKER":  # the others are comments, words and the like
            recordings.setdefault(_recording(fields), []).append(_turn(fields, f"{file}, line {number}"))
    if not recordings:
        raise InputError(f"{file} has no line that begins with SPEAKER, so it is no RTTM file of speaker turns.")
    name = "_".join(recording.split())
    if name not in recordings and len(recordings) > 1:
        raise InputError(f'{file} has the turns of {listing(recordings)}, and none of "{name}".')
    turns = sorted(recordings.get(name) or next(iter(recordings.values())))
    speakers = {speaker: number for number, speaker in enumerate(dict.fromkeys(turn[2] for turn in turns))}
    return [(start, stop, speakers[speaker]) for start, stop, speaker in turns]


def _recording(fields: list[str]) -> str:
    return fields[1] if len(fields) > 1 else ""


def _turn(fields: list[str], place: str) -> tuple[float, float, str]:
    try:
        start, length = float(fields[3]), float(fields[4])
        # A name with spaces runs on to the two fields that end the line.
        speaker = " ".join(fields[7:-2]) or fields[7]
    except (ValueError, IndexError) as error:
        raise InputError(f"{place}: fields 4, 5 and 8 must be a start, a length and a speaker.") from error
    if not (0 <= start < math.inf and 0 <= length < math.inf):
        raise InputError(f"{place}: the start and the length must be seconds from 0 up, not {start} and {length}.")
    return start, start + length, speaker
