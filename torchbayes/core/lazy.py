"""Names that a package loads when they are first used."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def on_first_use(
    package: str, names: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for some submodules and the `names` that each provides."""
    sources = {name: module for module, provided in names.items() for name in (module, *provided)}

    def load(name: str) -> Any:
        if name not in sources:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{sources[name]}")
        return vars(sys.modules[package]).setdefault(name, module if name in names else getattr(module, name))

    return load, lambda: sorted({*vars(sys.modules[package]), *sources})
