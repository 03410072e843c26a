"""python -m benchmarks.reading"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import torch

import torchbayes as tb
from benchmarks.harness import main, report, report_speed, timed


def csv(device: torch.device) -> None:
    draw, times = np.random.default_rng(0), []
    for rows in (100_000, 1_000_000):
        columns: dict[str, Any] = {f"x{n}": draw.normal(size=rows).round(5) for n in range(22)}
        columns |= {f"n{n}": draw.integers(1000, size=rows) for n in range(5)}
        columns |= {f"c{n}": draw.choice(["north", "south", "east", "west"], rows) for n in range(3)}
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "table.csv")
            pyarrow.csv.write_csv(pyarrow.table(columns), file)
            ours, table = timed(partial(tb.data.read_table, file))
            theirs, expected = timed(lambda file=file: pd.read_csv(file))  # type: ignore[misc]
        times.append(ours)
    numbers = expected.select_dtypes("number").columns
    equal = np.allclose(table[numbers], expected[numbers], 1e-14, 0) and table.drop(columns=numbers).equals(
        expected.drop(columns=numbers)
    )
    report_speed("CSV, 1,000,000 x 30, `pandas.read_csv`", ours, theirs, 1 / 1.3, equal, "equal tables")
    report(
        "100,000 to 1,000,000 rows", f"{times[1] / times[0]:.1f}x the time", "at most 12x", times[1] <= 12 * times[0]
    )


if __name__ == "__main__":
    main([csv], ["pandas"])
