"""python -m benchmarks.scale

`large_file` needs 15 GB in the temporary folder.
"""

import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import torch

from benchmarks.harness import isolated, main, peak_megabytes, report
from torchbayes import cli

ROOT = Path(__file__).resolve().parents[1]
FILE_BYTES, MOST_MEGABYTES = 5e9, 1_500
BLOCK_ROWS = 200_000
# Two classes, one standard deviation apart in each of four columns, so the best possible accuracy is Phi(1).
BEST_ACCURACY = statistics.NormalDist().cdf(1)


def write_table(file: Path, size: float) -> int:
    """An identifier, 16 measurements, 2 counts, 3 categories, a number to predict and a class; returns the rows."""
    draw, rows = np.random.default_rng(0), 0
    with file.open("wb") as stream:
        while stream.tell() < size:
            label = draw.integers(2, size=BLOCK_ROWS)
            columns: dict[str, Any] = {"ticket": np.char.add("T", np.arange(rows, rows + BLOCK_ROWS).astype(str))}
            columns |= {f"x{n}": draw.normal(label * (n < 4)).round(5) for n in range(16)}
            columns |= {f"n{n}": draw.poisson(3 + 40 * n, BLOCK_ROWS) for n in range(2)}
            columns |= {f"c{n}": draw.choice(["north", "south", "east", "west"], BLOCK_ROWS) for n in range(3)}
            columns |= {"amount": draw.normal(3 * columns["x5"]).round(3), "label": np.array(["no", "yes"])[label]}
            pyarrow.csv.write_csv(pyarrow.table(columns), stream, pyarrow.csv.WriteOptions(include_header=not rows))
            rows += BLOCK_ROWS
    return rows


def command(folder: str, *arguments: str) -> tuple[dict[str, Any], float, float]:
    """The results, the seconds, and the peak megabytes of the whole process."""
    start = time.perf_counter()
    peak = isolated(_run, folder, arguments)
    return json.loads(Path(folder, "out/results.json").read_text("utf-8")), time.perf_counter() - start, peak


def _run(folder: str, arguments: tuple[str, ...]) -> float:
    os.chdir(folder)
    sys.argv = ["torchbayes", *arguments]
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main()
    return peak_megabytes()


def large_file(device: torch.device) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for size in (FILE_BYTES / 10, FILE_BYTES):
            rows = write_table(Path(folder, "table.csv"), size)
            accuracy, rmse = ("test_accuracy", BEST_ACCURACY), ("test_rmse", 1.0)
            runs = {
                "classify": (accuracy, []),
                "predict": (accuracy, ["model_path=out/model.safetensors"]),
                "regress": (rmse, ["data.target=amount", "model.basis=linear"]),
            }
            for name, ((key, best), settings) in runs.items():
                arguments = [f"problem={name}", *settings, "data.path=table.csv", f"device={device}"]
                results, seconds, peak = command(folder, *arguments)
                right = results["rows_read"] == rows and abs(results[key] - best) < 0.005
                report(
                    f"`{name}`, a CSV of {size / 1e9:g} GB ({rows:,} x 24)",
                    f"{peak:,.0f} MB, {seconds:.0f} s; scores {results[key]:.4f}, where the best is {best:.4f}",
                    "under 1.5 GB",
                    right and peak < MOST_MEGABYTES,
                )


def many_series(device: torch.device) -> None:
    """The whole command, on one core and on two. Only Linux can hold a process to some of its cores."""
    if not hasattr(os, "sched_getaffinity") or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        return
    draw, months = np.random.default_rng(0), np.arange(60)
    logs = draw.normal(5 + 0.2 * np.sin(months * np.pi / 6), 0.05, (1_000, 60))
    logs += draw.choice([0, 0.3], (1_000, 1)) * (months >= draw.integers(15, 45, (1_000, 1)))
    dates = np.tile(np.datetime64("2019-01") + months, 1_000).astype("datetime64[D]")
    table = pyarrow.table({"shop": np.arange(1_000).repeat(60), "month": dates, "sales": np.exp(logs).ravel().round(1)})
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(table, Path(folder, "shops.csv"))
        program = [sys.executable, ROOT / "run.py", "problem=segment", "data.path=shops.csv", "data.by=shop"]
        for count in (1, 2):
            start, hold = time.perf_counter(), partial(os.sched_setaffinity, 0, cores[:count])
            process = subprocess.Popen(
                [*map(str, program), f"device={device}"], cwd=folder, preexec_fn=hold, stdout=subprocess.DEVNULL
            )
            peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1e3
            runs.append((time.perf_counter() - start, peak, pd.read_csv(Path(folder, "out/changes.csv")).round(8)))
    (one, _, changes), (two, peak, others) = runs
    is_same = changes.equals(others)
    report(
        "`segment` on 1,000 monthly series, two cores against one",
        f"{one / two:.2f}x ({two:.0f} s against {one:.0f} s), {'the same' if is_same else 'OTHER'} changes; "
        f"{peak:,.0f} MB in the largest process",
        "1.6x",
        one / two >= 1.6 and is_same,
    )


def importing(device: torch.device) -> None:
    with tempfile.TemporaryDirectory() as cache:  # of bytecode, which an installed package has
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for statement in ("import torchbayes", "from torchbayes import *"):
            program = (
                f"from time import time\na = time()\nimport torch\nb = time()\n{statement}\nprint(b - a, time() - b)"
            )
            runs = [
                subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment).split()
                for _ in range(7)
            ]
            theirs, ours = (statistics.median(map(float, seconds)) for seconds in zip(*runs, strict=True))
            measured = f"adds {ours / theirs:.1%} ({1000 * ours:.0f} ms to {1000 * theirs:,.0f} ms)"
            report(f"`{statement}` after `import torch`", measured, "under 10%", ours < theirs / 10)


if __name__ == "__main__":
    main([importing, many_series, large_file], ["pandas", "pyarrow"])
