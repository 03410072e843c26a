import csv
import errno
import io
import json
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch
from matplotlib import font_manager

from torchbayes import InputError
from torchbayes.report.folder import write_folder
from torchbayes.report.plots import canvas
from torchbayes.report.plots.canvas import name_axes, panels
from torchbayes.report.rendering import result_files
from torchbayes.report.result import Grid, Picture, Result

MARKUP = r"<script>$\frac{$"


def test_users_text_stays_text():
    figure, (axes,) = panels()
    name_axes(axes, MARKUP, MARKUP, MARKUP)
    table = pd.DataFrame({"=name": ["=1+1", "-3.5", "-a", "@x", "plain", "-5%", "-1+2"], "n": [-1.5] * 7})
    body = [MARKUP, Picture("p", MARKUP, figure), Grid(MARKUP, [MARKUP], [[MARKUP]])]
    files = result_files(Result(MARKUP, MARKUP, {}, body, [MARKUP], {"t.csv": table}))
    assert b"<script" not in files["report.html"]
    assert axes.get_xlabel() == r"<script>\$\frac{\$"
    names, numbers = zip(*csv.reader(io.StringIO(files["t.csv"].decode())), strict=True)
    assert names == ("'=name", "'=1+1", "-3.5", "'-a", "'@x", "plain", "-5%", "'-1+2")
    assert numbers[1] == "-1.5"


def test_json_is_strict():
    files = result_files(Result("", "", {"a": torch.tensor([1, -torch.inf]), "b": {2: float("inf")}}))
    assert json.loads(files["results.json"]) == {"a": [1, "-inf"], "b": {"2": "inf"}}
    with pytest.raises(ValueError, match="float"):
        result_files(Result("", "", {"a": float("nan")}))


def visible(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def test_a_rerun_removes_the_earlier_run_and_nothing_else(tmp_path):
    write_folder(tmp_path, {"a.csv": b"1", "figures/old.png": b"1"})
    (tmp_path / "figures/mine.png").write_bytes(b"mine")
    write_folder(tmp_path, {"b.csv": b"2"})
    assert visible(tmp_path) == {"b.csv": b"2", "mine.png": b"mine"}


def test_an_input_is_never_overwritten_or_removed(tmp_path):
    write_folder(tmp_path, {"a.csv": b"1"})
    with pytest.raises(InputError, match="overwrite the input"):
        write_folder(tmp_path, {"a.csv": b"2"}, [tmp_path / "a.csv"])
    write_folder(tmp_path, {"b.csv": b"2"}, [tmp_path / "a.csv"])
    assert visible(tmp_path) == {"a.csv": b"1", "b.csv": b"2"}


def test_a_full_disk_leaves_the_earlier_files(tmp_path, monkeypatch):
    write_folder(tmp_path, {"a": b"old", "b": b"old"})
    write = Path.write_bytes

    def fill_up(file, content):
        if content == b"too much":
            raise OSError(28, "No space left on device")
        write(file, content)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(InputError, match="No space left"):
        write_folder(tmp_path, {"a": b"new", "b": b"too much"})
    assert visible(tmp_path) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_being_stopped_never_leaves_half_of_each_run(stop, tmp_path, monkeypatch, request):
    before = signal.signal(stop, signal.default_int_handler)  # a job in the background ignores Ctrl-C
    request.addfinalizer(lambda: signal.signal(stop, before))
    write_folder(tmp_path, {"a": b"old", "b": b"old"})
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (signal.raise_signal(stop), replace(*paths)))
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, {"a": b"new", "b": b"new"})
    assert visible(tmp_path) == {"a": b"new", "b": b"new"}


def test_a_file_that_no_run_wrote_is_not_overwritten(command):
    Path("t.csv").write_text("x,y\n" + "1,a\n2,b\n" * 10)
    Path("out").mkdir()
    Path("out/predictions.csv").write_text("mine")
    assert "predictions.csv would be overwritten" in command.error("problem=classify", "data.path=t.csv")
    assert visible(Path("out")) == {"predictions.csv": b"mine"}


def test_nor_is_one_that_was_edited_since(tmp_path):
    write_folder(tmp_path, {"a": b"old", "b": b"old"})
    (tmp_path / "a").write_bytes(b"old, with remarks")
    with pytest.raises(InputError, match="would be overwritten"):
        write_folder(tmp_path, {"a": b"new"})
    write_folder(tmp_path, {"c": b"new"})
    assert visible(tmp_path) == {"a": b"old, with remarks", "c": b"new"}


