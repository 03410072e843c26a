import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process.kernels import Matern

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.core.batches import Batches
from torchbayes.core.centres import clusters_of
from torchbayes.ensemble.kernel import KernelModel, cells
from torchbayes.evidence.metric import SOFTENING, Metric, fit_slopes


def covariance(first, second, smoothness):
    shares = {0.5: 1 - smoothness, 1.5: smoothness - smoothness**3, 2.5: smoothness**3}
    apart = np.sqrt(np.square(first[:, None] - second).sum(2) + SOFTENING).reshape(-1, 1)
    # The three have one decay, so their shares are those of the terms 1, 1 + r and 1 + r + r^2 / 3.
    kernels = (share * Matern((2 * nu) ** 0.5, nu=nu)(apart, [[0.0]]) for nu, share in shares.items())
    return sum(kernels).reshape(len(first), -1)


def solved(points, targets, counts, noise=0.1, smoothness=0.6):
    return np.linalg.solve(covariance(points, points, smoothness) + np.diag(noise / counts), targets)


def plain_metric(device):
    return Metric(*(torch.tensor(each, dtype=torch.float64, device=device) for each in ([[1]], [], [[0.1]], [[0.6]])))


@pytest.mark.parametrize("most", [100, 25])
def test_each_cell_is_a_gaussian_process_and_leaves_rows_out_exactly(most, monkeypatch, device):
    monkeypatch.setattr(cells, "WHOLE_ROWS", most)
    monkeypatch.setattr(cells, "EXACT_CELL_ROWS", most)
    draw = np.random.default_rng(0)
    points, new = draw.normal(size=(2, 60, 3)).astype(np.float32).astype(float)
    targets, counts, judged = draw.normal(size=(60, 2)), draw.uniform(0.5, 2, 60), np.arange(0, 60, 3)
    model, metric = cells.KernelCells().to(device), plain_metric(device)
    given = (torch.tensor(each, device=device) for each in (points, targets, counts, judged))
    left_out = model.learn(metric, *given, keep_rows=True)
    assert len(model.centres) == (1 if most == 100 else 5)

    def mean(point, without=-1):
        rows = host(model.rows)[np.square(host(model.centres) - point).sum(1).argmin()]
        rows = rows[rows != without]
        return covariance(point[None], points[rows], 0.6)[0] @ solved(points[rows], targets[rows], counts[rows])

    assert_close(left_out, [mean(points[row], row) for row in judged], atol=1e-6)
    assert_close(model(metric, torch.tensor(new, device=device)), [mean(point) for point in new], atol=1e-5)


def test_on_means_it_is_a_ridge_regression_on_their_rbfs_and_slopes(device):
    draw = np.random.default_rng(0)
    (points, new), targets, counts = draw.normal(size=(2, 60, 3)), draw.normal(size=(60, 2)), draw.uniform(0.5, 2, 60)
    model, metric = cells.KernelCells().to(device), plain_metric(device)
    given = (torch.tensor(each, device=device) for each in (points, targets, counts, np.arange(60)))
    left_out = model.learn(metric, *given, keep_rows=False)
    means, widths = host(model.points).astype(float), host(model.widths).astype(float)[:, None]
    whitening = np.linalg.inv(np.linalg.cholesky(covariance(means, means, 0.6) + 1e-6 * np.eye(12))).T

    def functions(rows):
        offsets = rows[:, None] - means
        slopes = offsets * np.exp(-np.sqrt(np.square(offsets).sum(2, keepdims=True) + SOFTENING) / widths) / widths
        return covariance(rows, means, 0.6) @ whitening, slopes.reshape(len(rows), -1)

    variance = (
        cells.SLOPE_VARIANCE * (60 - np.square(functions(points)[0]).sum()) / np.square(functions(points)[1]).sum()
    )
    design, of_new = (np.c_[rbfs, variance**0.5 * slopes] for rbfs, slopes in map(functions, (points, new)))

    noise = 1 / counts + cells.NOISE_VARIANCE * (1 - np.square(design[:, :12]).sum(1).mean()) / 0.1

    def weights(rows):
        weighted = design[rows].T / noise[rows]
        return np.linalg.solve(weighted @ design[rows] + 0.1 * np.eye(48), weighted @ targets[rows])

    assert_close(model(metric, torch.tensor(new, device=device)), of_new @ weights(slice(None)), atol=1e-4)
    assert_close(left_out, [design[row] @ weights(np.arange(60) != row) for row in range(60)], atol=1e-4)


