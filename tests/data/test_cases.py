"""Files that are easy to misread. Each gives its right table, streamed and in memory, and says what it changed."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import warnings
import zipfile
from decimal import Decimal

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse

from torchbayes import InputError
from torchbayes.data import files, read_table
from torchbayes.data.formats.columnar import arrow_cells
from torchbayes.data.guesses import AS_READ
from torchbayes.data.options import Reading
from torchbayes.data.reader import Reader
from torchbayes.data.survey import Survey
from torchbayes.data.tables import in_utc


def cells(table):
    return {name: [None if pd.isna(cell) else cell for cell in column] for name, column in table.items()}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The cells, and the warnings. It checks that a stream of small chunks gives the same."""

    def read(content, name="t.csv", **settings):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True, action="always") as told:
            table = read_table(tmp_path / name, **settings)
        survey = Survey(Reader(tmp_path / name, Reading(**settings), chunk_bytes=100))
        schema = survey.schema(dict.fromkeys(survey.names, AS_READ))
        in_utc(schema)
        streamed = pd.concat(schema.table([chunk]) for chunk in survey.chunks(""))
        assert (cells(streamed), schema.lines()) == (cells(table), table.attrs["notes"])
        return cells(table), " ".join(str(warning.message) for warning in told)

    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 2000)
    return read


def column(values):
    return "v,n\n" + "".join(f'"{value}",{number}\n' for number, value in enumerate(values))


def days(*dates):
    return [pd.Timestamp(date) for date in dates]


@pytest.mark.parametrize(
    "values",
    [
        ["AA", "Aa", "aa"],
        ["AABB", "AaBb", "aabb", "unknown"],
        ["Co", "CO", "No", "NO"],
        ["mW", "MW"],
        ["Maße", "Masse"],
        ["xYz", "XyZ", "xyz"],
        ["Na", "K", "Cl"],
        ["NA", "US", "EU"],
        ["007", "07", "7"],
        ["01234", "90210"],
        ["0x1F", "0x20"],
        ["2010-11", "2012-13", "2013-14"],
    ],
)
def test_labels_and_codes_that_differ_stay_apart(read, values):
    table, told = read(column(values * 3))
    assert (table["v"], told) == (values * 3, "")


@pytest.mark.parametrize(
    ("values", "expected", "said"),
    [
        (["Yes", "yes", "YES", "Yes", "No", "no", "No"], ["Yes"] * 4 + ["No"] * 3, '"YES" as "Yes"'),
        (["M", "m", "F", "M", "F "], ["M", "M", "F", "M", "F"], '"F " as "F"'),
        (["Ko\u0308ln", "Köln", "Köln"], ["Köln"] * 3, "Merged"),
        (["red", "NA", "?"], ["red", None, None], '"NA" in column "v"'),
        (["1.5", "-", "2"], [1.5, None, 2], '"-" in column "v"'),
        (["(1,200.5)", "3", "(7)"], [-1200.5, 3, -7], '"(1,200.5)"'),
        (["$(1,200.50)", "-$5.00", "$ -", "($3.00)", "$12.00-"], [-1200.5, -5, None, -3, -12], "sign $"),
        (["25%", "2.5 %"], [25, 2.5], "25% is 25"),
        (["2024-01-01T01:00+01:00", "2024-07-01T02:00+02:00"], days("2024-01-01", "2024-07-01"), "UTC"),
        (["29-Apr-21", "05-May-21"], days("2021-04-29", "2021-05-05"), "2021-04-29"),
        (["Nov-20", "Dec-20", "Jan-21"], days("2020-11-01", "2020-12-01", "2021-01-01"), "2020-11-01"),
        (["25/03/21", "26/03/21"], days("2021-03-25", "2021-03-26"), "2021-03-25"),
        (["99-12-30", "99-12-31"], days("1999-12-30", "1999-12-31"), "1999-12-30"),
    ],
)
def test_a_change_is_told_and_categories_undoes_it(read, values, expected, said):
    table, told = read(column(values))
    assert table["v"] == expected
    assert said in told and "data." in told
    assert read(column(values), categories=["v"]) == ({"v": values, "n": list(range(len(values)))}, "")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2014Q4", "2015 Q1", "Q2 2015", "2015-q3"], days("2014-10", "2015-01", "2015-04", "2015-07")),
        (["2020M12", "2021M01"], days("2020-12", "2021-01")),
        (["12/2020", "01/2021"], days("2020-12", "2021-01")),
        (["2020-W53", "2021-W01"], days("2020-12-28", "2021-01-04")),
        (["Mon, 1 Mar 2021", "02MAR2021"], days("2021-03-01", "2021-03-02")),
        (["01", "02", "12"], [1, 2, 12]),
        (["1,23,456.5", "7"], [123456.5, 7]),
        (["1234567890123456789", "1234567890123456790"], [1234567890123456789, 1234567890123456790]),
    ],
)
def test_other_ways_to_write_dates_and_numbers(read, values, expected):
    assert read(column(values)) == ({"v": expected, "n": list(range(len(values)))}, "")


