"""Who speaks when."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.changepoint.models.channels import as_channels
from torchbayes.changepoint.models.gaussian_bic import FullBIC
from torchbayes.changepoint.search.binary import binary_search
from torchbayes.changepoint.search.hypotheses import Splitter, with_ends
from torchbayes.core.devices import choose_device
from torchbayes.data.audio import read_audio
from torchbayes.data.files import PathLike
from torchbayes.speech.cepstra import Cepstra, cepstra
from torchbayes.speech.speakers import group_by_speaker

# The telephone band: every recording has it, so the sample rate changes nothing.
HIGHEST = 4_000
# Finer than for recognising words: the higher coefficients say more of the voice than of what it says.
BANDS, COEFFICIENTS, FRAME_SECONDS = 40, 24, 0.032
SHORTEST_TURN = 80  # frames of speech
PENALTY = 0.95
# A change is penalised as in a recording of this many frames, so that its length does not move the threshold.
PENALISED_FRAMES = 4_000
# Speech stands this share of the way from the background's loudness to the peaks', and within so many dB of those.
SPEECH_SHARE, SPEECH_RANGE = 0.25, 40.0
LEAST_RANGE = 3.0
# The log prior of a change at a pause of k frames is PAUSE_WEIGHT log(1 + k / SHORT_PAUSE). The weight is large
# because BIC counts overlapping frames as independent.
PAUSE_WEIGHT, SHORT_PAUSE = 50.0, 10


class Turn(NamedTuple):
    start: float  # seconds
    stop: float
    speaker: int  # from 0, in order of first appearance


def find_speaker_changes(path: PathLike, *, device: str = "cpu") -> list[float]:
    """The seconds at which a new voice begins in a WAV, FLAC, OGG or MP3 file."""
    return [turn.start for turn in find_speaker_turns(path, device=device)[1:]]


def find_speaker_turns(path: PathLike, *, device: str = "cpu") -> list[Turn]:
    """Each stretch of one voice, from its first sound to its last. A recording without speech has none."""
    samples, rate = read_audio(path)
    return speaker_turns(speech_frames(samples, rate, choose_device(str(device))))


def speech_frames(samples: Tensor, rate: int, device: torch.device) -> Cepstra:
    return cepstra(samples.to(device), rate, COEFFICIENTS, length=FRAME_SECONDS, bands=BANDS, highest=HIGHEST)


def speaker_turns(frames: Cepstra) -> list[Turn]:
    """Cut the speech too finely, group the pieces by speaker, and join the neighbours that share one."""
    spoken = _speech(frames.values[:, 0] * 10 / math.log(10) / math.sqrt(BANDS)).nonzero()[:, 0]
    if not len(spoken):
        return []
    bounds, groups = [0, len(spoken)], [0]
    if len(spoken) >= 2 * SHORTEST_TURN:
        penalty = PENALTY * math.log(PENALISED_FRAMES) / math.log(len(spoken))
        scoring = FullBIC(as_channels(frames.values[spoken], drop_collinear=True), penalty)
        pieces = with_ends(binary_search(scoring, SHORTEST_TURN), scoring.rows)
        runs, lengths = group_by_speaker(scoring, pieces).unique_consecutive(return_counts=True)
        bounds, groups = _prefer_pauses(scoring, pieces[pad(lengths.cumsum(0), (1, 0))], spoken).tolist(), runs.tolist()
    speakers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    return [
        Turn(
            round(frames.seconds(int(spoken[first])), 3),
            round(frames.seconds(int(spoken[last - 1]) + 1), 3),
            speakers[group],
        )
        for (first, last), group in zip(pairwise(bounds), groups, strict=True)
    ]


def _prefer_pauses(scoring: FullBIC, bounds: Tensor, spoken: Tensor) -> Tensor:
    """Place each change afresh between its neighbours, with a prior that people take turns at pauses."""
    prior = PAUSE_WEIGHT * torch.log1p((spoken.diff(prepend=spoken[:1]) - 1).clamp_min(0).double() / SHORT_PAUSE)
    splitter = Splitter(scoring, SHORTEST_TURN)
    for parity in (1, 2):
        index = torch.arange(parity, max(len(bounds) - 1, parity), 2, device=bounds.device)
        for which, gains in splitter.gains(bounds[index - 1], bounds[index + 1]):
            rows = bounds[index[which] - 1, None] + SHORTEST_TURN + torch.arange(gains.shape[1], device=bounds.device)
            best = (gains + prior[rows.clamp_max(scoring.rows - 1)]).argmax(1, keepdim=True)
            bounds[index[which]] = rows.gather(1, best)[:, 0]
    return bounds


def _speech(decibels: Tensor) -> Tensor:
    """Which frames are loud enough to be speech: (frames,) -> (frames,) bool."""
    ranked = decibels.sort().values
    ranked = ranked[ranked > ranked[-1] - 2 * SPEECH_RANGE]  # digital silence is not the room's background
    background, peaks = ranked[len(ranked) // 20], ranked[len(ranked) * 39 // 40]
    if peaks - background < LEAST_RANGE:
        return torch.zeros_like(decibels, dtype=torch.bool)
    return decibels > (background + SPEECH_SHARE * (peaks - background)).maximum(peaks - SPEECH_RANGE)
