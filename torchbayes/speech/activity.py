"""Which frames hold speech."""

import torch
from torch import Tensor

# Speech stands this share of the way from the background's loudness to the peaks', and within so many dB of those.
SPEECH_SHARE, SPEECH_RANGE = 0.25, 40.0
LEAST_RANGE = 3.0
LONG_PAUSE = 75  # frames; it ends a turn
# A sound between two gaps of so many frames is a click or a rustle, unless so many of its frames stand this high.
GAP, CLEAR_FRAMES, CLEAR_SHARE = 30, 5, 0.4


def spoken_frames(decibels: Tensor) -> Tensor:
    """(frames,) -> the positions of those that are loud enough, rising (spoken,)."""
    ranked = decibels.sort().values
    ranked = ranked[ranked > ranked[-1] - 2 * SPEECH_RANGE]  # digital silence is not the room's background
    background = ranked[len(ranked) // 20]
    peaks = ranked[len(ranked) * 39 // 40]
    if peaks - background < LEAST_RANGE:
        return torch.zeros(0, dtype=torch.int64, device=decibels.device)
    threshold = (background + SPEECH_SHARE * (peaks - background)).maximum(peaks - SPEECH_RANGE)
    loud = (decibels > threshold).nonzero()[:, 0]
    sounds = (pauses_before(loud) >= GAP).cumsum(0)
    is_clear = decibels[loud] > background + CLEAR_SHARE * (peaks - background)
    return loud[sounds.bincount(is_clear.double())[sounds] >= CLEAR_FRAMES]


def pauses_before(spoken: Tensor) -> Tensor:
    """The silent frames before each spoken one, and 0 for the first: (spoken,)."""
    return spoken.diff(prepend=spoken[:1] - 1) - 1
