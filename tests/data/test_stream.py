"""A stream holds the rows of the table in memory, split the same way, whatever the size of its chunks."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchbayes import InputError
from torchbayes.core.ranks import ALONE
from torchbayes.data import files, read_table, stream
from torchbayes.data.options import Reading
from torchbayes.data.reader import Reader
from torchbayes.data.source import DataSource
from torchbayes.data.stream import open_split

# What the reader says is tested in test_cases.py and test_round_trip.py.
pytestmark = pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")

random = np.random.default_rng(0)
ROWS = 120
TABLE = pd.DataFrame(
    {
        "town": random.choice(["Köln", "köln ", "KÖLN", "Oslo", "NA", ""], ROWS, p=[0.4, 0.1, 0.1, 0.3, 0.05, 0.05]),
        "size": random.normal(size=ROWS).round(2),
        "late": [""] * 70 + ["1", "2", "more", "3", "more"] * 10,
        "code": ["x", "y"] * 10 + ["01", "2"] * 50,
        "day": pd.date_range("2024-01-13", periods=ROWS).strftime("%d/%m/%Y"),
        "memo": random.choice(['say "hi"', "a, b", "two\nlines", '5" pipe', "plain"], ROWS),
        "label": random.choice(["Yes", "yes", "no", "NA", ""], ROWS, p=[0.3, 0.1, 0.5, 0.05, 0.05]),
    }
)
TEXT = TABLE.to_csv(index=False)
PLAIN = TABLE.drop(columns="memo")
FILES = {
    "clean": TEXT.encode(),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old mac": PLAIN.to_csv(index=False, lineterminator="\r").encode(),
    "utf-16": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "bom and no last line end": TEXT.rstrip().encode("utf-8-sig"),
    "gzip": gzip.compress(TEXT.encode()),
    "german": ("Umsatz 2024\n\n" + TABLE.to_csv(index=False, sep=";", decimal=",") + "Summe;1,5;;;;;\n").encode(),
    "blank lines and comments": PLAIN.to_csv(index=False).replace("\nOslo", "\n\n# checked\n,,,,,\nOslo").encode(),
    "spaces": PLAIN.to_csv(index=False).replace(",", ", ").encode(),
    "index column": TABLE.to_csv().encode(),
    "no header": PLAIN.to_csv(index=False, header=False).encode(),
    "all quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL).encode(),
    "split column": TABLE.assign(split=["Train"] * 80 + ["test", "dev"] * 20).to_csv(index=False).encode(),
    "only train marks": TABLE.assign(split="train", y=TABLE.label).to_csv(index=False).encode(),
}


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 500)


def opened(path, stratify=True, **settings):
    return open_split(DataSource(path=str(path), **settings), ALONE, stratify=stratify)


def cells(split, part):
    rows = pd.concat([rows.X.join(rows.y) for name, rows in split.parts("") if name == part])
    return rows.astype(object).where(rows.notna(), None).to_dict("split")


def assert_same_rows(streamed, whole):
    assert streamed.stream and not whole.stream
    assert (streamed.counts, streamed.notes) == (whole.counts, whole.notes)
    for part in ("train", "test"):
        assert cells(streamed, part) == cells(whole, part)
        assert getattr(streamed, part).y.equals(getattr(whole, part).y)


@pytest.mark.parametrize("size", [1500, 10**6])
@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it(name, size, tmp_path):
    (file := tmp_path / "t.csv").write_bytes(FILES[name])
    assert_same_rows(opened(file, stream=True, chunk_megabytes=size / 1e6), opened(file))


def test_a_row_at_a_time_with_a_number_to_predict(tmp_path):
    (file := tmp_path / "t.csv").write_text(TABLE[:40].to_csv(index=False) + "Total,1,,,,,\n", "utf-8")
    settings = {"stratify": False, "target": "size", "seed": 3, "test_fraction": 0.4}
    assert_same_rows(opened(file, stream=True, chunk_megabytes=1e-5, **settings), opened(file, **settings))


def test_a_test_file(tmp_path):
    TABLE[:90].to_csv(tmp_path / "a.csv", index=False)
    TABLE[90:].iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    settings = {"test_path": str(tmp_path / "b.csv"), "columns": ["size", "memo"]}
    assert_same_rows(
        opened(tmp_path / "a.csv", stream=True, chunk_megabytes=7e-4, **settings),
        opened(tmp_path / "a.csv", **settings),
    )


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_folder_of_shards_is_the_table_in_the_order_of_their_numbers(suffix, tmp_path):
    table, folder = TABLE.assign(year=np.repeat([2023, 2024], 60)), tmp_path / "shards"
    for number, start in ((2, 0), (10, 30), (1, 60), (2, 90)):
        part, file = TABLE[start : start + 30], folder / f"year={table.year[start]}" / f"part-{number}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        part = part.iloc[:, ::-1] if start else part
        part.to_csv(file, index=False) if suffix == "csv" else part.to_parquet(file, row_group_size=16)
    (folder / "_SUCCESS").touch()
    empty = folder / "year=2023" / f"part-0.{suffix}"
    TABLE[:0].to_csv(empty, index=False) if suffix == "csv" else TABLE[:0].to_parquet(empty)
    whole = tmp_path / f"t.{suffix}"
    table.to_csv(whole, index=False) if suffix == "csv" else table.to_parquet(whole)
    pd.testing.assert_frame_equal(read_table(folder), read_table(whole))
    streamed = opened(folder, target="label", chunk_megabytes=7e-4)
    assert_same_rows(streamed, opened(folder, target="label", stream=False))
    assert cells(streamed, "test")["data"] == cells(opened(whole, target="label"), "test")["data"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Oslo,oops,1,x,01/02/2024,no", 'line 122, column "size": "oops" is not a number'),
        ("Oslo,1,1,x,soon,no", 'line 122, column "day": "soon" is no date'),
        ("Oslo,1,1,x,7,no", 'line 122, column "day": "7" is no date'),
        ("Oslo,inf,1,x,01/02/2024,no", 'line 122, column "size": "inf" is infinite'),
        ("Oslo,1,1", "line 122: 3 cells"),
        ("Oslo,\0", "line 122: a NUL byte"),
    ],
)
def test_a_fault_far_down_is_named_by_its_line(row, cause, tmp_path):
    (file := tmp_path / "t.csv").write_text(PLAIN.to_csv(index=False) + row + "\n", "utf-8")
    with pytest.raises(InputError, match=cause):
        opened(file, stream=True, chunk_megabytes=7e-4)


def test_a_shard_that_differs_or_is_damaged_is_named(tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    PLAIN.to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r'b\.parquet.*"memo"'):
        opened(tmp_path)
    (tmp_path / "b.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"b\.parquet cannot be read"):
        opened(tmp_path)


def test_a_file_that_changes_between_passes_is_noticed(tmp_path):
    (file := tmp_path / "t.csv").write_bytes(FILES["clean"])
    split = opened(file, stream=True)
    file.write_bytes(FILES["clean"].replace(b"Yes\n", b"no \n"))
    with pytest.raises(InputError, match="changed while"):
        list(split.parts(""))


def test_the_sample_is_bounded_and_has_both_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 10)
    PLAIN.assign(label=["a", "b"] * 60, split=["train"] * 119 + ["test"]).to_csv(tmp_path / "t.csv", index=False)
    small, large = (opened(tmp_path / "t.csv", stream=True, chunk_megabytes=size) for size in (7e-4, 1))
    assert 0 < len(small.train) <= 10
    assert small.train.y.equals(large.train.y)
    assert small.test.y.index.tolist() == [121]


@given(
    rows=st.lists(st.lists(st.text('ab", \n', max_size=5), min_size=2, max_size=2), min_size=1),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_rows_and_their_lines_are_those_of_pythons_parser(rows, ending, tmp_path):
    rows = [["n", "one", "two"], *([str(number), *row] for number, row in enumerate([["x", "y"]] * 150 + rows))]
    written = io.StringIO()
    csv.writer(written, lineterminator=ending).writerows(rows)
    (file := tmp_path / "t.csv").write_bytes(written.getvalue().encode())
    parser = csv.reader(io.StringIO(written.getvalue(), newline=""))
    lines = [parser.line_num + 1 for _ in parser]
    found = pd.concat(cells.as_written() for cells in Reader(file, Reading(), chunk_bytes=300).chunks(""))
    assert (found.fillna("").to_numpy().tolist(), found.index.tolist()) == (rows[1:], lines[:-1])
