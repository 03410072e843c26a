"""MATLAB .mat files, up to version 7.2."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from numpy.typing import NDArray

from torchbayes.core.arrays import is_scipy_sparse
from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing

SPLIT_LAYOUT = ("xtrain", "ytrain", "xtest", "ytest")


def read_matlab(file: Path, variable: str | None) -> pd.DataFrame:
    """The named matrix, the only one, or Xtrain, Ytrain, Xtest and Ytest as one table with a split column."""
    matrices = _matrices(file)
    by_lower = {name.lower(): matrix for name, matrix in matrices.items()}
    if variable is None and all(name in by_lower for name in SPLIT_LAYOUT):
        halves = [_half(file, half, by_lower[f"x{half}"], by_lower[f"y{half}"]) for half in ("train", "test")]
        if halves[0].shape[1] != halves[1].shape[1]:
            raise InputError(f"{file}: Xtrain and Xtest have different numbers of columns.")
        return pd.concat(halves, ignore_index=True)
    if variable is None:
        several_cells = [name for name, matrix in matrices.items() if matrix.size > 1]
        variable = several_cells[0] if len(several_cells) == 1 else None
    if variable not in matrices:
        asked = "" if variable is None else f' has no matrix "{variable}". It'
        raise InputError(f"{file}{asked} holds {listing(matrices) or 'no matrix'}. Name one with data.variable.")
    return _frame(matrices[variable])


def _matrices(file: Path) -> dict[str, NDArray[Any]]:
    try:
        contents: dict[str, Any] = dict(scipy.io.loadmat(str(file)))
    except NotImplementedError as error:
        raise InputError(f"{file} is a version 7.3 file. Save it again with save(..., '-v7').") from error
    except Exception as error:  # SciPy raises many kinds on a damaged file
        raise InputError(f"{file} cannot be read as a MATLAB file: {error}") from error
    arrays = {name: v.toarray() if is_scipy_sparse(v) else v for name, v in contents.items()}
    return {
        name: (array.T if len(array) == 1 else array)
        for name, array in arrays.items()
        if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.ndim == 2 and array.size
    }


def _frame(matrix: NDArray[Any]) -> pd.DataFrame:
    whole = np.isfinite(matrix).all() and (matrix == np.round(matrix)).all() and np.abs(matrix).max() < 2**53
    return pd.DataFrame(matrix.astype(np.int64 if whole else np.float64)).rename(columns=str)


def _half(file: Path, half: str, X: NDArray[Any], y: NDArray[Any]) -> pd.DataFrame:
    if y.shape != (len(X), 1):
        raise InputError(f"{file}: X{half} has {len(X)} rows, but Y{half} has shape {y.shape}.")
    table = _frame(X).assign(y=_frame(y)["0"])
    table.insert(0, "split", half)
    return table
