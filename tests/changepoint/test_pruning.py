"""The pruned, blocked recursions against the plain ones, and against enumeration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import torchbayes as tb
from tests.changepoint.brute_force import hypotheses, steps
from tests.checks import assert_close, host
from torchbayes.changepoint.search import exact, starts
from torchbayes.changepoint.search.hypotheses import prefix_scores
from torchbayes.core import devices
from torchbayes.core.series import as_series

SETTINGS = {
    "seed": st.integers(0, 999),
    "covariance": st.sampled_from(["full", "diagonal", "shared"]),
    "criterion": st.sampled_from(["bic", "evidence"]),
}


def plain_recursion(scoring, min_size, reduce):
    table = np.full((scoring.rows, scoring.rows + 1), -np.inf)
    for start in range(scoring.rows):
        table[start, start + min_size :] = host(prefix_scores(scoring, scoring.values[:, start:]))[min_size - 1 :]
    scores = np.r_[0, np.full(scoring.rows, -np.inf)]
    for stop in range(min_size, scoring.rows + 1):
        scores[stop] = reduce(scores[:stop] + table[:stop, stop]) - scoring.penalty
    return scores


def shrink(patch, block):
    """Small blocks, crowds and chunks, so that a short series takes every path."""
    patch.setattr(starts, "block_size", lambda scoring: block)
    patch.setattr(exact, "DEFER_THRESHOLD", 6)
    patch.setattr(devices, "CPU_CELLS", 512)


@given(
    **SETTINGS,
    min_size=st.sampled_from([3, 7, 20]),
    block=st.sampled_from([5, 16]),
    jump=st.sampled_from([0, 1, 30]),
    summing=st.booleans(),
)
def test_pruning_and_setting_aside_change_no_score(device, seed, covariance, criterion, min_size, block, jump, summing):
    X = steps(seed, [0, 100, 115, 190, 210], 1 + seed % 2, jump, spreads=1 + jump / 10)
    scorer = tb.ChangepointScorer(covariance, criterion, min_size=min_size).to(device)
    scoring, _ = scorer._scoring(as_series(X, device).complete(), 2)
    expected = plain_recursion(scoring, min_size, logsumexp if summing else np.max)
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, block)
        assert_close(
            exact.Sweep(scoring, min_size, 1e-9 if summing else None).run(), expected, atol=1e-6 if summing else 1e-9
        )
        if not summing:
            assert_close(scorer.segment(X).score, expected[-1] + scoring.penalty + float(scoring.baseline))


@given(seed=st.integers(0, 999))
def test_pruning_is_exact_for_levels_and_lines(device, seed):
    X = steps(seed, [0, 60, 150], 2, jump=1) + 0.03 * np.abs(np.arange(150) - 90)[:, None]
    scoring = tb.changepoint.LevelOrLine()._bic(as_series(X, device).complete(), 1)
    scoring.fraction *= 0.8
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, 8)
        assert_close(exact.Sweep(scoring, 5).run(), plain_recursion(scoring, 5, np.max), atol=1e-9)


@given(**SETTINGS)
def test_the_posterior_and_the_best_hypotheses_equal_enumeration(device, seed, covariance, criterion):
    X = steps(seed, [0, 6, 13], jump=2)
    scorer = tb.ChangepointScorer(covariance, criterion, penalty=0.5, min_size=3).to(device)
    every = list(hypotheses(13, 3))
    scores = np.array([float(scorer.score(X, changes)) for changes in every])
    weights = np.exp(scores - logsumexp(scores))
    assert_close(
        scorer.posterior(X), [weights[[row in changes for changes in every]].sum() for row in range(13)], atol=1e-9
    )
    assert scorer.segment(X).changepoints == every[scores.argmax()]
    by_count = [scores[[len(changes) == count for changes in every]].max(initial=-np.inf) for count in range(6)]
    assert_close(scorer.scores_by_count(X, 5), by_count)


def test_a_long_quiet_stretch_keeps_few_starts_awake(device):
    scorer = tb.ChangepointScorer().to(device)
    search = exact.Sweep(*scorer._scoring(as_series(steps(0, [0, 30_000, 30_600], jump=1), device).complete(), 2))
    awake = []
    reach = search._reach
    search._reach = lambda block: awake.append(search.active.shape[1]) or reach(block)
    search.run()
    assert_close(search.last_changes()[-1:], [30_000], atol=10)
    assert np.mean(awake) < 2_000  # plain PELT keeps 15,000 on average


@pytest.mark.parametrize("changes", range(1, 8))
def test_hunting_for_a_penalty_finds_what_the_table_does(device, monkeypatch, changes):
    X = np.repeat([0, 5, 3, 4, 0.0], 60) + steps(0, [0, 300])[:, 0]
    scorer = tb.ChangepointScorer().to(device)
    from_table = scorer.segment(X, n_changepoints=changes).changepoints
    monkeypatch.setattr(exact, "TABLE_ROWS", 0)
    assert scorer.segment(X, n_changepoints=changes).changepoints == from_table


@pytest.mark.filterwarnings("ignore:New behaviour")
def test_ruptures_agrees(device):
    ruptures = pytest.importorskip("ruptures", reason="ruptures does not install on Python 3.14")
    X = steps(8, [0, 90, 150, 300], 3, jump=1, spreads=2)
    theirs = ruptures.Pelt("normal", min_size=11, jump=1).fit(X).predict(pen=10 * np.log(300))
    assert tb.ChangepointScorer().to(device).segment(X).changepoints == theirs[:-1] != []


@pytest.mark.parametrize("criterion", ["bic", "evidence"])
def test_the_intervals_cover_about_95_percent_of_changes(device, criterion):
    bounds = np.r_[0, np.random.default_rng(0).integers(120, 200, 300).cumsum()]
    found = tb.ChangepointScorer(criterion=criterion).to(device).segment(steps(0, bounds, jump=1.2), "binary")
    covered = [any(first <= row <= last for first, last in found.intervals) for row in bounds[1:-1]]
    assert 0.92 < np.mean(covered) < 0.985
    assert float(found.probabilities.sum()) == pytest.approx(len(found.changepoints))


@given(**SETTINGS, min_size=st.sampled_from([4, 7, 45]), jump=st.sampled_from([0, 0.3, 1, 30]), rounded=st.booleans())
def test_the_compiled_search_finds_the_best_score_of_the_torch_one(
    use_twins, seed, covariance, criterion, min_size, jump, rounded
):
    X = steps(seed, [0, 700, 715, 790, 1_100 + seed % 40], 1 + seed % 3, jump, spreads=1 + jump / 10)
    X[:, 0] += np.linspace(0, seed % 5, len(X))  # a drift, which recalls deferred starts
    X[800:] += 1e9 * (seed % 7 == 0)
    scorer, scores = tb.ChangepointScorer(covariance, criterion, 0.5 + seed % 2, min_size), []
    for twins in (False, True):
        use_twins(twins)
        scores.append(scorer.segment(X.round() if rounded else X).score)
    assert_close(*scores, atol=1e-4 if seed % 7 == 0 else 1e-9)


def test_quadratic_work_on_a_long_series_is_refused_with_advice(device, monkeypatch):
    monkeypatch.setattr(exact, "MOST_OPERATIONS", 2e7)
    monkeypatch.setattr(exact, "ACCELERATION", 1)
    scorer, bump = tb.ChangepointScorer().to(device), steps(0, [0, 2_000, 2_100, 4_000, 4_100, 6_000])
    with pytest.raises(tb.InputError, match=r"one here has 2,000 rows.*probabilities"):
        scorer.posterior(bump)
    with pytest.raises(tb.InputError, match='method="binary"'):
        scorer.segment(bump, n_changepoints=3)
    assert len(scorer.segment(bump, n_changepoints=4).changepoints) == 4
    assert float(scorer.posterior(steps(0, range(0, 6_001, 200), jump=9)).round().sum()) == 29
