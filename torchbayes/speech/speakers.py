"""Grouping segments of cepstra into speakers."""

import torch
from torch import Tensor

from torchbayes.changepoint.scoring import Scoring
from torchbayes.core.chunks import row_chunks

PENALTY = 1.5
# However much two groups hold, they are compared as if on this many frames each. A voice is no Gaussian,
# so with enough frames BIC would tell any speaker from themselves.
MOST_FRAMES = 1_000


def group_by_speaker(scoring: Scoring, bounds: Tensor, most: int | None = None) -> Tensor:
    """Join the two most alike groups while BIC prefers one Gaussian, or they are too many: (m + 1,) -> (m,)."""
    anchor = scoring.values.mean(1, keepdim=True)
    counts = bounds.diff().double()
    segment = torch.repeat_interleave(bounds.diff())
    sums = counts.new_zeros(scoring.term_count, len(counts))
    for chunk in row_chunks(scoring.rows, scoring.term_count, sums.device):
        sums.index_add_(1, segment[chunk], scoring.terms(scoring.values[:, chunk] - anchor))
    alone = scoring.score(counts, sums.clone(), anchor)

    def apartness(rows: slice) -> Tensor:
        """What BIC gains by keeping these groups apart from each other one: (rows, m)."""
        both = counts[rows, None] + counts
        gain = alone[rows, None] + alone - scoring.score(both, sums[:, rows, None] + sums[:, None], anchor[..., None])
        share = (MOST_FRAMES * both / (2 * counts[rows, None] * counts)).clamp_max(1)
        return gain * share - PENALTY * scoring.parameters / 2 * (both * share).log()

    groups = torch.arange(len(counts), device=sums.device)
    apart = torch.cat([apartness(rows) for rows in row_chunks(len(counts), sums.numel(), sums.device, least=8)])
    apart.fill_diagonal_(torch.inf)
    while apart.min() < 0 or (most is not None and len(groups.unique()) > most):
        kept, joined = sorted(divmod(int(apart.argmin()), len(counts)))
        groups[groups == joined] = kept
        counts[kept] += counts[joined]
        sums[:, kept] += sums[:, joined]
        alone[kept] = scoring.score(counts[kept, None], sums[:, kept, None].clone(), anchor)[0]
        apart[joined] = apart[:, joined] = torch.inf
        apart[kept] = apart[:, kept] = apartness(slice(kept, kept + 1))[0].where(apart[kept].isfinite(), torch.inf)
    return groups
