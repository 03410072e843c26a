"""Each compiled twin gives what its torch function does."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torchbayes as tb
from tests.checks import assert_close
from torchbayes.boosting.learners.adapter import follower_for
from torchbayes.boosting.learners.base import Context, Slopes
from torchbayes.boosting.members import Forest
from torchbayes.kernels import compiled, histograms, losses, walks

seeds = st.integers(0, 9_999)


def both(kernel, *arguments, outputs=1):
    """The last arguments, as the reference and then the twin leave them."""
    found = []
    for function in (kernel.__wrapped__, getattr(compiled, kernel.__name__)):
        copies = [each.clone() if isinstance(each, torch.Tensor) else each for each in arguments]
        as_arrays = function is not kernel.__wrapped__
        function(*(each.numpy() if as_arrays and isinstance(each, torch.Tensor) else each for each in copies))
        found.append(torch.stack(copies[-outputs:]))
    return found


def table(draw, rows, levels):
    """Two numbers, one with few values, and then categories; all with gaps."""
    X = np.column_stack([draw.normal(size=rows), *(draw.integers(size, size=rows) for size in (5, *levels))])
    return torch.tensor(np.where(draw.random(X.shape) < 0.1, np.nan, X))


@given(seed=seeds, cuts=st.integers(0, 40), rows=st.integers(1, 600))
def test_cells_get_the_same_codes(seed, cuts, rows):
    draw = np.random.default_rng(seed)
    thresholds = torch.tensor(np.c_[np.sort(draw.integers(-4, 9, (2, cuts)) / 2), [np.inf] * 2])
    cells = torch.empty(3, rows, dtype=torch.uint8)
    assert torch.equal(*both(histograms.code_cells, table(draw, rows, [9]), thresholds, cells))


@given(seed=seeds, cuts=st.sampled_from([0, 5, 254, 29_999]), stride=st.sampled_from([1, 3, 16, 1_875]))
def test_coarse_cells_are_those_of_the_thresholds_that_are_left(seed, cuts, stride):
    draw = np.random.default_rng(seed)
    X = torch.tensor(np.r_[np.nan, draw.integers(cuts + 1, size=300), cuts])[:, None]
    thresholds = torch.tensor(np.r_[np.arange(cuts) + 0.5, np.inf])[None]
    cells, expected = torch.empty(2, 1, len(X), dtype=torch.int16)
    histograms.code_cells(X, thresholds, cells)
    given = cells, thresholds, torch.tensor([stride]), torch.tensor(draw.integers(stride, size=1))
    for kernel, plain in (
        (histograms.coarsen_cells.__wrapped__, torch.as_tensor),
        (compiled.coarsen_cells, np.asarray),
    ):
        fewer, coarse = X.new_empty(1, -(-cuts // stride) + 1), torch.empty_like(cells)
        kernel(*map(plain, (*given, fewer, coarse)))
        histograms.code_cells(X, fewer, expected)
        assert torch.equal(coarse, expected)
        assert (fewer[fewer.isfinite()].diff() == stride).all()


@given(seed=seeds, folds=st.integers(1, 3), chosen=st.integers(1, 5))
def test_histograms_and_lookups_are_the_same(seed, folds, chosen):
    draw = np.random.default_rng(seed)
    cells, columns = torch.tensor(draw.integers(7, size=(5, 90)), dtype=torch.uint8), draw.permutation(5)[:chosen]
    residuals, curvatures = torch.tensor(draw.normal(size=(2, folds, 90)))
    sums = torch.zeros(folds, 35, 2, dtype=torch.float64)
    assert_close(
        *both(histograms.count_rows, cells, 7 * torch.arange(6), torch.tensor(columns), residuals, curvatures, sums)
    )
    assert torch.equal(*both(histograms.look_up, residuals, cells[:folds], curvatures))


@given(seed=seeds, rows=st.sampled_from([1, 50, 9_000]), size=st.sampled_from([0.1, 5, 150]), weighted=st.booleans())
def test_the_logistic_losss_derivatives_are_the_same(seed, rows, size, weighted):
    draw = np.random.default_rng(seed)
    scores, votes = torch.tensor(size * draw.uniform(-1, 1, (2, 2, rows)).round(1))
    signs, counts = torch.tensor(draw.choice([-1.0, 1], rows)), torch.tensor(draw.integers(3, size=(2, rows)) * 1.0)
    given = scores, signs, counts if weighted else counts[:0]
    reference, twin = both(losses.logistic_slopes, *given, scores, scores, outputs=2)
    assert_close(twin[0], reference[0], rtol=1e-14, atol=0)
    assert_close(twin[1], reference[1], atol=1e-14)
    sums = scores.new_empty(2, 6)
    assert_close(*both(losses.logistic_sums, *given, votes / size, torch.tensor(draw.random(2)), sums), atol=1e-10)


@given(seed=seeds, classes=st.integers(2, 6), folds=st.integers(1, 3))
def test_shared_leaves_are_counted_and_added_the_same(seed, classes, folds):
    draw = np.random.default_rng(seed)
    scores, steps = (torch.tensor(draw.normal(size=(classes, folds, size))) for size in (70, 4))
    labels, counts = (
        torch.tensor(draw.integers(classes, size=70)),
        torch.tensor(draw.integers(3, size=(folds, 70)) * 1.0),
    )
    leaves = torch.tensor(draw.integers(4, size=(folds, 70)), dtype=torch.int32)
    assert_close(*both(losses.count_classes, scores.softmax(0), labels, counts, leaves, torch.stack([steps] * 2)))
    assert_close(*both(losses.add_leaves, leaves, steps, scores))


@settings(max_examples=25)
@given(
    seed=seeds,
    rows=st.sampled_from([3, 200, 9_000]),
    depth=st.integers(1, 5),
    levels=st.sampled_from([[], [4, 30], [3, 100, 400]]),
    at_random=st.booleans(),
    direction=st.integers(-1, 1),
)
def test_trees_grow_and_are_walked_the_same(use_twins, seed, rows, depth, levels, at_random, direction):
    draw = np.random.default_rng(seed)
    X, learner = table(draw, rows, levels), tb.TreeLearner(depth, monotone={0: direction})
    counts = torch.tensor(np.c_[[1, 1], draw.integers(3, size=(2, rows - 1))] * 1.0)
    residuals = counts * (X.nan_to_num(1).sin().sum(1) + torch.tensor(draw.normal(size=(2, rows))))
    slopes, grown = Slopes(residuals, counts * torch.tensor(draw.uniform(0.5, 1, rows)), counts, of_labels=False), []
    for twins in (False, True):
        use_twins(twins)
        picker = follower_for(learner, Context(X, levels, seed=seed if at_random else None), X[:, 0])
        grown.append(picker.follow(slopes))
        assert torch.equal(picker.votes(grown[-1]), learner.votes(X, grown[-1]))
    assert_close(*grown, atol=1e-9)
    assert torch.equal(*both(walks.walk_trees, table(draw, 300, levels), grown[0], depth, X.new_empty(2, 300)))
    if at_random:
        forest, thetas, alphas = Forest(), grown[0][[0, 0, 1, 0]], torch.tensor(draw.random((2, 2)))
        forest.keep(thetas, depth)
        assert torch.equal(forest.thetas(), thetas) and len(forest.columns) <= 3
        for twins in (False, True):
            use_twins(twins)
            assert_close(forest(X, alphas), (alphas[..., None] * learner.votes(X, thetas).view(2, 2, -1)).sum(0).T)


def test_the_answer_does_not_depend_on_the_threads(use_twins):
    use_twins(True)
    draw, before, votes = np.random.default_rng(0), torch.get_num_threads(), []
    X = table(draw, 9_000, [])
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            votes.append(tb.Booster(tb.TreeLearner(), rounds=3).fit(X, X.nansum(1) > 2 + X[:, 0].roll(1))(X))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_close(*votes, rtol=1e-13)


def printed_by(program, **settings):
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[1],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=True,
        timeout=300,
    )
    return done.stdout.split(), done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_runs_the_twins_without_threads():
    program = """
