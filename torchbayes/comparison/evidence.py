"""What a search over models needs: the priors, a likelihood's evidence, and a screen that is quick for millions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchbayes.comparison.expansion import Expansion
from torchbayes.comparison.gram import Gram, subset_sums

# (rows, the most coefficients, device) -> values of g (q,) and their log probabilities (q,)
GPrior = Callable[[float, int, torch.device], tuple[Tensor, Tensor]]
# The log probability of one model of each size (sizes,), up to a constant, from the log of how many there are.
ModelPrior = Callable[[Tensor], Tensor]
LIMITS = (-12.0, 18.0)  # of its logarithm
STEP = 0.5
# A model that lacks terms has more noise, so the grid reaches far up: by this much in the logarithm.
REACH = 8.0

# Kass and Raftery's (1995) marks for a log Bayes factor.
POSITIVE, STRONG = math.log(3), math.log(20)


def unit_information(rows: float, rank: int, device: torch.device) -> tuple[Tensor, Tensor]:
    g = torch.tensor([rows], dtype=torch.float64, device=device)
    return g, torch.zeros_like(g)


def zellner_siow(rows: float, rank: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """g ~ InverseGamma(1/2, rows/2), by the trapezoid rule in log g. The posterior narrows as the rank grows."""
    step = min(0.4, 1 / math.sqrt(rank + 1))
    log_ratios = torch.arange(-math.log(rank + 1) - 4, 36, step, dtype=torch.float64, device=device)
    return rows * log_ratios.exp(), (-(log_ratios + (-log_ratios).exp()) / 2).log_softmax(0)


G_PRIORS: dict[str, GPrior] = {"zellner-siow": zellner_siow, "unit": unit_information}
MODEL_PRIORS: dict[str, ModelPrior] = {"beta-binomial": torch.neg, "uniform": torch.zeros_like}


def size_prior(prior: ModelPrior, terms: int, most: int, device: torch.device) -> tuple[Tensor, float]:
    """The log probability of one model of each size (terms + 1,), and the probability that it has a given term."""
    sizes = torch.arange(terms + 1, dtype=torch.float64, device=device)
    log_counts = math.lgamma(terms + 1) - (sizes + 1).lgamma() - (terms - sizes + 1).lgamma()
    of_sizes = (prior(log_counts) + log_counts).masked_fill(sizes > most, -math.inf).log_softmax(0)
    return of_sizes - log_counts, float(of_sizes.exp() @ sizes) / max(terms, 1)


def _log_prior(log_ratios: Tensor) -> Tensor:
    """This variance's share of the whole is uniform."""
    return logsigmoid(log_ratios) + logsigmoid(-log_ratios)


def _likeliest_ratio(log_evidence: Callable[[float], float]) -> float:
    """Of this variance to the rest of the noise."""
    from scipy.optimize import minimize_scalar

    found = minimize_scalar(lambda at: -_height(log_evidence, at), bounds=LIMITS, options={"xatol": 0.01})
    return math.exp(found.x)


def ratio_grid(log_evidence: Callable[[float], float], device: torch.device) -> tuple[list[float], Tensor]:
    """For a sum over the groups' variance, or over a count's dispersion.

    Ratios that are dense around the likeliest, which comes first, and their log prior probabilities.
    """
    centre = math.log(_likeliest_ratio(log_evidence))
    below, top, above = (_height(log_evidence, centre + shift) for shift in (-0.1, 0, 0.1))
    width = max((2 * top - below - above) / 0.1**2, 0.5) ** -0.5
    steps = sorted(range(-5, math.ceil(math.asinh(REACH / width) / STEP)), key=abs)
    places = STEP * torch.tensor(steps, dtype=torch.float64, device=device)
    log_ratios = centre + width * places.sinh()
    return log_ratios.exp().tolist(), _log_prior(log_ratios) + (STEP * width * places.cosh()).log()


