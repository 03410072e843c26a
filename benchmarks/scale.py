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
from pathlib import Path
from typing import Any

import numpy as np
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
    main([importing, large_file], ["pandas", "pyarrow"])
