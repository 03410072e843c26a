import numpy as np
import pytest

import torchbayes as tb
from tests.checks import assert_close, host


def accuracy(model, X, y):
    return (host(model.predict(X)) == y.to_numpy()).mean()


@pytest.mark.parametrize(("key", "estimate"), [("ml", "ml"), ("map_2", "map"), ("predictive_2", "predictive")])
def test_nursery_estimates(shared, device, key, estimate):
    halves = shared.halves("nursery")
    model = tb.NaiveBayes(prior=2, estimate=estimate).to(device).fit(*halves["train"])
    for half, expected in shared.reference("nursery")[key].items():
        assert accuracy(model, *halves[half]) == pytest.approx(expected["accuracy"], abs=0.001)
        assert_close(model.log_likelihood(*halves[half]), expected["log_likelihood"], 1e-6)


def test_nursery_evidence(shared, device):
    (X, y), expected = shared.halves("nursery")["train"], shared.reference("nursery")
    model = tb.NaiveBayes(prior=2).to(device).fit(X, y)
    assert_close(model.bic(), expected["bic"], 1e-6)
    assert_close(model.log_evidence(), expected["log_evidence_2"], 1e-6)
    assert_close(model.log_bayes_factors(), [expected["log_bayes_factors_2"][name] for name in X], 1e-6)


def test_nursery_with_a_repeated_column(shared, device):
    train, test = ((np.c_[X, np.tile(X[["health"]], 20)], y) for X, y in shared.halves("nursery").values())
    expected = shared.reference("nursery")["ml_health_repeated_20_more_test_accuracy"]
    assert accuracy(tb.NaiveBayes(estimate="ml").to(device).fit(*train), *test) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("prior", [1.0, "evidence"])
@pytest.mark.parametrize("copies", [0, 20])
def test_a_tree_is_immune_to_the_repeats(shared, device, prior, copies):
    train, test = ((np.c_[X, np.tile(X[["health"]], copies)], y) for X, y in shared.halves("nursery").values())
    assert accuracy(tb.NaiveBayes(prior=prior, structure="tree").to(device).fit(*train), *test) >= 0.91


def test_nursery_with_swapped_halves_is_impossible_under_ml(shared, device):
    halves = shared.halves("nursery")
    assert tb.NaiveBayes(estimate="ml").to(device).fit(*halves["test"]).log_likelihood(*halves["train"]) == -np.inf


@pytest.mark.parametrize("likelihood", ["bernoulli", "auto"])
@pytest.mark.parametrize("key", ["r_plus_0_r_minus_0", "r_plus_1_r_minus_4"])
def test_spambase(shared, device, key, likelihood):
    halves, expected = shared.halves("spambase"), shared.reference("spambase")[key]
    model = tb.NaiveBayes(likelihood, tuple(expected["prior"]), class_prior=1).to(device).fit(*halves["train"])
    assert_close(model.log_evidence(), expected["log_evidence"], 1e-6)
    assert_close(model.log_bayes_factors(), expected["log_bayes_factors"], 1e-6)
    assert accuracy(model, *halves["test"]) == pytest.approx(expected["test_accuracy"], abs=0.001)
    assert model.select_features().sum() == expected["features_kept"]
    assert accuracy(model, *halves["test"]) == pytest.approx(expected["test_accuracy_after_selection"], abs=0.001)
