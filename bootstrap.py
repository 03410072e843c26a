"""Set up a virtual environment with the tested versions, then run or test torchbayes in it.

    python3 bootstrap.py run [settings ...]
    python3 bootstrap.py test [pytest options ...]
    python3 bootstrap.py lint

The environment is .venv in the checkout, or the folder that TORCHBAYES_VENV names.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = Path(os.environ.get("TORCHBAYES_VENV", ROOT / ".venv")).resolve()
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRAS = {"run": "", "test": "[test]", "lint": "[test,lint]"}  # each holds those before it
LEAST_TORCH = "torch>=2.11"
NO_TORCH = (
    f"pip finds no wheel of {LEAST_TORCH} for this Python. Check that it can reach its index. PyTorch has none for "
    "Intel Macs, 32-bit systems or Alpine Linux, and at first none for a new Python."
)


def python(*arguments: str, folder: Path = ROOT) -> None:
    """Run the environment's Python, and stop with its exit status if it fails."""
    status = subprocess.call([str(PYTHON), *arguments], cwd=folder)
    if status:
        sys.exit(status)


def has_wheel(*requirement: str) -> bool:
    command = [str(PYTHON), "-m", "pip", "install", "--dry-run", "--no-deps", "--only-binary=:all:", *requirement]
    return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


def constraints() -> Path:
    """The tested versions; but where that torch has no wheel, pip may take the newest that has."""
    tested = ROOT / "constraints.txt"
    if has_wheel("-c", str(tested), "torch"):
        return tested
    if not has_wheel(LEAST_TORCH):
        sys.exit(NO_TORCH)
    print("The tested PyTorch has no wheel for this platform, so the newest that has is taken.", flush=True)
    loosened = ENVIRONMENT / "constraints.txt"
    lines = tested.read_text().splitlines(keepends=True)
    loosened.write_text("".join(line for line in lines if not line.startswith("torch==")))
    return loosened


def install(task: str) -> None:
    """Install what the task needs, unless these very requirements are in place."""
    requirements = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(requirements).hexdigest()
    stamp = ENVIRONMENT / f"installed-for-{task}"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing torchbayes into {ENVIRONMENT}; this takes a few minutes, once.", flush=True)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    python("-m", "pip", "install", "--quiet", "-c", str(constraints()), "-e", f".{EXTRAS[task]}")
    for covered in list(EXTRAS)[: list(EXTRAS).index(task) + 1]:
        (ENVIRONMENT / f"installed-for-{covered}").write_text(digest)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is what an older Python meets first
        sys.exit("torchbayes needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in EXTRAS:
        sys.exit(__doc__)
    task, *arguments = sys.argv[1:]
    install(task)
    if task == "run":
        python(str(ROOT / "run.py"), *arguments, folder=Path.cwd())
    elif task == "test":
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # each core has a process of its own
        python("-m", "pytest", "-n", "auto", "--dist", "loadgroup", *arguments)
    else:
        python("-m", "ruff", "check", ".")
        python("-m", "ruff", "format", "--check", ".")
        python("-m", "mypy")


if __name__ == "__main__":
    main()
