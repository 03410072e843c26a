import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import integrate, special
from torch.distributions import Beta, MultivariateNormal
from torch.nn.functional import logsigmoid

from torchbayes import InputError
from torchbayes.evidence import bic, dirichlet_log_evidence, laplace


def test_dirichlet_evidence_agrees_with_numerical_integration(device):
    counts, prior = np.array([3, 0, 2]), np.array([2.0, 1.5, 3.0])

    def mass(powers):
        return integrate.dblquad(
            lambda q, p: np.prod(np.array([p, q, 1 - p - q]) ** powers),
            0,
            1,
            0,
            lambda p: 1 - p,
            epsabs=1e-14,
        )[0]

    found = dirichlet_log_evidence(torch.tensor(counts, device=device), torch.tensor(prior))
    assert float(found) == pytest.approx(math.log(mass(counts + prior - 1) / mass(prior - 1)), rel=1e-7)


def test_bic_broadcasts_and_refuses_no_rows(device):
    found = bic(torch.tensor([-10.0, -8.0], device=device), torch.tensor([2, 4]), 100)
    assert found.tolist() == pytest.approx([-10 - math.log(100), -8 - 2 * math.log(100)])
    with pytest.raises(InputError, match="rows"):
        bic(-1.0, 1, 0)


def test_laplace_is_exact_for_a_gaussian_whatever_its_units(device):
    scale = torch.tensor([1e-6, 1e5], dtype=torch.float64, device=device)
    covariance = scale.new_tensor([[1, 0.8], [0.8, 1]]) * scale * scale[:, None]
    gaussian = MultivariateNormal(30 * scale, covariance)
    assert float(laplace(lambda w: gaussian.log_prob(w) + 7, 0 * scale)) == pytest.approx(7)


def test_laplace_tends_to_the_integral_and_bic_does_not(device):
    errors = []
    for rows in (10, 1000, 100_000):
        heads, tails = 0.3 * rows, 0.7 * rows
        exact = special.betaln(heads + 1, tails + 1)
        found = laplace(
            lambda z, h=heads, t=tails: (h + 1) * logsigmoid(z) + (t + 1) * logsigmoid(-z),
            torch.zeros((), device=device),
        )
        errors.append(abs(float(found) - exact) * rows)
    assert max(errors) < 0.5
    assert abs(float(bic(heads * math.log(0.3) + tails * math.log(0.7), 1, rows)) - exact) > 0.1


def test_laplace_climbs_from_a_convex_tail(device):
    exact = mpmath.log(mpmath.quad(lambda w: (1 + w**2) ** -200, [-mpmath.inf, -1, 0, 1, mpmath.inf]))
    found = laplace(lambda w: -200 * torch.log1p(w.square()).sum(), torch.tensor([25.0], device=device))
    assert float(found) == pytest.approx(float(exact), abs=3e-3)


def test_laplace_stays_inside_a_bounded_support():
    assert float(laplace(lambda p: Beta(300.0, 20.0).log_prob(p), 0.05)) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    "log_joint",
    [lambda w: w.sum(), lambda w: -w[0].square(), lambda w: -(-w).exp().sum(), lambda w: w.log().sum() / 0],
)
def test_laplace_refuses_a_log_joint_without_a_peak(log_joint, device):
    with pytest.raises(InputError, match="log_joint"):
        laplace(log_joint, torch.ones(2, device=device))
