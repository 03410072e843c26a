import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

import torchbayes as tb
from tests.checks import assert_close, assert_same, host
from torchbayes.core.roles import words

KINDS = {
    "smoker": "bernoulli",
    "colour": "categorical",
    "shade": "categorical",
    "grade": "categorical",
    "age": "gaussian",
    "income": "binned",
    "claims": "binned",
    "note": "text",
    "id": "ignored",
    "name": "ignored",
}


def people(seed, rows=900, gaps=0.1):
    draw = np.random.default_rng(seed)
    y = draw.integers(3, size=rows)
    colour = np.where(draw.random(rows) < 0.5, y, draw.integers(4, size=rows))
    table = pd.DataFrame(
        {
            "smoker": (draw.random(rows) < 0.2 + 0.3 * y).astype(int),
            "colour": np.array(["red", "green", "blue", "grey"])[colour],
            "shade": np.where(draw.random(rows) < 0.9, colour % 2, 2) * 10**12 - 5,
            "grade": draw.binomial(4, 0.3 + 0.2 * y),
            "age": draw.normal(40 + 6 * y, 8).round(),
            "income": draw.lognormal(y, 1.5),
            "claims": draw.exponential(size=rows) * (draw.random(rows) < 0.2),
            "note": [" ".join(draw.choice(["one", "two", "três", "четыре", "five", "six"][k : k + 4], 9)) for k in y],
        }
    )
    table = table.mask(draw.random(table.shape) < gaps).assign(id=np.arange(rows), name=[f"p{n}" for n in range(rows)])
    return table, np.array(["low", "mid", "top"])[y]


def test_a_table_is_taken_as_it_is(device):
    (X, y), (new, truth) = people(0), people(1)
    model = tb.NaiveBayes(prior="evidence").to(device)
    with torch.device("meta"):
        assert dict(zip(X, model.fit(X, y).kinds, strict=True)) == KINDS
        assert (model.predict(new) == truth).mean() > 0.9
        assert list(X.columns[~host(model.select_features())]) == ["claims", "id", "name"]
    for frame in (new.convert_dtypes(), new.astype({"colour": "category", "grade": "category"}), new.to_numpy()):
        assert_close(model(frame), model(new))
    fresh = tb.NaiveBayes(prior="evidence").to(device)
    fresh.load_state_dict(model.state_dict())
    assert_same(fresh(new), model(new))


@settings(max_examples=15)
@given(
    seed=st.integers(0, 99),
    cuts=st.sets(st.integers(1, 899), min_size=1, max_size=3),
    merge=st.booleans(),
    structure=st.sampled_from(["independent", "tree"]),
)
def test_any_split_of_the_rows_gives_the_model_of_one_fit(device, seed, cuts, merge, structure):
    X, y = people(seed)
    order = np.argsort(y, kind="stable") if seed % 2 else np.arange(len(y))  # then classes arrive late
    X, y, weights = X.iloc[order], y[order], np.random.default_rng(seed).integers(1, 4, len(y))

    def build():
        return tb.NaiveBayes({"note": "text"}, "evidence", structure=structure).to(device)

    whole, pieces = build().fit(X, y, weights), build()
    for rows in np.split(np.arange(len(y)), sorted(cuts)):
        batch = X.iloc[rows], y[rows], weights[rows]
        pieces.merge(build().partial_fit(*batch)) if merge else pieces.partial_fit(*batch)
    assert (pieces.kinds, pieces.parents) == (whole.kinds, whole.parents)
    assert_close(pieces(X), whole(X), 1e-8, 1e-9)
    assert_close(pieces.log_evidence(), whole.log_evidence())


@pytest.mark.parametrize("estimate", ["predictive", "map"])
@pytest.mark.parametrize("column", list(KINDS)[:-2])
def test_a_missing_cell_is_as_if_its_column_were_not_there(device, column, estimate):
    X, y = people(2, 300)
    model, without = (
        tb.NaiveBayes(prior=2, estimate=estimate).to(device).fit(table, y) for table in (X, X.drop(columns=column))
    )
    assert_close(model(X.assign(**{column: None})), without(X), atol=1e-9)


