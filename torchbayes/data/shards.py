"""A folder of files that are one table, as Spark, Dask and their like write it."""

import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.corpus import document_names
from torchbayes.data.files import format_of, visible_files

SHARD_FORMATS = (".parquet", ".csv", ".tsv")
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def shard_files(folder: Path) -> list[Path]:
    """None if the folder is one of texts by class."""
    files = [file for file in visible_files(folder) if format_of(file) in SHARD_FORMATS]
    if parquet := [file for file in files if format_of(file) == ".parquet"]:
        return parquet
    return [] if document_names(folder) else files


def as_shard(cells: pd.DataFrame, folder: Path, file: Path, columns: list[str] | None) -> pd.DataFrame:
    """With the columns of the first shard, which include one for each subfolder named like year=2024."""
    parts = (re.fullmatch(r"([^=]+)=(.*)", part) for part in file.relative_to(folder).parts[:-1])
    keys = {unquote(found[1]): unquote(found[2]).replace(NO_VALUE, "") for found in parts if found}
    cells = cells.assign(**{key: value for key, value in keys.items() if key not in cells.columns})
    if columns is not None and (unlike := sorted(set(columns) ^ set(cells.columns))):
        raise InputError(f"{file} and the first file of its folder differ in the columns {listing(unlike)}.")
    places = [[file.relative_to(folder).as_posix()], cells.index]
    codes = [np.zeros(len(cells), np.int8), np.arange(len(cells))]
    index = pd.MultiIndex(places, codes, names=["file", cells.index.name], verify_integrity=False)  # type: ignore[arg-type]
    return cells[columns or list(cells.columns)].set_axis(index)
