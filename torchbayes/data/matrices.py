"""Files of named arrays -> one table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.options import require_shape

SPLIT_LAYOUT = ("xtrain", "ytrain", "xtest", "ytest")


def chosen_table(file: Path, arrays: Mapping[str, NDArray[Any]], variable: str | None) -> pd.DataFrame:
    """The named matrix, or the only one; X with y; or Xtrain, Ytrain, Xtest and Ytest with a split column."""
    matrices = {
        name: array if array.dtype.names else array.reshape(-1, 1) if array.ndim == 1 or len(array) == 1 else array
        for name, array in arrays.items()
        if (array.dtype.kind in "biufU" or array.dtype.names) and array.ndim in (1, 2) and array.size
    }
    plain = {name.lower().replace("_", ""): matrix for name, matrix in matrices.items()}
    several_cells = [name for name, matrix in matrices.items() if matrix.size > 1]
    if variable is None and all(name in plain for name in SPLIT_LAYOUT):
        halves = [_labelled(file, plain[f"x{half}"], plain[f"y{half}"], half) for half in ("train", "test")]
        if halves[0].shape[1] != halves[1].shape[1]:
            raise InputError(f"{file}: Xtrain and Xtest have different numbers of columns.")
        table = pd.concat(halves, ignore_index=True)
        table.insert(0, "split", np.repeat(["train", "test"], [len(half) for half in halves]))
    elif variable is None and {name.lower() for name in several_cells} == {"x", "y"}:
        table = _labelled(file, plain["x"], plain["y"], "")
    elif (variable := several_cells[0] if variable is None and len(several_cells) == 1 else variable) in matrices:
        table = _frame(file, matrices[str(variable)])
    else:
        asked = "" if variable is None else f' has no matrix "{variable}". It'
        raise InputError(f"{file}{asked} holds {listing(matrices) or 'no matrix'}. Name one with data.variable.")
    return table.rename_axis("row")


def _frame(file: Path, matrix: NDArray[Any]) -> pd.DataFrame:
    require_shape(file, len(matrix), matrix.size // len(matrix))
    return pd.DataFrame(matrix.astype(np.int64 if matrix.dtype.kind == "b" else matrix.dtype.newbyteorder("="))).rename(
        columns=str
    )


def _labelled(file: Path, X: NDArray[Any], y: NDArray[Any], half: str) -> pd.DataFrame:
    if y.shape != (len(X), 1):
        raise InputError(f"{file}: X{half} has {len(X)} rows, but Y{half} has shape {y.shape}.")
    return _frame(file, X).assign(y=_frame(file, y)["0"])
