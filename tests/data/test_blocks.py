"""Text is parsed in blocks, some columns straight to numbers. Neither may show in the table."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from torchbayes import InputError
from torchbayes.data import files, read_table
from torchbayes.data.formats import delimited
from torchbayes.data.options import Reading
from torchbayes.data.reader import Reader

pytestmark = pytest.mark.filterwarnings("ignore::torchbayes.ModelWarning")
ROWS = [f"{x:.4f},r{n % 3},{x * x:.5f}\n" for n, x in enumerate(np.random.default_rng(0).normal(size=600))]


@pytest.mark.parametrize("size", [300, 301, 377, 1000])
def test_a_block_may_end_inside_a_quoted_cell(size, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", size)
    draw = np.random.default_rng(size)
    cells = ["".join(draw.choice(list('ab",\n\n'), draw.integers(1, 500 if n % 9 else 9))) for n in range(80)]
    rows = [["n", "one", "two"], *([str(n), "x", "y"] for n in range(60))]
    rows += [[str(n), one, two] for n, (one, two) in enumerate(zip(cells[::2], cells[1::2], strict=True))]
    csv.writer(written := io.StringIO(), lineterminator="\n").writerows(rows)
    (tmp_path / "t.csv").write_text(written.getvalue())
    parser = csv.reader(io.StringIO(written.getvalue()))
    lines = [parser.line_num + 1 for _ in parser]
    found = pd.concat(chunk.as_written() for chunk in Reader(tmp_path / "t.csv", Reading()).chunks(""))
    assert (found.to_numpy().tolist(), found.index.tolist()) == (rows[1:], lines[:-1])


def outcome(file, **settings):
    try:
        table = read_table(file, **settings)
    except InputError as error:
        return str(error)
    return table.to_csv(), table.dtypes.tolist(), table.attrs["notes"]


@pytest.mark.parametrize("settings", [{}, {"categories": ["x"]}, {"decimal": "comma"}, {"missing": ["-999"]}])
@pytest.mark.parametrize(
    "late",
    [
        "",
        "NA,r1,\n",
        "-999,r1,nan\n",
        "oops,r1,1.0\n",
        "word,r1,1.50\n" * 700,
        "inf,r1,1.0\n",
        '"1,5",r1,2\n',
        "\n,,\n",
        "x,kind,y\n",
        "# a comment\n",
        "1.5,r1\n",
        "1.5,r1,2.5,,\n",
        ",Total,\n",
    ],
    ids=lambda late: late[:12],
)
@pytest.mark.parametrize("line", [400, 600])
def test_numbers_parsed_at_once_give_the_same_table_and_messages(late, line, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 4000)
    (file := tmp_path / "t.csv").write_text("".join(["x,kind,y\n", *ROWS[:line], late, *ROWS[line:]]))
    from_text = outcome(file, **settings)
    monkeypatch.setattr(delimited, "QUICK_BYTES", 0)
    assert next(Reader(file, Reading(), chunk_bytes=500).chunks("", ["x"])).columns["x"].values.type == pa.float64()
    assert outcome(file, **settings) == from_text
