"""What the posterior would be without one of its events, by a change of rank one."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchbayes.series.structure.events import Event
from torchbayes.series.structure.fit import Fit
from torchbayes.series.structure.posterior import Score

# Events with so many others between them hardly touch one another, and share a solve. Up to so many are exact.
SHARED_SOLVES = 12


@dataclass(frozen=True)
class Removal:
    """Of k events with the columns c, where P is the precision with all of them. Shapes are (G, k) unless given."""

    own: Score  # each one's, as a column that the model lacks
    log_chances: Tensor  # of the mixes without it, relative to the evidence with it
    pull: Tensor  # without it, P gains this times P c c' P
    gradient: Tensor  # c' P y
    with_every_step: Tensor  # (G, solves, n + 1) c' P s, for the step s into each row

    @classmethod
    def of(cls, fit: Fit, events: Sequence[Event]) -> "Removal":
        posterior, device = fit.posterior, fit.device
        edges = [event.edges(fit.ticks) for event in events]
        rows, heights = map(torch.cat, zip(*edges, strict=True))
        owners = torch.repeat_interleave(torch.tensor([len(own) for own, _ in edges], device=device))
        solves = fit.ticks.new_zeros(min(len(events), SHARED_SOLVES), fit.rows + 1)
        solves.index_put_((owners % SHARED_SOLVES, rows), heights, accumulate=True)
        with_every_step = posterior.with_steps(solves.cumsum(1)[:, :-1])
        products = (
            torch.stack([posterior.step_gradients[:, rows], with_every_step[:, owners % SHARED_SOLVES, rows]]) * heights
        )
        gradient, information = products.new_zeros(2, len(with_every_step), len(events)).index_add_(2, owners, products)
        variances = fit.ticks.new_tensor([event.variance for event in events])
        left = (1 - variances * information).clamp(1e-13, 1)  # the share of its prior variance
        pull = variances / left
        squares = posterior.squares + pull * gradient.square()
        lost = -left.log() / 2 - posterior.degrees / 2 * (squares / posterior.squares).log()
        own = Score(gradient / left, information / left, squares)
        return cls(own, posterior.log_chances + lost, pull, gradient, with_every_step)

    @property
    def log_bayes_factors(self) -> Tensor:
        """For each event: (k,)."""
        return -self.log_chances.logsumexp(0)

    def with_steps(self, event: int) -> Tensor:
        """(G, n + 1), which holds between the event's neighbours."""
        return self.with_every_step[:, event % SHARED_SOLVES]

    def adjusted(self, score: Score, products: Tensor, events: Tensor | list[int]) -> Score:
        """Of j other columns, each without one of the `events`, with whose column it has the `products` (G, j)."""
        pulled = self.pull[:, events] * products
        gradient = score.gradient + pulled * self.gradient[:, events]
        return Score(gradient, score.information + pulled * products, self.own.squares[:, events])
