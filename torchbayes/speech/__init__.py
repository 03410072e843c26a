"""From a recording to cepstra, and from those to speaker turns."""

from torchbayes.core.pickling import export
from torchbayes.speech.cepstra import Cepstra, cepstra
from torchbayes.speech.turns import Turn, audacity_labels, find_speaker_changes, find_speaker_turns, rttm

__all__ = ["Cepstra", "Turn", "audacity_labels", "cepstra", "find_speaker_changes", "find_speaker_turns", "rttm"]

export(__name__, Cepstra, Turn)
