"""The processes that share one job, on torch.distributed. Alone, every operation here returns what it was given."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, distributed

from torchbayes.core.errors import InputError

RankGroup: TypeAlias = "distributed.ProcessGroup | None"  # in quotes, since some builds of torch lack it

Value = TypeVar("Value")


class LostRankError(RuntimeError):
    """Another process of the job died or stopped answering."""


class _KnownToAllError(InputError):
    """Every rank is raising this."""


@dataclass(frozen=True)
class _Refusal:
    message: str


class Ranks:
    """All ranks must call the same methods in the same order."""

    def __init__(self, group: RankGroup = None) -> None:
        if group is not None and not isinstance(group, distributed.ProcessGroup):
            raise InputError(
                f"group must be a process group, such as torch.distributed.group.WORLD, not {repr(group)[:60]}. "
                "For the subjects that rows belong to, use groups=."
            )
        self.group = group
        self.index, self.count = (0, 1) if group is None else (group.rank(), group.size())
        self.alone = self.count == 1

    def share(self, items: int) -> slice:
        """This rank's run of so many items. The runs follow one another in the order of the ranks."""
        return slice(items * self.index // self.count, items * (self.index + 1) // self.count)

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in their order. Tensors in it must be on the CPU."""
        if self.alone:
            return [value]
        values: list[Any] = [None] * self.count
        with self._connected():
            distributed.all_gather_object(values, value, self.group)
        refusals = {rank: each.message for rank, each in enumerate(values) if isinstance(each, _Refusal)}
        for rank, message in refusals.items():
            everywhere = list(refusals.values()) == [message] * self.count
            raise _KnownToAllError(message if everywhere else f"Rank {rank}: {message}")
        return values

    def total(self, counts: Mapping[Any, Any]) -> dict[Any, Any]:
        """Of numbers or arrays by key, which some ranks may lack."""
        total = Counter[Any]()
        for theirs in self.gather(counts):
            total.update(theirs)
        return total

    def require_same(self, value: object, what: str) -> None:
        for rank, theirs in enumerate(values := self.gather(value)):
            if theirs != values[0]:
                raise _KnownToAllError(f"Ranks 0 and {rank} differ in {what}, which must be the same on every rank.")

    def sum(self, values: Tensor) -> Tensor:
        """Elementwise, over the ranks."""
        return self._reduced(values, "SUM")

    def least(self, values: Tensor) -> Tensor:
        """Of all ranks' values: (...) -> (). A rank may have none."""
        return self._reduced(values.min() if values.numel() else values.new_full((), torch.inf), "MIN")

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """The block succeeds on every rank or on none: bad input on one is raised on all.

        The others hear of it at their next `gather`, so one must stand between a rank's own checks and a `sum`.
        """
        try:
            yield
        except _KnownToAllError:
            raise
        except InputError as error:
            if not self.alone:
                self.gather(_Refusal(str(error)))
            raise
        self.gather(None)

    def _reduced(self, values: Tensor, operation: str) -> Tensor:
        if self.alone:
            return values
        # The config is like "cuda:nccl", also after a bare init_process_group(), whose backend is "undefined".
        only_gpus = "cpu:" not in distributed.get_backend_config(self.group) and not values.is_cuda
        reduced = values.to("cuda" if only_gpus else values.device, copy=True, memory_format=torch.contiguous_format)
        with self._connected():
            distributed.all_reduce(reduced, getattr(distributed.ReduceOp, operation), self.group)
        return reduced.to(values.device)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise LostRankError(f"Rank {self.index} lost touch with another rank ({cause}).") from error


ALONE = Ranks()
