"""What can be known of a GPU's path without one."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import torchbayes as tb
from tests.checks import assert_close
from tests.samples import MODELS, mixed_rows
from torchbayes.core import devices

random = np.random.default_rng(0)
X = random.normal(size=(30_000, 20))
Y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=len(X)) > 0


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Calling it makes the CPU take none of the shortcuts that read values."""
    return lambda: monkeypatch.setattr(devices, "HOSTS", ())


def waits(work):
    """How often the work reads a tensor, or makes one whose shape depends on values. Each would stall a GPU."""
    seen = []

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.extend([function] * (function in (torch.Tensor.tolist, torch.Tensor.numpy)))
            return function(*args, **kwargs or {})

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            masked = function is torch.ops.aten.index.Tensor and any(
                i is not None and i.dtype == torch.bool for i in args[1]
            )
            shaped = torch.Tag.dynamic_output_shape in function.tags and function is not torch.ops.aten.index.Tensor
            seen.extend([function] * (masked or shaped or torch.Tag.data_dependent_output in function.tags))
            return function(*args, **kwargs or {})

    with Reads(), Operations():
        work()
    return len(seen)


def test_the_count_of_waits_sees_each_kind():
    ones = torch.ones(3)
    assert waits(lambda: (float(ones[0]), ones.tolist(), ones[ones > 0], ones.nonzero(), ones + 1)) == 4


@pytest.mark.parametrize(
    "build", [lambda: tb.NaiveBayes("gaussian"), lambda: tb.NaiveBayes("categorical"), tb.BasisRegression]
)
def test_a_pass_over_more_chunks_waits_no_more_often(build, as_on_a_gpu, monkeypatch):
    as_on_a_gpu()
    rows, counts = X.round().astype(int), []
    for cells in (1 << 24, 1 << 13):
        monkeypatch.setattr(devices, "CPU_CELLS", cells)
        counts.append(waits(lambda: build().fit(rows, Y)(rows)))
    assert counts[1] == counts[0]


@pytest.mark.parametrize("learner", [tb.StumpLearner(), tb.RBFLearner()])
def test_a_round_of_boosting_waits_only_for_its_newton_steps(learner, as_on_a_gpu):
    as_on_a_gpu()
    few, many = (waits(lambda n=n: tb.Booster(learner, rounds=n).fit(X, Y)) for n in (5, 25))
    assert (many - few) / 20 <= 5


@pytest.mark.parametrize("build", [*MODELS.values(), lambda: tb.Booster(tb.RBFLearner(), "exponential", 8)])
def test_the_gpus_path_gives_the_cpus_answer(build, as_on_a_gpu, device):
    frame, y = mixed_rows(2_500)
    expected = build().fit(frame, y)(frame)
    as_on_a_gpu()
    assert_close(build().to(device).fit(frame, y)(frame), expected, atol=1e-9)


def test_lazy_columns_on_the_gpus_path_give_the_cpus_stumps(as_on_a_gpu, device):
    expected = tb.Booster(rounds=10).fit(X, Y).thetas
    as_on_a_gpu()
    assert_close(tb.Booster(rounds=10).to(device).fit(X, Y).thetas, expected)


@pytest.mark.parametrize("name", ["naive_bayes", "trees", "additive"])
def test_deterministic_algorithms_change_nothing_on_a_cpu(name):
    """They also fill new memory with NaN, which shows any that is read before it is written."""
    frame, y = mixed_rows(500)
    expected = MODELS[name]().fit(frame, y)(frame)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(MODELS[name]().fit(frame, y)(frame), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def test_text_makes_sparse_matrices_that_keep_their_invariants(monkeypatch, device):
    make = torch.sparse_csr_tensor
    monkeypatch.setattr(torch, "sparse_csr_tensor", lambda *a, **k: make(*a, **k | {"check_invariants": True}))
    texts = ["red sky at night", "night sea, blue sky"]
    assert tb.NaiveBayes("text").to(device).fit(texts, [0, 1]).predict(texts).tolist() == [0, 1]


def test_more_ranks_than_gpus_get_advice_that_can_work(monkeypatch, command):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name, value in {
        "WORLD_SIZE": 3,
        "RANK": 2,
        "LOCAL_RANK": 2,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    assert "--nproc-per-node 2, or device=cpu" in command.error("problem=bic", "device=auto")


def test_a_device_without_float64_is_passed_over_and_explained(monkeypatch, command):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.choose_device("auto").type == "cpu"
    assert '"mps" has no float64' in command.error("problem=bic", "device=mps")
    monkeypatch.setattr(devices, "WITHOUT_FLOAT64", ("meta",))  # the one other device that is always there
    model = tb.BasisRegression().fit(X, Y)
    with pytest.raises(tb.InputError, match="no float64"):
        model.to("meta")
    assert model.weights.device.type == "cpu"
