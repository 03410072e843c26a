"""The same data gives the same model from a CSV, a Parquet file, and a pandas, polars or Arrow table."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import torchbayes as tb
from tests.checks import assert_close
from torchbayes.data import read_table

ROWS = 60
START = datetime.datetime(2024, 3, 20)
# Each kind of column: its values from a whole number, and the Arrow types that people keep it in.
KINDS = {
    "count": (int, [pa.int8(), pa.uint16(), pa.int64(), pa.float32(), pa.float64()]),
    "price": (lambda n: Decimal(n) / 4, [pa.decimal128(9, 2), pa.float32(), pa.float64()]),
    "town": (
        lambda n: ["Köln", "Leeds", "Oslo"][n % 3],
        [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())],
    ),
    "day": (lambda n: START + datetime.timedelta(n), [pa.date32(), pa.timestamp("ms"), pa.timestamp("ns")]),
    "time": (
        lambda n: START + datetime.timedelta(hours=13 * n),
        [pa.timestamp("us", "Europe/Berlin"), pa.timestamp("ms", "Europe/Berlin")],
    ),
    "wait": (lambda n: datetime.timedelta(hours=5 * n), [pa.duration("ms"), pa.duration("ns")]),
}
MODELS = {
    "regression": lambda: tb.BasisRegression(tb.LinearBasis(), likelihood="categorical"),
    "naive Bayes": tb.NaiveBayes,
    "trees": lambda: tb.Booster(tb.TreeLearner(2), rounds=2),
}


def through_parquet(table, folder):
    pyarrow.parquet.write_table(table, folder / "t.parquet")
    return read_table(folder / "t.parquet")


def through_csv(table, folder):
    table.to_pandas().to_csv(folder / "t.csv", index=False)
    return read_table(folder / "t.csv")


CARRIERS = {
    "Arrow": lambda table, folder: table,
    "polars": lambda table, folder: pl.from_arrow(table),
    "pandas": lambda table, folder: table.to_pandas(),
    "pandas on Arrow": lambda table, folder: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas, nullable": lambda table, folder: table.to_pandas().convert_dtypes(),
    "pandas of objects": lambda table, folder: pd.DataFrame(table.to_pydict(), dtype=object),
    "Parquet": through_parquet,
    "CSV": through_csv,
}


@pytest.mark.filterwarnings("ignore:t.csv. (Put times in UTC|Took durations in days)")
@pytest.mark.parametrize("carrier", CARRIERS)
@settings(max_examples=10)
@given(
    model=st.sampled_from(list(MODELS)),
    types=st.fixed_dictionaries({name: st.sampled_from(types) for name, (_, types) in KINDS.items()}),
    gaps=st.sampled_from([0, 0.1]),
    seed=st.integers(0, 99),
)
def test_any_carrier_type_and_order_gives_the_same_model(tmp_path, carrier, model, types, gaps, seed):
    draw = np.random.default_rng(seed)
    numbers, missing = draw.integers(40, size=(len(KINDS), ROWS)), draw.random((len(KINDS), ROWS)) < gaps
    y = numbers.sum(0) + draw.normal(0, 20, ROWS) > 20 * len(KINDS)
    plain = pa.table(
        {
            name: pa.array([make(n) for n in values.tolist()], mask=mask)
            for (name, (make, _)), values, mask in zip(KINDS.items(), numbers, missing, strict=True)
        }
    )
    usual = plain.cast(pa.schema({name: kinds[-1] for name, (_, kinds) in KINDS.items()})).to_pandas()
    order = draw.permutation(ROWS)
    carried = CARRIERS[carrier](plain.cast(pa.schema({name: types[name] for name in KINDS})).take(order), tmp_path)

    expected = MODELS[model]().fit(usual, y).predict_proba(usual)
    fitted = MODELS[model]().fit(carried, y[order])
    assert_close(fitted.predict_proba(usual), expected, 1e-6)
    assert_close(fitted.predict_proba(carried), expected[order], 1e-6)
