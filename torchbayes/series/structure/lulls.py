"""Which turns of a daily or weekly cycle might be damped or raised."""

import torch

from torchbayes.series.structure.additions import PROPOSED_FROM
from torchbayes.series.structure.events import Lull
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.moves import SHORTEST, Move, adding, weighed
from torchbayes.series.structure.posterior import Score

SHARED_SOLVES = 4  # turns that are so many apart hardly touch one another, and share a solve


def new_lulls(fit: Fit) -> list[Move]:
    if not fit.turn:
        return []
    cycle, local = torch.zeros_like(fit.ticks) + fit.held + fit.offset, fit.clock.local
    phases = (local % fit.turn).long()
    lowest = (phases.bincount(cycle) / phases.bincount()).nan_to_num(torch.inf).argmin()
    _, turns, lengths = ((local - lowest) // fit.turn).unique_consecutive(return_inverse=True, return_counts=True)
    profile = cycle - cycle.new_zeros(len(lengths)).scatter_reduce_(0, turns, cycle, "amin", include_self=False)[turns]
    profile = (profile / profile.max()).nan_to_num(0)
    posterior, solves = fit.posterior, turns % SHARED_SOLVES
    columns = profile * (solves == torch.arange(SHARED_SOLVES, device=fit.device)[:, None])
    solved = -posterior.with_steps(columns).diff()[:, solves, torch.arange(fit.rows, device=fit.device)]
    products = torch.stack([posterior.spike_gradients, solved]) * profile
    gradient, information = products.new_zeros(2, len(solved), len(lengths)).index_add_(2, turns, products)
    gains, variances = weighed(posterior, Score(gradient, information, posterior.squares))
    starts, taken, moves = (lengths.cumsum(0) - lengths).tolist(), {lull.row for lull in fit.of_kind(Lull)}, []
    for at in ((gains > PROPOSED_FROM) & (lengths >= SHORTEST)).nonzero()[:, 0].tolist():
        row, length = starts[at], int(lengths[at])
        if taken.isdisjoint(range(row - length // 2, row + length // 2)):
            moves.append(
                adding(fit, float(gains[at]), Lull(row, float(variances[at]), length, profile[row : row + length]))
            )
    return moves
