"""How good any model of a table is, what it goes by, and whether new rows are like those that it learnt from."""

from torchbayes.core.pickling import export
from torchbayes.evaluation.answer import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]

export("torchbayes", Evaluation)