@pytest.mark.parametrize("structure", ["independent", "tree"])
def test_explanations_sum_to_the_log_odds(device, structure):
    X, y = people(3, 400)
    model = tb.NaiveBayes(structure=structure).to(device).fit(X, y)
    scores, shares = host(model(X)), host(model.explain(X))
    assert_close(shares.sum(1), np.diff(np.sort(scores)[:, -2:])[:, 0], atol=1e-9)
    assert_close(model.explain(X, "low", "top").sum(1), scores[:, 0] - scores[:, 2], atol=1e-9)
    assert not shares[:, :-1][X.isna() | (np.array(model.kinds) == "ignored")].any()


@pytest.mark.filterwarnings("ignore:.*no value at all")
def test_the_tree_sums_out_missing_parents_exactly(device):
    draw = np.random.default_rng(0)
    y = draw.integers(2, size=3000)
    X = np.tile(draw.binomial(2, 0.3 + 0.4 * y)[:, None], 5).astype(float)
    for child, parent in ((1, 0), (2, 1), (3, 1), (4, 3)):
        X[:, child] = np.where(draw.random(3000) < 0.7, (X[:, parent] + y) % 3, draw.integers(3, size=3000))
    model = tb.NaiveBayes(structure="tree").to(device).fit(X, y)
    assert {frozenset(link) for link in model.parents.items()} == {
        frozenset(link) for link in ((1, 0), (2, 1), (3, 1), (4, 3))
    }
    every = np.array(list(product(range(3), repeat=5)), dtype=float)
    joint = np.array([[float(model.log_likelihood([row], [label])) for label in (0, 1)] for row in every])
    assert special.logsumexp(joint) == pytest.approx(0, abs=1e-9)
    for gaps in product([False, True], repeat=5):
        fits = (every == X[0])[:, ~np.array(gaps)].all(1)
        assert_close(model([np.where(gaps, np.nan, X[0])])[0], special.log_softmax(special.logsumexp(joint[fits], 0)))


def numbers(seed, rows=60):
    draw = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    return draw.normal(y[:, None], 1 + y[:, None], (rows, 3)), y


def test_gaussian_ml_is_scikit_learns(device):
    X, y = numbers(0)
    weights = np.random.default_rng(0).random(len(y))
    model = tb.NaiveBayes("gaussian", estimate="ml").to(device).fit(X + 1e6, y, weights)
    assert_close(model.predict_proba(X + 1e6), GaussianNB(var_smoothing=0).fit(X, y, weights).predict_proba(X), 1e-6)


def test_gaussian_evidence_and_prediction_agree_with_numerical_integration(device):
    x, y = np.array([0.3, 1.2, 0.8, 2.5, 3.1]), np.array([0, 0, 0, 1, 1])

    def integral(values):
        def density(log_variance):  # the mean is integrated out by its Gaussian marginal
            variance = math.exp(log_variance)
            rows = stats.multivariate_normal.pdf(
                values, np.full(len(values), x.mean()), variance * (np.eye(len(values)) + 1)
            )
            return rows * stats.invgamma.pdf(variance, 0.5, scale=x.var() / 2) * variance

        return math.log(integrate.quad(density, -12, 25, epsabs=1e-14)[0])

    model = tb.NaiveBayes("gaussian").to(device).fit(x, y)
    assert_close(model.log_bayes_factors(), [integral(x[:3]) + integral(x[3:]) - integral(x)], 1e-6)
    assert_close(model.log_likelihood([2.0], [0]), math.log(4 / 7) + integral([*x[:3], 2.0]) - integral(x[:3]), 1e-6)


@pytest.mark.parametrize("likelihood", ["auto", "gaussian"])
@pytest.mark.parametrize("estimate", ["ml", "map", "predictive"])
def test_one_columns_units_matter_to_no_other(device, estimate, likelihood):
    X, y = numbers(1)
    X[y == 0, 1], X[:, 2] = 0.7, 0.1
    plain, scaled = (
        tb.NaiveBayes(likelihood, estimate=estimate).to(device).fit(rows, y).predict_proba(rows)
        for rows in (X, X * [1e9, 1, 1])
    )
    assert_close(scaled, plain, 1e-7)


def test_a_wild_value_still_gets_probabilities(device):
    X, y = numbers(2)
    assert_close(tb.NaiveBayes("gaussian").to(device).fit(X, y).predict_proba([[1e200, -1e120, 0]]).sum(), 1)


