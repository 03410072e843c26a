"""python -m benchmarks [--device cuda]: every benchmark, each in a process of its own."""

import subprocess
import sys

if __name__ == "__main__":
    names = [
        "naive_bayes",
        "changepoint",
        "series",
        "forecasts",
        "demand",
        "boosting",
        "regression",
        "comparison",
        "experiments",
    ]
    names += ["tables", "hard_tables", "real_rows", "speakers", "reading", "scale"]
    sys.exit(max(subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]) for name in names))