@pytest.mark.parametrize("last", ["", "NA", "18446744073709551615"])
def test_long_codes_survive_a_gap_however_far_down(read, last):
    codes = [str(1234567890123456789 + number) for number in range(300)]
    table, told = read(column([*codes, last]))
    assert table["v"] == [*codes, last if last.isdecimal() else None]
    assert "Kept as codes" in told


def test_what_only_the_last_rows_show_settles_the_column(read):
    numbers = [str(number) for number in range(1000, 1300)]
    assert read(column([*numbers, "0042"]))[0]["v"] == [*numbers, "0042"]
    assert read(column(["01/02/2024"] * 300 + ["13/02/2024"]))[0]["v"][0] == pd.Timestamp("2024-02-01")
    assert read("v;n\n" + "".join(f"1.{n};1\n" for n in range(100, 400)) + "2,5;1\n")[0]["v"][0] == 1100
    assert read(column(["007", "12"]), numbers=["v"])[0]["v"] == [7, 12]


def test_a_year_that_may_come_first_is_asked_about(read):
    dates = pd.date_range("2021-03-01", periods=60)
    content = column(dates.strftime("%y-%m-%d"))
    table, told = read(content)
    assert (table["v"][0], "data.yearfirst" in told) == ("21-03-01", True)
    assert read(content, yearfirst=True)[0]["v"] == dates.tolist()
    assert read(content, dayfirst=True)[0]["v"][0] == pd.Timestamp("2001-03-21")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\nhello there\n#win now\n# one more\nsee you\n", ["hello there", "#win now", "# one more", "see you"]),
        ("# made by a tool\nv\n1\n#2 was wrong\n3\n", [1, 3]),
        ("when\n2020-03-01 10:00:00\n2020-03-02 10:00:00\n", days("2020-03-01 10:00", "2020-03-02 10:00")),
        ("sent at\n3/13/2020 1:00 PM\n3/14/2020 2:00 PM\n", days("2020-03-13 13:00", "2020-03-14 14:00")),
        ("name\n" + "Ada King\nAlan Turing\n" * 9, ["Ada King", "Alan Turing"] * 9),
        ("v\n1\n2\n\n\n3\n\n\n", [1, 2, None, None, 3]),
        ('v\n""\n1\n2\n""\n', [None, 1, 2, None]),
        ("v\r\r\n1\r\r\n2\r\r\n3\r\r\n", [1, 2, 3]),
    ],
)
def test_a_table_of_one_column(read, content, expected):
    assert list(read(content)[0].values()) == [expected]


