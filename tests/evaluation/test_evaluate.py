import pickle
import re
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.core import arrays
from torchbayes.evaluation import classes, evaluator

pytestmark = pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")


def flats(rows, seed):
    """The rent is 10 for each square metre, and 200 more in Oslo. The floor counts for nothing."""
    draw = np.random.default_rng(seed)
    X = pd.DataFrame({"area": draw.uniform(20, 120, rows), "town": draw.choice(["Bergen", "Oslo", "Tromsø"], rows)})
    X = X.assign(floor=draw.normal(size=rows)).set_axis(pd.Index([f"flat {row}" for row in range(rows)], name="flat"))
    rent = (10 * X.area + 200 * (X.town == "Oslo") + draw.normal(0, 50, rows)).rename("rent")
    return X, rent, pd.Series(np.where(rent + draw.normal(0, 150, rows) > 850, "dear", "cheap"), X.index, name="band")


TRAINING, (X, RENT, BAND) = flats(400, 0), flats(300, 1)
OF_NUMBERS = {
    "trees": lambda: tb.Booster(tb.TreeLearner(3), "squared", 60, shrinkage=0.2, patience=10),
    "line": tb.BasisRegression,
    "ensemble": tb.Ensemble,
}
OF_CLASSES = {
    "naive_bayes": tb.NaiveBayes,
    "stumps": lambda: tb.Booster(rounds=20, shrinkage=0.5),
    "logistic": lambda: tb.BasisRegression(likelihood="categorical"),
    "ensemble_of_classes": tb.Ensemble,
}


@cache
def fitted_on(name, device):
    return (OF_NUMBERS | OF_CLASSES)[name]().to(device).fit(TRAINING[0], TRAINING[1 if name in OF_NUMBERS else 2])


@pytest.fixture
def fitted(device):
    return lambda name: fitted_on(name, device)


@pytest.mark.parametrize("name", OF_NUMBERS)
def test_the_scores_of_a_number_are_scikit_learns(fitted, name):
    model, weights = fitted(name), np.arange(len(X)) % 3
    found, predicted = tb.evaluate(model, X, RENT, sample_weight=weights), host(model.predict(X))
    for key, score in {
        "rmse": metrics.root_mean_squared_error,
        "r2": metrics.r2_score,
        "mean_absolute_error": metrics.mean_absolute_error,
    }.items():
        assert found.scores[key] == pytest.approx(score(RENT, predicted, sample_weight=weights))
    mean = np.full(len(X), TRAINING[1].mean())
    assert found.scores["mean_rmse"] == pytest.approx(
        metrics.root_mean_squared_error(RENT, mean, sample_weight=weights)
    )
    low, high = map(host, model.interval(X, 0.8))
    assert found.scores["coverage"][0.8] == pytest.approx(np.average(RENT.between(low, high), weights=weights))
    table = found.to_frame()
    assert table.index.equals(X.index) and list(table) == ["actual", "predicted", "lower_95", "upper_95"]
    assert_close(table.to_numpy().T, [RENT, predicted, *map(host, model.interval(X))])


@pytest.mark.parametrize("name", OF_CLASSES)
def test_the_scores_of_classes_are_scikit_learns(fitted, name):
    model = fitted(name)
    found, chances = tb.evaluate(model, X, BAND, positive="dear", threshold=0.3), host(model.predict_proba(X))
    answers = np.where(chances[:, 1] >= 0.3, "dear", "cheap")
    assert found.to_frame().predicted.tolist() == answers.tolist()
    assert found.scores["accuracy"] == pytest.approx(metrics.accuracy_score(BAND, answers))
    assert found.scores["log_loss"] == pytest.approx(metrics.log_loss(BAND, chances))
    assert found.scores["auc"] == pytest.approx(metrics.roc_auc_score(BAND, chances[:, 1].round(10)))
    assert found.scores["confusion_matrix"].tolist() == metrics.confusion_matrix(BAND, answers).tolist()
    (at,) = (row for row in found.scores["by_threshold"] if row["threshold"] == 0.3)
    expected = metrics.precision_recall_fscore_support(BAND, answers, average="binary", pos_label="dear")[:2]
    assert (at["precision"], at["recall"]) == pytest.approx(expected)
    assert found.importances.index[0] == "area" and found.effects["area"]["dear"].diff().sum() > 0.7


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=2, max_size=30))
def test_the_auc_is_the_share_of_pairs_in_order(rows):
    chances, is_class = np.array([chance / 8 for chance, _ in rows]), np.array([flag for _, flag in rows])
    pairs = [(np.sign(high - low) + 1) / 2 for high in chances[is_class] for low in chances[~is_class]]
    assert classes.auc(chances, is_class) == (pytest.approx(np.mean(pairs)) if pairs else None)


