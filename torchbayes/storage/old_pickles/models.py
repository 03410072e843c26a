"""An old pickle's model -> its saved form, which the models' own migrations then bring up to date."""

import inspect
import json
from contextlib import suppress
from typing import Any, Self

from torch import Tensor, nn

from torchbayes.core.pickling import PublicModel, State, Stateful, as_extra_state, public_class, saved_form

# Attributes, children and buffers of formats 1 and 2 that a new model lacks, and that are not the user's.
GONE = {"_ard", "_cached", "_factor", "_flat", "_given_alpha", "_given_noise", "_made", "_settings", "_varying"}
GONE |= {"_held", "_rival_loss", "_targets"}


class BareAttributes(nn.Module):
    """The attributes of an internal object, without its class."""

    def __new__(cls, *fields: object) -> Self:
        return super().__new__(cls)

    def __init__(self, *fields: object) -> None:
        super().__init__()

    def get_extra_state(self) -> Tensor:
        """All that JSON can hold, from which the class of today takes what it needs."""
        plain = {}
        for name in vars(self).keys() - vars(nn.Module()).keys():
            with suppress(TypeError):
                json.dumps(getattr(self, name))
                plain[name] = getattr(self, name)
        return as_extra_state(plain)


def upgraded(kind: type, state: State) -> State:
    model = BareAttributes()
    model.__setstate__(state)  # type: ignore[no-untyped-call]
    _strip_classes(model)
    found: dict[str, Any] = state | state["_modules"] | state.get("_settings", {}) | state.get("arguments", {})
    if "_design" in found:
        found["basis"] = found["_design"].basis
    arguments = {name: found[name] for name in inspect.signature(public_class(kind)).parameters if name in found}
    attributes = {name: value for name, value in state.items() if name not in GONE}
    for parts in ("_modules", "_buffers"):
        attributes[parts] = {name: part for name, part in state[parts].items() if name not in GONE}
    return saved_form(kind, arguments, model.state_dict(), attributes)


def _strip_classes(module: nn.Module) -> None:
    """A class that has kept its name may not have kept its attributes. Public models are up to date already."""
    for child in module.children():
        if isinstance(child, PublicModel):
            continue
        if isinstance(child, Stateful):
            child.__class__ = BareAttributes  # type: ignore[assignment]
        _strip_classes(child)
