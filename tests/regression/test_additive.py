"""AdditiveBasis on simulated tables, whose true effects are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import torchbayes as tb
from tests.checks import assert_close, host
from torchbayes.regression import fitting

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


@pytest.fixture
def fit(device):
    def fitted(X, y=None, weights=None, interactions="auto", likelihood="gaussian"):
        return tb.BasisRegression(tb.AdditiveBasis(interactions), likelihood=likelihood).to(device).fit(X, y, weights)

    return fitted


def table(rows, seed=0):
    """With the true mean, and a target of noise 0.3."""
    draw = np.random.default_rng(seed)
    X = pd.DataFrame(draw.uniform(-2, 2, (rows, 3)), columns=["wave", "line", "junk"])
    X["kind"] = draw.choice(list("abc"), rows)
    mean = (np.sin(2 * X.wave) + X.line / 2 + (X.kind == "a")).to_numpy()
    return X, mean, mean + 0.3 * draw.normal(size=rows)


def rmse(predicted, actual):
    return np.sqrt(np.mean((host(predicted) - actual) ** 2))


def strong(model):
    return {name for name, effect in model.effects().items() if effect.log_bayes_factor > 5}


def test_each_effect_is_recovered_within_its_band_and_a_useless_column_fades(fit):
    X, _, y = table(1_000)
    model = fit(X, y)
    effects = model.effects()
    assert strong(model) == {"wave", "line", "kind"}
    assert effects["junk"].size < 0.02
    wave, kind = effects["wave"], effects["kind"]
    errors = host(wave.values) - (np.sin(2 * wave.at[0]) - np.sin(2 * X.wave).mean())
    assert np.mean(np.abs(errors) < 2 * host(wave.standard_errors)) > 0.85
    assert host(wave.standard_errors).mean() < 0.05
    assert_close(kind.values, (kind.at[0] == "a") - (X.kind == "a").mean(), atol=0.05)
    assert_close(sum(model.explain(X).values()), model(X))


def test_the_evidence_and_the_weights_are_those_of_the_dense_formulas_with_many_levels(fit, device):
    draw = np.random.default_rng(0)
    store = draw.permutation(np.arange(900) % 300)
    X = pd.DataFrame({"x": draw.normal(size=900), "store": [f"s{each}" for each in store]})
    y = np.sin(X.x.to_numpy()) + draw.normal(size=300)[store] + 0.3 * draw.normal(size=900)
    model = tb.BasisRegression(tb.AdditiveBasis(None), 2.0, 0.1).to(device).fit(X, y)
    features = model._design(model._design.table(X))
    assert features.codes is not None
    design = host(features @ torch.eye(len(model.weights), dtype=torch.float64, device=device))
    covariance = design @ design.T / 2 + 0.1 * np.eye(900)
    assert_close(model.log_evidence(), stats.multivariate_normal(cov=covariance).logpdf(y))
    assert_close(model.weights, design.T @ np.linalg.solve(covariance, y) / 2, atol=1e-8)
    left_out = y - np.linalg.solve(covariance, y) / np.linalg.inv(covariance).diagonal()
    assert_close(model.predict_left_out(X, y), left_out, atol=1e-8)


def test_a_pair_is_found_unless_interactions_are_off(fit):
    X, mean, y = table(1_600)
    mean, y = (part + X.line.to_numpy() * (X.kind == "b").to_numpy() for part in (mean, y))
    paired, additive = (fit(X[:800], y[:800], interactions=each) for each in ("auto", None))
    assert (strong(paired) - strong(additive), set(additive.effects())) == ({"line*kind"}, set(X))
    assert rmse(paired(X[800:]), mean[800:]) < 0.1 < 0.4 < rmse(additive(X[800:]), mean[800:])


def test_the_kernel_takes_what_pairs_cannot(fit):
    draw = np.random.default_rng(0)
    X = draw.uniform(-1, 1, (1_600, 3))
    mean = X.sum(1) + 4 * X.prod(1)
    model = fit(X[:800], mean[:800] + 0.1 * draw.normal(size=800))
    assert "kernel" in strong(model)
    assert rmse(model(X[800:]), mean[800:]) < (4 * X.prod(1)).std() / 3


def test_a_date_has_a_trend_and_three_cycles(fit):
    draw = np.random.default_rng(0)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(draw.uniform(0, 1_100, 2_000), "D")
    days = (when - when.min()).total_seconds().to_numpy() / 86_400
    y = days / 500 + (when.day_of_week == 6) + np.cos(when.day_of_year / 58.1) + np.sin(when.hour / 3.82)
    model = fit(pd.DataFrame({"when": when}), y + 0.3 * draw.normal(size=2_000))
    assert strong(model) == {"when", "when (weekday)", "when (day of year)", "when (hour)"}
    weekday, trend = model.effects()["when (weekday)"], model.effects()["when"]
    assert (weekday.at[0][int(weekday.values.argmax())], trend.at[0].dtype.kind) == ("Sun", "M")


@pytest.mark.parametrize("wild", [1e6, -1e300])
def test_a_wild_cell_does_not_wreck_the_fit_and_a_far_row_is_doubted(fit, wild):
    X, mean, y = table(1_000)
    spoiled = X[:500].assign(line=[wild, *X.line[1:500]], wave=[*X.wave[:499], wild])
    model = fit(spoiled, y[:500])
    assert rmse(model(X[500:]), mean[500:]) < 0.15
    far = model.predictive(X[:5].assign(wave=1e9, line=1e9))
    assert far.mean.abs().max() < 3 * np.ptp(y)
    assert far.stddev.min() > 2 * model.predictive(X[1:5]).stddev.max()


def test_a_gap_can_tell_and_one_that_training_never_had_widens_the_interval(fit):
    X, mean, y = table(1_000)
    gaps = np.arange(1_000) % 5 == 0
    model = fit(X.assign(junk=X.junk.mask(gaps)), y + 2 * gaps)
    assert rmse(model(X.assign(junk=np.nan)), mean + 2) < 0.1
    low, high = map(host, model.interval(X.assign(wave=np.nan)))
    assert np.mean((low < y) & (y < high)) > 0.93


@pytest.mark.parametrize(("basis", "levels"), [(tb.LinearBasis, 60), (tb.AdditiveBasis, 60), (tb.AdditiveBasis, 3_000)])
@pytest.mark.filterwarnings("ignore:.*never saw")
def test_an_unseen_level_has_the_spread_of_the_levels(device, basis, levels):
    draw = np.random.default_rng(0)
    effects, store = 5 * draw.normal(size=levels), np.arange(4 * levels) % levels
    X = pd.DataFrame({"store": [f"s{each}" for each in store]})
    model = tb.BasisRegression(basis()).to(device).fit(X, effects[store] + draw.normal(size=len(X)))
    new = model.predictive(pd.DataFrame({"store": ["new"]}))
    assert (float(new.mean), float(new.stddev)) == pytest.approx((effects.mean(), np.hypot(effects.std(), 1)), abs=0.3)
    assert len(model.effects()["store"].at[0]) == levels


@pytest.mark.parametrize("likelihood", ["gaussian", "categorical"])
def test_twenty_columns_of_noise_cost_under_two_percent_on_average(fit, likelihood):
    def loss(rows, y):
        outputs = host(fit(rows[:1_500], y[:1_500], likelihood=likelihood)(rows[1_500:]))
        return rmse(outputs, y[1_500:]) if outputs.ndim == 1 else -outputs[np.arange(4_500), y[1_500:]].mean()

    ratios = []
    for seed in range(5):
        (X, mean, y), draw = table(6_000, seed), np.random.default_rng(seed + 1)
        noisy = X.join(pd.DataFrame(draw.normal(size=(6_000, 20))).add_prefix("noise"))
        y = y if likelihood == "gaussian" else (draw.random(6_000) < special.expit(2 * mean)).astype(int)
        ratios.append(loss(noisy, y) / loss(X, y))
    assert np.mean(ratios) < 1.02


def test_a_table_wider_than_it_is_long_is_fitted_honestly(fit):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(1_100, 400))
    y = 2 * X[:, 7] - X[:, 300] + 0.5 * draw.normal(size=1_100)
    model = fit(X[:100], y[:100])
    low, high = map(host, model.interval(X[100:]))
    assert rmse(model(X[100:]), y[100:]) < 0.6
    assert np.mean((low < y[100:]) & (y[100:] < high)) > 0.9


def test_a_rare_class_among_noise_beats_its_base_rate(fit):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(9_000, 12))
    y = (draw.random(9_000) < special.expit(1.5 * X[:, 0] - 5.5)).astype(int)
    logs = host(fit(X[:3_000], y[:3_000], likelihood="auto")(X[3_000:]))
    assert -logs[np.arange(6_000), y[3_000:]].mean() < 0.9 * stats.entropy([y.mean(), 1 - y.mean()])


@settings(max_examples=6)
@given(seed=st.integers(0, 99), unit=st.sampled_from([1e-30, 0.3, 1e30]), shift=st.floats(-100, 100))
def test_units_and_offsets_change_nothing(fit, seed, unit, shift):
    X, _, y = table(150, seed)
    other = X.assign(wave=unit * (X.wave + shift))
    assert_close(fit(other, unit * (y + shift))(other) / unit - shift, fit(X, y)(X), atol=1e-6)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    rows=st.integers(3, 60),
    levels=st.integers(1, 6),
    gaps=st.sampled_from([0, 0.3, 0.9]),
    target=st.sampled_from(["constant", "exact", "counts", "labels", "heavy"]),
)
def test_any_small_table_gives_finite_answers(fit, seed, rows, levels, gaps, target):
    draw = np.random.default_rng(seed)
    X = pd.DataFrame({"few": draw.integers(levels, size=rows), "text": draw.choice(list("abcdef")[:levels], rows)})
    X = X.assign(heavy=draw.standard_cauchy(rows), same=1.0).mask(draw.random((rows, 4)) < gaps).assign(x=range(rows))
    y = {
        "constant": np.full(rows, 2.5),
        "exact": X.x * 2.0,
        "counts": draw.poisson(0.5, rows) + 2 * (X.x == 0),
        "labels": np.array(list("uvw"))[X.x % 3],
        "heavy": draw.standard_cauchy(rows) ** 2,
    }[target]
    model = fit(X, y, likelihood="auto")
    outputs = [model(X), *model.interval(X), model.log_evidence(), *model.explain(X).values()]
    assert all(each.isfinite().all() for each in outputs + [effect.values for effect in model.effects().values()])


def test_rows_count_by_their_weights(fit):
    X, mean, y = table(600)
    model = fit(pd.concat([X, X, X]), np.r_[y, y + 1, y + 100], np.repeat([0.9, 0.1, 0], 600))
    assert rmse(model(X), mean + 0.1) < 0.08
    assert float(model.noise_variance) == pytest.approx(0.3**2 + 0.9 * 0.1, rel=0.1)


def test_more_rows_can_be_added_under_gaussian_noise(fit):
    X, mean, y = table(3_000)
    model = fit(X[:200], y[:200])
    before = rmse(model(X), mean)
    assert rmse(model.partial_fit(X[200:], y[200:])(X), mean) < before / 2


@pytest.mark.parametrize(("likelihood", "most_passes"), [("gaussian", 3), ("categorical", 15)])
def test_terms_chosen_on_a_sample_are_fitted_to_all_rows_in_few_passes(fit, monkeypatch, likelihood, most_passes):
    X, mean, y = table(6_000)
    y = y if likelihood == "gaussian" else np.random.default_rng(1).random(6_000) < special.expit(2 * mean - 2)

    class Counted:
        passes = 0

        def __iter__(self):
            self.passes += 1
            return ((X[start : start + 700], y[start : start + 700]) for start in range(0, 6_000, 700))

    whole, batches = fit(X, y, likelihood=likelihood), Counted()
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 1_000)
    sampled = fit(batches, likelihood=likelihood)
    assert 3 <= batches.passes <= most_passes
    assert_close(sampled(X), fit(X, y, likelihood=likelihood)(X), atol=1e-7)
    assert float(sampled.log_evidence()) == pytest.approx(float(whole.log_evidence()), abs=10)


def test_what_cannot_be_done_is_named(fit):
    X, _, y = table(60)
    with pytest.raises(tb.InputError, match="alpha cannot be 0"):
        tb.BasisRegression(tb.AdditiveBasis(), alpha=0)
    with pytest.raises(tb.InputError, match="cannot merge"):
        fit(X[:30], y[:30]).merge(fit(X[30:], y[30:]))
    with pytest.raises(tb.InputError, match="several passes"):
        fit(X, y > 0, likelihood="categorical").partial_fit(X, y > 0)
    with pytest.warns(tb.ModelWarning, match='leaves out "name"'):
        fit(X.assign(name=[f"row {each}" for each in range(60)]), y)