import os, torch
from torchbayes.kernels import dispatch, histograms
torch.set_num_threads(2)
tables, codes, values = torch.tensor([[5.0, 6]]), torch.ones(1, 20_000, dtype=torch.int32), torch.zeros(1, 20_000)
dispatch.expect(1e9, values)
histograms.look_up(tables, codes, values)
torch.gather = None  # which the reference needs
if not os.fork():
    histograms.look_up(tables + 1, codes, values)
    print(values.numpy().min(), flush=True)
    os._exit(0)
print(os.wait()[1])
"""
    assert printed_by(program)[0] == ["7.0", "0"]


def test_numba_is_loaded_by_the_rounds_and_not_only_by_the_rows():
    program = """
import sys, torch, torchbayes as tb
X = torch.randn(300, 10, generator=torch.Generator().manual_seed(0))
y = X[:, 0] > X[:, 1].roll(1)
for learner in (tb.TreeLearner(), tb.StumpLearner(), tb.RBFLearner()):
    tb.Booster(learner, rounds=20, shrinkage=0.1).fit(X, y).predict(X)
print("numba" in sys.modules)
tb.Booster(tb.TreeLearner(), rounds="auto").fit(X, y)
print("numba" in sys.modules)
"""
    assert printed_by(program)[0] == ["False", "True"]


@pytest.mark.parametrize("has_cache", [True, False])
def test_compiling_is_told_and_needs_no_cache(has_cache, tmp_path):
    program = """
import torch, torchbayes as tb
X = torch.randn(60_000, 10, generator=torch.Generator().manual_seed(0))
print(len(tb.Booster(rounds=2, loss="squared").fit(X, X[:, 0]).alphas))
import inspect
from torchbayes.kernels.compiled import count_rows
twins = inspect.getclosurevars(count_rows).nonlocals.values()  # with threads and without
print(*{twin.stats.cache_path is not None for twin in twins if twin.signatures})
"""
    settings = {"NUMBA_CACHE_DIR": str(tmp_path)}
    if not has_cache:
        pytest.importorskip("numba", "0.62", reason="an older numba cannot be told where to look for a cache")
        # Told to look only where a notebook keeps its cache, numba finds no place for one, as on a read-only disk.
        settings = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    for is_first in (True, False) if has_cache else (True,):
        printed, told = printed_by(program, **settings)
        assert (printed, told.count("Compiling")) == (["2", str(has_cache)], is_first)
    compiled = {file.name.split(".")[1].rsplit("_", 2)[0] for file in tmp_path.rglob("*.nbi")}
    assert compiled == ({"code_cells", "count_rows", "look_up"} if has_cache else set())
