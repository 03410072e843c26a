import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks

import torchbayes as tb
from tests.checks import assert_close
from torchbayes.sklearn import (
    BasisClassifier,
    BasisRegressor,
    BoostingClassifier,
    BoostingRegressor,
    EnsembleClassifier,
    EnsembleRegressor,
    NaiveBayesClassifier,
)

pytestmark = pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")
IRIS, DIABETES = load_iris(return_X_y=True), load_diabetes(return_X_y=True)


def known_differences(estimator):
    if not isinstance(getattr(estimator, "basis", None), tb.AdditiveBasis):
        return {}
    reason = "AdditiveBasis sizes its terms by the rows as given, so a weight is not exactly a repeated row"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [
        NaiveBayesClassifier(),
        BoostingClassifier(rounds=30),
        BoostingClassifier(tb.TreeLearner(3), rounds=10, shrinkage=0.3),
        BoostingRegressor(rounds=30),
        BoostingRegressor(tb.TreeLearner(3), rounds=10, shrinkage=0.3),
        BasisRegressor(),
        BasisClassifier(),
        BasisRegressor(tb.AdditiveBasis(), likelihood="auto"),
        BasisClassifier(tb.AdditiveBasis()),
    ],
    expected_failed_checks=known_differences,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [EnsembleClassifier(), EnsembleRegressor()])
def test_an_ensemble_keeps_to_the_interface(estimator):
    """The other checks take minutes, and its members pass them."""
    check_estimator(estimator, legacy=False)


@pytest.mark.parametrize(
    ("estimator", "data", "least"),
    [
        (NaiveBayesClassifier(), IRIS, 0.9),
        (BoostingClassifier(rounds=20), IRIS, 0.9),
        (BasisRegressor(), DIABETES, 0.45),
        (BasisClassifier(tb.AdditiveBasis()), IRIS, 0.9),
        (EnsembleClassifier(), IRIS, 0.9),
        (EnsembleRegressor(), DIABETES, 0.45),
    ],
)
def test_cross_validation_in_two_processes_is_that_of_one(estimator, data, least):
    pipeline = make_pipeline(StandardScaler(), estimator)
    scores = cross_val_score(pipeline, *data, cv=2, n_jobs=2, error_score="raise")
    assert_close(scores, cross_val_score(pipeline, *data, cv=2))
    assert scores.mean() > least


def test_a_grid_search_can_choose_a_basis_or_a_learner():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    bases, learners = [tb.LinearBasis(), tb.PolynomialBasis(2)], [tb.StumpLearner(), tb.RBFLearner()]
    curve = GridSearchCV(BasisRegressor(), {"basis": bases}, cv=3).fit(x, x.prod(1))
    votes = GridSearchCV(BoostingClassifier(rounds=20), {"learner": learners}, cv=3).fit(x, x.prod(1) > 0)
    assert (curve.best_params_["basis"], votes.best_params_["learner"]) == (bases[1], learners[1])


def test_word_counts_give_the_probabilities_of_multinomial_nb():
    texts, labels = ["win cash now", "lunch at noon", "cash prize", "see you at lunch"], ["spam", "ham"] * 2
    ours, theirs = (
        make_pipeline(CountVectorizer(), model).fit(texts, labels)
        for model in (NaiveBayesClassifier(), MultinomialNB())
    )
    assert_close(ours.predict_proba(["cash at noon"]), theirs.predict_proba(["cash at noon"]))


def test_a_frame_needs_no_encoding_and_gives_the_modules_answer(device):
    frame = pd.DataFrame({"colour": ["red", "blue", None, "red"] * 9, "size": [1.5, np.nan, 3.1, 0.2] * 9})
    y = ["a", "b", "b", "a"] * 9
    fitted = NaiveBayesClassifier(device=str(device)).fit(frame, y)
    assert list(fitted.feature_names_in_) == ["colour", "size"]
    assert_close(fitted.predict_proba(frame), tb.NaiveBayes().fit(frame, y).predict_proba(frame))
    assert list(fitted.predict(frame)) == y


