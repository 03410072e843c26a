import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from tests.checks import assert_close
from torchbayes.evidence import conjugate


@given(count=st.integers(0, 500), others=st.integers(1, 500), predictor=st.floats(-6, 6), shape=st.floats(0.01, 1e3))
def test_the_densities_are_scipys_and_the_slopes_autograds(count, others, predictor, shape):
    y, failures, size = torch.tensor([count, others, shape], dtype=torch.float64)
    eta = torch.tensor(predictor, dtype=torch.float64, requires_grad=True)
    mean, log_factorial = eta.exp().item(), special.gammaln(count + 1)
    assert_close(conjugate.poisson_log_density(y, eta) - log_factorial, stats.poisson.logpmf(count, mean), atol=1e-9)
    ways = special.gammaln(count + others + 1) - special.gammaln(others + 1) - log_factorial
    expected = stats.binom.logpmf(count, count + others, special.expit(predictor))
    assert_close(conjugate.binomial_log_density(y, failures, eta) + ways, expected, atol=1e-9)
    density = conjugate.negative_binomial_log_density(y, eta, size)
    assert_close(density - log_factorial, stats.nbinom.logpmf(count, shape, shape / (shape + mean)), atol=1e-8)
    (first,) = torch.autograd.grad(density, eta, create_graph=True)
    (second,) = torch.autograd.grad(first, eta)
    assert_close(
        torch.stack(conjugate.negative_binomial_slopes(y, eta, size)), torch.stack([first, -second]), atol=1e-9
    )
