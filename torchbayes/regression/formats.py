"""The state of a BasisRegression as model format 1 had it -> as it is now."""

from typing import Any

import torch

RENAMED = {"_factor.": "_solver.", "_varying.": "_likelihood."}


def upgrade(state: dict[str, Any], prefix: str, unfitted: dict[str, Any]) -> None:
    """In place. `unfitted` is the state of a new model, which supplies what format 1 did not keep."""
    if prefix + "_factor.triangle" not in state:
        return
    for old, new in RENAMED.items():
        for key in [key for key in state if key.startswith(prefix + old)]:
            state[prefix + new + key.removeprefix(prefix + old)] = state.pop(key)
    state[prefix + "_solver.alpha"] = state[prefix + "alpha"]
    state[prefix + "_solver.noise"] = state[prefix + "noise_variance"].reshape(-1)
    state.setdefault(prefix + "_likelihood.log_jacobian", torch.zeros((), dtype=torch.float64))
    state[prefix + "_likelihood._extra_state"] = unfitted["_likelihood._extra_state"]
