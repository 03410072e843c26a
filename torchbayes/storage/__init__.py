"""Saving and loading models."""

from typing import TYPE_CHECKING

from torchbayes.core.lazy import on_first_use

if TYPE_CHECKING:
    from torchbayes.storage.files import load, save
else:  # so that `old_pickles` can be installed without loading every model
    __getattr__, __dir__ = on_first_use(__name__, {"files": ["load", "save"]})

__all__ = ["load", "save"]
