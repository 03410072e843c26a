"""Numeric columns that are far from Gaussian, cut into bins of about equal counts."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.bounds import TINY
from torchbayes.core.table import Table
from torchbayes.naive_bayes.likelihoods.categorical import CategoricalFeatures
from torchbayes.naive_bayes.likelihoods.slots import Slots, starts

MOST_BINS = 64


def cut(values: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Rising values (k,) with their counts (k, classes) -> edges (bins - 1,) and counts (bins, classes)."""
    mass = counts.sum(1)
    bins = min(max(round(float(mass.sum()) ** (1 / 3) * 1.5), 2), MOST_BINS)
    # A value that fills a bin, as 0 often does, gets one to itself, and the others share the rest.
    heavy = mass >= mass.sum() / bins
    light = mass.where(~heavy, 0.0)
    bins = min(bins, max(round(float(light.sum()) ** (1 / 3) * 1.5), 1))
    # The nudge keeps rounding in the weights from moving a value that sits right on a boundary.
    quantile = ((light.cumsum(0) - light / 2) / light.sum().clamp_min(TINY) * bins + 1e-9).floor()
    boundary = (quantile.diff() > 0) | heavy[1:] | heavy[:-1]
    owners = pad(boundary.cumsum(0), (1, 0))
    binned = counts.new_zeros(int(boundary.sum()) + 1, counts.shape[1]).index_add_(0, owners, counts)
    return (values[1:] / 2 + values[:-1] / 2)[boundary], binned


class BinnedFeatures(CategoricalFeatures):
    """The levels are the bins' numbers. It is made from a `Tally`, and never counts rows itself."""

    edges: Tensor  # (columns, most bins - 1), filled up with inf

    def __init__(self) -> None:
        super().__init__(edges=torch.float64)

    def _slots(self, table: Table) -> Slots:
        levels = [[None, *bins] for bins in self.levels]
        return Slots(levels, self._bins(table), torch.tensor(starts(levels)[:-1], device=self.device) + 1)

    def _our_slots(self, table: Table) -> Tensor:
        bins, first = self._bins(table), starts(self.levels)
        return (bins + bins.new_tensor(first[:-1])).masked_fill(bins < 0, first[-1])

    def _bins(self, table: Table) -> Tensor:
        """(n, columns), with -1 for a missing cell."""
        values = table.numbers(self.columns).detach().to(self.device, torch.float64).T.contiguous()
        return torch.searchsorted(self.edges, values).masked_fill_(values.isnan(), -1).T
