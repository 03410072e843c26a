"""Speaker turns in the text formats that other tools read."""

import re
from collections.abc import Sequence

from torchbayes.speech.turns import Turn


def rttm(turns: Sequence[Turn], recording: str) -> str:
    """NIST's format: ten fields apart by spaces, so the recording's name may hold none."""
    name = re.sub(r"\s", "_", recording)
    return "".join(
        f"SPEAKER {name} 1 {start:.3f} {stop - start:.3f} <NA> <NA> speaker_{speaker} <NA> <NA>\n"
        for start, stop, speaker in turns
    )


def audacity_labels(turns: Sequence[Turn]) -> str:
    """For File > Import > Labels."""
    return "".join(f"{start:.3f}\t{stop:.3f}\tspeaker {speaker}\n" for start, stop, speaker in turns)