def test_the_effects_are_those_that_were_planted(fitted):
    found = tb.evaluate(fitted("line"), X, RENT)
    assert found.importances.index.tolist() == ["area", "town", "floor"] and found.importances.sum() == pytest.approx(1)
    assert np.polyfit(found.effects["area"].index, found.effects["area"].rent, 1)[0] == pytest.approx(10, abs=0.3)
    by_town = found.effects["town"].rent
    assert by_town["Oslo"] - by_town["Bergen"] == pytest.approx(200, abs=20)
    assert found.weak_spots.empty and not found.leaks and not found.warnings


def test_the_margin_is_the_spread_of_the_score_among_fresh_tables(fitted):
    model = fitted("line")
    fresh = [np.sqrt(np.mean((host(model.predict(X)) - y) ** 2)) for X, y, _ in map(flats, [300] * 100, range(100))]
    assert tb.evaluate(model, X, RENT).scores["standard_errors"]["rmse"] == pytest.approx(np.std(fresh), rel=0.25)


def test_copies_of_a_row_narrow_no_margin_once_their_group_is_named(fitted):
    def margin(rows, **related):
        return tb.evaluate(fitted("line"), X.iloc[rows], RENT.iloc[rows], **related).scores["standard_errors"]["rmse"]

    rows, copies = np.arange(100), np.arange(400) % 100
    assert margin(copies) < 0.6 * margin(rows)
    assert margin(copies, groups=copies) == pytest.approx(margin(rows))


def test_it_says_where_the_model_goes_wrong_by_the_users_own_names(fitted):
    rent = RENT + 300 * (X.town == "Bergen") + 2_000 * (X.index == "flat 7")
    found = tb.evaluate(fitted("line"), X, rent)
    assert found.weak_spots.loc[0, ["column", "where", "rows"]].tolist() == ["town", "Bergen", sum(X.town == "Bergen")]
    assert found.worst_rows.index[0] == "flat 7"
    assert re.search(r"95% intervals hold only 6\d%[\s\S]*too low", found.summary())


def test_a_column_that_gives_the_target_away_is_named(device):
    def with_tax(X, rent):
        return X.assign(tax=rent / 4), rent

    found = tb.evaluate(tb.BasisRegression().to(device).fit(*with_tax(*TRAINING[:2])), *with_tax(X, RENT))
    assert found.leaks == ["tax"] and '"tax" alone gives "rent" away' in found.summary()


@pytest.mark.parametrize("name", OF_NUMBERS | OF_CLASSES)
def test_without_a_target_it_judges_drift_also_of_a_saved_model(fitted, name, tmp_path):
    tb.save(fitted(name), tmp_path / "model")
    for model in (fitted(name), tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted(name)))):
        assert "none of the 3 columns" in tb.evaluate(model, X).summary()
        found = tb.evaluate(model, X.assign(area=10.76 * X.area))
        assert found.scores == {} and found.drift.index[found.drift.moved > found.drift.limit].tolist() == ["area"]
        assert 'The values of "area" have drifted' in found.summary() and len(found.to_frame()) == len(X)


@pytest.mark.parametrize("name", ["line", "naive_bayes"])
def test_the_reasons_are_a_frame_of_the_rows(fitted, name):
    new = pd.DataFrame({"town": ["Bergen", "Oslo"], "area": [120, 70], "floor": 0}, ["large", "central"])
    found = tb.evaluate(fitted(name), X)
    assert found.reasons().index.equals(X.index) and list(found.reasons()) == ["reason_1", "reason_2", "reason_3"]
    first = found.reasons(new).reason_1
    assert first["large"].startswith("area is 120 (") and first["central"].startswith("town is Oslo (")
    if name == "line":
        added = float(re.search(r"\((.*)\)", first["large"])[1])
        assert added == pytest.approx(10 * (120 - TRAINING[0].area.mean()), rel=0.05)


def test_any_kind_of_table_gives_the_same_scores(device):
    polars = pytest.importorskip("polars")
    numbers = X[["area", "floor"]]
    model = tb.BasisRegression().to(device).fit(numbers, RENT)
    expected = metrics.root_mean_squared_error(RENT, host(model.predict(numbers)))
    for table in (
        X[["floor", "town", "area"]],
        numbers.to_numpy(),
        torch.tensor(numbers.to_numpy()),
        numbers.to_dict("list"),
        numbers.to_dict("records"),
        polars.from_pandas(numbers),
        scipy.sparse.csr_array(numbers.to_numpy()),
    ):
        found = tb.evaluate(model, table, RENT.tolist())
        assert found.scores["rmse"] == pytest.approx(expected) and '"rent"' in found.summary()


