"""A column means the same in every type that holds it, in training and in prediction."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import torchbayes as tb
from tests.checks import assert_same
from torchbayes.core.conversion import as_table

MODELS = {
    "naive Bayes": tb.NaiveBayes,
    "trees": lambda: tb.Booster(tb.TreeLearner(), rounds=10),
    "regression": lambda: tb.BasisRegression(tb.AdditiveBasis(None), likelihood="categorical"),
    "ensemble": tb.Ensemble,
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
DAY = datetime.date(2024, 3, 1)
DAYS = (DAY - datetime.date(1970, 1, 1)).days
TOKYO = datetime.timezone(datetime.timedelta(hours=9))


@pytest.mark.parametrize(
    ("column", "number", "zone"),
    [
        (pd.Series([DAY, None]), DAYS, ""),
        (pd.Series([datetime.datetime(2024, 3, 1, 12), pd.NaT], dtype=object), DAYS + 0.5, ""),
        (pd.Series([datetime.datetime(2024, 3, 1, 21, tzinfo=TOKYO), None], dtype=object), DAYS + 0.5, "+09:00"),
        (pd.Series([DAY, None], dtype="date32[pyarrow]"), DAYS, ""),
        (pd.Series(["2024-03", None], dtype="period[M]"), DAYS, ""),
        (pd.Series(["2024-03-01 09:00", None], dtype="datetime64[s, Asia/Tokyo]"), DAYS, "Asia/Tokyo"),
        (pd.Series([Decimal("1.50"), None]), 1.5, None),
        (pd.Series([datetime.timedelta(hours=36), None], dtype=object), 1.5, None),
        (pa.array([Decimal("1.50"), None]), 1.5, None),
        (pa.array([DAY, None]), DAYS, ""),
        (pl.Series([Decimal("1.50"), None]), 1.5, None),
        (pl.Series([datetime.datetime(2024, 3, 1, 9), None]).dt.replace_time_zone("Asia/Tokyo"), DAYS, "Asia/Tokyo"),
        (pl.Series([datetime.timedelta(hours=36), None]), 1.5, None),
    ],
)
def test_dates_durations_and_decimals_are_numbers_in_any_type(column, number, zone):
    kinds = {pd.Series: pd.DataFrame, pl.Series: pl.DataFrame}
    table = as_table(kinds.get(type(column), pa.table)({"a": column}))
    assert table.numbers()[:, 0].nan_to_num(-1).tolist() == [number, -1]
    assert table.dates.get(0) == zone


def test_times_with_and_without_a_zone_in_one_column_are_refused():
    cells = [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 2, tzinfo=TOKYO)]
    with pytest.raises(tb.InputError, match='column "a" has times with a zone and times without'):
        as_table(pd.DataFrame({"a": cells}, dtype=object))


def test_the_nulls_of_an_arrow_dictionary_are_gaps():
    column = as_table(pa.table({"a": pa.array(["x", None, "y", "x"]).dictionary_encode()})).coded(0)
    assert [column.levels[code] for code in column.codes] == ["x", None, "y", "x"]


def test_an_ensemble_takes_a_wide_table_of_whole_numbers():
    X = np.random.default_rng(0).integers(0, 3, (60, 210))
    assert tb.Ensemble().fit(X, X[:, 0] > 0).predict(X).tolist() == (X[:, 0] > 0).tolist()


@every_model
@pytest.mark.parametrize("as_text", ["training", "prediction"])
@pytest.mark.parametrize("codes", [[1, 2, 3], [False, True], [0.5, 1.5]])
def test_a_code_is_the_same_level_as_text_and_as_a_number(make, as_text, codes):
    numbers = pd.DataFrame({"code": codes * 30})
    y = numbers.code == codes[1]
    trained, asked = (numbers.astype(str), numbers) if as_text == "training" else (numbers, numbers.astype(str))
    model = make().fit(trained, y)
    assert_same(model.predict_proba(asked), model.predict_proba(trained))
    assert model.predict(asked).tolist() == y.tolist()


def test_dates_find_the_levels_of_a_model_that_learnt_them_as_text():
    text = pd.DataFrame({"day": ["2024-03-01", "2024-03-02"] * 5})
    model = tb.NaiveBayes().fit(text, [0, 1] * 5)
    assert_same(model(text.map(datetime.date.fromisoformat)), model(text))


def hours():
    times = pd.DataFrame({"time": pd.date_range("2024-03-28", periods=150, freq="h", tz="Europe/Berlin")})
    return times, times.assign(time=times.time.dt.tz_localize(None)), np.arange(150) > 70


@every_model
@pytest.mark.parametrize("stored", ["in memory", "saved", "pickled"])
def test_times_without_a_zone_are_local_in_that_of_training(make, stored, tmp_path):
    zoned, local, y = hours()
    model = make().fit(zoned, y)
    tb.save(model, tmp_path / "model")
    model = {"saved": tb.load(tmp_path / "model"), "pickled": pickle.loads(pickle.dumps(model))}.get(stored, model)
    with pytest.warns(tb.ModelWarning, match='column "time": took times without a zone as local in Europe/Berlin'):
        assert_same(model(local), model(zoned))
    assert_same(model(zoned.assign(time=zoned.time.dt.tz_convert("Asia/Tokyo"))), model(zoned))


@every_model
def test_times_with_a_zone_are_read_off_their_clocks_if_training_had_none(make):
    zoned, local, y = hours()
    model = make().fit(local, y)
    with pytest.warns(tb.ModelWarning, match="as the clocks of Europe/Berlin show them"):
        assert_same(model(zoned), model(local))


def test_integers_of_128_bits_are_numbers():
    table = as_table(pl.DataFrame({"a": [1, None, 3], "b": [4, 5, 6]}, schema={"a": pl.Int128, "b": pl.Int128}))
    np.testing.assert_array_equal(table.numbers(), [[1, 4], [np.nan, 5], [3, 6]])
