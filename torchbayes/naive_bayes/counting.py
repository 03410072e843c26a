"""One pass over the batches of all ranks."""

from functools import reduce

import torch

from torchbayes.core.batches import Batch, Batches
from torchbayes.core.ranks import Ranks
from torchbayes.core.sampling import Reservoir
from torchbayes.naive_bayes.statistics import Statistics


def count_batches(
    batches: Batches,
    ranks: Ranks,
    kinds: list[str],
    reservoir: Reservoir | None,
    device: torch.device,
    *,
    with_pairs: bool,
) -> Statistics:
    """Batches and ranks both combine by `Statistics.add`. The reservoir is offered each batch on the way."""

    def count(batch: Batch) -> Statistics:
        with device:
            statistics = Statistics()
        statistics.count(batch, kinds, with_pairs)
        if reservoir:
            reservoir.offer(batch)
        return statistics

    own: Statistics | None = None  # a rank may have no rows
    for statistics in batches.map(count):
        own = statistics if own is None else own.add(statistics)
    if own is not None and ranks.alone:
        return own
    by_rank = ranks.gather(None if own is None else own.cpu())
    return reduce(Statistics.add, [each.to(device) for each in by_rank if each is not None])
