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

# The classes that pickles name, and that are no more. Only their attributes are read.
GONE = {
    "changepoint.automatic": "",
    "changepoint.channels": "Channels",
    "changepoint.clock": "Clock",
    "changepoint.costs": "DiagonalCost FullCost SharedCost",
    "changepoint.evidence_cost": "EvidenceCost",
    "changepoint.segmentation": "Findings",
    "changepoint.series": "Observed Series",
    "changepoint.sizes": "Levels Sizes",
    "changepoint.trend_cost": "TrendCost",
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
    "regression.design": "Design",
    "regression.spectrum": "Spectrum",
    "regression.varying": "VaryingNoise",
}
# Where the classes of these modules are now.
MOVED = {
    **{f"boosting.{learner}": f"boosting.learners.{learner}" for learner in ("rbf", "stump", "svm")},
    "boosting.early_stopping": "boosting.rounds",
    "boosting.inputs": "boosting.rows",
    "changepoint.automatic.small_counts": "storage.old_pickles.answers",
    "changepoint.lines": "changepoint.sizes",
    "changepoint.models.gaussian_bic": "changepoint.models.gaussian",
    "changepoint.models.gaussian_evidence": "changepoint.models.gaussian",
    "changepoint.models.joint": "storage.old_pickles.answers",
    "changepoint.models.zero_heavy": "changepoint.models.counts",
    **dict.fromkeys(["changepoint.online", "changepoint.online.runs"], "changepoint.online.detector"),
    "core.columns": "core.roles",
    "core.sparse": "core.arrays",
    "naive_bayes.likelihoods.binned": "naive_bayes.likelihoods.categorical",
    "naive_bayes.likelihoods.pairs": "naive_bayes.likelihoods.tree",
    "naive_bayes.likelihoods.text": "naive_bayes.likelihoods.multinomial",
    "naive_bayes.prior": "naive_bayes.likelihoods.base",
    "regression.bases.additive.axes": "regression.bases.additive.inputs",
    "regression.bases.additive.blocks": "regression.bases.additive.functions",
    "regression.bases.additive.layout": "regression.bases.additive.functions",
    "regression.coefficients": "regression.effects",
    "regression.likelihoods.growing": "regression.likelihoods.varying",
    "regression.likelihoods.negative_binomial": "regression.likelihoods.dispersed",
    "regression.likelihoods.outcomes": "regression.likelihoods.base",
    **dict.fromkeys(["sklearn.boosting", "sklearn.ensemble", "sklearn.naive_bayes", "sklearn.regression"], "sklearn"),
}
RENAMED = {
    "boosting.inputs": {"Inputs": "LearnerInputs"},
    "kernels.partitions": {"Family": "CompiledFamily"},
    "naive_bayes.likelihoods.tree": {"Link": "ParentLink"},
    "naive_bayes.prior": {"Prior": "DirichletPrior"},
    "regression.bases.additive.inputs": {"Inputs": "AdditiveInputs"},
    "regression.bases.survey": {"Survey": "ColumnSurvey"},
    "regression.likelihoods.gaussian": {"Gaussian": "GaussianLikelihood"},
    "regression.likelihoods.negative_binomial": {"NegativeBinomial": "NegativeBinomialLikelihood"},
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def _old_class(module: str, name: str) -> type:
    old = module.removeprefix("torchbayes.")
    if name in GONE.get(old, "").split():
        return type(name, (import_module(f"{__name__}.models").BareAttributes,), {})
    if not (name in RENAMED.get(old, ()) or (old in MOVED and name[0].isupper())):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(import_module(f"torchbayes.{MOVED.get(old, old)}"), RENAMED.get(old, {}).get(name, name))


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("torchbayes.") or name.removeprefix("torchbayes.") not in GONE | MOVED | RENAMED:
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
