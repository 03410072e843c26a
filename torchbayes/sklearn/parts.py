"""The settings of a learner or a basis, as scikit-learn's nested parameters."""

import dataclasses
import inspect
from typing import Any

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.regression import AdditiveBasis, PolynomialBasis, RBFBasis


def settings_of(part: Any) -> dict[str, Any]:
    """Nothing for a part, such as a network, that could not be built again from its arguments."""
    if isinstance(part, type) or not (
        dataclasses.is_dataclass(part) or isinstance(part, AdditiveBasis | PolynomialBasis | RBFBasis)
    ):
        return {}
    names = inspect.signature(type(part)).parameters
    return {name: getattr(part, name) for name in names} if all(hasattr(part, name) for name in names) else {}


def rebuilt(name: str, part: Any, changes: dict[str, Any]) -> Any:
    """A new part, since its settings are checked when it is built and others may hold the old one."""
    settings = settings_of(part)
    if unknown := [f"{name}__{key}" for key in changes if key not in settings]:
        has = f"its settings are {listing(settings)}" if settings else f"first give a {name} that has that setting"
        raise InputError(f"Invalid parameter {listing(unknown)} for {name}={part!r}: {has}.")
    return type(part)(**settings | changes)
