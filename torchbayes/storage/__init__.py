"""Saving and loading models."""

from torchbayes.storage.files import load, save

__all__ = ["load", "save"]
