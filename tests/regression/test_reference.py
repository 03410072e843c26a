import numpy as np
import pytest

import torchbayes as tb
from tests.checks import assert_close, host

BASES = {"polynomial": tb.PolynomialBasis, "rbf": tb.RBFBasis}


def assert_errors(model, halves, expected, rtol=1e-6):
    for half, (x, y) in halves.items():
        assert_close(np.sqrt(np.mean((host(model(x)) - y) ** 2)), expected[f"{half}_rmse"], rtol)


@pytest.mark.parametrize("family", BASES)
def test_maximum_likelihood(shared, device, family):
    halves = shared.halves("motorcycle")
    for size, expected in shared.reference("motorcycle")[family]["ml"].items():
        model = tb.BasisRegression(BASES[family](int(size)), alpha=0).to(device)
        if expected["condition"] > 1e12:
            with pytest.warns(tb.ModelWarning, match="no unique answer"):
                model.fit(*halves["train"])
        else:
            rtol = max(1e-6, 1e-14 * expected["condition"])
            assert_errors(model.fit(*halves["train"]), halves, expected, rtol)
            assert_close(model.noise_variance.sqrt(), expected["train_rmse"], rtol)


@pytest.mark.parametrize("family", BASES)
def test_map_and_evidence(shared, device, family):
    halves, reference = shared.halves("motorcycle"), shared.reference("motorcycle")[family]
    for expected in [*reference["map"], reference["best_evidence_on_grid"]]:
        model = tb.BasisRegression(BASES[family](100), expected["alpha"], 400).to(device).fit(*halves["train"])
        assert_errors(model, halves, expected)
        assert_close(model.log_evidence(), expected["log_evidence"], 1e-6)
    grid = np.logspace(-8, 0, 100)
    assert_close(grid[int(model.log_evidence(grid).argmax())], expected["alpha"], 1e-6)
