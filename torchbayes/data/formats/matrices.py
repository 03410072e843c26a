"""Files of named arrays, NumPy's and MATLAB's -> one table."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from torchbayes.core.arrays import is_scipy_sparse
from torchbayes.core.errors import InputError
from torchbayes.core.settings import listing
from torchbayes.data.cells import Cells, Column, Declared
from torchbayes.data.files import contents
from torchbayes.data.options import Reading, notes_on, quoted, require_bytes, require_shape

SPLIT_LAYOUT = ("xtrain", "ytrain", "xtest", "ytest")
HDF5 = b"\x89HDF\r\n\x1a\n"
NUMERIC = ("double", "single", "logical", "sparse", "int", "uint")

# Each variable's values, or None if it is no array of numbers or text.
Variables = Mapping[str, Any]


def read_numpy(file: Path, reading: Reading) -> Cells:
    """Arrays of Python objects are refused, since loading them runs code."""
    loaded = np.load(contents(file), allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return _chosen(file, {file.stem: loaded}, None)
    if "indptr" in loaded or {"row", "col", "format"} <= set(loaded):
        import scipy.sparse

        return _chosen(file, {file.stem: scipy.sparse.load_npz(contents(file))}, None)
    return _chosen(file, dict(loaded), reading.variable)


def read_matlab(file: Path, reading: Reading) -> Cells:
    source = contents(file)
    top = source.read(1024)
    is_hdf5 = top.startswith(HDF5) or top[512:].startswith(HDF5)  # MATLAB writes its own header first
    return _chosen(file, _version_7_3(file, source) if is_hdf5 else _older(file, source), reading.variable)


def _older(file: Path, source: Any) -> Variables:
    import scipy.io

    listed = scipy.io.whosmat(source)
    shapes = {name: shape for name, shape, kind in listed if kind.startswith(NUMERIC)}
    require_bytes(file, 8 * sum(map(math.prod, shapes.values())))
    loaded = scipy.io.loadmat(source, variable_names=list(shapes))
    return {name: loaded[name] if name in shapes else None for name, _, _ in listed if not name.startswith("__")}


def _version_7_3(file: Path, source: IO[bytes]) -> Variables:
    """HDF5, in which MATLAB's matrices stand transposed. Links to other files are not followed."""
    import h5py
    import scipy.sparse

    def stored(group: Any, name: str) -> Any:
        item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        if item is None or not np.bytes_(item.attrs.get("MATLAB_class", "double")).decode().startswith(NUMERIC):
            return None
        if "MATLAB_sparse" in item.attrs:
            starts = stored(item, "jc").ravel().astype(np.int64)
            values, rows = (stored(item, part).ravel() if part in item else np.zeros(0) for part in ("data", "ir"))
            parts: Any = values, rows, starts
            matrix = scipy.sparse.csc_array(parts, (int(item.attrs["MATLAB_sparse"]), len(starts) - 1))
            matrix.check_format(full_check=True)
            return matrix
        if not isinstance(item, h5py.Dataset) or item.external or item.is_virtual or "MATLAB_empty" in item.attrs:
            return None
        require_bytes(file, 8 * item.size)
        return np.asarray(item[()]).T

    with h5py.File(source, "r") as root:
        return {name: stored(root, name) for name in root if not name.startswith("#")}


def _chosen(file: Path, variables: Variables, wanted: str | None) -> Cells:
    """The named matrix, or the only one; X with y; or Xtrain, Ytrain, Xtest and Ytest with a split column."""
    matrices = {name: matrix for name, value in variables.items() if (matrix := _matrix(file, value)) is not None}
    plain = {name.lower().replace("_", ""): name for name in matrices}
    several_cells = [name for name, matrix in matrices.items() if matrix.size > 1]
    if wanted is None and all(name in plain for name in SPLIT_LAYOUT):
        used = [plain[name] for name in SPLIT_LAYOUT]
        halves = [_labelled(file, matrices, *used[:2]), _labelled(file, matrices, *used[2:])]
        if halves[0].shape[1] != halves[1].shape[1]:
            raise InputError(f"{file}: Xtrain and Xtest have different numbers of columns.")
        table = pd.concat(halves, ignore_index=True)
        table.insert(0, "split", np.repeat(["train", "test"], [len(half) for half in halves]))
    elif wanted is None and {name.lower() for name in several_cells} == {"x", "y"}:
        table = _labelled(file, matrices, plain["x"], plain["y"])
        used = several_cells
    elif (name := several_cells[0] if wanted is None and len(several_cells) == 1 else wanted) in matrices:
        table, used = _frame(matrices[name]), [name]
    else:
        asked = "" if wanted is None else f' has no matrix "{wanted}". It'
        others = [name for name in variables if name not in matrices]
        export = f" {listing(others)} is no matrix: export it, as with writetable, to CSV." if others else ""
        raise InputError(
            f"{file}{asked} holds {listing(matrices) or 'no matrix'}.{export}"
            + (" Name one with data.variable." if matrices else "")
        )
    columns = [
        Column(pa.array(values), Declared.NOTHING if values.dtype.kind in "iuf" else Declared.EXACT, str(name))
        for name, values in table.items()
    ]
    cells = Cells.of(columns, pd.RangeIndex(len(table), name="row"))
    unused = (quoted(name) for name in variables if name not in used and wanted is None)
    cells.notes += notes_on(unused, "Left out other variables", "data.variable names one.", warns=False)
    return cells


def _matrix(file: Path, value: Any) -> NDArray[Any] | None:
    if is_scipy_sparse(value):
        require_shape(file, *value.shape)
        value = value.toarray()
    if value is None or value.ndim not in (1, 2) or not value.size:
        return None
    if not (value.dtype.kind in "biufU" or value.dtype.names):
        return None
    matrix = value if value.dtype.names or (value.ndim == 2 and len(value) > 1) else value.reshape(-1, 1)
    return matrix.astype(np.int64 if matrix.dtype.kind == "b" else matrix.dtype.newbyteorder("="), copy=False)


def _frame(matrix: NDArray[Any]) -> pd.DataFrame:
    return pd.DataFrame(matrix).rename(columns=str)


def _labelled(file: Path, matrices: Variables, inputs: str, targets: str) -> pd.DataFrame:
    X, y = matrices[inputs], matrices[targets]
    if y.shape != (len(X), 1):
        raise InputError(f"{file}: {inputs} has {len(X)} rows, but {targets} has shape {y.shape}.")
    return _frame(X).assign(y=y[:, 0])
