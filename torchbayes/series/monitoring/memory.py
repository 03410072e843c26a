"""What the monitor has seen and told, kept in a small file of JSON."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchbayes.core.errors import InputError
from torchbayes.core.ranks import Ranks
from torchbayes.core.series import Series
from torchbayes.core.staging import locked, write_whole
from torchbayes.core.table import Table
from torchbayes.core.times import time_in

FORMAT, VERSION = "torchbayes monitor", 2
REMEMBERED = 100  # times. A value that is late by more rows is not judged


class Memory(NamedTuple):
    """Of one series."""

    columns: list[str]  # its time's name, or "", and its channels'
    told: list[tuple[float, float, int]]  # each change's first and last time, and its direction; 0 is of a spread
    seen: list[list[float]]  # for each channel, the latest times that had a value
    heard: float = 0.0  # when a new value last came, in days since 1970, or 0 if that is unknown
    surprise: float = 0.0  # that its values have caused since it was last searched for changes
    troubles: Sequence[str] = ()  # that were told, and have not ended
    latest: float | None = None  # version 1 had this time in place of those `seen`

    def upgraded(self, series: Series) -> "Memory":
        """Version 1 may be from when these dates were read as numbers, such as 20240331, or only labelled the rows."""
        if self.latest is None:
            return self
        clock, told = series.clock, self.told
        times = clock.ticks.new_tensor([self.latest, *(time for each in told for time in each[:2])]).cpu()
        if clock.days and self.latest < min(len(clock.ticks), float(clock.instants[0])):
            times = clock.instants.cpu()[times.long()]
        elif clock.days and self.latest > clock.instants[-1]:
            found = time_in(Table([times, times], [self.columns[0], ""]), [0, 1], 0)
            times = found.times if found and found.times is not None and found.times[0] >= clock.instants[0] else times
        latest, *ends = times.tolist()
        told = [(ends[2 * at], ends[2 * at + 1], each[2]) for at, each in enumerate(told)]
        return Memory(self.columns, told, seen_of(series.take(clock.instants <= latest)))


def seen_of(series: Series) -> list[list[float]]:
    return [series.clock.instants[~values.isnan()][-REMEMBERED:].tolist() for values in series.values.T]


@contextmanager
def remembered(state: str | os.PathLike[str], ranks: Ranks) -> Iterator[dict[str, Memory]]:
    """By each series' name, which is "" if there is one. They are stored if the block succeeds, and other runs wait."""
    file = Path(state).expanduser().resolve()
    if ranks.index:
        yield ranks.gather(dict[str, Memory]())[0]
        return
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"Cannot write the state {state}: {file.parent} is no folder that can be written.")
    with locked(file.with_name(f".{file.name}.lock")):
        yield (memories := ranks.gather(_read(file) if file.exists() else {})[0])
        series = {name: memory._asdict() for name, memory in memories.items()}
        try:
            write_whole(file, json.dumps({"format": FORMAT, "version": VERSION, "series": series}).encode())
        except OSError as error:
            raise InputError(
                f"Cannot write {file}: {error.strerror or error}. The next run will tell the same news."
            ) from error


def _read(file: Path) -> dict[str, Memory]:
    def memory(columns: Any, told: Any, seen: Any = (), heard: Any = 0, surprise: Any = 0, **rest: Any) -> Memory:
        return Memory(
            list(columns),
            [(float(first), float(last), int(direction)) for first, last, direction in told],
            [torch.tensor(times, dtype=torch.float64, device="cpu").view(-1).tolist() for times in seen],
            float(heard),
            float(surprise),
            list(rest.get("troubles", ())),
            None if len(seen) == len(columns) - 1 else float(rest["latest"]),
        )

    try:
        content = json.loads(file.read_bytes())
        if content["format"] != FORMAT or content["version"] not in (1, VERSION):
            raise ValueError(f"its format is {content['format']!r}, version {content['version']!r}")
        return {name: memory(**entry) for name, entry in content["series"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{file} is damaged, or is no monitor's state ({type(error).__name__}: {error}). "
            "It is left as it is. Restore it, or name a new file to start afresh."
        ) from None
