"""From a recording to cepstra."""

from torchbayes.speech.cepstra import Cepstra, cepstra

__all__ = ["Cepstra", "cepstra"]
