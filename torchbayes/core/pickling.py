"""Modules whose learnt state only the data can shape, and their pickles, which name no class that may move."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torchbayes.core.devices import require_float64
from torchbayes.core.errors import InputError, NotFittedError

# The names and meanings of the models' buffers are part of the format. To change one, raise this and migrate the state.
FORMAT_VERSION = 4

State = dict[str, Any]


class Stateful(nn.Module):
    """Keeps learnt numbers in buffers, and learnt names (classes, levels, columns) beside them.

    Learnt state is replaced, never changed in place: that is what lets `_all_or_nothing` restore it
    without copying.
    """

    # Attributes that JSON can hold, which travel in the state dict with the buffers.
    _described_by: ClassVar[tuple[str, ...]] = ()
    _placement: Tensor

    def __init__(self, **buffers: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("_placement", torch.empty(0), persistent=False)
        for name, dtype in buffers.items():
            self.register_buffer(name, torch.empty(0, dtype=dtype))

    @property
    def device(self) -> torch.device:
        return self._buffers["_placement"].device  # type: ignore[union-attr]

    def _require_fit(self, learnt: object) -> None:
        if not learnt:
            raise NotFittedError(f"This {type(self).__name__} has not been fitted. Call fit first.")

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put back all learnt state, the children's too, if the block raises."""
        before = [
            (module, dict(vars(module)), dict(module._buffers), dict(module._modules)) for module in self.modules()
        ]
        try:
            yield
        except BaseException:
            for module, attributes, buffers, children in before:
                vars(module).clear()  # of attributes that had only their class's default
                vars(module).update(attributes)
                module._buffers.update(buffers)
                module._modules.update(children)
            raise

    def get_extra_state(self) -> Tensor:
        # As bytes in a tensor, so that any format that holds tensors holds the whole model.
        return as_extra_state({name: getattr(self, name) for name in self._described_by})

    def set_extra_state(self, state: Tensor) -> None:
        described = described_in(state)
        for name in self._described_by:
            # What an earlier format lacks has a default in the class.
            setattr(self, name, described[name] if name in described else getattr(type(self), name))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kw: Any) -> None:
        for name, buffer in self._buffers.items():
            if buffer is not None and prefix + name in state_dict:
                self._buffers[name] = buffer.new_empty(state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *args, **kw)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow `.to(device)` but not `.float()` or `.half()`, which would lose counts and precision."""

        def keep_dtype(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        require_float64(fn(self._placement).device.type)
        if recurse:
            for child in self.children():
                child._apply(fn)
        return super()._apply(keep_dtype, recurse=False)  # type: ignore[no-untyped-call]


def as_extra_state(described: dict[str, Any]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(described).encode()), dtype=torch.uint8)


def described_in(state: Tensor) -> dict[str, Any]:
    return json.loads(state.cpu().numpy().tobytes())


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

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kw: Any) -> None:
        resolve_name("torchbayes.storage.formats:upgrade")(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kw)


def public_class(kind: type) -> type:
    """The class itself if it is one of ours, or else ours from which it derives."""
    return next(each for each in kind.__mro__ if each.__module__ == "torchbayes")


def saved_form(kind: type, arguments: Mapping[str, Any], tensors: Mapping[str, Tensor], attributes: State) -> State:
    """The state to pickle: the arguments, the tensors, and those `attributes` that a new model would lack."""
    new, of_torch = vars(public_class(kind)(**arguments)), vars(nn.Module())
    learnt = {*new, *getattr(kind, "_described_by", ())}
    unlearnt = {name: value for name, value in attributes.items() if name not in learnt or name in of_torch}
    for name in of_torch.keys() & unlearnt.keys():
        if isinstance(ours := new[name], dict):  # children, buffers and hooks
            theirs = {key: value for key, value in unlearnt.pop(name).items() if key not in ours}
            if theirs := {key: value for key, value in theirs.items() if not any(value is v for v in ours.values())}:
                unlearnt[name] = theirs
    return {
        "format_version": FORMAT_VERSION,
        "arguments": dict(arguments),
        "tensors": dict(tensors),
        "placement": attributes["_buffers"]["_placement"],  # a tensor, so that `map_location` moves it
        "own": unlearnt,
    }