def _height(log_evidence: Callable[[float], float], log_ratio: float) -> float:
    prior = _log_prior(torch.tensor(log_ratio, dtype=torch.float64, device="cpu"))
    return log_evidence(math.exp(log_ratio)) + float(prior)


@dataclass(frozen=True)
class Screen:
    """A log evidence that is quick enough for millions of models.

    It depends on a model through its R² and rank, summed over the settings of the noise.
    """

    gram: Gram
    log_factor: Callable[[Tensor, Tensor], Tensor]  # of R² and rank
    log_weights: Tensor  # (settings,)
    offsets: Tensor | None = None  # (terms,) added for each that a model has

    def __call__(self, subsets: Tensor) -> Tensor:
        """(m, terms) -> (m,)."""
        logs = (self.log_factor(*self.gram.explained(subsets)) + self.log_weights[:, None]).logsumexp(0)
        return logs if self.offsets is None else logs + subsets.double() @ self.offsets

    def of_all(self, kept: Tensor, free: Tensor) -> Tensor:
        """In the order of `Gram.explained_by_all`: (2^p,)."""
        logs = self.log_weights.new_tensor(-math.inf)
        for setting, log_weight in enumerate(self.log_weights):
            logs = logs.logaddexp(self.log_factor(*self.gram.explained_by_all(setting, kept, free)) + log_weight)
        return logs if self.offsets is None else logs + self.offsets[kept].sum() + subset_sums(self.offsets[free])

    def calibrated(self, subsets: Tensor, log_evidence: Tensor, weights: Tensor) -> "Screen":
        """Moved towards the true log evidence (m,) of some models, by a ridge regression with these weights (m,)."""
        ranks = self.gram.explained(subsets)[1][0]
        ours, usual = self(subsets), weights @ ranks.double()
        features = torch.column_stack([ours, (ranks - usual).square(), subsets.double()])
        features -= weights @ features
        ridge = weights.square().sum() * torch.eye(features.shape[1], dtype=ours.dtype, device=ours.device)
        slopes = torch.linalg.solve(
            features.T * weights @ features + ridge, features.T * weights @ (log_evidence - ours)
        )
        scale = (1 + slopes[0]).clamp_min(0.1)
        return Screen(
            self.gram,
            lambda shares, ranks: scale * self.log_factor(shares, ranks) + slopes[1] * (ranks - usual).square(),
            self.log_weights,
            slopes[2:],
        )


class Components(NamedTuple):
    """Student's t distributions, flat, of which each column's posterior is a mixture."""

    columns: Tensor
    weights: Tensor
    means: Tensor  # in the columns' own units
    scales: Tensor


class Evidence(ABC):
    """Of any set of terms, up to a constant that all share. `subsets` are (m, terms) bool."""

    likelihood: str
    scale: str  # on which a coefficient is given
    degrees: float  # of freedom of the `Components`
    screen: Screen  # quick enough for millions of models
    is_screen_exact: bool
    affordable: int  # how many models may be looked at one by one
    expansion: Expansion  # about a typical model
    information = 1.0  # of a typical coefficient in one row, in units of what the prior takes it to be

    @abstractmethod
    def __call__(self, subsets: Tensor) -> Tensor:
        """The log evidence: (m,)."""

    @abstractmethod
    def components(self, subsets: Tensor, weights: Tensor) -> Components:
        """Of models with these weights (m,)."""

    @abstractmethod
    def cautions(self, subset: Tensor, names: list[str]) -> list[str]:
        """What makes this model's (terms,) answer doubtful."""

    @abstractmethod
    def under(self, prior: GPrior) -> "Evidence":
        """The same likelihood and noise."""

    def shown(self, coefficients: Tensor) -> Tensor:
        return coefficients


# The evidence under a prior, most accurate for models like one (terms,), at which the noise is studied.
Regression = Callable[[GPrior, Tensor], Evidence]
