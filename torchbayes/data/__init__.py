"""Files -> tables and sound."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchbayes.data.audio import read_audio
    from torchbayes.data.bundled import bundled_path
    from torchbayes.data.tables import read_table

__all__ = ["bundled_path", "read_audio", "read_table"]
_MODULES = {"bundled_path": "bundled", "read_audio": "audio", "read_table": "tables"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `import torchbayes` does not wait for pandas.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
