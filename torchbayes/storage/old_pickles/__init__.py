"""Pickles of model formats 1 and 2, which hold the objects' own attributes and name their internal classes.

`pickle.load` imports each such name, so `import torchbayes` installs a finder that still answers to them.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from torchbayes.core.pickling import OldPickles, PublicModel, State

# The modules that have gone, or have lost a class that a pickle names.
CHANGED = {
    "boosting": "rbf stump svm",
    "changepoint": "automatic channels clock costs evidence_cost online trend_cost",
    "changepoint.automatic": "small_counts",
    "changepoint.models": "joint",
    "naive_bayes": "bernoulli binned categorical gaussian multinomial pairs predictor slots tally text tree",
    "regression": "design spectrum varying",
}
# Where the classes are that must still work. Of any other, only the attributes are read.
MOVED = {
    **dict.fromkeys(["LinearSVMLearner", "RBFLearner", "StumpLearner"], "boosting"),
    **dict.fromkeys(["OnlineDetector", "RunLengths"], "changepoint.online.detector"),
    **dict.fromkeys(["Joint", "TwoOutcomes", "WithGaps"], "storage.old_pickles.joint"),
    "Clock": "core.clock",
}


def install() -> None:
    OldPickles.upgrade = _upgraded
    sys.meta_path.insert(0, _Finder())


def _upgraded(kind: type, state: State) -> State:
    reader = "models" if issubclass(kind, PublicModel) else "segmentations"
    return import_module(f"{__name__}.{reader}").upgraded(kind, state)


def _old_class(module: str, name: str) -> type:
    if name in MOVED:
        return getattr(import_module(f"torchbayes.{MOVED[name]}"), name)
    if not name[:1].isupper():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return type(name, (import_module(f"{__name__}.models").Remnant,), {})


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.removeprefix("torchbayes.").rpartition(".")
        if not name.startswith("torchbayes.") or module not in CHANGED.get(package, "").split():
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # gone, though its folder may remain
            spec = ModuleSpec(name, None, is_package=True)
        spec.loader = _WithOldClasses(spec.loader)
        return spec


class _WithOldClasses(Loader):
    """Wraps the module's own loader, if the module is still there."""

    def __init__(self, own: Loader | None) -> None:
        self.own = own

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_old_class, module.__name__)
        if self.own:
            self.own.exec_module(module)
