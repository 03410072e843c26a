import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.preprocessing import PolynomialFeatures
from torch import nn

import torchbayes as tb
from benchmarks.regression import FILIP
from tests.checks import assert_close, assert_same, host
from tests.regression.test_model import wave


def test_filip_to_ten_digits_of_nists_certified_values(shared, device):
    table = pd.read_csv(shared.path("filip.csv"))
    model = tb.BasisRegression(tb.PolynomialBasis(10), alpha=0).to(device).fit(table.x, table.y)
    assert_close(model.coefficients().values, FILIP, 1e-10, 0)


def test_coefficients_and_errors_are_those_of_ordinary_least_squares(device):
    draw = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": draw.normal(5, 2, 60), "kind": draw.choice(list("pqr"), 60), "b": draw.normal(-3, 1, 60)}
    )
    y = draw.normal(size=60) + table.a * table.b
    design = np.c_[PolynomialFeatures(2).fit_transform(table[["a", "b"]]), table.kind == "q", table.kind == "r"]
    values, residual, _, _ = np.linalg.lstsq(design, y)
    found = tb.BasisRegression(tb.PolynomialBasis(2), alpha=0).to(device).fit(table, y).coefficients()
    assert found.names == ["1", "a", "b", "a^2", "a*b", "b^2", "kind=q", "kind=r"]
    assert_close(found.values, values)
    assert_close(found.standard_errors, np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * residual / 52))


@pytest.mark.parametrize("settings", [{}, {"alpha": "ard"}, {"noise_variance": "varying"}])
def test_units_and_offsets_change_nothing(device, settings):
    x, y = wave(0, 80)
    plain, other = (tb.BasisRegression(tb.RBFBasis(15), **settings).to(device) for _ in range(2))
    with torch.device("meta"):
        plain, other = plain.fit(x, y).predictive(x), other.fit(1e-5 * x + 3, 1e7 * y - 1e10).predictive(1e-5 * x + 3)
    assert_close((other.mean + 1e10) / 1e7, plain.mean, 1e-5)
    assert_close(other.stddev / 1e7, plain.stddev, 1e-5)


def test_the_order_of_named_columns_changes_nothing(device):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["b", "a", "c"])
    first, second = (
        tb.BasisRegression(tb.RBFBasis(20, 1)).to(device).fit(X, table.prod(axis=1))
        for X in (table, table.iloc[:, ::-1])
    )
    assert_close(first(table), second(table))


def test_the_higher_of_two_modes_is_found(device):
    draw = np.random.default_rng(0)
    x = np.linalg.qr(draw.normal(size=(40, 40)))[0][:, :20] * np.r_[np.full(10, 1.0), np.full(10, 1e-4)]
    for weak in (300, 1e4):
        y = x @ np.r_[np.full(10, 3.0), np.full(10, weak)] + 1e-3 * draw.normal(size=40)
        model = tb.BasisRegression(nn.Identity(), intercept="shrunk").to(device).fit(x, y)
        values, vectors = np.linalg.eigh(1 + x @ x.T)
        spreads = 1 + np.logspace(-3, 15, 2000)[:, None] * values.clip(0) * (values > 1e-12)
        profile = -20 * np.log(2 * np.pi * np.e * ((vectors.T @ y) ** 2 / spreads).mean(1)) - np.log(spreads).sum(1) / 2
        assert ((profile[1:-1] > profile[2:]) & (profile[1:-1] > profile[:-2])).sum() == 2
        assert float(model.log_evidence()) == pytest.approx(profile.max(), abs=1e-3)


def test_several_targets_are_each_their_own_model(device):
    x, y = wave(1)
    Y = np.c_[y, 100 * wave(1)[0] ** 2 + np.sin(99 * x)]
    both = tb.BasisRegression(tb.PolynomialBasis(4)).to(device).fit(x, Y)
    for index, column in enumerate(Y.T):
        alone = tb.BasisRegression(tb.PolynomialBasis(4)).fit(x, column)
        assert_close(both.predictive(x).stddev[:, index], alone.predictive(x).stddev, 1e-6)
        assert_close(both.coefficients().standard_errors[:, index], alone.coefficients().standard_errors, 1e-6)
        assert_close(both.log_evidence([1.0, 2, 3])[:, index], alone.log_evidence([1.0, 2, 3]), 1e-6)
        assert_close(both.loo_rmse(x, Y)[index], alone.loo_rmse(x, column), 1e-6)
        assert_close(both(x)[:, index], alone(x), 1e-6)


