import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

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


def predictive_evidence(part, X, covariance):
    """A segment's evidence as the product of one-step-ahead Student-t predictions."""
    units = np.sort(np.abs(np.diff(X, axis=0)), axis=0)[(len(X) - 2) // 2]
    if covariance == "shared":
        noise = np.diff(X, axis=0).T @ np.diff(X, axis=0) / (2 * len(X) - 2)
        units, X_scaled = None, np.linalg.solve(np.linalg.cholesky(noise), X.T).T
    kappa = 0.1 / max((X_scaled if units is None else X / units).var(0).max(), 1.099)
    groups = np.arange(X.shape[1])[:, None] if covariance == "diagonal" else [np.arange(X.shape[1])]
    total = 0
    for group in groups:
        d, k, mean = len(group), kappa, X.mean(0)[group]
        freedom, scale = d + 2, None if units is None else np.diag(1.099 * units[group] ** 2)
        for row in part[:, group]:
            if scale is None:
                total += stats.multivariate_normal.logpdf(row, mean, noise * (k + 1) / k)
            else:
                total += stats.multivariate_t.logpdf(
                    row, mean, scale * (k + 1) / k / (freedom - d + 1), freedom - d + 1
                )
                scale = scale + k / (k + 1) * np.outer(row - mean, row - mean)
            k, freedom, mean = k + 1, freedom + 1, (k * mean + row) / (k + 1)
    return total


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_the_evidence_is_the_product_of_its_predictions(device, covariance, channels):
    X = 5 + 7 * steps(3, [0, 12, 30], channels)
    scorer = tb.ChangepointScorer(covariance, "evidence", min_size=1).to(device)
    expected = sum(predictive_evidence(part, X, covariance) for part in np.split(X, [1, 12])) - 2 * np.log(30)
    assert_close(scorer.score(X, [1, 12]), expected)
    assert_close(scorer(np.stack([X, -X]))[:, 12], [float(scorer.score(X, [12]))] * 2)


def test_rows_with_a_missing_value_are_passed_over(device):
    X = steps(4, [0, 20, 40], 2)
    gappy = np.c_[np.insert(X, [0, 20, 20], [np.nan, 1], axis=0), np.full(43, np.nan)]
    scorer = tb.ChangepointScorer().to(device)
    assert_close(scorer(gappy)[[0, 1, 10, 21, 22, 23, 24]], scorer(X)[[0, 1, 9, 20, 20, 20, 21]])
    assert_close(scorer.score(gappy, [23]), scorer.score(X, [20]))
    assert_close(scorer.posterior(gappy)[21:24], [0, 0, float(scorer.posterior(X)[20])])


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
        (lambda scorer: scorer([np.nan] * 20), "missing value"),
        (lambda scorer: scorer(np.zeros((20, 100))), "transpose"),
        (lambda scorer: scorer(steps(0, [0, 50], 5)), "at least 6 rows"),
        (lambda scorer: scorer.score(np.arange(20.0), [0]), "from 1 to 19"),
        (lambda scorer: scorer.score(np.arange(20.0), [10, 5]), "rising order"),
        (lambda scorer: scorer.segment(np.arange(20.0), "windows"), 'Did you mean "window"'),
    ],
)
def test_mistakes_are_named(device, call, cause):
    with pytest.raises(tb.InputError, match=cause):
        call(tb.ChangepointScorer(min_size=5).to(device))