def test_a_class_that_is_announced_has_a_column_before_it_has_a_row():
    X, y = IRIS
    early = NaiveBayesClassifier("gaussian").partial_fit(X[50:], y[50:], classes=[0, 1, 2])
    assert early.predict_proba(X)[:, 0].max() == 0
    whole = NaiveBayesClassifier("gaussian").fit(X, y)
    assert_close(early.partial_fit(X[:50], y[:50]).predict_proba(X), whole.predict_proba(X))


def test_error_bars_are_the_modules():
    mean, spread = BasisRegressor().fit(*DIABETES).predict(DIABETES[0], return_std=True)
    predictive = tb.BasisRegression().fit(*DIABETES).predictive(DIABETES[0])
    assert_close([mean, spread], [predictive.mean, predictive.stddev])


def test_zeros_and_ones_under_auto_give_the_moments_of_a_coin():
    X, y = IRIS[0][50:], IRIS[1][50:] - 1
    mean, spread = BasisRegressor(likelihood="auto").fit(X, y).predict(X, return_std=True)
    chance = BasisClassifier().fit(X, y).predict_proba(X)[:, 1]
    assert_close([mean, spread], [chance, np.sqrt(chance * (1 - chance))])


def test_a_failed_fit_changes_nothing():
    X, y = IRIS
    fresh, fitted = NaiveBayesClassifier(), NaiveBayesClassifier().fit(X, y)
    for estimator in (fresh, fitted):
        with pytest.raises(tb.InputError, match="one class"):
            estimator.fit(X[:50, :2], y[:50])
    assert (fitted.n_features_in_, fitted.classes_.tolist()) == (4, [0, 1, 2])
    with pytest.raises(NotFittedError):
        fresh.predict(X)


def test_a_search_reaches_into_the_learner_and_the_basis():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    basis = tb.PolynomialBasis(1)
    search = GridSearchCV(make_pipeline(BasisRegressor(basis)), {"basisregressor__basis__order": [1, 3]})
    assert search.fit(x, x[:, 0] ** 3).best_estimator_[0].basis.order == 3
    assert basis.order == 1
    search = GridSearchCV(BoostingClassifier(rounds=5), {"learner__bins": [2, 64]}).fit(x, x[:, 0] > 0.6)
    assert search.best_estimator_.get_params()["learner__bins"] == 64
    assert BoostingRegressor().set_params(learner__depth=2, learner=tb.TreeLearner()).learner == tb.TreeLearner(2)
    for estimator, name in ((BoostingClassifier(), "learner__depth"), (BasisRegressor(), "basis__order")):
        with pytest.raises(ValueError, match=name):
            estimator.set_params(**{name: 2})


def test_coefficients_are_scikit_learns():
    X, y = DIABETES
    for targets in (y, np.c_[y, y**2]):
        ours, theirs = BasisRegressor(alpha=0).fit(X, targets), LinearRegression().fit(X, targets)
        assert_close(ours.coef_, theirs.coef_, 1e-7)
        assert_close(ours.intercept_, theirs.intercept_)
    ours, theirs = BasisClassifier(alpha=1e-9), LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12)
    assert_close(ours.fit(X, y > 140).coef_, theirs.fit(X, y > 140).coef_, 1e-4)
    three = BasisClassifier().fit(*IRIS)
    assert_close(softmax(IRIS[0] @ three.coef_.T + three.intercept_, 1), three.predict_proba(IRIS[0]), atol=0.15)
    assert not hasattr(BasisRegressor(tb.RBFBasis(5)).fit(X, y), "coef_")


@pytest.mark.parametrize("estimator", [BoostingRegressor(rounds=30), BasisRegressor()])
def test_features_can_be_selected_by_an_estimator(estimator):
    X = np.random.default_rng(0).normal(size=(300, 6))
    assert RFE(estimator, n_features_to_select=2).fit(X, X[:, 1] - X[:, 4]).get_support(indices=True).tolist() == [1, 4]
