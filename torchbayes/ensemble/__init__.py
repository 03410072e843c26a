"""The best model of a table: several, weighted by how they predict rows that they have not learnt from."""

from torchbayes.core.pickling import export
from torchbayes.ensemble.model import Ensemble

__all__ = ["Ensemble"]

export("torchbayes", Ensemble)
