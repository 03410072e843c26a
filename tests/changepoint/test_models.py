"""Every segment model, under both criteria and every search, against enumeration of scores that SciPy gives."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp

import torchbayes as tb
from tests.changepoint.brute_force import hypotheses, steps
from tests.checks import assert_close, assert_same
from torchbayes.changepoint import Bernoulli, Gaussian, LevelOrLine, Linear, NegativeBinomial, Poisson, SegmentModel
from torchbayes.changepoint.models.counts import ZeroHeavy


class Exponential(SegmentModel):
    def parameters(self, channels):
        return channels

    def statistics(self, x):
        return x

    def log_likelihood(self, count, sums):
        return (-count * (1 + (sums / count).log())).sum(0)


def normal(draw, level):
    return draw.normal(level[:, None], 1, (len(level), 2))


def counts(draw, level):
    return draw.poisson(1 + level[:, None] ** 2, (len(level), 2)).astype(float)


def exposed(draw, level):
    exposure = draw.uniform(0.5, 3, len(level))
    return np.c_[draw.poisson(exposure * (1 + level**2)), exposure]


def regression(draw, level):
    covariate = draw.normal(size=len(level))
    return np.c_[covariate, level * (1 + covariate) + draw.normal(size=len(level))]


# Each model, and a series for it about a level that changes.
MODELS = {
    "full": (Gaussian(), normal),
    "diagonal": (Gaussian("diagonal"), normal),
    "shared": (Gaussian("shared"), normal),
    "level or line": (LevelOrLine(), normal),
    "covariate": (Linear([0]), regression),
    "trend": (Linear(trend=True), lambda draw, level: normal(draw, level)[:, :1]),
    "lag": (Linear(lags=1), lambda draw, level: normal(draw, level)[:, :1]),
    "poisson": (Poisson(), counts),
    "exposure": (Poisson(exposure=1), exposed),
    "negative binomial": (NegativeBinomial(0.2, exposure=1), exposed),
    "bernoulli": (Bernoulli(), lambda draw, level: 1.0 * (normal(draw, level) > 1.5)),
    "zero-heavy": (ZeroHeavy(), lambda draw, level: np.exp(normal(draw, level)) * (normal(draw, level) > 0)),
    "own": (Exponential(), lambda draw, level: draw.exponential(np.exp(level))[:, None]),
}
every_model = pytest.mark.parametrize("name", MODELS)
both_criteria = pytest.mark.parametrize("criterion", ["bic", "evidence"])


def sample(name, lengths, seed=0, jump=4.0):
    model, series = MODELS[name]
    return model, series(np.random.default_rng(seed), np.repeat(jump * (np.arange(len(lengths)) % 2), lengths))


@every_model
@both_criteria
def test_every_search_and_the_posterior_agree_with_enumeration(device, either_path, name, criterion):
    model, X = sample(name, [7, 9])
    scorer = tb.ChangepointScorer(criterion=criterion, min_size=4, model=model).to(device)
    every = list(hypotheses(16, 4))
    scores = np.array([float(scorer.score(X, changes)) for changes in every])
    sizes = np.array([len(changes) for changes in every])

    assert_close(scorer.segment(X).score, scores.max())
    assert_close(scorer.scores_by_count(X, 3), [scores[sizes == size].max() for size in range(4)])
    assert_close(scorer(X)[[0, *range(4, 13)]], scores[sizes <= 1])
    for size in range(4):
        assert_close(scorer.segment(X, n_changepoints=size).score, scores[sizes == size].max())
    for method in ("binary", "window"):
        assert_close(scorer.segment(X, method, n_changepoints=1).score, scores[sizes == 1].max())
        assert scorer.segment(X, method).changepoints in every
    weights = np.exp(scores - logsumexp(scores))
    expected = [weights[[row in changes for changes in every]].sum() for row in range(16)]
    assert_close(scorer.posterior(X), expected, atol=1e-9)


@every_model
def test_the_online_detector_agrees_with_enumeration(device, name):
    model, X = sample(name, [4, 4])
    scorer = tb.ChangepointScorer(criterion="evidence", min_size=1, model=model)
    every = list(hypotheses(8, 1))
    scores = np.array([float(scorer.score(X, changes)) for changes in every])
    lengths = np.array([8 - max(changes, default=0) for changes in every])
    detector = tb.OnlineDetector(8, warmup=8, model=model).to(device)
    for row in X:
        posterior = detector.update(row)
    assert_close(posterior.probabilities, np.bincount(lengths, np.exp(scores - logsumexp(scores)))[1:])


@every_model
@both_criteria
def test_each_search_of_a_long_series_finds_the_changes(device, use_twins, name, criterion):
    model, X = sample(name, [1_300, 90, 200], seed=1)
    scorer = tb.ChangepointScorer(criterion=criterion, penalty=1.5, model=model).to(device)
    use_twins(False)
    best = scorer.segment(X)
    use_twins(True)
    assert_close(scorer.segment(X).score, best.score)
    for found in (best, scorer.segment(X, "binary"), scorer.segment(X, "window")):
        assert all(min(abs(row - true) for row in found.changepoints) <= 3 for true in (1_300, 1_390))
        assert found.score <= best.score + 1e-9
    assert len(best.changepoints) == 2


def least_squares_log_likelihood(covariates, y):
    design = np.c_[np.ones(len(y)), covariates]
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    return stats.norm.logpdf(residuals, 0, residuals.std()).sum()


def rate(part):
    return part[:, 0].sum() / part[:, 1].sum()


LOG_LIKELIHOODS = {  # of the rows [a, b) of X, and the number of parameters
    "covariate": (lambda X, a, b: least_squares_log_likelihood(X[a:b, 0], X[a:b, 1]), 3),
    "trend": (lambda X, a, b: least_squares_log_likelihood(np.arange(a, b), X[a:b, 0]), 3),
    "lag": (lambda X, a, b: least_squares_log_likelihood(np.r_[X[0], X[:, 0]][a:b], X[a:b, 0]), 3),
    "poisson": (lambda X, a, b: stats.poisson.logpmf(X[a:b], X[a:b].mean(0)).sum(), 2),
    "exposure": (lambda X, a, b: stats.poisson.logpmf(X[a:b, 0], rate(X[a:b]) * X[a:b, 1]).sum(), 1),
    "negative binomial": (
        lambda X, a, b: stats.nbinom.logpmf(X[a:b, 0], X[a:b, 1] / 0.2, 1 / (1 + 0.2 * rate(X[a:b]))).sum(),
        1,
    ),
    "bernoulli": (lambda X, a, b: stats.bernoulli.logpmf(X[a:b], X[a:b].mean(0)).sum(), 2),
    "own": (lambda X, a, b: stats.expon.logpdf(X[a:b], scale=X[a:b].mean()).sum(), 1),
}


@pytest.mark.parametrize("name", LOG_LIKELIHOODS)
def test_bic_is_that_of_the_definition(device, name):
    (model, X), (log_likelihood, parameters) = sample(name, [15, 25]), LOG_LIKELIHOODS[name]
    expected = sum(log_likelihood(X, *bounds) for bounds in pairwise([0, 9, 30, 40]))
    scorer = tb.ChangepointScorer(model=model).to(device)
    assert_close(scorer.score(X, [9, 30]), expected - (3 * parameters + 2) / 2 * np.log(40))
    assert_close(scorer(np.stack([X, X]))[:, 0], [log_likelihood(X, 0, 40) - parameters / 2 * np.log(40)] * 2)


@pytest.mark.parametrize("name", ["exposure", "negative binomial", "bernoulli"])
def test_the_evidence_of_counts_is_the_integral(device, name):
    model, X = sample(name, [5, 5], jump=1.5)
    y, exposure = X.T
    likelihood, prior = {
        "exposure": (lambda x: stats.poisson.pmf(y, x * exposure), stats.gamma(0.5, scale=2 * rate(X))),
        "negative binomial": (
            lambda x: stats.nbinom.pmf(y, exposure / 0.2, 1 - x),
            stats.beta(0.5, 0.5 / (0.2 * rate(X))),
        ),
        "bernoulli": (lambda x: stats.bernoulli.pmf(y, x), stats.beta(0.5, 0.5)),
    }[name]
    expected = integrate.quad(lambda u: likelihood(prior.ppf(u)).prod(), 0, 1, epsabs=0)[0]
    scorer = tb.ChangepointScorer(criterion="evidence", model=model).to(device)
    assert_close(scorer.score(y if name == "bernoulli" else X, []), np.log(expected), 1e-7)


def student_evidence(y, covariate):
    """Of a whole series as one segment, under the documented prior."""
    unit = np.sort(np.abs(np.diff(y)))[(len(y) - 2) // 2]
    breadth = 10 * max((y / unit).var(), 1.099)
    shape = np.eye(len(y)) + breadth
    if covariate is not None:
        shape += breadth * np.outer(*[stats.zscore(covariate)] * 2)
    return stats.multivariate_t.logpdf(y, np.full(len(y), y.mean()), shape * 1.099 * unit**2 / 3, 3)


def test_the_evidence_of_a_regression_is_students_t(device):
    X = sample("covariate", [6, 6])[1]

    def evidence(model, X):
        return tb.ChangepointScorer(criterion="evidence", model=model).to(device).score(X, [])

    assert_close(evidence(Linear([0]), X), student_evidence(X[:, 1], X[:, 0]))
    either = [student_evidence(X[:, 1], covariate) for covariate in (None, np.arange(12))]
    assert_close(evidence(LevelOrLine(), X[:, 1]), logsumexp(either, b=0.5))


def test_a_model_without_an_evidence_gets_nearly_its_conjugate_one(device):
    model, X = sample("own", [40, 40], jump=1)
    prior = stats.gamma(1.5, scale=1 / (0.5 * X.mean()))  # half a typical row, on a flat prior for the rate
    exact = integrate.quad(lambda rate: stats.expon.pdf(X, scale=1 / rate).prod() * prior.pdf(rate), 0, 5, epsabs=0)
    scorer = tb.ChangepointScorer(criterion="evidence", model=model).to(device)
    assert_close(scorer.score(X, []), np.log(exact[0]), atol=0.3)


def test_columns_are_named_and_a_change_of_exposure_is_no_change(device):
    visits = np.repeat([100.0, 400, 400], 60)
    sales = np.random.default_rng(0).poisson(visits * np.repeat([0.1, 0.1, 0.15], 60))
    table = pd.DataFrame({"day": pd.date_range("2024", periods=180), "sales": sales, "visits": visits})
    found = tb.ChangepointScorer(model=Poisson(exposure="visits")).to(device).segment(table)
    assert found.changepoints == [120]
    assert_close(found.sizes[0, 0], sales[120:].sum() / visits[120:].sum() - sales[:120].sum() / visits[:120].sum())


def test_a_trend_follows_the_dates(device):
    days = np.r_[0:60, 300:360]
    table = pd.DataFrame({"day": np.datetime64("2020-01-01") + days, "x": days + steps(0, [0, 120])[:, 0]})
    scorer = tb.ChangepointScorer(model=Linear(trend=True)).to(device)
    assert (scorer.segment(table).changepoints, scorer.segment(table.x).changepoints) == ([], [60])
    assert_close(scorer.segment(table).slopes, [[np.polyfit(days, table.x, 1)[0]]])


@every_model
def test_a_scorer_is_saved_with_its_model(tmp_path, name):
    model, X = sample(name, [15, 15])
    scorer, path = tb.ChangepointScorer(model=model), tmp_path / "model"
    tb.save(scorer, path)
    if name in ("own", "zero-heavy"):
        with pytest.raises(tb.InputError, match=r"tb.load\(path, model="):
            tb.load(path)
    assert_same(tb.load(path, model=model if name in ("own", "zero-heavy") else None)(X), scorer(X))


def test_a_subclass_is_searched_by_its_own_likelihood(use_twins):
    class Deaf(Poisson):
        def log_likelihood(self, count, sums):
            return 0 * super().log_likelihood(count, sums)

    use_twins(True)
    assert tb.ChangepointScorer(model=Deaf()).segment(sample("poisson", [50, 50])[1]).changepoints == []


@pytest.mark.parametrize(
    ("model", "X", "cause"),
    [
        (Poisson(), [1, 2, 2.5, 3], "row 2, column 0: 2.5 is no count"),
        (Poisson(), [1, np.nan, -1, 3, 4], "row 2, column 0: -1 is no count"),
        (Bernoulli(), pd.DataFrame({"won": [0, 1, 2, 0]}), 'row 2, column "won": 2 is neither 0 nor 1'),
        (Poisson(1), [[1, 1], [2, 0], [1, 1], [1, 1]], "row 1, column 1: 0 is no exposure"),
        (Poisson("visit"), pd.DataFrame({"n": [1] * 4, "visits": 1}), 'Did you mean "visits"'),
        (Linear([0]), np.arange(30.0), "no channel to search"),
        (Exponential(), [1, 0, 0, 0, 1, 1], "Exponential gives a segment a log-likelihood of NaN or infinity"),
    ],
)
def test_values_that_do_not_suit_the_model_are_placed(device, model, X, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.ChangepointScorer(model=model).to(device).segment(X)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tb.ChangepointScorer(model=Poisson), "must be a segment model"),
        (lambda: tb.ChangepointScorer("shared", model=Poisson()), "Give only one"),
        (lambda: Poisson(exposure=np.ones(5)), "name or position"),
        (Linear, "needs covariates"),
    ],
)
def test_mistaken_settings_are_named(make, cause):
    with pytest.raises(tb.InputError, match=cause):
        make()
