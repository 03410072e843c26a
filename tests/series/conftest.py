import numpy as np
import pytest
import torch

import torchbayes as tb


@pytest.fixture
def find(device):
    def find(X, *arguments, **named):
        series = torch.tensor(np.asarray(X, float), device=device)
        with torch.device("meta"):
            found = tb.find_changepoints(series, *arguments, **named)
            assert found.size_intervals.device == found.probabilities.device == series.device
        return found

    return find
