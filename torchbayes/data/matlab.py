"""MATLAB .mat files."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from numpy.typing import NDArray

from torchbayes.core.arrays import is_scipy_sparse
from torchbayes.data.matrices import chosen_table
from torchbayes.data.options import Reading, require_bytes

NUMERIC = ("double", "single", "logical", "sparse", "int", "uint")


def read_matlab(file: Path, reading: Reading) -> pd.DataFrame:
    import h5py

    return chosen_table(file, _version_7_3(file) if h5py.is_hdf5(file) else _older(file), reading.variable)


def _older(file: Path) -> dict[str, NDArray[Any]]:
    shapes = {name: shape for name, shape, kind in scipy.io.whosmat(str(file)) if kind.startswith(NUMERIC)}
    require_bytes(file, 8 * sum(map(math.prod, shapes.values())))
    contents: dict[str, Any] = dict(scipy.io.loadmat(str(file), variable_names=list(shapes)))
    return {name: contents[name].toarray() if is_scipy_sparse(contents[name]) else contents[name] for name in shapes}


def _version_7_3(file: Path) -> dict[str, NDArray[Any]]:
    """HDF5, in which MATLAB's matrices stand transposed. Links to other files are not followed."""
    import h5py

    with h5py.File(file, "r") as source:
        own = {name: source[name] for name in source if isinstance(source.get(name, getlink=True), h5py.HardLink)}
        sets = {
            name: item
            for name, item in own.items()
            if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual)
        }
        sets = {
            name: item
            for name, item in sets.items()
            if item.dtype.kind in "biuf" and item.attrs.get("MATLAB_class") != b"char"
        }
        require_bytes(file, 8 * sum(item.size for item in sets.values()))
        return {name: np.asarray(item[()]).T for name, item in sets.items()}
