"""How a target depends on the linear predictor."""

from torchbayes.core.settings import number_or
from torchbayes.regression.bases.design import Design
from torchbayes.regression.likelihoods.base import Latent, Likelihood
from torchbayes.regression.likelihoods.gaussian import Gaussian
from torchbayes.regression.likelihoods.varying import VaryingNoise

__all__ = ["Latent", "Likelihood", "likelihood_for"]


def likelihood_for(noise_variance: float | str, design: Design) -> Likelihood:
    given = number_or(("evidence", "varying"), "noise_variance", noise_variance)
    return VaryingNoise(design.covariates) if given is None and noise_variance == "varying" else Gaussian(given)
