from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchbayes as tb
from tests.changepoint.brute_force import bic_by_definition, hypotheses, steps
from tests.checks import assert_close

COVARIANCES = ["full", "diagonal", "shared"]
METHODS = ["exact", "binary", "window"]


def test_reference_searches(shared, device):
    X, expected = pd.read_csv(shared.path("three_channels.csv")), shared.reference("three_channels")
    scorer = tb.ChangepointScorer(min_size=20).to(device)
    assert scorer.segment(X).changepoints == expected["best"]
    for changes, best in expected["best_with_m_changes"].items():
        found = scorer.segment(X, n_changepoints=int(changes))
        assert found.changepoints == best["changepoints"]
        assert_close(found.score, best["score"])
    assert_close(scorer.segment(X, "window").changepoints, expected["true_changepoints"], atol=3)


@given(
    seed=st.integers(0, 999),
    covariance=st.sampled_from(COVARIANCES),
    channels=st.integers(1, 2),
    min_size=st.integers(3, 5),
    penalty=st.sampled_from([0, 0.3, 1]),
)
def test_the_exact_search_equals_enumeration(device, seed, covariance, channels, min_size, penalty):
    X = steps(seed, [0, 6, 11, 16], channels, jump=2, spreads=2)
    scores = {tuple(h): bic_by_definition(X, h, covariance, penalty) for h in hypotheses(len(X), min_size)}
    scorer = tb.ChangepointScorer(covariance, penalty=penalty, min_size=min_size).to(device)
    for changes in (None, 0, 1, 2):
        best = max((h for h in scores if changes in (None, len(h))), key=scores.get)
        found = scorer.segment(X, n_changepoints=changes)
        assert tuple(found.changepoints) == best
        assert_close(found.score, scores[best], 1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_every_search_takes_a_number_of_changes_and_a_batch(device, method):
    X = np.repeat([0, 9, 4, 5.5], 60)[:, None] + steps(5, [0, 240]) / 4
    scorer = tb.ChangepointScorer("shared").to(device)
    assert scorer.segment(X, method, 2).changepoints == [60, 120]
    assert len({60, 120, 180} | set(scorer.segment(X, method, 5).changepoints)) == 5
    assert [found.changepoints for found in scorer.segment(np.stack([X, X[::-1] * 2]), method, 1)] == [[60], [180]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("criterion", ["bic", "evidence"])
def test_hard_input_keeps_its_changes(device, method, criterion):
    X, scorer = steps(6, [0, 80, 150, 230], 2, jump=6), tb.ChangepointScorer(criterion=criterion).to(device)
    redundant = np.c_[X[:, 0], np.full(230, 3), X[:, 1], X.sum(1)]
    for hard in (redundant, redundant.astype(np.float32), X + 1e9 * (np.arange(230) >= 80)[:, None]):
        assert scorer.segment(hard, method).changepoints == [80, 150]
    X[[3, 79, 100], 1] = np.nan
    found = scorer.segment(X, method)
    assert (found.changepoints, found.intervals, found.rows_left_out) == ([80, 150], [(79, 80), (150, 150)], 3)


@pytest.mark.parametrize("rates", [(0.5, 4), (3, 12)])
def test_runs_of_tied_counts_are_not_changes(device, rates):
    counts = np.random.default_rng(0).poisson(np.repeat(rates, 400))
    assert_close(tb.ChangepointScorer().to(device).segment(counts).changepoints, [400], atol=3)


def test_a_frames_dates_are_not_a_channel(device):
    table = pd.DataFrame({"day": pd.date_range("2020", periods=60), "x": steps(0, [0, 30, 60], jump=9)[:, 0]})
    assert tb.ChangepointScorer().to(device).segment(table).changepoints == [30]


def test_segments_are_described_in_the_users_units(device):
    X = 100 * steps(7, [0, 50, 90], 2, jump=8)
    X[5, 0] = np.nan
    found = tb.ChangepointScorer().to(device).segment(X)
    parts = [pd.DataFrame(X)[start:stop] for start, stop in found.segments]
    assert_close(found.means, [part.mean() for part in parts])
    assert_close(found.spreads, [part.std(ddof=0) for part in parts])
    assert_close(found.slopes[:, 0], [np.polyfit(part[0].dropna().index, part[0].dropna(), 1)[0] for part in parts])


@given(seed=st.integers(0, 999), covariance=st.sampled_from(COVARIANCES), min_size=st.sampled_from([3, 10, 70]))
def test_binary_search_is_a_local_optimum_near_the_best(device, seed, covariance, min_size):
    X = steps(seed, [0, 90, 170, 400, 475, 600], 2, jump=2, spreads=1.5)
    scorer = tb.ChangepointScorer(covariance, penalty=1.5, min_size=min_size).to(device)
    found = scorer.segment(X, "binary")
    assert -1e-6 <= scorer.segment(X).score - found.score < 15
    for index, shift in product(range(len(found.changepoints)), (-1, 1)):
        moved = [row + shift * (k == index) for k, row in enumerate(found.changepoints)]
        assert scorer.score(X, moved) <= found.score + 1e-9


def test_the_series_on_which_early_pruning_fails(device):
    series = [35, 11, 10, 18, 35, 4, 9, 20, 9, 16, 13, 2, 1, 3, 26, 39]
    assert tb.ChangepointScorer(min_size=3).to(device).segment(series).changepoints == []


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_units_and_offsets_move_no_change(device, covariance, method):
    X = steps(1, [0, 70, 130, 200], 2, jump=6)
    scorer = tb.ChangepointScorer(covariance).to(device)
    found = scorer.segment(X, method)
    assert found.changepoints == [70, 130]
    assert found.segments == [(0, 70), (70, 130), (130, 200)]
    for changed in (X * 1e6, X * [1e-9, -1e9], X + 1e9, X.astype(np.float32)):
        assert scorer.segment(changed, method).changepoints == [70, 130]


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_constant_stretch_is_a_segment_with_a_finite_score(device, covariance):
    X = steps(2, [0, 150])
    X[50:100] = 0.3
    found = tb.ChangepointScorer(covariance).to(device).segment(X)
    assert found.changepoints == [50, 100]
    assert found.score.isfinite()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_a_constant_series_has_no_change(device, covariance, method):
    found = tb.ChangepointScorer(covariance).to(device).segment(np.full((40, 2), 7.0), method)
    assert found.changepoints == []
    assert found.score.isfinite()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_no_tensor_is_made_on_the_default_device(device, covariance, method):
    scorer = tb.ChangepointScorer(covariance).to(device)
    with torch.device("meta"):
        assert scorer.segment(steps(1, [0, 70, 130, 200], 2, jump=6), method).changepoints == [70, 130]
