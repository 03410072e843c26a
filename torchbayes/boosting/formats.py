"""The state of a Booster as earlier model formats had it -> as it is now."""

from typing import Any

from torch import Tensor

from torchbayes.core.pickling import with_defaults


def upgrade(state: dict[str, Any], prefix: str, unfitted: dict[str, Tensor]) -> None:
    """In place. No booster of format 2 packed its trees. One of format 1 also started from even votes, held no
    predictions, and knew no column's mean."""
    if prefix + "_alphas" not in state or prefix + "_forest._extra_state" in state:
        return
    absent = ["_forest."]
    if prefix + "_start" not in state:
        alphas = state[prefix + "_alphas"]
        state[prefix + "_start"] = alphas.new_zeros(alphas.shape[-1])
        state[prefix + "_extra_state"] = with_defaults(state[prefix + "_extra_state"], unfitted["_extra_state"])
        absent += ["_means", "_held_out."]
    state.update({prefix + key: value for key, value in unfitted.items() if key.startswith(tuple(absent))})
