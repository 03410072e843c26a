"""The state of a Booster as model format 1 had it -> as it is now."""

from typing import Any

from torch import Tensor

from torchbayes.core.state import with_defaults


def upgrade(state: dict[str, Any], prefix: str, unfitted: dict[str, Tensor]) -> None:
    """In place. Such a booster started from even votes, held no predictions, and knew no column's mean."""
    if prefix + "_alphas" not in state or prefix + "_start" in state:
        return
    alphas = state[prefix + "_alphas"]
    state[prefix + "_start"] = alphas.new_zeros(alphas.shape[-1])
    state[prefix + "_extra_state"] = with_defaults(state[prefix + "_extra_state"], unfitted["_extra_state"])
    for key, value in unfitted.items():
        if key.startswith(("_means", "_held_out.")):
            state[prefix + key] = value
