"""What the reader finds reaches the model, the notes and the predictions."""

import csv
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import torchbayes as tb

either_way = pytest.mark.parametrize("stream", ["data.stream=true", "data.stream=false"])
STEP = np.repeat([0.0, 10.0], [20, 40]) + np.random.default_rng(0).normal(size=60).round(2)


def predicted(command, path, *settings):
    results = command.results("problem=predict", "model_path=fit/model.safetensors", f"data.path={path}", *settings)
    return pd.read_csv("out/predictions.csv", dtype={"predicted": object}).predicted, " ".join(results["notes"])


@either_way
def test_genotypes_and_versions_are_classes_apart(command, stream):
    genotypes, versions = ["AA", "Aa", "aa"] * 40, ["1.1", "1.10", "1.2"] * 40
    pd.DataFrame({"genotype": genotypes, "version": versions}).to_csv("t.csv", index=False)
    for problem in ("problem=classify", "problem=boost"):
        results = command.results(problem, "data.path=t.csv", stream)
        assert (results["classes"], results["test_accuracy"]) == (["1.1", "1.10", "1.2"], 1)


@either_way
def test_a_note_is_in_the_summary_the_report_and_the_results(command, stream):
    Path("t.csv").write_text("x,y\n" + "1,Yes\n2,no\n1,Yes\n1,yes\n" * 10)
    notes = command.results("problem=classify", "data.path=t.csv", stream)["notes"]
    page = Path("out/report.html").read_text("utf-8").replace("&#34;", '"')
    for place in (" ".join(notes), command.capsys.readouterr().out, page):
        assert '"yes" as "Yes" in column "y". data.categories' in place


@pytest.mark.parametrize("form", ["%d-%b-%y", "%b-%y", "%YQ%q", "%d.%m.%y"])
def test_newest_first_in_any_spelling_is_put_in_order(command, form):
    periods = pd.period_range("2001-01-01", periods=60, freq={"%b-%y": "M", "%YQ%q": "Q"}.get(form, "D"))
    pd.DataFrame({"date": periods.strftime(form), "v": STEP})[::-1].to_csv("t.csv", index=False)
    assert command.results("problem=segment", "data.path=t.csv")["changepoints"] == [20]


def test_dates_in_doubt_are_not_reordered(command):
    pd.DataFrame({"date": pd.date_range("2021-03-01", periods=60).strftime("%y-%m-%d"), "v": STEP}).to_csv(
        "t.csv", index=False
    )
    results = command.results("problem=segment", "data.path=t.csv")
    assert (results["changepoints"], "data.yearfirst" in " ".join(results["notes"])) == ([20], True)
    assert "data.yearfirst" in command.error("problem=regress", "data.path=t.csv")


@pytest.mark.parametrize("channels", [1, 2])
def test_a_blank_row_of_a_series_without_a_time_is_a_gap(command, channels):
    rows = [",".join([f"{value:.2f}" * (row not in (5, 6, 7))] * channels) for row, value in enumerate(STEP)]
    Path("t.csv").write_text("\n".join([",".join("vw"[:channels]), *rows]))
    results = command.results("problem=segment", "data.path=t.csv")
    assert (results["rows_read"], results["rows_left_out"], results["changepoints"]) == (60, 3, [20])


def test_the_hour_that_clocks_repeat_is_not_interleaved(command):
    times = pd.date_range("2024-10-27 01:10", periods=60, freq="3min", tz="Europe/Berlin")
    pd.DataFrame({"time": times, "v": STEP[::-1]}).to_parquet("t.parquet")
    results = command.results("problem=segment", "data.path=t.parquet")
    assert (results["changepoints"], results["times"]) == ([40], ["2024-10-27 02:10:00+01:00"])


DRAW = np.random.default_rng(0)
METRES, DAYS = (
    DRAW.integers(1000, 9000, 200),
    pd.Timestamp("2024-01-01") + pd.to_timedelta(DRAW.integers(360, size=200), "D"),
)
HABITS = {
    "data.decimal=comma": ([f"{value / 1000:.3f}" for value in METRES], METRES > 5000, "a comma, as in training"),
    "data.missing=[-999]": (np.where(METRES % 3, METRES, -999), METRES > 5000, '"-999"'),
    "data.dayfirst=null": (DAYS.strftime("%d/%m/%Y"), DAYS.month > 6, "day first, as in training"),
    "data.encoding=cp1251": (np.where(METRES > 5000, "да", "нет"), METRES > 5000, "cp1251"),
    "data.categories=[x]": (np.where(METRES > 5000, "NA", "na"), METRES > 5000, ""),
}


