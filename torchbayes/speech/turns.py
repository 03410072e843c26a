"""Who speaks when."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from torchbayes.changepoint.models.channels import as_channels
from torchbayes.changepoint.models.gaussian_bic import FullBIC
from torchbayes.changepoint.search.binary import binary_search
from torchbayes.changepoint.search.hypotheses import with_ends
from torchbayes.core.devices import choose_device
from torchbayes.core.errors import InputError
from torchbayes.core.settings import whole_number
from torchbayes.data.files import PathLike
from torchbayes.data.formats.audio import read_audio
from torchbayes.speech.activity import LONG_PAUSE, pauses_before, spoken_frames
from torchbayes.speech.cepstra import Cepstra, cepstra
from torchbayes.speech.reassignment import Blocks, exactly, reassigned
from torchbayes.speech.speakers import group_by_speaker

# The telephone band: every recording has it, so the sample rate changes nothing.
HIGHEST = 4_000
# Finer than for recognising words: the higher coefficients say more of the voice than of what it says.
BANDS, COEFFICIENTS, FRAME_SECONDS = 40, 24, 0.032
SHORTEST_PIECE = 80  # frames of speech
PENALTY = 0.95
# A change is penalised as in a recording of this many frames, so that its length does not move the threshold.
PENALISED_FRAMES = 4_000
MOST_SPEAKERS = 20


class Turn(NamedTuple):
    start: float  # seconds
    stop: float
    speaker: int  # from 0, in order of first appearance


def find_speaker_changes(path: PathLike, *, device: str = "cpu", speakers: int | None = None) -> list[float]:
    """The seconds at which a new voice begins in a WAV, FLAC, OGG or MP3 file."""
    return changes_of(find_speaker_turns(path, device=device, speakers=speakers))


def find_speaker_turns(path: PathLike, *, device: str = "cpu", speakers: int | None = None) -> list[Turn]:
    """Each stretch of one voice without a long pause. `speakers` is their number, if it is known."""
    speakers = checked_speakers("speakers", speakers)
    samples, rate = read_audio(path)
    return speaker_turns(speech_frames(samples, rate, choose_device(str(device))), speakers)


def checked_speakers(name: str, speakers: int | None) -> int | None:
    return None if speakers is None else whole_number(name, speakers, 1, MOST_SPEAKERS)


def changes_of(turns: Sequence[Turn]) -> list[float]:
    return [turn.start for before, turn in pairwise(turns) if turn.speaker != before.speaker]


def speech_frames(samples: Tensor, rate: int, device: torch.device) -> Cepstra:
    return cepstra(samples.to(device), rate, COEFFICIENTS, length=FRAME_SECONDS, bands=BANDS, highest=HIGHEST)


def speaker_turns(frames: Cepstra, speakers: int | None = None, cuts: Sequence[float] | None = None) -> list[Turn]:
    """With `cuts`, in seconds, the voice changes nowhere else: each segment goes to whoever speaks most in it."""
    spoken = spoken_frames(frames.values[:, 0] * 10 / math.log(10) / math.sqrt(BANDS))
    if not len(spoken):
        return []
    labels = _speakers(frames.values[spoken], spoken, speakers)
    if cuts is not None:
        times = frames.seconds(0.5) + frames.hop * spoken.double()
        segments = torch.searchsorted(times.new_tensor(cuts), times)
        votes = labels.new_zeros(len(cuts) + 1, int(labels.max()) + 1)
        labels = votes.index_put_((segments, labels), votes.new_ones(()), accumulate=True).argmax(1)[segments]
    begins = (labels.diff(prepend=labels[:1] - 1) != 0) | (pauses_before(spoken) >= LONG_PAUSE)
    firsts = spoken[begins].tolist()
    lasts = spoken[begins.roll(-1)].tolist()
    voices = labels[begins].tolist()
    numbers = {voice: number for number, voice in enumerate(dict.fromkeys(voices))}
    return [
        Turn(round(frames.seconds(first), 3), round(frames.seconds(last + 1), 3), numbers[voice])
        for first, last, voice in zip(firsts, lasts, voices, strict=True)
    ]


def _speakers(values: Tensor, spoken: Tensor, speakers: int | None) -> Tensor:
    """The cepstra (spoken, d) of the frames at these positions -> a speaker for each (spoken,)."""
    blocks = Blocks.of(values[:, 1:], spoken)  # loudness follows the distance from the microphone
    if speakers is not None and len(blocks.counts) < speakers:
        raise InputError(f"The recording has {len(spoken) / 100:g} s of speech: too little for {speakers} speakers.")
    labels = reassigned(blocks, _groups(values, speakers)[blocks.first_frames()])
    return (labels if speakers is None else exactly(blocks, speakers, labels))[blocks.owners]


def _groups(values: Tensor, most: int | None) -> Tensor:
    """Cut the speech too finely, and group the pieces: (spoken, d) -> (spoken,)."""
    if len(values) < 2 * SHORTEST_PIECE:
        return torch.zeros(len(values), dtype=torch.int64, device=values.device)
    penalty = PENALTY * math.log(PENALISED_FRAMES) / math.log(len(values))
    scoring = FullBIC(as_channels(values, drop_collinear=True), penalty)
    pieces = with_ends(binary_search(scoring, SHORTEST_PIECE), scoring.rows)
    return group_by_speaker(scoring, pieces, most).repeat_interleave(pieces.diff())
