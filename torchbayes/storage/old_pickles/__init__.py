"""Older pickles. Those of model formats 1 and 2 hold the objects' own attributes, and name their internal classes.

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

# What pickles name that has gone from these modules. Of a class that is not in MOVED, only the attributes are read.
GONE = {
    "boosting.rbf": "RBFLearner",
    "boosting.stump": "StumpLearner",
    "boosting.svm": "LinearSVMLearner",
    "changepoint.automatic": "",
    "changepoint.automatic.small_counts": "TwoOutcomes",
    "changepoint.channels": "Channels",
    "changepoint.clock": "Clock",
    "changepoint.costs": "DiagonalCost FullCost SharedCost",
    "changepoint.evidence_cost": "EvidenceCost",
    "changepoint.models.joint": "Joint WithGaps",
    "changepoint.online": "OnlineDetector RunLengths",
    "changepoint.segmentation": "Findings",
    "changepoint.series": "Observed Series",
    "changepoint.sizes": "Levels Sizes",
    "changepoint.trend_cost": "TrendCost",
    "core.columns": "InputColumn Kind",
    "naive_bayes.bernoulli": "BernoulliFeatures",
    "naive_bayes.binned": "BinnedFeatures",
    "naive_bayes.categorical": "CategoricalFeatures",
    "naive_bayes.gaussian": "GaussianFeatures",
    "naive_bayes.multinomial": "MultinomialFeatures",
    "naive_bayes.pairs": "PairCounts",
    "naive_bayes.predictor": "Factor",
    "naive_bayes.slots": "Lookup",
    "naive_bayes.tally": "Tally",
    "naive_bayes.text": "TextFeatures",
    "naive_bayes.tree": "Link TreeFeatures",
    "regression.coefficients": "Coefficients",
    "regression.design": "Design",
    "regression.spectrum": "Spectrum",
    "regression.varying": "VaryingNoise",
}
MOVED = {
    "Coefficients": "regression.effects",
    **dict.fromkeys(["InputColumn", "Kind"], "core.roles"),
    **dict.fromkeys(["LinearSVMLearner", "RBFLearner", "StumpLearner"], "boosting"),
    **dict.fromkeys(["OnlineDetector", "RunLengths"], "changepoint.online.detector"),
    **dict.fromkeys(["Joint", "TwoOutcomes", "WithGaps"], "storage.old_pickles.answers"),
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def _old_class(module: str, name: str) -> type:
    if name not in GONE[module.removeprefix("torchbayes.")].split():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if name in MOVED:
        return getattr(import_module(f"torchbayes.{MOVED[name]}"), name)
    return type(name, (import_module(f"{__name__}.models").Remnant,), {})


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("torchbayes.") or name.removeprefix("torchbayes.") not in GONE:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # gone, though its folder may remain
            spec = ModuleSpec(name, None, is_package=True)
        spec.loader = _WithOldClasses(spec.loader)
        return spec


class _WithOldClasses(Loader):
    """Wraps the module's own loader, if the module is still there."""

    def __init__(self, loader: Loader | None) -> None:
        self.loader = loader

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_old_class, module.__name__)
        if self.loader:
            self.loader.exec_module(module)
