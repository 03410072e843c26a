import numpy as np
import pandas as pd
import pytest
import torch

import torchbayes as tb
from tests.changepoint.brute_force import bic_by_definition, steps
from tests.checks import assert_close

COVARIANCES = ["full", "diagonal", "shared"]


def test_reference_scores(shared, device):
    X, expected = pd.read_csv(shared.path("three_channels.csv")), shared.reference("three_channels")
    scorer = tb.ChangepointScorer(min_size=20).to(device)
    curve = scorer(X)
    assert_close(curve[0], expected["no_change"])
    assert_close(scorer.score(X, []), expected["no_change"])
    for row, score in expected["one_change_at"].items():
        assert_close(curve[int(row)], score)
        assert_close(scorer.score(X, [int(row)]), score)


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_scores_are_the_bic_of_the_definition(device, covariance, channels):
    X = steps(0, [0, 15, 40], channels, spreads=3) @ np.random.default_rng(1).normal(size=(channels, channels))
    scorer = tb.ChangepointScorer(covariance, penalty=1.7, min_size=8).to(device)
    assert_close(scorer.score(X, [9, 30]), bic_by_definition(X, [9, 30], covariance, 1.7))
    expected = [
        bic_by_definition(X, [t] if t else [], covariance, 1.7) if t == 0 or 8 <= t <= 32 else -np.inf
        for t in range(40)
    ]
    assert_close(scorer(X), expected)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_a_batch_scores_as_its_series_do_alone(device, covariance):
    batch = np.stack([steps(seed, [0, 20, 50], 2) for seed in range(6)]).reshape(2, 3, 50, 2)
    batch[1, 0, :, 1] = 4
    batch[0, 2, :, 1] = 2 * batch[0, 2, :, 0]
    scorer = tb.ChangepointScorer(covariance, min_size=6).to(device)
    alone = batch.reshape(6, 50, 2)
    assert_close(scorer(batch).flatten(0, 1), torch.stack([scorer(X) for X in alone]))
    assert_close(scorer.score(batch, [20]).flatten(), torch.stack([scorer.score(X, [20]) for X in alone]))


def test_a_huge_step_costs_no_digits(device):
    X = steps(0, [0, 300_000, 300_100], jump=1e9)
    expected = bic_by_definition(X, [300_000], "full")
    scorer = tb.ChangepointScorer().to(device)
    assert_close(scorer(X)[300_000], expected)
    assert_close(scorer.score(X, [300_000]), expected)


def test_a_segment_that_is_too_short_scores_minus_infinity(device):
    assert tb.ChangepointScorer(min_size=5).to(device).score(steps(0, [0, 30]), [3]) == -np.inf


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda scorer: scorer([]), "empty"),
        (lambda scorer: scorer([1.0, 2, 3]), "3 rows, and 2 segments of at least min_size=5"),
        (lambda scorer: scorer.segment(np.arange(9.0)), "too short"),
        (lambda scorer: scorer.segment(np.arange(20.0), n_changepoints=4), "5 segments"),
        (lambda scorer: scorer([*range(20), np.inf]), "row 20.*infinite"),
        (lambda scorer: scorer([*range(20), np.nan]), "row 20.*NaN"),
        (lambda scorer: scorer(steps(0, [0, 50], 5)), "at least 6 rows"),
        (lambda scorer: scorer.score(np.arange(20.0), [0]), "from 1 to 19"),
        (lambda scorer: scorer.score(np.arange(20.0), [10, 5]), "rising order"),
        (lambda scorer: scorer.segment(np.arange(20.0), "windows"), 'Did you mean "window"'),
    ],
)
def test_mistakes_are_named(device, call, cause):
    with pytest.raises(tb.InputError, match=cause):
        call(tb.ChangepointScorer(min_size=5).to(device))
