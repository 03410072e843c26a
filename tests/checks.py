import numpy as np
import torch


def host(values):
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def assert_close(actual, expected, rtol=1e-9, atol=1e-12):
    np.testing.assert_allclose(host(actual), host(expected), rtol=rtol, atol=atol, equal_nan=False)


def assert_same(actual, expected):
    """Bit for bit on a CPU. A GPU adds in no fixed order."""
    exact = actual.device.type == "cpu"
    torch.testing.assert_close(actual, expected, rtol=0 if exact else 1e-9, atol=0 if exact else 1e-12)
