import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.io

from torchbayes import InputError
from torchbayes.data import bundled_path, read_table
from torchbayes.data.source import DataSource
from torchbayes.data.stream import read_split

# What the reader says is tested in test_cases.py and test_round_trip.py.
pytestmark = pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")

CLEAN = "size,café,kind\n1.5,2,None\n-0.25,,Some\n3.125,7,None\n"
EXPECTED = {"size": [1.5, -0.25, 3.125], "café": [2, np.nan, 7], "kind": ["None", "Some", "None"]}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", "\r\n"),
        CLEAN.replace("\n", ",\r"),
        CLEAN.replace(",,", ",NA,"),
        f"A title\n\n# a comment\n{CLEAN},,\n\n",
        ",size,café,kind\n0,1.5,2,None\n1,-0.25,,Some\n2,3.125,7,None\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_ordinary_ways_of_saving_give_the_same_table(read, content):
    pd.testing.assert_frame_equal(read(content), pd.DataFrame(EXPECTED))


@pytest.mark.parametrize("content", ["1,2\n3,4\n5,6\n", "a,x\na,y\nb,x\nb,y\na,x\n", "1 2\n3   4\n"])
def test_without_a_header_no_row_is_lost(read, content):
    table = read(content)
    assert (list(table), len(table)) == (["0", "1"], content.count("\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4\n5\n6,7\n", "line 4: 1 cells"),
        ("a,b\n" + "".join(f"{n},{n}\n" for n in range(9)) + "1,n/a yet\n", 'line 11, column "b": "n/a yet"'),
        ("a,b\n1,inf\n2,3\n", 'line 2, column "b".*infinite'),
        ("a;b\n1,234;1\n2,500;2\n", "data.decimal"),
        ("a,b\n" + "0,1\n1,0\n" * 5 + "0,l\n", 'line 12, column "b": "l" is not a number'),
        ("d,n\n2024-01-01,1\n2024-02-31,2\n2024-03-01,3\n", "line 3.*no date"),
        (",".join(["a"] * 20_001), "20,001 columns"),
        ('a,b\n1,"2\n3,4\n', "line 2.*quote"),
        (b"PK\x03\x04\x00\x00", "not text"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("cell", ["1,234.5", "1.234,5", "1 234,5", "1'234.5"])
def test_thousands_separators(read, cell):
    assert read(f"a;b\n{cell};1\n7;2\n").a.tolist() == [1234.5, 7]


@pytest.mark.parametrize("row", ["1.710;2,5", "1,710;2.5"])
def test_the_rest_of_the_file_settles_a_doubtful_separator(read, row):
    assert read(f"a;b\n{row}\n7;2\n").a.tolist() == [1710, 7]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y"]
)
def test_dates_in_the_usual_spellings(read, form):
    dates = pd.to_datetime(["2024-02-01", "2024-03-25"])
    assert read("d;n\n" + "".join(f"{date};1\n" for date in dates.strftime(form))).d.tolist() == dates.tolist()


def test_day_and_month_are_not_guessed(read):
    assert read("d,n\n01/02/2024,1\n").d.tolist() == ["01/02/2024"]
    assert read("d,n\n01/02/2024,1\n", dayfirst=True).d.tolist() == [pd.Timestamp("2024-02-01")]


def test_matlab_files(tmp_path):
    file = tmp_path / "m.mat"
    scipy.io.savemat(file, {"nursery": np.array([[1, 2], [3, 1]], np.uint8), "version": 2})
    assert read_table(file).to_dict("list") == {"0": [1, 3], "1": [2, 1]}
    scipy.io.savemat(file, {"a": np.eye(2), "b": [0.5, 1.5]})
    assert read_table(file, variable="b").to_dict("list") == {"0": [0.5, 1.5]}
    with pytest.raises(InputError, match=r'"a", "b".*data\.variable'):
        read_table(file)
    file.write_bytes(file.read_bytes()[:150])
    with pytest.raises(InputError, match="cannot be read"):
        read_table(file)


def test_a_stratified_split_keeps_every_class_in_training():
    for seed in range(4):
        split = read_split(DataSource(bundled="nursery", test_fraction=0.5, seed=seed), stratify=True)
        assert (split.train.y == "recommend").sum() == 1
        assert len(split.train.y.index.union(split.test.y.index)) == len(split.train) + len(split.test) == 12960


@pytest.mark.parametrize("name", ["nursery", "banana", "motorcycle"])
def test_bundled_sets_hold_the_published_rows(shared, name):
    ours, theirs = read_table(bundled_path(name)), pd.read_csv(shared.path(f"{name}.csv")).iloc[:, 1:]
    assert sorted(ours.itertuples(index=False)) == sorted(theirs.itertuples(index=False))
