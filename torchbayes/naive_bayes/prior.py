"""The Dirichlet prior of one kind of feature: given, or chosen by the evidence."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchbayes.core.errors import InputError
from torchbayes.core.settings import one_of, positive_number
from torchbayes.evidence.conjugate import log_rising_factorial
from torchbayes.evidence.optimisation import maximise

ESTIMATES = ("ml", "map", "predictive")
# Stands for a pseudo-count that tends to 0.
VANISHING = 1e-30
CONCENTRATIONS = (1e-4, 1e4)


@dataclass(frozen=True)
class Prior:
    level: float  # the concentration of any level
    pair: tuple[float, float] | None = None  # of a Bernoulli feature's (absent, present), if they differ from it
    estimate: str = "predictive"
    never_zero: bool = False

    @classmethod
    def of(cls, prior: object, estimate: object, name: str = "prior") -> "Prior":
        """From the settings. "evidence" starts at 1, until `tuned` is called."""
        estimate = one_of("estimate", estimate, ESTIMATES)
        if isinstance(prior, list | tuple) and len(prior) == 2 and name == "prior":
            absent, present = (positive_number("Each part of prior", part) for part in prior)
            made = cls(1.0, (absent, present), estimate)
        elif isinstance(prior, str) and prior == "evidence" and name == "prior":
            made = cls(1.0, None, estimate)
        else:
            other = '"evidence" or a pair (absent, present)' if name == "prior" else ""
            made = cls(positive_number(name, prior, other=other), None, estimate)
        if estimate == "map" and min(made.pair or [made.level]) < 1:
            raise InputError(
                f'estimate="map" needs a {name} of at least 1, not {prior!r}: below that the posterior has no mode. '
                'Use estimate="predictive".'
            )
        return made

    def pseudo_count(self, concentration: float | None = None) -> float:
        """What the estimate adds to a count before it divides by the total."""
        concentration = self.level if concentration is None else concentration
        count = {"ml": 0.0, "map": concentration - 1, "predictive": concentration}[self.estimate]
        return max(count, VANISHING if self.never_zero else 0.0)

    def tuned(self, counts: Tensor, totals: Tensor, sizes: Tensor) -> "Prior":
        """With the concentration of greatest evidence, for count vectors of these totals and sizes (vectors,).

        `counts` holds all their cells, in any order. Equal cells are worked once, so a large table costs little.
        """
        cells, repeats = counts[counts > 0].unique(return_counts=True)
        vectors, copies = torch.stack([totals, sizes.double()])[:, totals > 0].unique(dim=1, return_counts=True)

        def evidence(levels: Tensor) -> Tensor:
            gained = log_rising_factorial(levels[:, None], cells) @ repeats.double()
            return gained - log_rising_factorial(levels[:, None] * vectors[1], vectors[0]) @ copies.double()

        if not (vectors[0] > 1).any() or not (vectors[1] > 1).any():  # then the evidence is the same for all
            return self
        low = 1.0 if self.estimate == "map" else CONCENTRATIONS[0]
        return replace(
            self, level=float(maximise(evidence, low, CONCENTRATIONS[1], counts.device, step=0.5, precision=1e-5))
        )
