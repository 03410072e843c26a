"""Trees as they are kept: each structure once, and each part in the narrowest type that holds it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.devices import is_tracing
from torchbayes.core.errors import InputError
from torchbayes.core.state import Stateful
from torchbayes.kernels.dispatch import expect
from torchbayes.kernels.walks import PackedTrees, sum_trees

# What torch takes for a call, and for one row and one tree.
SECONDS_PER_CALL, SECONDS_PER_WALK = 1e-2, 2e-7
TYPES = (torch.int32, torch.float64, torch.uint8, torch.int64, torch.int64, torch.int32, torch.float32)


class Forest(Stateful):
    """Of thetas whose leaves float32 holds. Its other buffers are the fields of `PackedTrees`."""

    _described_by = ("theta_size",)
    weights: Tensor  # (structures, leaves)

    def __init__(self) -> None:
        super().__init__(**dict(zip(PackedTrees._fields, TYPES, strict=True)), weights=torch.float32)
        self.theta_size = 0

    def __bool__(self) -> bool:
        return self.theta_size > 0

    def keep(self, thetas: Tensor, depth: int) -> None:
        """(members, k), as `TreeLearner` lays them out."""
        inner = 2**depth - 1
        self.theta_size = thetas.shape[1]
        rules, values, rest = thetas.tensor_split([3 * inner, 4 * inner + 1], dim=1)
        is_new = pad((rules[1:] != rules[:-1]).any(1) | (rest[1:] != rest[:-1]).any(1), (1, 0), value=True)
        weights, words = rest[is_new].tensor_split([inner + 1], dim=1)
        is_used = (words != 0).flip(1).cumsum(1).flip(1) > 0  # all but the zeros that fill a theta up
        starts = pad(is_used.sum(1).cumsum(0), (1, 0))
        parts = *rules[is_new].unflatten(1, (3, inner)).unbind(1), words[is_used], starts, is_new.cumsum(0) - 1, values
        for name, part, dtype in zip(PackedTrees._fields, parts, TYPES, strict=True):
            setattr(self, name, part.to(dtype, memory_format=torch.contiguous_format, copy=True))
        self.weights = weights.float()

    def thetas(self) -> Tensor:
        """What `keep` was given."""
        trees = self._trees()
        thetas = trees.structures(self.theta_size)[trees.which]
        leaves = torch.cat([trees.values, self.weights[trees.which]], dim=1)
        thetas.narrow(1, 3 * trees.columns.shape[1], leaves.shape[1]).copy_(leaves)
        return thetas

    def forward(self, X: Tensor, alphas: Tensor) -> Tensor:
        """The members' votes on rows (n, d), times their alphas (rounds, outputs) and summed: (n, outputs)."""
        if not is_tracing():
            expect(SECONDS_PER_CALL + len(X) * alphas.numel() * SECONDS_PER_WALK, X)
        if alphas.numel() != len(self.get_buffer("which")):
            raise InputError("This booster's alphas are not those of its trees.")
        totals = alphas.new_empty(X.shape[0], alphas.shape[1])
        sum_trees(X.detach().double(), alphas, self.theta_size, *self._trees(), totals)
        return totals

    def _load_from_state_dict(self, *args: Any, **kw: Any) -> None:
        super()._load_from_state_dict(*args, **kw)
        trees = self._trees()
        if self and not (
            trees.columns.shape == trees.thresholds.shape == trees.rules.shape
            and trees.values.shape == (len(trees.which), 2 ** trees.columns.shape[1].bit_length())
            and trees.values.shape[1] == trees.columns.shape[1] + 1
            and 0 <= trees.which.min() <= trees.which.max() < len(trees.columns) == len(trees.starts) - 1
        ):  # the compiled walk checks no index
            raise InputError("its trees' parts do not fit together")

    def _trees(self) -> PackedTrees:
        return PackedTrees(*(getattr(self, name) for name in PackedTrees._fields))