@pytest.mark.parametrize("kind", [tb.NaiveBayes, tb.Ensemble])
def test_a_column_of_texts_needs_no_frame(kind, device):
    texts = [f"flat number {row} is {'bright' if band == 'dear' else 'damp'} inside" for row, band in enumerate(BAND)]
    model = kind().to(device).fit(texts, BAND)
    for given_texts, name in ((texts, "0"), (pd.Series(texts, name="advert"), "advert")):
        found = tb.evaluate(model, given_texts, BAND)
        assert "bright" in " ".join(found.words[name]["dear"]) and found.reasons().reason_1[0].startswith(f"{name} has")


def test_a_model_without_names_borrows_those_of_the_rows(device):
    numbers = X[["floor", "area"]]
    model = tb.BasisRegression().to(device).fit(numbers.to_numpy(), RENT)
    found = tb.evaluate(model, numbers.assign(area=numbers.area + 200), RENT)
    assert found.drift.index[0] == found.importances.index[0] == "area" and found.drift.moved["floor"] == 0
    assert found.reasons().reason_1.str.startswith("area is ").all()


def test_columns_that_are_named_by_numbers_are_matched_by_name(device):
    numbers = pd.DataFrame(X[["floor", "area"]].to_numpy())
    model = tb.BasisRegression().to(device).fit(numbers, RENT)
    found = tb.evaluate(model, numbers[[1, 0]], RENT)
    assert_close(found.to_frame().predicted, model.predict(numbers))
    assert not found.drift.moved.any()


def test_later_rows_are_told_by_their_dates_and_have_not_drifted(device):
    dated = X.assign(day=pd.date_range("2024-01-01", periods=len(X), tz="Asia/Tokyo"))
    rent = RENT + 3 * np.arange(len(X))
    model = tb.BasisRegression().to(device).fit(dated[:200], rent[:200], time="day")
    found = tb.evaluate(model, dated[200:], rent[200:])
    assert_close(found.to_frame().predicted, model.predict(dated[200:]))
    by_day = found.effects["day"].rent
    assert by_day.diff().sum() / (by_day.index[-1] - by_day.index[0]).days == pytest.approx(3, abs=0.3)
    assert "day" not in found.drift.index


def test_probabilities_that_do_not_come_true_get_a_warning(device):
    def repeated(X):
        return X.assign(**{f"copy {number}": X.area for number in range(20)})

    model = tb.NaiveBayes().to(device).fit(repeated(TRAINING[0]), TRAINING[2])
    rows, _, band = flats(3_000, 2)
    assert "The probabilities do not come true" in tb.evaluate(model, repeated(rows), band).summary()


def test_several_targets_are_each_predicted_but_not_scored(device):
    targets = np.c_[RENT, -RENT]
    model = tb.BasisRegression().to(device).fit(X, targets)
    assert_close(tb.evaluate(model, X).to_frame()[["predicted_0", "predicted_1"]], model.predict(X))
    with pytest.raises(tb.InputError, match="y must be one column"):
        tb.evaluate(model, X, targets)


def test_a_model_forgets_its_training_rows_when_it_is_given_anothers_state(fitted, device):
    model = tb.BasisRegression().to(device).fit(X.assign(area=X.area + 500), RENT)
    model.load_state_dict(fitted("line").state_dict())
    assert "drift cannot be judged" in tb.evaluate(model, X).summary()


