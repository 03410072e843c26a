import gzip
import json

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbayes import InputError
from torchbayes.data import files, options, read_table

# What the reader says is tested in test_cases.py and test_round_trip.py.
pytestmark = pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")

TABLE = pd.DataFrame(
    {
        "size": [1.5, np.nan, -3.25],
        "n": [1, 2, 30],
        "town": ["Köln", "a, b", "Köln"],
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-12-25"]),
    }
)
WORDS = st.sampled_from(["red", "café", "two words", 'say "hi"', "a,b", "x;y", "None", "it's", "p|q", None])
NUMBERS = st.integers(-(10**7), 10**7).map(lambda n: n / 16 + 0.03125) | st.none()


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_exact=True)
    assert [dtype.kind for dtype in found.dtypes] == [dtype.kind for dtype in expected.dtypes]


@given(
    rows=st.lists(st.tuples(NUMBERS, WORDS, st.integers(-99, 9999)), max_size=12),
    delimiter=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    missing=st.sampled_from(["", "?", "NA", "#N/A"]),
    title=st.sampled_from(["", "Sales, 2024\n\n", "# made by a tool\n"]),
    index=st.booleans(),
    zipped=st.booleans(),
)
def test_any_dialect_reads_back_equal(
    tmp_path, rows, delimiter, decimal, encoding, ending, missing, title, index, zipped
):
    table = pd.DataFrame([(0.5, "blue", 1), (2.25, "red", 7), *rows], columns=["value", "word", "count"]).assign(last=3)
    text = title + table.to_csv(sep=delimiter, decimal=decimal, na_rep=missing, index=index, lineterminator="\n")
    content = text.replace("\n", ending).encode(encoding)
    (tmp_path / "t.csv").write_bytes(gzip.compress(content) if zipped else content)
    same(read_table(tmp_path / "t.csv"), table)


@pytest.mark.parametrize("extra", ["", "\n", ",,,\n", "# note\n", '1,2,"two\nlines",2024-01-01\n', "Total,9,,\n"])
def test_a_large_file_reads_as_a_small_one_does(tmp_path, monkeypatch, extra):
    (tmp_path / "t.csv").write_text("A title\n" + pd.concat([TABLE] * 99).to_csv(index=False) + extra, "utf-8")
    small = read_table(tmp_path / "t.csv")
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 2000)
    same(read_table(tmp_path / "t.csv"), small)
    (tmp_path / "t.csv").write_text("A title\n" + pd.concat([TABLE] * 99).to_csv(index=False) + "1,x,y,\n", "utf-8")
    with pytest.raises(InputError, match='line 300, column "n"'):
        read_table(tmp_path / "t.csv")


def test_typed_formats_give_the_same_table(tmp_path):
    TABLE.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    TABLE.to_parquet(tmp_path / "t.parquet")
    TABLE.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    (tmp_path / "t.arff").write_text(
        "% note\n@relation r\n@attribute size numeric\n@ATTRIBUTE 'n' integer\n@attribute town {Köln,'a, b'}\n"
        "@attribute day date\n@data\n1.5,1,Köln,2024-01-31\n?, 2, 'a, b', 2024-02-01\n{0 -3.25, 1 30, 3 2024-12-25}\n",
        "utf-8",
    )
    for file in tmp_path.iterdir():
        same(read_table(file), TABLE)


def test_matrices_give_the_same_table(tmp_path):
    matrix = np.array([[0.5, 1], [1.5, 2], [2.5, 1]])
    np.save(tmp_path / "m.npy", matrix)
    np.savez_compressed(tmp_path / "m.npz", matrix)
    with h5py.File(tmp_path / "m.mat", "w", userblock_size=512) as file:
        file["M"] = matrix.T
    for file in tmp_path.iterdir():
        same(read_table(file), pd.DataFrame({"0": [0.5, 1.5, 2.5], "1": [1, 2, 1]}))


def test_pickled_arrays_are_refused_and_sheets_are_not_guessed(tmp_path):
    np.save(tmp_path / "m.npy", np.array([{}, 1], dtype=object))
    with pytest.raises(InputError, match="Object arrays"):
        read_table(tmp_path / "m.npy")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        TABLE.to_excel(book, sheet_name="old")
        TABLE[:2].to_excel(book, sheet_name="New data")
    with pytest.raises(InputError, match=r"data\.sheet"):
        read_table(tmp_path / "t.xlsx")
    same(read_table(tmp_path / "t.xlsx", sheet="new data"), TABLE[:2])


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ('n\tt\n1\t"open\n2\t5" wide\n3\t"whole"\n', {}, {"n": [1, 2, 3], "t": ['"open', '5" wide', "whole"]}),
        ("n,c\n1,NA\n2,US\n", {}, {"n": [1, 2], "c": ["NA", "US"]}),
        ("n,c\n1,NA\n2,red\n", {}, {"n": [1, 2], "c": [None, "red"]}),
        ("n,c\n1,Yes\n2, yes\n3,Yes\n4,no\n", {}, {"n": [1, 2, 3, 4], "c": ["Yes", "Yes", "Yes", "no"]}),
        ("a,a\n1,2\n", {}, {"a": [1], "a (2)": [2]}),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n"3" 9 1\n', {}, {"a": [5, 7, 9], "b": [6, 8, 1]}),
        ("a\n1,5\n2,25\n", {}, {"a": [1.5, 2.25]}),
        ("a,b\n$5,1%\n$6.5,2%\nTotal,3%\n", {}, {"a": [5, 6.5], "b": [1, 2]}),
        ("a;b\n1,234;-999\n", {"decimal": "point", "missing": ["-999"]}, {"a": [1234], "b": [None]}),
        ("zip,b\n01234,1\n", {"categories": ["ZIP"]}, {"zip": ["01234"], "b": [1]}),
    ],
)
def test_what_people_save(tmp_path, text, settings, expected):
    (tmp_path / "t.txt").write_text(text)
    table = read_table(tmp_path / "t.txt", **settings)
    assert {name: json.loads(column.to_json(orient="values")) for name, column in table.items()} == expected


def test_too_large_a_file_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(options, "MOST_BYTES", 100_000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 100_000))
    np.savez_compressed(tmp_path / "t.npz", np.zeros(100_000))
    for file in tmp_path.iterdir():
        with pytest.raises(InputError, match="the most that is read"):
            read_table(file)
