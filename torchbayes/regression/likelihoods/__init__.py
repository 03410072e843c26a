"""How a target depends on the linear predictor."""

from collections.abc import Callable

from torchbayes.core.errors import InputError
from torchbayes.core.settings import number_or, one_of
from torchbayes.regression.bases.design import Design
from torchbayes.regression.likelihoods.automatic import Automatic
from torchbayes.regression.likelihoods.base import Latent, Likelihood
from torchbayes.regression.likelihoods.categorical import Categorical
from torchbayes.regression.likelihoods.dispersed import NegativeBinomialLikelihood, Tweedie
from torchbayes.regression.likelihoods.gaussian import GaussianLikelihood
from torchbayes.regression.likelihoods.links import Link, LogLink
from torchbayes.regression.likelihoods.varying import VaryingNoise

__all__ = ["Latent", "Likelihood", "likelihood_for"]

LINKS = {"gaussian": Link, "lognormal": LogLink}
OTHERS: dict[str, Callable[[], Likelihood]] = {
    "negative_binomial": NegativeBinomialLikelihood,
    "tweedie": Tweedie,
    "categorical": Categorical,
    "auto": Automatic,
}


def likelihood_for(name: str, noise_variance: float | str, design: Design) -> Likelihood:
    one_of("likelihood", name, [*LINKS, *OTHERS])
    given = number_or(("evidence", "varying"), "noise_variance", noise_variance)
    varies = given is None and noise_variance == "varying"
    if name in LINKS:
        return VaryingNoise(LINKS[name](), design.covariates) if varies else GaussianLikelihood(LINKS[name](), given)
    if varies or given is not None:
        raise InputError(f'noise_variance={noise_variance!r} needs likelihood "gaussian" or "lognormal", not "{name}".')
    return OTHERS[name]()
