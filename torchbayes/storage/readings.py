"""How a model's training file was read. Models know nothing of files, so this is kept and saved beside them."""

from collections.abc import Mapping
from typing import Any

from torch import nn


def remember_reading(model: nn.Module, reading: Mapping[str, Any]) -> None:
    vars(model)["_reading"] = reading  # as an attribute, it goes along into pickles and copies


def reading_of(model: nn.Module) -> Mapping[str, Any]:
    """Empty for a model that was fitted in the library, or saved in format 1."""
    return vars(model).get("_reading", {})
