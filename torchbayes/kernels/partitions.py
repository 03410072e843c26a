"""A segment model in the form that the compiled searches take. Their torch references are in changepoint/search."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor


class CompiledFamily(IntEnum):
    FULL = 0
    DIAGONAL = 1
    SHARED = 2
    POISSON = 3  # the values are each channel's events, and then each one's exposure
    BINOMIAL = 4  # successes, and then failures


class Recipe(NamedTuple):
    family: CompiledFamily
    values: Tensor  # (d, N)
    floors: Tensor  # (d,) of a Gaussian's variances
    # Empty for BIC. A Gaussian's (3, d): the centre, the scatter's diagonal, and kappa. Counts' (1, d): pseudo-counts.
    prior: Tensor
    by_count: Tensor  # (N + 1,) the part of the evidence that depends on a segment's length alone; empty for BIC
    covariates: int = 0

    @classmethod
    def for_bic(cls, family: CompiledFamily, values: Tensor, floors: Tensor, covariates: int = 0) -> "Recipe":
        return cls(family, values, floors, values.new_empty(0, 0), values.new_empty(0), covariates)

    @classmethod
    def of_counts(
        cls, family: CompiledFamily, first: Tensor, second: Tensor, prior: tuple[Tensor, Tensor] | None
    ) -> "Recipe":
        """From (channels, N) and what broadcasts to that, with the pseudo-counts (channels,) of each."""
        recipe = cls.for_bic(family, torch.cat([first, second.expand_as(first)]), first.new_empty(0))
        if prior is None:
            return recipe
        a, b = prior
        normaliser = a.lgamma() + (-a * b.log() if family == CompiledFamily.POISSON else b.lgamma() - (a + b).lgamma())
        return recipe._replace(prior=torch.cat(prior)[None], by_count=-normaliser.sum().expand(first.shape[1] + 1))
