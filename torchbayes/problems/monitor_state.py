"""What problem=monitor has told, kept in a small file of JSON."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import torch

from torchbayes.core.clock import Clock
from torchbayes.core.errors import InputError
from torchbayes.core.staging import write_whole
from torchbayes.core.table import Table
from torchbayes.core.times import time_in
from torchbayes.series.monitoring import ReportedChange

FORMAT, VERSION = "torchbayes monitor", 1


class Memory(NamedTuple):
    """Of one series."""

    columns: list[str]  # its time's name, or "", and its channels'
    latest: float  # the time of the last row that had a value
    told: list[ReportedChange]

    def in_days(self, clock: Clock) -> "Memory":
        """A state may be from when these dates were read as numbers, such as 20240331, or only labelled the rows."""
        times = torch.tensor(
            [self.latest, *(time for each in self.told for time in each[:2])], dtype=torch.float64, device="cpu"
        )
        if clock.days and self.latest < min(len(clock.ticks), float(clock.instants[0])):
            times = clock.instants[times.long()]
        elif clock.days and self.latest > clock.instants[-1]:
            found = time_in(Table([times, times], [self.columns[0], ""]), [0, 1], 0)
            times = found.times if found and found.times is not None and found.times[0] >= clock.instants[0] else times
        latest, *ends = times.tolist()
        told = [each._replace(earliest=ends[2 * at], latest=ends[2 * at + 1]) for at, each in enumerate(self.told)]
        return Memory(self.columns, latest, told)


def read_memories(file: Path) -> dict[str, Memory]:
    """By the series' name, which is "" without data.by. There are none before the first run."""
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"Cannot write problem.state: {file.parent} is no folder that can be written.")
    if not file.exists():
        return {}
    try:
        content = json.loads(file.read_bytes())
        if content["format"] != FORMAT or content["version"] != VERSION:
            raise ValueError(f"its format is {content['format']!r}, version {content['version']!r}")
        return {
            name: Memory(
                list(entry["columns"]),
                float(entry["latest"]),
                [ReportedChange(float(a), float(b), int(c)) for a, b, c in entry["told"]],
            )
            for name, entry in content["series"].items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{file} (problem.state) is damaged, or is no state of problem=monitor ({type(error).__name__}: {error}). "
            "It is left as it is. Restore it, or name a new file to start afresh."
        ) from None


def write_memories(file: Path, memories: dict[str, Memory]) -> None:
    series = {name: memory._asdict() for name, memory in memories.items()}
    try:
        write_whole(file, json.dumps({"format": FORMAT, "version": VERSION, "series": series}).encode())
    except OSError as error:
        raise InputError(
            f"Cannot write {file}: {error.strerror or error}. The next run will tell the same news."
        ) from error
