"""A dense term of a series: columns whose weights fall into groups, each with a prior variance of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

FIRST_VARIANCE = 3.0


@dataclass(frozen=True)
class Term:
    columns: Tensor  # (k, n)
    groups: Tensor  # (k,) from 0
    variances: Tensor  # (groups,) in units of the noise's
    log_prior: float
    period: float  # of a season, and else 0

    @classmethod
    def of(cls, columns: Tensor, groups: Sequence[int], log_prior: float = 0.0, period: float = 0.0) -> "Term":
        """For columns of about unit size."""
        distinct, places = torch.tensor(groups, device=columns.device).unique(return_inverse=True)
        return cls(columns, places, columns.new_full(distinct.shape, FIRST_VARIANCE), log_prior, period)