@given(seed=st.integers(0, 999), cut=st.integers(2, 38), merge=st.booleans())
def test_batches_and_weights_give_the_model_of_one_fit(device, seed, cut, merge):
    x, y = wave(seed, 40)
    counts = np.random.default_rng(seed).integers(1, 4, 40)

    def build():
        return tb.BasisRegression(tb.RBFBasis(8), input_range=(-1, 1)).to(device)

    whole, pieces = build().fit(x.repeat(counts), y.repeat(counts)), build()
    for rows in (slice(cut, None), slice(cut)):
        batch = x[rows], y[rows], counts[rows]
        pieces.merge(build().fit(*batch)) if merge else pieces.partial_fit(*batch)
    assert_close(pieces.log_evidence(), whole.log_evidence())
    assert_close(pieces(x), whole(x), 1e-6)


def test_different_ranges_are_never_silent(device):
    x, y = wave(2)
    model = tb.BasisRegression(tb.RBFBasis(8)).to(device).fit(x, y)
    before = model(x)
    with pytest.raises(tb.InputError, match="same input_range"):
        model.merge(tb.BasisRegression(tb.RBFBasis(8)).fit(2 * x, y))
    with pytest.warns(tb.ModelWarning, match="Extrapolating for 1 of 2 rows.*row 1"):
        model([0.0, 1.5])
    assert_same(model(x), before)
    with pytest.warns(tb.ModelWarning, match="give input_range"):
        model.partial_fit(2 * x, y)
    assert_close(
        model(x), tb.BasisRegression(tb.RBFBasis(8), input_range=(-1, 1)).fit(np.r_[x, 2 * x], np.r_[y, y])(x), 1e-6
    )


def test_intervals_cover_what_they_claim(device):
    draw, inside = np.random.default_rng(0), []
    for _ in range(60):
        x, phase = np.r_[-1, 1, draw.uniform(-1, 1, 198)], draw.uniform(0, 6)
        curve = np.sin(4 * x + phase)
        y = curve + 0.3 * draw.normal(size=200)
        model = tb.BasisRegression(tb.RBFBasis(20)).to(device).fit(x[:100], y[:100])
        bands = (map(host, model.interval(x[100:], noise=noise)) for noise in (True, False))
        inside.append(
            [
                ((low < truth[100:]) & (truth[100:] < high)).mean()
                for (low, high), truth in zip(bands, (y, curve), strict=True)
            ]
        )
    new_values, curves = np.mean(inside, axis=0)
    assert 0.93 < new_values < 0.97
    assert 0.9 < curves < 0.97  # the band of the curve leaves out the doubt about alpha, and falls a little short


def test_samples_have_the_curves_distribution_and_follow_their_seed(device):
    x, y = wave(3)
    model = tb.BasisRegression(tb.RBFBasis(40)).to(device).fit(x, y)
    curves, expected = model.sample(x, 20_000), model.predictive(x, noise=False)
    assert_close((curves.mean(0) - expected.mean) / expected.stddev, 0, atol=0.03)
    assert_close(curves.std(0), expected.stddev, 0.03)
    assert_same(model.sample(x, 2, seed=1), model.sample(x, 2, seed=1))


def test_varying_noise_is_recovered_and_saved(device):
    draw = np.random.default_rng(0)
    x = draw.uniform(-1, 1, 3000)
    y = np.sin(3 * x) + np.exp(1.5 * x) / 5 * draw.normal(size=3000)
    model, fresh = (tb.BasisRegression(tb.RBFBasis(15), noise_variance="varying").to(device) for _ in range(2))
    fresh.load_state_dict(model.fit(x, y).state_dict())
    grid = np.linspace(-0.9, 0.9, 7)
    assert_close(fresh.predictive(grid).stddev, np.exp(1.5 * grid) / 5, 0.12)
    assert model.log_evidence() > tb.BasisRegression(tb.RBFBasis(15)).fit(x, y).log_evidence() + 500
    assert float(model.loo_rmse(x, y)) == pytest.approx(np.std(y - np.sin(3 * x)), rel=0.01)


def test_forty_rows_bring_the_noise_nearer_the_truth_than_a_constant_does(device):
    """As in the crash data, it is quiet at first. The errors are in log standard deviations."""
    draw, grid, errors = np.random.default_rng(0), np.linspace(-0.8, 0.8, 9), {"varying": [], "evidence": []}
    for _ in range(10):
        x = draw.uniform(-1, 1, 40)
        y = np.sin(3 * x) + np.exp(1.5 * x) / 10 * draw.normal(size=40)
        for noise, misses in errors.items():
            model = tb.BasisRegression(tb.RBFBasis(10), noise_variance=noise).to(device).fit(x, y)
            variances = model.predictive(grid).variance - model.predictive(grid, noise=False).variance
            misses.append(variances.log().cpu().numpy() / 2 - (1.5 * grid - np.log(10)))
    varying, constant = (np.sqrt(np.square(misses).mean()) for misses in errors.values())
    assert varying < constant / 2


