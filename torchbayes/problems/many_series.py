"""problem=segment on a folder: each file is a series of its own, and the ranks share them out."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.progress import tracked
from torchbayes.core.ranks import Ranks
from torchbayes.data.audio import is_audio
from torchbayes.data.files import format_of, visible_files
from torchbayes.data.source import DataSource
from torchbayes.data.tables import NAMED, WORKBOOKS
from torchbayes.report.result import Grid, Result, counted

TABLES = (".csv", ".tsv", *NAMED, *WORKBOOKS)
MOST_LISTED = 200


def segment_each(data: DataSource, search: Callable[[DataSource], Result], ranks: Ranks) -> Result:
    folder, every = data.file, visible_files(data.file)
    files = [file for file in every if is_audio(file) or format_of(file) in TABLES]
    if not files:
        raise InputError(f"{folder} is a folder, so it should hold a table or a recording for each series.")
    own = [_in_brief(search, data, file) for file in tracked(files[ranks.share(len(files))], "Searching each file")]
    names = [file.relative_to(folder).as_posix() for file in files]
    results = dict(zip(names, chain.from_iterable(ranks.gather(own)), strict=True))
    changes = {name: one.numbers["changepoints"] for name, one in results.items()}
    segments = {
        name: table for name, one in results.items() if isinstance(table := one.csv_files["segments.csv"], pd.DataFrame)
    }
    turns = "".join(one.text_files.get("turns.rttm", "") for one in results.values())
    passed_over = f" Passed over {counted(len(every) - len(files), 'other file')}." if len(every) > len(files) else ""
    return Result(
        f"Changes in {folder.name}",
        f"Found {counted(sum(map(len, changes.values())), 'change')} in {sum(map(bool, changes.values())):,} of "
        f"{len(files):,} series. For figures, run on one file.",
        {
            "rows_read": sum(one.numbers["rows_read"] for one in results.values()),
            "changepoints": changes,
            "series": {name: one.numbers for name, one in results.items()},
        },
        [
            Grid(
                "Each series" + f" (the first {MOST_LISTED})" * (len(files) > MOST_LISTED),
                ["file", "result", "notes"],
                [[name, one.answer, " ".join(one.notes)] for name, one in results.items()][:MOST_LISTED],
            )
        ],
        [f"Read {counted(len(files), 'file')}, each as one series.{passed_over}"],
        {"segments.csv": pd.concat(segments, names=["file", None]).reset_index("file")},
        {"turns.rttm": turns} if turns else {},
    )


def _in_brief(search: Callable[[DataSource], Result], data: DataSource, file: Path) -> Result:
    """Without its figures, and with nothing on a GPU."""
    try:
        result = search(replace(data, path=str(file)))
    except InputError as error:
        raise InputError(str(error) if str(file) in str(error) else f"{file}: {error}") from error
    numbers = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in result.numbers.items()}
    return replace(result, numbers=numbers, body=[], model=None)
