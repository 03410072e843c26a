"""Modules whose learnt state has a shape that only the data decides."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torchbayes.core.devices import require_float64
from torchbayes.core.errors import NotFittedError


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
        described = _described(state)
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


def with_defaults(extra_state: Tensor, defaults: Tensor) -> Tensor:
    """An older format's extra state, with what it lacks from that of a new model."""
    return as_extra_state(_described(defaults) | _described(extra_state))


def as_extra_state(described: dict[str, Any]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(described).encode()), dtype=torch.uint8)


def _described(state: Tensor) -> dict[str, Any]:
    return json.loads(state.cpu().numpy().tobytes())
