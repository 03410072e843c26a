"""Any typed table that pandas writes reads back equal, or with a note for each difference."""

import csv
import warnings

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from torchbayes import InputError
from torchbayes.data import read_table

ROWS = 6
WORDS = ["red", "Red", " red", "AA", "Aa", "Na", "NA", "null", "None", "café", "東京", "a, b", "x;y", 'say "hi"']
WORDS += ["two\nlines", "#1", "# tag", "-", "=1+1", "5%", "007", "7", "1.10", "tab\tbed", "Total"]
CELLS = {
    "float64": st.floats(-1e9, 1e9).map(lambda value: float(f"{value:.9g}")) | st.none(),
    "int64": st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(-99, 2000),
    "Int64": st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(0, 9) | st.none(),
    "datetime64[us]": st.integers(0, 2 * 10**9).map(lambda seconds: pd.Timestamp(seconds, unit="s")) | st.none(),
    "str": st.sampled_from(WORDS) | st.none(),
}


@st.composite
def tables(draw):
    columns = {"size": [0.5 + row for row in range(ROWS)]}
    for position, kind in enumerate(draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4))):
        values = draw(st.lists(CELLS[kind], min_size=ROWS, max_size=ROWS))
        # Text that is all numbers is numbers in a CSV, so some words stand among it.
        columns[f"column {position}"] = pd.Series(
            ["plain", "text", "is", *values[3:]] if kind == "str" else values, dtype=kind
        )
    return pd.DataFrame(columns)[draw(st.permutations(list(columns)))]


def assert_equal_or_told(file, table):
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = read_table(file)
    except InputError as error:
        raise AssertionError(file.read_bytes()) from error
    told = " ".join(str(warning.message) for warning in caught)
    if "Left out a row of totals" in told and "Total" in table.iloc[-1].dropna().tolist():
        table = table[:-1]
    assert (list(found), len(found)) == (list(table), len(table))
    for name in table:
        written, read = ([None if pd.isna(cell) else cell for cell in each[name].tolist()] for each in (table, found))
        assert read == written or f'column "{name}"' in told or " more. " in told


@settings(max_examples=80)
@given(
    table=tables(),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    suffix=st.sampled_from([".csv", ".csv.gz", ".csv.zip"]),
)
def test_csv(tmp_path, table, separator, decimal, quoting, ending, encoding, suffix):
    dialect = {"sep": separator, "decimal": decimal, "quoting": quoting, "lineterminator": ending}
    table.to_csv(file := tmp_path / f"t{suffix}", index=False, encoding=encoding, **dialect)
    assert_equal_or_told(file, table)


@given(table=tables())
def test_parquet(tmp_path, table):
    table.to_parquet(file := tmp_path / "t.parquet")
    assert_equal_or_told(file, table)


@given(table=tables())
def test_xlsx(tmp_path, table):
    # A workbook holds 15 digits, and its writer takes text that begins with = for a formula.
    table = table.replace("=1+1", "1+1")
    for name in table.select_dtypes("integer"):
        table[name] %= 10**15
    table.to_excel(file := tmp_path / "t.xlsx", index=False)
    assert_equal_or_told(file, table)