def test_counts_of_words_stay_sparse(device, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_DENSE_CELLS", 0)
    counts = scipy.sparse.random_array((300, 2_000), density=0.005, rng=0, format="csr").ceil()
    model = tb.NaiveBayes("multinomial").to(device).fit(counts, BAND)
    accuracy = metrics.accuracy_score(BAND, model.predict(counts))
    assert tb.evaluate(model, counts, BAND).scores["accuracy"] == pytest.approx(accuracy)


@settings(max_examples=5)
@given(st.integers(0, 2**32 - 1))
def test_the_order_of_the_rows_changes_no_score(device, seed):
    order, model = np.random.default_rng(seed).permutation(len(X)), fitted_on("naive_bayes", device)
    first, second = (tb.evaluate(model, X.iloc[rows], BAND.iloc[rows]).scores for rows in (order, np.sort(order)))
    for key in ("accuracy", "log_loss", "auc", "standard_errors"):
        assert first[key] == pytest.approx(second[key])


def test_of_very_many_rows_the_main_scores_stay_exact(fitted, monkeypatch):
    exact = tb.evaluate(fitted("line"), X, RENT)
    monkeypatch.setattr(evaluator, "KEPT_CELLS", 1_000)
    sampled = tb.evaluate(fitted("line"), X, RENT)
    assert len(sampled.sample) < 100 and sampled.scores["rmse"] == pytest.approx(exact.scores["rmse"])
    alone = tb.evaluate(fitted("line"), X.iloc[sampled.sample.index], RENT.iloc[sampled.sample.index])
    margins = [found.scores["standard_errors"]["rmse"] for found in (sampled, alone)]
    assert margins[0] == pytest.approx(margins[1] * (len(sampled.sample) / len(X)) ** 0.5)


def test_gaps_and_new_labels_are_told_in_the_notes_and_not_as_warnings(fitted):
    band = BAND.mask(X.index == "flat 0").mask(X.index == "flat 1", "free")
    with warnings.catch_warnings(action="error", category=tb.ModelWarning):
        found = tb.evaluate(fitted("stumps"), X.assign(town=X.town.replace("Tromsø", "Rome")), band)
    assert found.scored == len(X) - 1 and found.scores["by_class"]["free"]["recall"] == 0
    assert re.search(r'"town" has values that training never saw[\s\S]*1 row with no value of "band"', found.summary())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"X": X.rename(columns={"area": "areas"})},
            'lacks columns that the model needs: "area". Did you mean "areas"',
        ),
        ({"X": X.assign(area="big")}, 'row 0, column "area": "big" is not a number'),
        ({"X": X.assign(area=np.inf)}, 'column "area".*infinite'),
        ({"X": X[:0], "y": RENT[:0]}, "X is empty"),
        ({"y": RENT[1:]}, "X has 300 rows but y has 299"),
        ({"y": BAND}, 'y, row 0.*"(cheap|dear)" is not a number'),
        ({"y": RENT * np.nan}, "nothing to score"),
        ({"threshold": 0.5}, "threshold, costs and positive are for classes"),
        ({"groups": "owner"}, 'no column "owner"'),
        ({"model": tb.ChangepointScorer()}, "not a ChangepointScorer"),
    ],
)
def test_a_mistake_is_named(fitted, arguments, message):
    with pytest.raises(tb.InputError, match=message):
        tb.evaluate(**{"model": fitted("line"), "X": X, "y": RENT} | arguments)


@pytest.mark.parametrize("kind", [tb.NaiveBayes, tb.Booster, tb.BasisRegression, tb.Ensemble])
def test_a_model_that_is_not_fitted_is_refused_and_prints_only_its_settings(kind):
    with pytest.raises(tb.NotFittedError, match=f"{kind.__name__} has not been fitted"):
        tb.evaluate(kind(), X, BAND)
    assert "\n" not in repr(kind())


@pytest.mark.parametrize("name", [name for name in OF_NUMBERS | OF_CLASSES if name != "stumps"])
def test_a_fitted_model_prints_a_held_out_score_that_fresh_rows_bear_out(fitted, name):
    _, choice, score, _ = repr(fitted(name)).splitlines()
    ours, baseline = map(float, re.search(r"is ([\d.]+), against ([\d.]+)", score).groups())
    rows, rent, band = flats(2_000, 2)
    scores = tb.evaluate(fitted(name), rows, rent if name in OF_NUMBERS else band).scores
    keys = ("rmse", "mean_rmse") if name in OF_NUMBERS else ("log_loss", "baseline_log_loss")
    assert choice and [ours, baseline] == pytest.approx([scores[key] for key in keys], rel=0.25)


def test_a_model_says_when_it_has_no_held_out_score(fitted, device):
    assert "no score on held-out rows" in repr(fitted("stumps"))
    model = tb.NaiveBayes().to(device).fit(X, BAND)
    assert "On held-out rows" in repr(model)
    model.select_features()
    assert "no score on held-out rows" in repr(model)
    assert "On held-out rows" in repr(model.fit(X, BAND))
    assert "no score on held-out rows" in repr(model.partial_fit(X, BAND))


def test_neither_a_pickle_nor_a_file_keeps_the_sample_of_training_rows(device, tmp_path):
    def sizes(rows):
        model = tb.BasisRegression().to(device).fit(*flats(rows, 0)[:2])
        tb.save(model, tmp_path / "model")
        return [len(pickle.dumps(model)), (tmp_path / "model").stat().st_size]

    assert sizes(5_000) == pytest.approx(sizes(100), rel=0.1)
