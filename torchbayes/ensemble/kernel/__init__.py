"""A Gaussian process with a learnt metric, as a member of an ensemble."""

from torchbayes.ensemble.kernel.model import KernelModel

__all__ = ["KernelModel"]
