"""Evidence over sets of columns."""

from torchbayes.comparison.compare import Comparison, compare_models
from torchbayes.core.pickling import export

__all__ = ["Comparison", "compare_models"]

export("torchbayes", Comparison)