@either_way
@pytest.mark.parametrize("setting", HABITS)
def test_a_model_remembers_how_its_file_was_read(command, setting, stream):
    cells, is_far, said = HABITS[setting]
    table = pd.DataFrame({"x": cells, "y": np.where(is_far, "far", "near")})
    table.to_csv("t.csv", index=False, encoding="cp1251")
    command.run("problem=classify", "data.path=t.csv", setting, "out=fit")
    tb.save(tb.load("fit/model.safetensors"), "fit/model.safetensors")
    tested = pd.read_csv("fit/predictions.csv")
    tested = tested[DAYS.day[tested.line - 2] <= 12]
    table.iloc[tested.line - 2].to_csv("new.csv", index=False, encoding="cp1251")
    _, notes = predicted(command, "new.csv", stream)
    assert pd.read_csv("out/predictions.csv")["P(far)"].tolist() == pytest.approx(tested["P(far)"].tolist())
    assert said in notes


def test_unless_the_new_file_plainly_differs(command):
    Path("t.csv").write_text(
        "x;y\n" + "".join(f"{value // 1000}.{value % 1000:03};{value + value % 7}\n" for value in METRES)
    )
    command.run("problem=regress", "data.path=t.csv", "data.decimal=comma", "out=fit")
    Path("new.csv").write_text("x\n2500.5\n")
    assert float(predicted(command, "new.csv")[0][0]) == pytest.approx(2503, abs=3)


def per_cent_workbook(path, rows):
    book = openpyxl.Workbook()
    for row in [["rate", "y"], *rows]:
        book.active.append(row)
    for cell in book.active["A"]:
        cell.number_format = "0%"
    book.save(path)


@pytest.mark.parametrize("trained_on", ["t.csv", "t.xlsx"])
def test_25_per_cent_is_one_number_in_text_and_in_a_workbook(command, trained_on):
    rows = [(rate, 2 * rate + rate % 3 - 1) for rate in range(1, 100)]
    Path("t.csv").write_text("rate,y\n" + "".join(f"{rate}%,{y}\n" for rate, y in rows))
    per_cent_workbook("t.xlsx", [[rate / 100, y] for rate, y in rows])
    command.run("problem=regress", f"data.path={trained_on}", "out=fit")
    for path in ("t.csv", "t.xlsx"):
        assert float(predicted(command, path)[0][24]) == pytest.approx(50, abs=1)


@either_way
def test_predict_gives_the_users_own_cells_back(command, stream):
    Path("t.csv").write_text("x,y\n" + "1,a\n2,b\n" * 10)
    command.run("problem=classify", "data.path=t.csv", "out=fit")
    rows = [
        ["", "x", "id", "note", "note", "amount"],
        ["cust0", "1.0", "1234567890123456789", " spaced ", "NA", "(1,200)"],
        ["cust1", "2", "", "two\nlines", "007", "-5%"],
    ]
    with Path("new.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    ids = pd.array([1234567890123456789, None], "Int64")
    pd.DataFrame({"x": [1, 2], "id": ids}, [7, 3]).iloc[[0, 1, 1]].to_parquet("new.parquet")
    from_parquet = [["", "x", "id"], ["7", "1", "1234567890123456789"], ["3", "2", ""], ["3", "2", ""]]
    for path, expected in (("new.csv", rows), ("new.parquet", from_parquet)):
        assert predicted(command, path, stream)[0].tolist()[:2] == ["a", "b"]
        with Path("out/predictions.csv").open(newline="") as file:
            assert [row[:-3] for row in csv.reader(file)] == expected


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin"])
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_changes_are_told_in_local_time(command, capsys, kind, zone):
    sales = 100 + 20.0 * (np.arange(60) >= 36) + np.random.default_rng(0).normal(size=60)
    table = pd.DataFrame({"month": pd.date_range("2019-01-01", periods=60, freq="MS", tz=zone), "sales": sales})
    getattr(table[::-1], f"to_{kind}")(f"t.{kind}", index=False)
    assert command.results("problem=segment", f"data.path=t.{kind}")["times"] == ["2022-01-01"]
    assert re.search(r"rose 20%.* in January 2022", capsys.readouterr().out)
