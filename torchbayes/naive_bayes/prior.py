"""The Dirichlet prior, and the pseudo-counts that each estimate takes from it."""

from dataclasses import dataclass

from torchbayes.core.errors import InputError
from torchbayes.core.settings import positive_number

ESTIMATES = ("ml", "map", "predictive")
# Stands for a pseudo-count that tends to 0.
VANISHING = 1e-30


@dataclass(frozen=True)
class Prior:
    """Concentrations, or pseudo-counts: of any level, of a Bernoulli feature's two, and of a class."""

    level: float
    absent: float
    present: float
    label: float

    @classmethod
    def from_settings(cls, prior: object, class_prior: object) -> "Prior":
        if isinstance(prior, list | tuple) and len(prior) == 2:
            level, absent, present = 1.0, *(positive_number("Each part of prior", part) for part in prior)
        else:
            level = absent = present = positive_number("prior", prior, other="a pair (absent, present)")
        label = level if class_prior is None else positive_number("class_prior", class_prior)
        return cls(level, absent, present, label)

    def pseudo_counts(self, estimate: str) -> "Prior":
        """What this estimate adds to each count before it divides by the total."""
        parts = (self.level, self.absent, self.present, self.label)
        if estimate == "map" and min(parts) < 1:
            raise InputError(
                f'estimate="map" needs prior and class_prior of at least 1, not {min(parts):g}: below '
                'that the posterior has no mode. Use estimate="predictive".'
            )
        return Prior(*({"ml": 0.0, "map": part - 1, "predictive": part}[estimate] for part in parts))

    def never_zero(self) -> "Prior":
        return Prior(*(max(part, VANISHING) for part in (self.level, self.absent, self.present, self.label)))
