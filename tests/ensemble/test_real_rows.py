"""Subjects, repeats, later rows and exposures, and intervals that follow the row."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import torch

import torchbayes as tb
from tests.checks import assert_close, assert_same, host
from torchbayes.sklearn import BasisRegressor, BoostingRegressor, EnsembleRegressor, NaiveBayesClassifier

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")
MODELS = {
    "ensemble": tb.Ensemble,
    "trees": lambda: tb.Booster(tb.TreeLearner(), "squared", "auto"),
    "additive": lambda: tb.BasisRegression(tb.AdditiveBasis(), likelihood="auto"),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
conformal_models = pytest.mark.parametrize("make", list(MODELS.values())[:2], ids=list(MODELS)[:2])


def plain(rows, seed=0):
    draw = np.random.default_rng(seed)
    X = pd.DataFrame(draw.normal(size=(rows, 3)), columns=list("abc"))
    return X, 2 * X.a + np.sin(X.b) + draw.normal(0, 0.5, rows)


def panel(subjects, seed=0):
    X, y = plain(5 * subjects, seed)
    draw, who = np.random.default_rng(seed + 100), np.arange(subjects).repeat(5)
    X = X.assign(c=draw.normal(size=subjects)[who], who=[f"{seed}-{each}" for each in who])
    return X, y + draw.normal(0, 1.5, subjects)[who]


def daily(rows):
    X, y = plain(rows)
    return X.assign(day=pd.date_range("2020-01-01", periods=rows)), y + 0.1 * np.arange(rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((host(model.predict(X)) - y) ** 2))


def coverage(model, X, y):
    return y.between(*map(host, model.interval(X))).mean()


def widths(model, X):
    low, high = model.interval(X)
    return host(high - low)


@every_model
def test_new_subjects_get_intervals_that_hold(make, device, tmp_path):
    model, (X, y) = make().to(device).fit(*panel(80), groups="who"), panel(400, seed=1)
    assert rmse(model, X, y) < 1.2 * np.hypot(1.5, 0.5)
    assert coverage(model, X, y) > 0.9
    tb.save(model, tmp_path / "model")
    for loaded in (tb.load(tmp_path / "model").to(device), pickle.loads(pickle.dumps(model))):
        assert_same(torch.stack(loaded.interval(X.drop(columns="who"))), torch.stack(model.interval(X)))


@pytest.mark.parametrize("groups", ["who", None])
def test_a_known_subject_gets_its_effect_and_a_narrower_interval(groups, device):
    X, y = panel(80)
    X = X.assign(a=X.a / 4)
    y, later = y - 6 * X.a, np.arange(len(X)) % 5 == 0
    model = tb.Ensemble().to(device).fit(X[~later], y[~later], groups=groups)
    assert rmse(model, X[later], y[later]) < 0.8
    assert coverage(model, X[later], y[later]) > 0.88
    assert widths(model, X[later]).mean() < 0.6 * widths(model, X[later].drop(columns="who")).mean()


def test_copies_count_once_unless_the_user_says_otherwise(device):
    (X, y), fresh = plain(150), plain(300, seed=1)[0]
    twice = np.tile(np.arange(150), 2)
    model = tb.Ensemble().to(device).fit(X.iloc[twice], y.iloc[twice])
    assert "150 exact copies" in " ".join(model.notes)
    assert_close(
        torch.stack(model.interval(fresh)), torch.stack(tb.Ensemble().to(device).fit(X, y).interval(fresh)), 1e-6
    )
    assert "copies" not in " ".join(
        tb.Ensemble().to(device).fit(X[["a"]].iloc[twice], y.iloc[twice], groups=False).notes
    )


def test_a_coin_for_each_person_is_not_learnt(device):
    draw = np.random.default_rng(0)
    who = np.arange(60).repeat(8)
    X, y = draw.normal(size=(60, 3))[who] + draw.normal(0, 0.03, (480, 3)), draw.integers(2, size=60)[who]
    assert tb.Ensemble().to(device).fit(X, y).held_out_losses["ensemble"] > 0.6


@every_model
@pytest.mark.parametrize("time", ["day", None])
def test_a_trend_carries_on_and_intervals_widen_with_the_horizon(make, time, device):
    X, y = daily(500)
    model = make().to(device).fit(X[:400], y[:400], time=time)
    assert abs(np.mean(host(model.predict(X[400:])) - y[400:])) < 2.5  # a level prediction would be 5 too low
    assert coverage(model, X[400:], y[400:]) >= 0.9
    alike = widths(model, X[400:].assign(a=0.0, b=0.0, c=0.0))
    assert alike[-14:].mean() > 1.05 * alike[:14].mean()


@every_model
def test_the_local_calendar_is_learnt(make, device):
    days = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=500, tz="Pacific/Auckland")})
    y = 40.0 * (days.day.dt.day == 1) + 10 * (days.day.dt.day_of_week == 0) + np.random.default_rng(0).normal(size=500)
    assert rmse(make().to(device).fit(days[:400], y[:400]), days[400:], y[400:]) < 1.8


def test_naive_bayes_in_an_ensemble_sees_the_calendar(device):
    days = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=200)})
    model = tb.Ensemble().to(device).fit(days, days.day.dt.day_of_week > 4, time="day")
    assert max(model.held_out_losses[name] for name in ("naive_bayes", "trees", "additive")) < 0.2


@conformal_models
def test_intervals_follow_the_columns_gaps_and_distance(make, device):
    def rows(count, seed):
        X, y = plain(count, seed)
        X["g"] = np.where(np.arange(count) % 2, "calm", "wild")
        return X, y + np.random.default_rng(seed + 50).normal(0, 3, count) * (X.g == "wild")

    model, (X, y) = make().to(device).fit(*rows(800, 0)), rows(2000, 1)
    calm = X.g == "calm"
    assert min(coverage(model, X[part], y[part]) for part in (calm, ~calm)) > 0.92
    assert widths(model, X[calm]).mean() < 0.35 * widths(model, X[~calm]).mean()
    assert coverage(model, X[calm].assign(a=np.nan), y[calm]) > 0.88
    assert coverage(model, X[calm].assign(a=X.a + 8), y[calm] + 16) > 0.8


def test_a_wild_target_is_named_and_spoils_no_member(device):
    (X, y), fresh = plain(300), plain(1000, seed=1)
    y[7] = 999
    assert (
        abs(tb.Ensemble().to(device).fit(X.assign(who=X.index // 3), y, groups="who").predict(X.assign(who=2))).max()
        < 9
    )
    model = tb.Ensemble().to(device).fit(X, y)
    assert model.wild_rows == [7]
    assert "y, row 7: 999" in " ".join(model.notes)
    assert rmse(model, *fresh) < 0.62


@every_model
@pytest.mark.parametrize("size", [None, 300.0])
def test_the_mean_is_proportional_to_the_exposure(make, size, device):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"young": draw.integers(2, size=2000), "years": draw.uniform(0.1, 2, 2000)})
    y = draw.poisson(0.3 * X.years * (1 + 2 * X.young))
    y = pd.Series(y if size is None else draw.gamma(y + 1e-300, size))
    model = make().to(device).fit(X, y, exposure="years")
    assert_close(model.predict(X.assign(years=3 * X.years)), 3 * model.predict(X))
    assert_close(model.predict(pd.DataFrame({"young": [0, 1], "years": 1.0})) / (size or 1), [0.3, 0.9], 0.2)
    assert coverage(model, X, y) > 0.93


@every_model
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"groups": "whom"}, 'no column "whom" .groups=.*Did you mean "who"'),
        ({"groups": np.zeros(50)}, "only one group"),
        ({"groups": [None, *range(49)]}, "row 0.*the group is missing"),
        ({"groups": np.arange(7)}, "50 rows but groups has 7"),
        ({"group": "who"}, "use groups="),
        ({"time": "who"}, 'column "who": time= must be dates or numbers'),
        ({"exposure": "a"}, 'row 1, column "a": the exposure -?[.0-9]+ is not a positive'),
    ],
)
def test_a_mistake_is_named(make, given, cause):
    X, y = panel(10)
    X["a"] = X.a.abs().where(X.index != 1, 0)
    with pytest.raises(tb.InputError, match=cause):
        make().fit(X, y, **given)


@every_model
def test_batches_are_refused_clearly(make):
    with pytest.raises(tb.InputError, match="groups= needs all the rows in one table"):
        make().fit([panel(10)], groups="who")


@pytest.mark.parametrize(
    "estimator", [EnsembleRegressor(), BasisRegressor(), BoostingRegressor(tb.TreeLearner(), rounds="auto")], ids=repr
)
def test_the_estimators_pass_groups_on(estimator):
    X, y = panel(30)
    inputs = X.drop(columns="who")
    by_name = estimator.fit(X, y, groups="who").predict(inputs)
    assert_close(estimator.fit(inputs.to_numpy(), y, groups=X.who).predict(inputs.to_numpy()), by_name, 1e-6)


def test_naive_bayes_calibrates_on_whole_groups():
    who = np.arange(100).repeat(6)
    X, y = pd.DataFrame({"badge": who.astype(str)}), np.random.default_rng(0).integers(2, size=100)[who]
    sure = [
        NaiveBayesClassifier(calibrate=True).fit(X, y, groups=groups).predict_proba(X).max(1).mean()
        for groups in (None, who)
    ]
    assert sure[0] > 0.95 > 0.75 > sure[1]


@every_model
def test_a_pickle_names_no_internal_class_and_a_failed_fit_leaves_no_structure(make):
    X, y = daily(100)
    model = make().fit(X.assign(who=X.index // 4), y, time="day", groups="who")
    assert set(re.findall(rb"ctorchbayes(\S*)\n", pickle.dumps(model, protocol=2))) == {b""}
    unfitted = make()
    with pytest.raises(tb.InputError):
        unfitted.fit(X.assign(a=np.inf), y, time="day")
    assert unfitted.get_extra_state().equal(make().get_extra_state())
