"""How a model's training file was read. Models know nothing of files, so this is kept and saved beside them."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

_readings: WeakKeyDictionary[nn.Module, Mapping[str, Any]] = WeakKeyDictionary()


def remember_reading(model: nn.Module, reading: Mapping[str, Any]) -> None:
    _readings[model] = reading


def reading_of(model: nn.Module) -> Mapping[str, Any]:
    """Empty for a model that was fitted in the library, or saved in format 1."""
    return _readings.get(model, {})