BODY = "".join(f"n{number},{number},{number / 2}\n" for number in range(30))
CLEAN = {"name": [f"n{n}" for n in range(30)], "x": list(range(30)), "y": [n / 2 for n in range(30)]}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (f"name,x,y\n{BODY},435,217.5\n", "totals: line 32"),
        (f"name,x,y\n{BODY}\nTotal for 2024,435,7.25\n", "totals: line 33"),
        (f"name,x,y\n{BODY}Total,1,2\n,,\n", "totals: line 32"),
        ("name,x,y\n" + BODY.replace("n9,", "\ufeffname,x,y\nn9,"), "repeated header: line 11"),
        (f"Who,Size,\nname,x,y\n{BODY}", "names from line 2"),
        (f"Who,Size,Size\nname,x,y\n{BODY}", "names from line 2"),
        (f"name,Size,\n,x,y\n{BODY}", "names from line 2"),
        (f"name,x,y\n,cm,kg\n{BODY}", "line 2, a row of units"),
        (f"name,x,y\n-,[cm],\n{BODY}", "line 2, a row of units"),
        ("name,x,y\n" + BODY.replace("n9,", " , , \nn9,"), "blank row: line 11"),
        ("name,x,y\n" + BODY.replace("n9,", "#checked\nn9,"), "comment: line 11"),
        ("name,x,y,\n" + BODY.replace("\n", ",\n"), ""),
    ],
)
def test_rows_that_are_not_data_are_left_out_with_a_note(read, content, said):
    table, told = read(content)
    assert (table, said in told, "data.tidy" in told) == (CLEAN, True, bool(said))


@pytest.mark.parametrize("row", [",434,217", ",435,7", "#31,,", "#N/A,1,2"])
def test_a_last_row_that_only_looks_odd_is_data(read, row):
    assert len(read(f"name,x,y\n{BODY}{row}\n")[0]["x"]) == 31


def test_tidy_can_be_turned_off(read):
    table, told = read(",x,y\na,1,2\nb,3,4\n# c,,\nTotal,4,6\n", tidy=False)
    assert (table["0"], told) == (["a", "b", "# c", "Total"], "")


def test_repeated_names_take_their_groups(read):
    assert list(read("Day,,Night,\nmin,max,min,max\n1,2,3,4\n5,6,7,8\n")[0]) == [
        "Day min",
        "Day max",
        "Night min",
        "Night max",
    ]


def test_two_stray_quotes_that_join_rows_are_told(read):
    assert "line 3" in read("name,x,y\n" + BODY.replace("n1,", '"n1,').replace("n3,", 'n3",'))[1]


@pytest.mark.parametrize(("encoding", "towns"), [("cp1250", ["Łódź", "Plzeň"]), ("shift_jis", ["東京", "ポスト"])])
def test_an_encoding_is_a_setting_and_a_guess_is_shown(read, encoding, towns):
    content = column(towns).encode(encoding)
    assert read(content, encoding=encoding) == ({"v": towns, "n": [0, 1]}, "")
    table, told = read(content)
    assert all(part in told for part in ("cp1252", table["v"][0], "data.encoding"))


def test_one_bad_byte(read):
    content = column(["Zürich"] * 9).encode() + b"Gen\xe8ve,9\n"
    assert "ZÃ¼rich" in read(content)[1]
    with pytest.raises(InputError, match=r"line 11: this is not utf-8\. data\.encoding"):
        read(content, encoding="utf-8")
    with pytest.raises(InputError, match=r"data\.encoding"):
        read(content, encoding="klingon")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_be_far_down(read, encoding):
    assert read(column(["Oslo " * 2_000] * 30 + ["Köln"]).encode(encoding))[0]["v"][-1] == "Köln"