@settings(max_examples=20)
@given(rows=st.integers(5, 200), most=st.integers(1, 60), seed=st.integers(0, 99))
def test_every_cluster_has_five_rows(rows, most, seed):
    sizes = clusters_of(torch.tensor(np.random.default_rng(seed).integers(3, size=(rows, 2))).double(), most).bincount()
    assert sizes.min() >= 5 and len(sizes) == min(most, rows // 5)


@settings(max_examples=10)
@given(seed=st.integers(0, 999), outputs=st.integers(1, 3))
def test_the_metrics_slopes_are_autograds(seed, outputs):
    draw = np.random.default_rng(seed)
    X, y, counts = map(torch.tensor, (draw.normal(size=(20, 3)), draw.normal(size=(20, outputs)), draw.random(20) + 1))
    parts = draw.random((1, 3)) + 0.5, draw.normal(size=(3, 3)) / 5, draw.random((1, 1)) + 0.1, draw.random((1, 1))
    scales, mixing, noise, smooth = parts = [torch.tensor(part, requires_grad=True) for part in parts]
    points = X * scales @ (torch.eye(3) + mixing)
    r = ((points[:, None] - points).square().sum(2) + SOFTENING).sqrt()
    matrix = (1 + smooth * r + (smooth**3) * r**2 / 3) * (-r).exp() + (noise[0] / counts).diag()
    inverse = matrix.inverse()
    errors = inverse @ y / inverse.diag()[:, None]
    # Each variance is at its best, and so is summed out.
    density = -y.numel() / 2 * (errors.square() * counts[:, None]).mean().log()
    evidence = -len(y) / 2 * (y * (inverse @ y)).mean().log() - matrix.logdet() / 2
    expected = torch.autograd.grad(density + evidence, parts)
    found = fit_slopes(Metric(*(part.detach()[None] for part in parts)), X[None], y[None], counts[None], None)[0]
    for ours, other in zip(found, expected, strict=True):
        assert_close(ours[0], other, atol=1e-6)


def fitted(X, y, device, classes=0):
    model, rows = KernelModel(0).to(device), Batches(X, y, None).whole()
    return model, model.learn(rows, torch.tensor(y, device=device), classes, torch.arange(len(y)))


def test_the_metric_finds_the_direction_that_matters(device):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(1600, 8))
    truth = np.sin(1.5 * (X[:, 0] - X[:, 1]))
    model = fitted(X[:600], truth[:600] + draw.normal(0, 0.1, 600), device)[0]
    assert np.std(host(model(X[600:])) - truth[600:]) < 0.2 * truth.std()


@pytest.mark.parametrize("classes", [0, 3])
def test_a_metric_that_has_fitted_noise_gets_no_credit_for_it(classes, device):
    draw = np.random.default_rng(1)
    X, y = draw.normal(size=(200, 40)), draw.integers(3, size=200) if classes else draw.normal(size=200)
    held = host(fitted(X, y, device, classes)[1])
    loss, of_nothing = (-held[np.arange(200), y].mean(), np.log(3)) if classes else (np.std(held - y), y.std())
    assert loss > 0.98 * of_nothing


def test_it_earns_most_weight_on_a_smooth_surface_and_none_with_subjects(device):
    draw = np.random.default_rng(0)
    X = pd.DataFrame(draw.normal(size=(2400, 6))).add_prefix("x")
    y = np.sin(X.sum(axis=1)) + draw.normal(0, 0.1, len(X))
    weights = tb.Ensemble().to(device).fit(X, y).weights
    assert weights["kernel"] > 0.7
    assert "kernel" not in tb.Ensemble().to(device).fit(X[:200], y[:200], groups=np.arange(200) // 2).held_out_losses
