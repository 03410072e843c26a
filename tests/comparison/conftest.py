import pytest
import torch

import torchbayes as tb


@pytest.fixture
def compare(device):
    def compare(*arguments, **named):
        with torch.device("meta"):
            return tb.compare_models(*arguments, device=device, **named)

    return compare
