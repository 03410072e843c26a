"""A model's pickle is its saved form: its arguments and its state dict. It names no class that may move."""

import dataclasses
import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from torch import Tensor, nn

from torchbayes.core.errors import InputError
from torchbayes.core.state import Stateful

# The names and meanings of the models' buffers are part of the format. To change one, raise this and migrate the state.
FORMAT_VERSION = 4

State = dict[str, Any]


def export(module: str, *classes: type) -> None:
    """Have pickles name these classes by the public module that exports them."""
    for each in classes:
        each.__module__ = module


def require_known_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, which is newer than this torchbayes reads ({FORMAT_VERSION}). "
            "Upgrade torchbayes"
        )


def arguments_of(item: object, kind: type) -> dict[str, Any]:
    """The arguments with which `kind` would build this model or part again."""
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(kind)}
    # Attributes like a regression's `alpha` are what it learnt, so such a model keeps what was asked apart.
    asked = getattr(item, "arguments", {})
    return {name: asked.get(name, getattr(item, name, None)) for name in inspect.signature(kind).parameters}


def from_old_pickle(kind: type, state: State) -> State:
    """Of a pickle that holds an object's raw attributes. The code for that is loaded only if one is met."""
    reader = "models" if issubclass(kind, PublicModel) else "answers"
    return resolve_name(f"torchbayes.storage.old_pickles.{reader}:upgraded")(kind, state)


class PublicModel(Stateful):
    """Parts, attributes and hooks of the user's own are pickled beside the saved form."""

    def __getstate__(self) -> State:
        attributes = super().__getstate__()  # type: ignore[no-untyped-call]
        return saved_form(type(self), arguments_of(self, public_class(type(self))), self.state_dict(), attributes)

    def __setstate__(self, state: State) -> None:
        if "format_version" not in state:
            state = from_old_pickle(type(self), state)
        try:
            require_known_version(state["format_version"])
        except InputError as error:
            raise InputError(f"This pickle cannot be loaded: {error}.") from None
        with state["placement"].device:
            public_class(type(self)).__init__(self, **state["arguments"])  # type: ignore[misc]
        for name, value in state["own"].items():
            vars(self)[name] = vars(self)[name] | value if isinstance(vars(self).get(name), dict) else value
        self.load_state_dict(state["tensors"])


def public_class(kind: type) -> type:
    """The class itself if it is one of ours, or else ours from which it derives."""
    return next(each for each in kind.__mro__ if each.__module__ == "torchbayes")


def saved_form(kind: type, arguments: Mapping[str, Any], tensors: Mapping[str, Tensor], attributes: State) -> State:
    """The state to pickle: the arguments, the tensors, and those `attributes` that a new model would lack."""
    new, of_torch = vars(public_class(kind)(**arguments)), vars(nn.Module())
    learnt = {*new, *getattr(kind, "_described_by", ())}
    own = {name: value for name, value in attributes.items() if name not in learnt or name in of_torch}
    for name in of_torch.keys() & own.keys():
        if isinstance(ours := new[name], dict):  # children, buffers and hooks
            theirs = {key: value for key, value in own.pop(name).items() if key not in ours}
            if theirs := {key: value for key, value in theirs.items() if not any(value is v for v in ours.values())}:
                own[name] = theirs
    return {
        "format_version": FORMAT_VERSION,
        "arguments": dict(arguments),
        "tensors": dict(tensors),
        "placement": attributes["_buffers"]["_placement"],  # a tensor, so that `map_location` moves it
        "own": own,
    }
