import numpy as np
import pytest
import torch
from scipy.special import logsumexp

import torchbayes as tb
from tests.changepoint.brute_force import hypotheses, steps
from tests.checks import assert_close


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_run_length_posterior_equals_enumeration(device, covariance):
    X = steps(0, [0, 4, 8], 2)
    scorer = tb.ChangepointScorer(covariance, "evidence", min_size=1)
    every = list(hypotheses(8, 1))
    scores = np.array([float(scorer.score(X, changes)) for changes in every])
    lengths = np.array([8 - max(changes, default=0) for changes in every])
    for options in ({"reference": X}, {"warmup": 8}):
        detector = tb.OnlineDetector(8, covariance, **options).to(device)
        for row in X:
            posterior = detector.update(row)
        assert posterior.lengths.tolist() == list(range(1, 9))
        assert_close(posterior.probabilities, np.bincount(lengths, np.exp(scores - logsumexp(scores)))[1:])


def test_memory_is_bounded_and_changes_are_followed_across_gaps(device):
    stream = 1e9 + steps(1, [0, 300, 450], jump=5)[:, 0]
    stream[[5, 200, 400]] = np.nan
    detector, seen = tb.OnlineDetector(max_runs=16).to(device), []
    with torch.device("meta"):
        for value in stream:
            assert len(detector.update(value).lengths) <= 16
            seen.append(detector.last_change)
    assert (seen[299], seen[303], seen[-1]) == (0, 300, 300)


def test_a_saved_detector_carries_on_and_a_bad_row_changes_nothing(device):
    X = steps(2, [0, 30, 50], 2)
    detector, twin = tb.OnlineDetector().to(device), tb.OnlineDetector().to(device)
    for row in X[:-1]:
        detector.update(row)
    twin.load_state_dict(detector.state_dict())
    for bad, cause in (([1.0], "2 channels"), ([1, np.inf], "row 49.*infinite")):
        with pytest.raises(tb.InputError, match=cause):
            detector.update(bad)
    assert torch.equal(twin.update(X[-1]).probabilities, detector.update(X[-1]).probabilities)
