"""Timing, memory and the table of results that every benchmark shares."""

import argparse
import multiprocessing
import platform
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch

from torchbayes.core.devices import choose_device

Answer = TypeVar("Answer")
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
PATIENCE_SECONDS = 5.0


def timed(work: Callable[[], Answer], repeats: int = 5) -> tuple[float, Answer]:
    """The least time of a few runs, and the answer. Slow work still gets a second run, since the first may compile."""
    times: list[float] = []
    while len(times) < repeats and (len(times) < 2 or sum(times) < PATIENCE_SECONDS):
        start = time.perf_counter()
        answer = work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), answer


def peak_megabytes() -> float:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def isolated(work: Callable[..., Answer], *arguments: Any) -> Answer:
    """Run in a new process, whose peak memory is then this work's alone."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    ) as pool:
        return pool.submit(work, *arguments).result()


def report(work: str, measured: str, target: str = "", met: bool | None = None) -> None:
    print(f"| {work} | {measured} | {target} | { {True: 'met', False: 'MISSED', None: ''}[met] } |", flush=True)


def report_speed(work: str, ours: float, theirs: float, target: float | None, agreed: bool, detail: str) -> None:
    """A ratio counts only if the answers agree; `detail` says how they were compared."""
    ratio = theirs / ours
    measured = f"{ratio:.3g}x ({ours:.3g} s against {theirs:.3g} s); {'' if agreed else 'NOT '}{detail}"
    report(work, measured, f"{target:g}x" if target else "", agreed and ratio >= target if target else None)


def main(parts: Sequence[Callable[[torch.device], None]], peers: list[str]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    options = parser.parse_args()
    device = choose_device(options.device)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{platform.machine()}, {where};", ", ".join(f"{name} {version(name)}" for name in ["torch", *peers]))
    print("\n| work | measured | target | |\n| --- | --- | --- | --- |")
    for name in options.only:
        by_name[name](device)