def test_relevance_keeps_the_true_inputs_at_a_maximum_of_the_evidence(device):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(50, 80))
    y = X[:, [3, 40, 77]] @ [2, -3, 1] + 0.2 * draw.normal(size=50)
    model = tb.BasisRegression(nn.Identity(), "ard", intercept="shrunk").to(device).fit(X, y)
    assert model.weights.nonzero()[:, 0].tolist() == model.alpha.isfinite().nonzero()[:, 0].tolist() == [4, 41, 78]

    def dense(factors):
        priors = X[:, [3, 40, 77]] / host(model.alpha)[[4, 41, 78]] * factors[:3]
        return stats.multivariate_normal.logpdf(
            y, cov=priors @ X[:, [3, 40, 77]].T + float(model.noise_variance) * factors[3] * np.eye(50)
        )

    assert_close(model.log_evidence(), dense(np.ones(4)))
    assert all(dense(1 + step) < dense(np.ones(4)) for step in np.r_[np.eye(4), -np.eye(4)] / 100)


def test_relevance_needs_few_rbfs_for_a_curve_and_none_for_noise(device):
    x, y = wave(4, 200)
    model = tb.BasisRegression(tb.RBFBasis(40), "ard").to(device).fit(x, y)
    assert model.alpha.isfinite().sum() < 12
    assert np.std(host(model(x)) - np.sin(4 * x)) < 0.08
    assert model.fit(x, y - np.sin(4 * x)).alpha.isfinite().sum() == 1


@pytest.mark.parametrize("settings", [(0.5, 0.3, "shrunk"), (0.5, 0.3, "flat"), ("evidence", "evidence", "auto")])
@pytest.mark.parametrize("rows", [6, 25])
def test_the_evidence_passes_gradcheck_without_full_rank(device, settings, rows):
    x, y = wave(5, rows)

    class Twice(nn.Module):
        def forward(self, x):
            return torch.tanh(x * self.slopes).repeat(1, 4)

    def evidence(slopes):
        basis = Twice()
        basis.slopes = slopes
        return tb.BasisRegression(basis, *settings).to(device).fit(x, y).log_evidence()

    slopes = torch.tensor([0.7, 4.0], dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(evidence, slopes, eps=1e-5)


def test_a_network_learns_by_its_evidence_and_can_still_be_copied(device):
    x, y = wave(6, 60)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = tb.BasisRegression(nn.Sequential(nn.Flatten(), nn.Linear(1, 3), nn.Tanh())).to(device)
    optimiser, history = torch.optim.Adam(model.parameters(), 0.1), []
    for _ in range(40):
        optimiser.zero_grad()
        history.append(model.fit(x[:, None, None], y).log_evidence())
        (-history[-1]).backward()
        optimiser.step()
    assert history[-1] > history[0] + 10
    assert_same(copy.deepcopy(model)(x[:, None, None]), model(x[:, None, None]))


def test_the_evidence_chooses_the_family_in_two_dimensions(device):
    draw = np.random.default_rng(0)
    X, noise = draw.uniform(-1, 1, (400, 2)), 0.1 * draw.normal(size=400)
    shapes = {tb.LinearBasis: X.sum(1), tb.PolynomialBasis: X.prod(1), tb.RBFBasis: np.sin(5 * X).prod(1)}
    for family, curve in shapes.items():
        best = tb.compare_bases(X, curve + noise, lambda basis: tb.BasisRegression(basis).to(device))[0]
        assert type(best.model.basis) is family
        assert best.loo_rmse < 0.125


@pytest.mark.parametrize("settings", [{}, {"alpha": "ard"}, {"noise_variance": "varying"}, {"alpha": 1.0}])
@pytest.mark.parametrize("slope", [0, 2])
def test_a_constant_or_noiseless_y_and_duplicate_columns_stay_finite(device, settings, slope):
    x = np.linspace(0, 1, 20)
    model = tb.BasisRegression(**settings).to(device).fit(np.c_[x, x], 3 + slope * x)
    assert_close(model.predictive(np.c_[x, x]).mean, 3 + slope * x, 1e-6)
    assert model.log_evidence().isfinite()


def test_one_row_and_too_large_a_basis_are_refused(device):
    with pytest.raises(tb.InputError, match="only one row"):
        tb.BasisRegression().to(device).fit([1.0], [2.0])
    with pytest.raises(tb.InputError, match=r"46,897,636,623,981 functions"):
        tb.BasisRegression(tb.PolynomialBasis(10)).to(device).fit(np.eye(100), np.arange(100))