@pytest.mark.parametrize("first", ["Oslo", "Zürich"])
def test_utf_8_is_read_wherever_the_bytes_that_choose_the_encoding_end(read, first, monkeypatch):
    content = column([first] + ["Oslo"] * 20 + ["Köln"]).encode()
    accent = content.index("ö".encode())
    for size in range(accent - 3, accent + 6):  # so that it falls on either side of their end, and across it
        monkeypatch.setattr(files, "HEAD_BYTES", size)
        assert read(content)[0]["v"][::21] == [first, "Köln"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-32-le"])
def test_a_wide_encoding_is_read_past_the_bytes_that_choose_it(read, encoding, monkeypatch):
    monkeypatch.setattr(files, "HEAD_BYTES", 1024)
    assert read(column(["Köln"] * 100).encode(encoding))[0]["v"] == ["Köln"] * 100


def test_past_the_bytes_that_choose_the_encoding_only_utf_8_is_read(read, monkeypatch):
    monkeypatch.setattr(files, "HEAD_BYTES", 64)
    towns = column(["Oslo"] * 20 + ["Köln"])
    assert read(towns.encode())[0]["v"][-1] == read(towns.encode("cp1252"), encoding="cp1252")[0]["v"][-1] == "Köln"
    with pytest.raises(InputError, match="line 22: this is not utf-8"):
        read(towns.encode("cp1252"))


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, written in files.items():
            archive.writestr(name, written)
    return content.getvalue()


def test_compressed_files_and_more_formats(read, tmp_path):
    table, csv = pd.DataFrame(CLEAN), f"name,x,y\n{BODY}".encode()
    files = {
        "t.csv.bz2": bz2.compress(csv),
        "t.csv.xz": lzma.compress(csv),
        "unpacked by a browser.csv.gz": csv,
        "t.zip": zipped({"in/t.csv": csv, "__MACOSX/in/._t.csv": b"\0"}),
        "parquet.zip": zipped({"t.parquet": table.to_parquet()}),
        "rows.json": table.to_json(orient="records", indent=1),
        "columns.json": table.to_json(),
        "lines.json": table.to_json(orient="records", lines=True),
        "t.json.gz": gzip.compress(json.dumps(CLEAN).encode()),
        "t.feather": None,
        "t.dta": None,
    }
    table.to_feather(tmp_path / "t.feather")
    table.to_stata(tmp_path / "t.dta", write_index=False)
    for name, content in files.items():
        assert read(content, name) == (CLEAN, ""), name
    with pytest.raises(InputError, match=r'"a\.csv", "b\.csv"'):
        read(zipped({"a.csv": csv, "b.csv": csv}), "two.zip")


def workbook(rows, merges=()):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    book.save(content)
    return content.getvalue()


def test_a_merged_label_belongs_to_each_of_its_rows(read):
    rows = [
        [],
        [None, "Depths"],
        [None, "site", "depth"],
        *([None, *row] for row in zip("a  b ", range(5), strict=True)),
    ]
    assert read(workbook(rows, ["B4:B6", "B7:B8", "B2:C2"]), "t.xlsx")[0] == {"site": [*"aaabb"], "depth": [*range(5)]}


def test_a_workbooks_cell_is_what_it_says(read):
    noon = datetime.datetime(2024, 2, 1, 12)
    rows = [
        ["a", "b", "mixed", "code", "at", "is"],
        [1.125, "1,5", 1.125, "7", noon, True],
        [3.375, "2,5", "2,5", "8", noon, False],
    ]
    expected = {
        "a": [1.125, 3.375],
        "b": ["1,5", "2,5"],
        "mixed": [1.125, 2.5],
        "code": ["7", "8"],
        "at": [noon] * 2,
        "is": [True, False],
    }
    for settings in ({}, {"decimal": "comma"}):
        assert read(workbook(rows), "t.xlsx", **settings)[0] == expected
    assert read(workbook(rows), "t.xlsx", numbers=["b"])[0] == expected | {"b": [1.5, 2.5]}


def test_parquets_types_and_index_stand(read, tmp_path):
    table = pd.DataFrame(
        {
            "code": ["007", "07", "7"],
            "word": ["NA", "Yes", "yes"],
            "whole": [1.0, 2.0, 3.0],
            "is": [True, False, True],
            "at": pd.date_range("2024-10-27 01:30", periods=3, freq="h", tz="Europe/Berlin"),
            "long": np.array([2**64 - 1, 2**64 - 2, 1], np.uint64),
        },
        pd.date_range("2024-01-01", periods=3),
    )
    assert read(table.to_parquet(), "t.parquet")[1] == ""
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.parquet"), table.reset_index())
    by_year = table.set_axis(pd.RangeIndex(2001, 2004, name="year"))
    assert read(by_year.to_parquet(), "t.parquet")[0]["year"] == [2001, 2002, 2003]
    assert "first column" in read(table.set_axis([5, 1, 9]).to_parquet(), "t.parquet")[1]
    others = {"price": [Decimal("1.125"), None], "id": [2**62 + 1, None], "day": [datetime.date(2024, 1, 2), None]}
    pyarrow.parquet.write_table(pa.table(others), tmp_path / "t.parquet")
    first = [values[0] for values in read(None, "t.parquet")[0].values()]
    assert first == [1.125, str(2**62 + 1), pd.Timestamp("2024-01-02")]


def test_arffs_escapes_comments_and_types(read):
    content = (
        "@relation r\n@attribute t string\n@attribute c {1,2,10} % levels\n@attribute n numeric\n"
        "@attribute d date \"dd/MM/yyyy\"\n@attribute y {u,v}\n@data\n'one\\ntwo',1,007,01/02/2024,u % note\n"
        "'5%, it\\'s',10,?,?,v\n'?',2,1.125,02/02/2024,\"u\"\n"
    )
    assert read(content, "t.arff")[0] == {
        "t": ["one\ntwo", "5%, it's", "?"],
        "c": ["1", "10", "2"],
        "n": [7, None, 1.125],
        "d": [pd.Timestamp("2024-02-01"), None, pd.Timestamp("2024-02-02")],
        "y": ["u", "v", "u"],
    }
    with pytest.raises(InputError, match='line 8, column "n": "x"'):
        read(content.replace("007", "x"), "t.arff")


def test_a_sparse_matrix_is_read_and_a_matlab_table_is_refused(read, tmp_path):
    X = scipy.sparse.csc_array([[0, 1.5], [2, 0], [0, 0]])
    expected = {"0": [0, 2, 0], "1": [1.5, 0, 0]}
    scipy.io.savemat(tmp_path / "old.mat", {"X": X})
    scipy.sparse.save_npz(tmp_path / "X.npz", X)
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        group = file.create_group("X")
        group.attrs.update({"MATLAB_class": np.bytes_("double"), "MATLAB_sparse": np.uint64(3)})
        group.update({"data": X.data, "ir": X.indices.astype(np.uint64), "jc": X.indptr.astype(np.uint64)})
    for name in ("old.mat", "X.npz", "new.mat"):
        assert read(None, name)[0] == expected
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["T"] = np.array([[0xDD000000, 2, 1, 1, 1, 1]], np.uint32)
        file["T"].attrs.update({"MATLAB_class": np.bytes_("table"), "MATLAB_object_decode": 3})
    with pytest.raises(InputError, match='"T" is no matrix: export it'):
        read(None, "new.mat")


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet", "t.zip"])
def test_a_file_of_no_bytes_is_called_empty(read, name):
    with pytest.raises(InputError, match="is empty"):
        read(b"", name)


def test_a_minus_may_follow_any_decimals(read):
    assert read(column(["1.1595-", "2.5-", "3.25"]))[0]["v"] == [-1.1595, -2.5, 3.25]


@pytest.mark.parametrize("suffix", ["feather", "parquet"])
def test_a_stored_column_that_is_damaged_is_refused(read, suffix):
    content = io.BytesIO()
    options = {"compression": "uncompressed"} if suffix == "feather" else {"compression": None}
    getattr(pd.DataFrame({"town": ["Lund", "Oslo"]}), f"to_{suffix}")(content, **options)
    with pytest.raises(InputError, match="cannot be read"):
        read(content.getvalue().replace(b"Oslo", b"Os\xfflo"[:4]), f"t.{suffix}")


@pytest.mark.parametrize("zone", ["+00", " UTC", " +0000 UTC", "Z", " GMT"])
def test_times_as_databases_export_them(read, zone):
    found, _ = read(column([f"2023-04-30 01:00:00{zone}", f"2023-04-29 01:00:00.5{zone}"]))
    assert found["v"] == days("2023-04-30 01:00", "2023-04-29 01:00:00.5")


@pytest.mark.parametrize("years", [(1965, 1984), (1930, 2005), (1995, 2030), (2001, 2024)])
def test_years_of_two_digits_stay_in_one_run(read, years):
    dates = [pd.Timestamp(year, 1, 15) for year in range(years[0], years[1] + 1)]
    found, told = read(column([f"{date:%m/%d/%y}" for date in dates]), dayfirst=False)
    assert found["v"] == dates
    assert f"is {years[0]}-01-15" in told


def test_parquet_from_spark_and_pandas(read, tmp_path):
    table = pa.table({"t": [datetime.datetime(9999, 12, 31)], "b": ["café".encode()]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(None, "t.parquet")[0] == {"t": days("9999-12-31"), "b": ["café"]}
    pd.DataFrame({"month": pd.Series(["2022-01", None], dtype="period[M]")}).to_parquet(tmp_path / "t.parquet")
    assert read(None, "t.parquet")[0] == {"month": [*days("2022-01-01"), None]}


def test_periods_are_known_by_their_tags_too():
    tags = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    table = pa.table([[624]], schema=pa.schema([pa.field("month", pa.int64(), metadata=tags)]))
    assert arrow_cells(table).columns["month"].values.to_pylist() == days("2022-01-01")


def test_an_arrow_stream(read, tmp_path):
    table = pa.table({"a": [1, 2]})
    with pa.ipc.new_stream(tmp_path / "t.arrow", table.schema) as stream:
        stream.write(table)
    assert read(None, "t.arrow")[0] == {"a": [1, 2]}


def test_durations_are_days_and_unsaved_formulas_are_named(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [["worked", "n", "twice"], *([datetime.timedelta(hours=hours), 1, "=B2*2"] for hours in (6, 36))]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    found, told = read(None, "t.xlsx")
    assert found["worked"] == [0.25, 1.5]
    assert 'no saved values: column "twice"' in told
    assert read(column(["0 days 06:00:00", "1 day, 12:00:00", ""]))[0]["v"] == [0.25, 1.5, None]


def test_stata_labels_that_are_few_or_repeat(read, tmp_path):
    labels = {"age": {90: "90 or older"}, "area": {1: "north", 2: "other", 3: "other"}}
    table = pd.DataFrame({"age": [90, 18, 40], "area": [1, 2, 3]})
    table.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    found, told = read(None, "t.dta")
    assert found == {"age": [90, 18, 40], "area": ["north", "other", "other"]}
    assert 'only some values have a label: column "age"' in told
    assert 'the same label: column "area"' in told


@pytest.mark.parametrize("index", [[0, 1, 2], ["ann", "bob", "cy"]])
@pytest.mark.parametrize("orient", ["index", "columns", "records", "split", "table"])
def test_json_in_each_orientation(read, orient, index):
    table = pd.DataFrame({"x": [0.5, 1.5, None], "g": ["a", "b", "c"]}, index)
    found, _ = read(table.to_json(orient=orient), "t.json")
    assert {name: found[name] for name in table} == cells(table)


@pytest.mark.parametrize("rows", ["1\t'x y'\n2 z", "1,'x y',{5}\n2,z, {0.5}", "{0 1, 1 'x y'}, {5}\n{0 2, 1 z}"])
def test_arff_with_tabs_or_weights(read, rows):
    found, told = read(f"@relation r\n@attribute a\tnumeric\n@attribute c {{'x y',z}}\n@data\n{rows}\n", "t.arff")
    assert found == {"a": [1, 2], "c": ["x y", "z"]}
    assert ("weights" in told) == ("{" in rows)


def test_arff_with_milliseconds(read):
    content = '@relation r\n@attribute d date "yyyy-MM-dd HH:mm:ss.SSS"\n@data\n"2020-01-02 03:04:05.120"\n'
    assert read(content, "t.arff")[0] == {"d": days("2020-01-02 03:04:05.12")}


def test_true_and_false_are_labels_unless_they_are_asked_for_as_numbers(read):
    assert read(column(["True", "False", ""]))[0]["v"] == ["True", "False", None]
    assert read(column(["True", "False", ""]), numbers=["v"])[0]["v"] == [1, 0, None]
