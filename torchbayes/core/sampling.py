"""A sample of the rows that is the same however they are cut into batches, or shared among ranks."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchbayes.core.batches import Batch, Batches
from torchbayes.core.ranks import Ranks
from torchbayes.core.shuffle import Whole, places_in_class, shuffled


def stratified_sample(
    batches: Batches, ranks: Ranks, strata: Callable[[Batch], Tensor], sizes: Whole, most: int
) -> Batch:
    """At most so many rows that have any weight, in one pass. Large strata give up rows first.

    `strata` gives each row's code (n,), and `sizes` (ranks, strata) is how many rows each rank has of each.
    """
    totals, before = sizes.sum(0), sizes[: ranks.index].sum(0)
    ascending = np.sort(totals)
    # The smaller strata come whole, and the others share what room is left.
    quota = ((most - ascending.cumsum() + ascending) // np.arange(len(totals), 0, -1)).max()

    def choose(batch: Batch) -> Tensor:
        nonlocal before
        codes = strata(batch).cpu().numpy()
        places = before[codes] + places_in_class(codes)
        before = before + np.bincount(codes, minlength=len(totals))
        chosen = torch.from_numpy(shuffled(np.minimum(places, totals[codes] - 1), totals[codes], seed=0) < quota)
        return chosen if batch.weights is None else chosen & (batch.weights.cpu() > 0)

    return batches.chosen(choose, ranks)
