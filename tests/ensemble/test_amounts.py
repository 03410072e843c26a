"""Sums of money, panels of units that grow, and what a model must do before it is deployed."""

import numpy as np
import pandas as pd
import pytest
import torch

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.evidence.tails import beyond_the_tail

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")
TAILS = {
    "lognormal": lambda draw, rows: draw.lognormal(0, 2, rows),
    "Pareto": lambda draw, rows: draw.pareto(1.3, rows),
    "claims": lambda draw, rows: draw.lognormal(3, 1.7, rows) * (draw.random(rows) < 0.3),
}


@pytest.mark.parametrize("tail", TAILS)
def test_the_mean_of_skewed_amounts_is_kept(tail, device):
    draw = np.random.default_rng(0)
    X = pd.DataFrame(draw.normal(size=(1_000, 2)), columns=["a", "b"])
    y = np.exp(0.5 * X.a) * TAILS[tail](draw, 1_000)
    model = tb.Ensemble().to(device).fit(X, y)
    assert not model.wild_rows and host(model(X)).mean() == pytest.approx(y.mean(), rel=0.03)
    assert np.corrcoef(np.log(host(model(X)).clip(1e-3)), X.a)[0, 1] > 0.6


@pytest.mark.parametrize("tail", TAILS)
def test_a_tail_seldom_sets_its_own_values_apart_and_does_a_code(tail):
    samples = [torch.tensor(TAILS[tail](np.random.default_rng(seed), 2_000)) for seed in range(300)]
    assert np.mean([beyond_the_tail(each) < np.inf for each in samples]) <= 0.02
    coded = samples[1].clone().index_fill_(0, torch.arange(10), 1e9)
    assert samples[1].max() < beyond_the_tail(coded) < 1e9


def test_a_code_is_wild_though_a_first_fit_bends_towards_it(device):
    draw = np.random.default_rng(0)
    X = pd.DataFrame(draw.normal(size=(400, 4))).assign(kind=draw.choice(list("abc"), 400))
    y = (2 * X[0] + draw.normal(size=400)).mask(X.index == X[1].argmax(), 999)
    assert tb.Ensemble().to(device).fit(X, y).wild_rows == [X[1].argmax()]


def test_a_unit_may_be_an_item_in_a_shop(device):
    draw, (shops, items, months) = np.random.default_rng(0), np.indices((12, 6, 30)).reshape(3, -1)
    y = np.exp(draw.normal(3, 1, (12, 6))[shops, items] + draw.normal(0, 0.03, (12, 6))[shops, items] * months)
    X = pd.DataFrame(
        {"shop": np.char.add("s", shops.astype(str)), "item": np.array(list("abcdef"))[items], "t": months}
    )
    y = y * draw.lognormal(0, 0.05, len(y))
    model = tb.Ensemble().to(device).fit(X[months < 26], y[months < 26], time="t")
    assert np.median(np.abs(host(model(X[months >= 26])) / y[months >= 26] - 1)) < 0.08


def test_a_large_value_that_a_column_explains_is_not_wild(device):
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=400), "kind": np.repeat(["huge", "usual"], [12, 388])})
    y = np.where(X.kind == "huge", 1e4, 10) * np.random.default_rng(1).lognormal(0, 0.1, 400)
    assert not tb.Ensemble().to(device).fit(X, y).wild_rows


@pytest.mark.parametrize("names", [str, int])
def test_each_unit_of_a_panel_has_its_own_level_and_growth(names, device, tmp_path):
    draw, years = np.random.default_rng(0), np.arange(2000, 2018)
    sizes, growths = draw.normal(10, 2, (40, 1)), draw.normal(0.05, 0.04, (40, 1))
    sales = np.exp(sizes + growths * (years - 2000) + draw.normal(0, 0.02, (40, 18)).cumsum(1)).ravel()
    X = pd.DataFrame({"town": [*map(names, np.arange(40).repeat(18))], "year": np.tile(years, 40)})
    model = tb.Ensemble().to(device).fit(X[X.year < 2015], sales[X.year < 2015], time="year")
    later, came = X[X.year >= 2015], sales[X.year >= 2015]
    misses, naive = (np.abs(np.log(each / came)) for each in (host(model(later)), sales[X.year == 2014].repeat(3)))
    assert misses.max() < np.log(1.5) and np.median(misses) < 0.7 * np.median(naive)
    low, high = map(host, model.interval(later))
    assert ((low < came) & (came < high)).mean() > 0.85 and np.median(high / came) < 2.5
    tb.save(model, tmp_path / "model")
    assert_close(tb.load(tmp_path / "model").to(device)(later), model(later))


def test_intervals_allow_for_a_slope_to_turn(device):
    days, draw = np.arange(365).repeat(3), np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.Timestamp("2023") + pd.to_timedelta(days, "D"), "x": draw.normal(size=len(days))})
    y = 50 + 10 * np.sin(2 * np.pi * days / 365) + X.x + draw.normal(size=len(days))
    low, high = map(
        host, tb.Ensemble().to(device).fit(X[days < 273], y[days < 273], time="day").interval(X[days >= 273])
    )
    assert ((low < y[days >= 273]) & (y[days >= 273] < high)).mean() > 0.85


def test_counts_of_known_subjects_have_positive_means(device):
    draw, who = np.random.default_rng(0), np.arange(200).repeat(4)
    X = pd.DataFrame({"who": who, "x": draw.normal(size=800), "years": draw.uniform(0.5, 2, 800)})
    y = draw.poisson(X.years * np.exp(X.x + draw.normal(0, 1, 200)[who]))
    assert tb.Ensemble().to(device).fit(X, y, groups="who", exposure="years")(X).min() > 0


@pytest.mark.parametrize("task", ["regress", "classify"])
def test_a_monotone_ensemble_never_goes_the_other_way(task, device, tmp_path):
    draw = np.random.default_rng(0)
    X = pd.DataFrame({"town": draw.choice(list("abc"), 500), "area": draw.uniform(0, 6, 500), "age": draw.random(500)})
    y = X.area + 2 * np.sin(2 * X.area) - X.age + draw.normal(size=500)
    model = tb.Ensemble(task, monotone={"area": 1, 2: -1}).to(device).fit(X, y > 3 if task == "classify" else y)
    tb.save(model, tmp_path / "model")
    for name, direction in (("area", 1), ("age", -1)):
        moved = pd.concat([X[:30].assign(**{name: value}) for value in np.linspace(-1, 7, 60)])
        steps = direction * np.diff(host(tb.load(tmp_path / "model")(moved)).reshape(60, 30, -1)[..., -1], axis=0)
        assert steps.min() >= -1e-12 and steps.max() > 0


@pytest.mark.parametrize(
    ("monotone", "cause"),
    [({"are": 1}, '"are".*Did you mean "area"'), ({"town": 1}, '"town".*no order'), ({"area": 2}, "1 or -1")],
)
def test_a_constraint_that_cannot_hold_is_named(monotone, cause):
    with pytest.raises(tb.InputError, match=cause):
        tb.Ensemble(monotone=monotone).fit({"town": list("ab") * 10, "area": range(20)}, np.arange(20.0))
