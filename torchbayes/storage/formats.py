"""A model's state as an earlier format had it -> as it is now. Each step leaves a state that it does not know alone."""

from typing import Any

import torch
from torch import Tensor

from torchbayes.core.intervals import ErrorModel
from torchbayes.core.pickling import State, as_extra_state, described_in, public_class
from torchbayes.core.series import Series


def upgrade(model: Any, state_dict: State, prefix: str) -> None:
    """In place."""
    steps = {
        "NaiveBayes": _naive_bayes,
        "Booster": _booster,
        "Ensemble": _ensemble,
        "BasisRegression": _regression,
        "OnlineDetector": _detector,
        "SeriesModel": _series_model,
    }
    if step := steps.get(public_class(type(model)).__name__):
        state = {key.removeprefix(prefix): state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        step(model, state)
        state_dict.update({prefix + key: value for key, value in state.items()})


def _naive_bayes(model: Any, state: State) -> None:
    """Format 1 had no calibration."""
    if "selected" in state and "_calibration.curve" not in state:
        state |= _unfitted(model, "_calibration.")


def _booster(model: Any, state: State) -> None:
    """Format 1 started from even votes, and knew no column's mean. Format 2 did not pack its trees."""
    if "_alphas" in state and "_start" not in state:
        state["_start"] = state["_alphas"].new_zeros(state["_alphas"].shape[-1])
        _fill_in(state, "_extra_state", described_in(_unfitted(model, "_extra_state")["_extra_state"]))
        state |= _unfitted(model, "_means", "_held_out.")
    if "_alphas" in state and "_forest._extra_state" not in state:
        state |= _unfitted(model, "_forest.")
    _summarise_errors(state, state.get("_held_out.predictions"), state.get("_held_out.targets"))


def _ensemble(model: Any, state: State) -> None:
    """Up to format 3, its kernel stood on the rows themselves, and so had no slopes."""
    _summarise_errors(state, state.pop("_held", None), state.pop("_targets", None))
    cells = "members.kernel.cells."
    if cells + "weights" in state and cells + "slopes" not in state:
        weights = state[cells + "weights"]
        none = {"slopes": weights[..., :0], "axes": weights.new_empty(0).long(), "widths": weights.new_empty(0)}
        state |= {cells + name: empty for name, empty in none.items()}


def _regression(model: Any, state: State) -> None:
    """Format 1 had one solver and one likelihood, and of each column only its range."""
    if "_factor.triangle" not in state:
        return
    unfitted = model.state_dict()
    for old, new in {"_factor.": "_solver.", "_varying.": "_likelihood."}.items():
        state |= {new + key.removeprefix(old): state.pop(key) for key in list(state) if key.startswith(old)}
    for key in ("_extra_state", "_design._extra_state", "_likelihood._extra_state"):
        _fill_in(state, key, described_in(unfitted[key]))
    state["_solver.alpha"] = state["alpha"]
    state["_solver.noise"] = state["_likelihood.typical_variance"] = state["noise_variance"].reshape(-1)
    state.setdefault("_likelihood.log_jacobian", torch.zeros_like(state["_solver.noise"]))
    if "_design.moments" in unfitted:  # as if each column were spread evenly over its range
        seen = state["_design.seen"]
        state["_design.moments"] = torch.stack([seen.mean(0), (seen[1] - seen[0]) / 12**0.5]) if seen.numel() else seen


def _detector(model: Any, state: State) -> None:
    """Format 1 had no alarms and no season, and kept rows only during warm-up."""
    if "_reference" in state and "_waves" not in state:
        reference = state["_reference"]
        state["_waves"] = reference.new_empty(0)
        state["_reference_rows"] = torch.arange(len(reference), device=reference.device).double()
        to_learning = None if reference.numel() else max(model.warmup - len(state["_held"]), 1)
        _fill_in(state, "_extra_state", {"_alarms": [], "_names": None, "_rows_to_learning": to_learning})


def _series_model(model: Any, state: State) -> None:
    """Format 3 kept the series only as its parts, without its times or names."""
    if "_parts" in state and "_values" not in state:
        state |= {"_values": state["_parts"].sum(0), "_times": state["_parts"].new_empty(0)}
        described = described_in(state["_extra_state"])
        if answers := described["_answers"]:
            del answers["segments"], answers["intervals"]
            answers["history"] = Series(state["_values"]).history() | {"values": None}
        state["_extra_state"] = as_extra_state(described)


def _summarise_errors(state: State, predictions: Tensor | None, targets: Any) -> None:
    """Up to format 3, a number's intervals came from each held-out row's prediction and target."""
    if predictions is None or not len(predictions) or (described := described_in(state["_extra_state"]))["_classes"]:
        return
    errors = ErrorModel(**described.get("_errors") or {}).with_errors(predictions.cpu(), (targets - predictions).cpu())
    state["_extra_state"] = as_extra_state(described | {"_errors": errors.state()})


def _unfitted(model: Any, *prefixes: str) -> State:
    """Some entries of a new model's state."""
    return {key: value for key, value in public_class(type(model))().state_dict().items() if key.startswith(prefixes)}


def _fill_in(state: State, key: str, defaults: State) -> None:
    state[key] = as_extra_state(defaults | (described_in(state[key]) if key in state else {}))
