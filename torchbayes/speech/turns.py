"""Who speaks when: the turns, the text formats that other tools read, and how far they are from the true ones."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchbayes.core.devices import choose_device
from torchbayes.core.errors import InputError
from torchbayes.core.settings import whole_number
from torchbayes.data.files import PathLike
from torchbayes.data.formats.audio import read_audio
from torchbayes.speech.cepstra import Cepstra
from torchbayes.speech.features import LONG_PAUSE, pauses_before, speech_frames, spoken_frames
from torchbayes.speech.search import MOST_SPEAKERS, speakers_of
from torchbayes.speech.voices import COUNTING, Blocks


class Turn(NamedTuple):
    """A stretch of one voice, in seconds."""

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


def speaker_turns(frames: Cepstra, speakers: int | None = None, cuts: Sequence[float] | None = None) -> list[Turn]:
    """With `cuts`, in seconds, the voice changes nowhere else: each segment goes to whoever speaks most in it."""
    spoken = spoken_frames(frames.values[:, 0])
    if not len(spoken):
        return []
    blocks, owners = Blocks.of(frames.values, spoken, COUNTING)
    if speakers is not None and len(blocks) < speakers:
        raise InputError(f"The recording has {len(spoken) / 100:g} s of speech: too little for {speakers} speakers.")
    labels = speakers_of(blocks, speakers)[owners]
    if cuts is not None:
        times = frames.seconds(0.5) + frames.hop * spoken.double()
        segments = torch.searchsorted(times.new_tensor(cuts), times)
        votes = labels.new_zeros(len(cuts) + 1, int(labels.max()) + 1)
        labels = votes.index_put_((segments, labels), votes.new_ones(()), accumulate=True).argmax(1)[segments]
    return turns_of(frames, spoken, labels)


def turns_of(frames: Cepstra, spoken: Tensor, labels: Tensor) -> list[Turn]:
    """From the voice (spoken,) of each frame at these positions."""
    begins = (labels.diff(prepend=labels[:1] - 1) != 0) | (pauses_before(spoken) >= LONG_PAUSE)
    firsts = spoken[begins].tolist()
    lasts = spoken[begins.roll(-1)].tolist()
    voices = labels[begins].tolist()
    numbers = {voice: number for number, voice in enumerate(dict.fromkeys(voices))}
    return [
        Turn(round(frames.seconds(first), 3), round(frames.seconds(last + 1), 3), numbers[voice])
        for first, last, voice in zip(firsts, lasts, voices, strict=True)
    ]


def rttm(turns: Sequence[Turn], recording: str) -> str:
    """NIST's format: ten fields apart by spaces, so the recording's name may hold none."""
    name = re.sub(r"\s", "_", recording)
    return "".join(
        f"SPEAKER {name} 1 {start:.3f} {stop - start:.3f} <NA> <NA> speaker_{speaker} <NA> <NA>\n"
        for start, stop, speaker in turns
    )


def audacity_labels(turns: Sequence[Turn]) -> str:
    """The turns as text for Audacity's File > Import > Labels."""
    return "".join(f"{start:.3f}\t{stop:.3f}\tspeaker {speaker}\n" for start, stop, speaker in turns)


def diarisation_error(found: Sequence[Turn], truth: Sequence[Turn]) -> dict[str, float]:
    """The error and its three parts, as shares of the true speech. Overlaps count for each voice, with no collar."""
    edges = _edges([*found, *truth])
    seconds = np.diff(edges)
    ours = _speaking(found, edges)
    theirs = _speaking(truth, edges)
    heard, spoken = ours.sum(0), theirs.sum(0)
    if not (total := seconds @ spoken):
        raise InputError("The true turns hold no speech, so there is no diarisation error.")
    parts = {
        "missed": seconds @ (spoken - heard).clip(0) / total,
        "false_alarm": seconds @ (heard - spoken).clip(0) / total,
        "confusion": max(seconds @ np.minimum(heard, spoken) - _best_agreement(ours, theirs, seconds), 0) / total,
    }
    return {"total": sum(parts.values())} | parts


def wrong_speaker_share(found: Sequence[Turn], truth: Sequence[Turn]) -> float:
    """Of the time in which exactly one person speaks. A moment outside the `found` turns goes to the nearest."""
    middles = [(before.stop + after.start) / 2 for before, after in pairwise(found)]
    bounds = [0, *middles, max(turn.stop for turn in [*found, *truth])]
    filled = [Turn(bounds[index], bounds[index + 1], turn.speaker) for index, turn in enumerate(found)]
    edges = _edges([*filled, *truth])
    theirs = _speaking(truth, edges)
    alone = np.diff(edges) * (theirs.sum(0) == 1)
    return 1 - _best_agreement(_speaking(filled, edges), theirs, alone) / alone.sum()


def _edges(turns: Sequence[Turn]) -> NDArray[np.float64]:
    return np.unique([time for turn in turns for time in (turn.start, turn.stop)])


def _speaking(turns: Sequence[Turn], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """1 where a speaker speaks between two neighbouring edges: (speakers, edges - 1)."""
    starts, stops, names = np.array(turns).reshape(-1, 3).T
    known, speakers = np.unique(names, return_inverse=True)
    steps = np.zeros((len(known), len(edges)))
    np.add.at(steps, (speakers, edges.searchsorted(starts)), 1)
    np.add.at(steps, (speakers, edges.searchsorted(stops)), -1)
    return steps.cumsum(1)[:, :-1].clip(0, 1)


def _best_agreement(ours: NDArray[np.float64], theirs: NDArray[np.float64], seconds: NDArray[np.float64]) -> float:
    """The time in which they agree, under the best matching of speakers."""
    together = (ours * seconds) @ theirs.T
    from scipy.optimize import linear_sum_assignment  # only those who score wait for it

    return float(together[linear_sum_assignment(together, maximize=True)].sum())