def test_a_row_number_that_gives_the_class_away_does_no_harm(device):
    X, y = numbers(3, 3000)
    X, y = X[np.argsort(y)], np.sort(y)
    model = tb.NaiveBayes().to(device).fit(np.c_[X, np.arange(3000)], y)
    assert_close(model(np.c_[X, 3000 + np.arange(3000)]), tb.NaiveBayes().fit(X, y)(X))


def test_levels_read_as_numbers_in_a_later_batch_are_recognised(device):
    model = tb.NaiveBayes().to(device).fit(["1", "1", "2", "more"], [0, 0, 1, 1])
    assert_same(model([1, 2.0]), model(["1", "2"]))


@pytest.mark.parametrize(("kind", "peer"), [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB)])
def test_sparse_counts_agree_with_scikit_learn_and_explain_sparsely(device, kind, peer):
    draw = np.random.default_rng(0)
    counts, y, weights = draw.poisson(0.3, (80, 30)), np.arange(80) % 2, draw.random(80)
    X = scipy.sparse.csr_array(counts)
    model = tb.NaiveBayes(kind, prior=2, class_prior=1, estimate="map").to(device).fit(X.tocoo(), y, weights)
    expected = peer().fit(X, y, weights).predict_log_proba(X)
    for same in (X, torch.tensor(counts).to_sparse(), counts if kind == "multinomial" else counts > 0):
        assert_close(model(same), expected)
    assert model.explain(X).is_sparse
    assert_close(model.explain(X).to_dense().sum(1), expected[:, 1] - expected[:, 0])


@pytest.mark.parametrize("kind", ["auto", "bernoulli"])
def test_a_matrix_too_large_to_be_dense_stays_sparse(device, kind):
    rows, y = np.arange(100_000), np.arange(100_000) % 2
    X = scipy.sparse.csr_array((np.ones(200_000), (np.r_[rows, rows], np.r_[y, 2 + rows])))
    model = tb.NaiveBayes(kind).to(device).fit(X, y)
    assert model.select_features()[:2].all()
    assert (host(model.predict(X)) == y).all()


def test_selected_words_are_still_a_distribution(device):
    draw = np.random.default_rng(0)
    y = np.arange(400) % 2
    model = tb.NaiveBayes("multinomial").to(device).fit(draw.poisson(np.array([[1, 4, 2, 2], [4, 1, 2, 2]])[y]), y)
    assert model.select_features().tolist() == [True, True, False, False]
    assert sum(math.exp(model.log_likelihood([word], [0])) for word in np.eye(4)) == pytest.approx(0.5)
    assert_close(model.predict_proba([[0, 0, 5, 1]]), [[0.5, 0.5]])


def test_text_is_multinomial_on_the_words_present(device):
    texts, y = ["Win money, money now!", "lunch at noon?", "WIN a prize now", None], ["spam", "ham", "spam", "ham"]
    model = tb.NaiveBayes({0: "text"}).to(device).fit(texts, y)
    vocabulary = ["a", "at", "lunch", "money", "noon", "now", "prize", "win"]
    present = np.array([[word in words(text or "") for word in vocabulary] for text in texts])
    assert model.levels(0) == vocabulary
    assert_close(
        model(["win lunch win unseen", ""]),
        MultinomialNB().fit(present, y).predict_log_proba([[0, 0, 1, 0, 0, 0, 0, 1], [0] * 8]),
    )


def test_words_in_any_script():
    assert words("Cafe\u0301 STRASSE/straße नमस्ते 你好") == ["café", "strasse", "strasse", "नमस्ते", "你", "好"]


@pytest.mark.parametrize(
    ("likelihood", "X", "cause"),
    [
        ("multinomial", [[1, 0], [0, -2]], "row 1, column 1: a count cannot be negative"),
        ("gaussian", [[1.0], ["x"]], 'row 1, column 0: "x" is not a number'),
        ("auto", scipy.sparse.csr_array([[0, 1], [np.nan, 0]]), "row 1, column 0.*NaN"),
        ({"agee": "gaussian"}, pd.DataFrame({"age": [1, 2]}), 'Did you mean "age"'),
    ],
)
def test_mistakes_are_named(device, likelihood, X, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.NaiveBayes(likelihood).to(device).fit(X, [0, 1])