def test_the_first_releases_files_and_a_runs_input_stay_ours(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    (tmp_path / ".torchbayes-files").write_text("model\n../elsewhere")
    write_folder(tmp_path, {"a": b"1"}, [tmp_path / "model"])
    write_folder(tmp_path, {"model": b"new"})
    assert visible(tmp_path) == {"model": b"new"}


@pytest.mark.parametrize("locked", ["a", "b", "stale"])
def test_a_locked_file_leaves_the_earlier_run_whole(locked, tmp_path, monkeypatch):
    earlier = {"a": b"old", "b": b"old", "stale": b"old"}
    write_folder(tmp_path, earlier)

    def refusing(act):
        def guarded(*paths):
            if tmp_path / locked in paths:  # as Windows does while a spreadsheet has it open
                raise PermissionError(13, "Permission denied")
            return act(*paths)

        return guarded

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, refusing(getattr(Path, name)))
        with pytest.raises(InputError, match=f"{locked}: Permission denied"):
            write_folder(tmp_path, {"a": b"new", "added": b"new", "b": b"new"})
    assert visible(tmp_path) == earlier
    write_folder(tmp_path, {"a": b"new"})
    assert visible(tmp_path) == {"a": b"new"}


def test_the_next_run_clears_what_a_killed_one_left(tmp_path):
    (tmp_path / ".writing-x1").mkdir()
    (tmp_path / ".writing-x1/0").write_bytes(b"half")
    write_folder(tmp_path, {"a": b"1"})
    assert sorted(file.name for file in tmp_path.iterdir()) == [".torchbayes-files", "a"]


@pytest.mark.parametrize(("label", "has_mark"), [("Köln", True), ("Oslo", False)])
def test_a_csv_with_accents_is_marked_as_utf_8_for_excel(label, has_mark, command):
    Path("t.csv").write_text("x,y\n" + f"1,{label}\n2,Rome\n" * 10, "utf-8")
    command.run("problem=classify", "data.path=t.csv")
    short = result_files(Result("", "", csv_files={"t.csv": pd.DataFrame({"town": [label]})}))["t.csv"]
    for content in (short, Path("out/predictions.csv").read_bytes()):
        assert content.startswith(b"\xef\xbb\xbf") == has_mark
        assert label in content.decode("utf-8-sig")


def test_a_label_is_drawn_in_a_font_that_has_it_or_a_note_says_that_none_does(monkeypatch):
    # Of matplotlib's own fonts, only STIX has the first of these, and none the second.
    bundled = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", bundled)
    monkeypatch.setattr(canvas, "_installed", canvas._installed.__wrapped__)
    monkeypatch.setattr(canvas, "_family_with", canvas._family_with.__wrapped__)
    notes = []
    for label in ("東", "の"):
        figure, (axes,) = panels()
        axes.bar([label], [1])
        files = result_files(Result("", "", body=[Picture("p", "", figure)]))
        notes.append(json.loads(files["results.json"]).get("notes", []))
    assert (len(notes[0]), '"東"' in notes[0][0], notes[1]) == (1, True, [])
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each glyph that it lacks
        figure.savefig(io.BytesIO())


def test_runs_into_one_folder_take_turns(tmp_path):
    def run(index):
        write_folder(tmp_path / "out", {name: str(index).encode() * 100_000 for name in "abc"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(12)))
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == [".torchbayes-files", "a", "b", "c"]
    assert len({(tmp_path / "out" / name).read_bytes() for name in "abc"}) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C there")
def test_ctrl_c_while_torch_loads_prints_one_line():
    program = """
import signal
import subprocess
import sys, sys
class Keyboard:
    def find_spec(self, name, *_):
        if name == "torch":
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Keyboard())
from torchbayes.cli import main
main()
"""
    ended = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (130, "Interrupted.\n")


@pytest.mark.parametrize("refusal", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_folder_is_written_on_a_mount_that_refuses_locks(tmp_path, monkeypatch, refusal):
    def flock(*_):
        raise OSError(refusal, "no locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    write_folder(tmp_path, {"report.html": b"whole"})
    assert sorted(file.name for file in tmp_path.iterdir()) == [".torchbayes-files", "report.html"]
