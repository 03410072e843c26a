"""The model file: safetensors, with the settings as JSON. Only the classes listed here are ever built from one."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from torchbayes.boosting import Booster, Learner, LinearSVMLearner, RBFLearner, StumpLearner, TreeLearner
from torchbayes.boosting.objectives import LossSetting
from torchbayes.changepoint import (
    Bernoulli,
    ChangepointScorer,
    Gaussian,
    LevelOrLine,
    Linear,
    NegativeBinomial,
    OnlineDetector,
    Poisson,
    SegmentModel,
)
from torchbayes.core.errors import InputError
from torchbayes.core.pickling import FORMAT_VERSION, arguments_of, require_known_version
from torchbayes.core.staging import write_whole
from torchbayes.ensemble import Ensemble
from torchbayes.naive_bayes import NaiveBayes
from torchbayes.regression import AdditiveBasis, BasisRegression, LinearBasis, PolynomialBasis, RBFBasis
from torchbayes.series import Forecaster, SeriesModel

Model = (
    NaiveBayes | ChangepointScorer | OnlineDetector | Booster | BasisRegression | Ensemble | SeriesModel | Forecaster
)
MODELS = get_args(Model)
_Part = (
    RBFLearner
    | StumpLearner
    | TreeLearner
    | LinearSVMLearner
    | AdditiveBasis
    | LinearBasis
    | PolynomialBasis
    | RBFBasis
    | Gaussian
    | LevelOrLine
    | Linear
    | Poisson
    | NegativeBinomial
    | Bernoulli
)
CLASSES: dict[str, type] = {known.__name__: known for known in get_args(Model | _Part)}
FORMAT = "torchbayes"


def described(value: Any) -> Any:
    """A model's settings, as JSON."""
    if type(value) in CLASSES.values():
        settings = {name: described(each) for name, each in arguments_of(value, type(value)).items()}
        return {"class": type(value).__name__, "settings": settings}
    if isinstance(value, Mapping):  # as pairs, since JSON would turn a key that is a number into text
        return {"pairs": [[described(key), described(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    return {"own": getattr(value, "__name__", type(value).__name__)}


def built(description: Any, users_parts: Mapping[str, Any], name: str = "") -> Any:
    """`users_parts` holds the user's own parts. A name in the file is only ever shown, never looked up."""
    if isinstance(description, list):
        return tuple(built(item, users_parts) for item in description)
    if not isinstance(description, dict):
        return description
    if "pairs" in description:
        return {built(key, users_parts): built(item, users_parts) for key, item in description["pairs"]}
    if "own" in description:
        if users_parts.get(name) is None:
            raise InputError(
                f"it was saved with a {name} of your own, {description['own']}. Pass that as tb.load(path, {name}=...)"
            )
        return users_parts[name]
    return CLASSES[description["class"]](
        **{key: built(item, users_parts, key) for key, item in description["settings"].items()}
    )


def model_bytes(model: Model) -> bytes:
    if type(model) not in MODELS:
        raise InputError(
            f"save takes one of {', '.join(kind.__name__ for kind in MODELS)}, not {type(model).__name__}."
        )
    tensors = {
        name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in model.state_dict().items()
    }
    settings = json.dumps(described(model) | {"reading": getattr(model, "memory", {})})
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "model": settings,
        "sha256": _digest(settings, tensors),
    }
    return _with_sorted_header(safetensors.torch.save(tensors, metadata))


def _with_sorted_header(content: bytes) -> bytes:
    """safetensors writes the metadata in an order that differs from call to call."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + content[end:]


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model to one file. If that fails, a file that was there stays as it was."""
    content, file = model_bytes(model), Path(path).expanduser()
    try:
        write_whole(file, content)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror or error}.") from error


def load(
    path: str | os.PathLike[str],
    *,
    loss: LossSetting | None = None,
    learner: Learner | None = None,
    basis: nn.Module | None = None,
    model: SegmentModel | None = None,
) -> Any:
    """The model that `save` wrote, on the CPU. No code is ever taken from the file.

    If it had a `loss`, `learner`, `basis` or `model` of your own, pass that; a basis gets its saved parameters.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{file}: no such file.")
    try:
        with safetensors.safe_open(file, "pt") as stream:
            metadata = stream.metadata() or {}
            _require_ours(metadata)
            tensors = {name: stream.get_tensor(name).clone() for name in stream.keys()}  # noqa: SIM118 - no dict
        if metadata["sha256"] != _digest(metadata["model"], tensors):
            raise InputError("it is damaged: its contents do not match their checksum")
        users_parts = {"loss": loss, "learner": learner, "basis": basis, "model": model}
        description = json.loads(metadata["model"])
        loaded = built(description, users_parts)
        loaded.load_state_dict(tensors)
        if reading := description.get("reading"):
            loaded.remember(**reading)
    except InputError as error:
        raise InputError(f"{file} cannot be loaded: {str(error).rstrip('.')}.") from error
    except Exception as error:  # whatever a damaged file makes a parser or a constructor raise
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{file} cannot be loaded: it is truncated, damaged or no torchbayes model ({cause})."
        ) from error
    return loaded


def _require_ours(metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise InputError("it is a safetensors file, but no torchbayes model")
    require_known_version(int(metadata["format_version"]))


def _digest(settings: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(settings.encode())
    for name in sorted(tensors):
        digest.update(f"{name}{list(tensors[name].shape)}".encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().tobytes() if tensors[name].numel() else b"")
    return digest.hexdigest()
