"""The state of a BasisRegression as model format 1 had it -> as it is now."""

from typing import Any

import torch
from torch import Tensor

from torchbayes.core.pickling import with_defaults

RENAMED = {"_factor.": "_solver.", "_varying.": "_likelihood."}


def upgrade(state: dict[str, Any], prefix: str, unfitted: dict[str, Tensor]) -> None:
    """In place. `unfitted` is the state of a new model, which supplies what format 1 did not keep."""
    if prefix + "_factor.triangle" not in state:
        return
    renamed = {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}
    for old, new in RENAMED.items():
        renamed = {new + key.removeprefix(old) if key.startswith(old) else key: value for key, value in renamed.items()}
    for key in ("_extra_state", "_design._extra_state", "_likelihood._extra_state"):
        renamed[key] = with_defaults(renamed.get(key, unfitted[key]), unfitted[key])
    renamed["_solver.alpha"] = renamed["alpha"]
    renamed["_solver.noise"] = renamed["_likelihood.typical_variance"] = noise = renamed["noise_variance"].reshape(-1)
    renamed.setdefault("_likelihood.log_jacobian", torch.zeros_like(noise))
    if "_design.moments" in unfitted:  # as if each column were spread evenly over its range
        seen = renamed["_design.seen"]
        renamed["_design.moments"] = (
            torch.stack([seen.mean(0), (seen[1] - seen[0]) / 12**0.5]) if seen.numel() else seen
        )
    state.update({prefix + key: value for key, value in renamed.items()})
