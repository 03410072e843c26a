"""A fit from batches is the fit of all their rows."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torchbayes as tb
from tests.checks import assert_close, assert_same
from tests.samples import MODELS, mixed_rows
from torchbayes.core import batches

FRAME, Y = mixed_rows(300)
X = FRAME[["size", "count"]].to_numpy(float)


@pytest.fixture(autouse=True, scope="module")
def _few_cells():
    """So that 300 rows are several updates."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "JOINED_CELLS", 200)
        yield


@pytest.fixture(params=MODELS)
def build(request, device):
    return lambda: MODELS[request.param]().to(device)


def test_a_data_loader_gives_the_model_of_its_rows(build):
    weights = torch.arange(300) % 3
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y), weights), batch_size=32)
    assert_close(build().fit(loader)(X), build().fit(X, Y, weights)(X), atol=1e-9)


@functools.cache
def fitted_at_once(name):
    return MODELS[name]().fit(FRAME, Y)(FRAME)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, 300), max_size=6))
def test_frames_from_a_generator_may_be_cut_anywhere(name, cuts, device):
    bounds = [0, *sorted(cuts), 300]
    parts = ((FRAME[start:stop], Y[start:stop]) for start, stop in itertools.pairwise(bounds))
    assert_close(MODELS[name]().to(device).fit(parts)(FRAME), fitted_at_once(name), atol=1e-9)


def test_no_tensor_is_made_on_the_default_device(build):
    model = build()
    with torch.device("meta"):
        outputs = model.fit(iter([(FRAME[:9], Y[:9], np.ones(9)), (FRAME[9:], Y[9:])]))(FRAME)
    assert_close(outputs, build().fit(FRAME, Y)(FRAME), atol=1e-9)


def test_a_loader_may_reuse_its_memory(build):
    def refilled():
        rows, labels = np.empty((10, 2)), np.empty(10, int)
        for start in range(0, 300, 10):
            rows[:], labels[:] = X[start : start + 10], Y[start : start + 10]
            yield rows, labels

    assert_close(build().fit(refilled())(X), build().fit(X, Y)(X), atol=1e-9)


def test_sparse_batches_stay_sparse():
    counts = scipy.sparse.random_array(
        (300, 1_000_000), density=1e-5, random_state=np.random.default_rng(0), format="csr"
    )
    model = tb.NaiveBayes().fit([(counts[:7], Y[:7]), (counts[7:], Y[7:])])
    assert_close(model.log_evidence(), tb.NaiveBayes().fit(counts, Y).log_evidence())


def test_images_reach_a_users_basis_in_their_own_shape():
    images = torch.randn(300, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten()).double()
    loader = DataLoader(TensorDataset(images, torch.tensor(Y)), batch_size=7, shuffle=True)
    assert_close(
        tb.BasisRegression(network).fit(loader)(images), tb.BasisRegression(network).fit(images, Y)(images), 1e-7
    )


def test_a_column_may_be_empty_in_the_first_batch(build):
    frame = FRAME.assign(colour=FRAME.colour.where(FRAME.index >= 150))
    first = frame[:150].assign(colour=np.nan)
    assert_close(
        build().fit([(first, Y[:150]), (frame[150:], Y[150:])])(frame), build().fit(frame, Y)(frame), atol=1e-9
    )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([], "no rows"),
        (X, "y is missing"),
        (pd.DataFrame(X), "y is missing"),
        ([X], r"Batch 0: it must be \(X, y\)"),
        ([(X, Y), (X[:, :1], Y)], "Batch 1: .* 1 columns"),
        ([(X, Y), (X, Y[:5])], "Batch 1: .* y has 5"),
        ([(X, Y, 0 * Y)], "none that has any weight"),
        (
            [(X, Y), (np.where(np.arange(300)[:, None] == 7, np.inf, X), Y)],
            "(row 300 of the batches: ., row 7|row 307).*infinite",
        ),
    ],
)
def test_a_bad_batch_is_named_and_leaves_the_model_as_it_was(build, source, cause):
    model = build().fit(X, Y)
    before = model(X)
    with pytest.raises(tb.InputError, match=cause):
        model.fit(source)
    assert_same(model(X), before)


def test_regression_notices_batches_that_do_not_come_twice():
    class Once:
        rest = iter([(X, Y)])

        def __iter__(self):
            return self.rest

    with pytest.raises(tb.InputError, match=r"300 rows on the first pass and 0 .* iter\(batches\)"):
        tb.BasisRegression().fit(Once())
