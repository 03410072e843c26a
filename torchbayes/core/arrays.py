"""Arrays, lists, tensors and sparse matrices of numbers -> tensors, without a copy where that can be avoided."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.devices import chunk_rows, is_tracing, require_in_graph
from torchbayes.core.errors import InputError
from torchbayes.core.notes import without_warning

# Past this, float64 cannot count one row more.
MOST_WEIGHT = 1e16

MOST_DENSE_CELLS = 250_000_000


def is_scipy_sparse(values: object) -> bool:
    # Whoever holds a sparse matrix has imported SciPy; the others need not pay for it.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(values)


def as_array(values: Any, name: str) -> NDArray[Any]:
    """A NumPy array in which text stays text and numbers stay numbers."""
    if is_scipy_sparse(values):
        return values.toarray()
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        array = np.asarray(values.to_list() if str(getattr(values, "dtype", "")).endswith("Int128") else values)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length.") from error
    if array.ndim == 0:
        raise InputError(f"{name} must be an array, a list or a data frame, not {type(values).__name__}.")
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        return np.asarray(values, dtype=object)  # NumPy has just turned the numbers among them into text
    return array


def exceeds_int64(array: NDArray[Any]) -> bool:
    return array.dtype == np.uint64 and bool(array.max(initial=0) >= 2**63)


def from_array(array: NDArray[Any]) -> Tensor:
    """A tensor on the memory of a numeric array, where torch supports its layout."""
    if array.dtype.kind == "u" and array.itemsize > 1:
        array = array.astype(np.float64 if exceeds_int64(array) else np.int64)
    elif array.dtype.kind == "f" and array.itemsize > 8:
        array = array.astype(np.float64)
    if not array.dtype.isnative or any(step < 0 or step % array.itemsize for step in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if not array.flags.writeable and array.size <= 4_096:  # which is quicker than silencing torch's warning
        array = array.copy()
    # We never write to it.
    with nullcontext() if array.flags.writeable else without_warning("The given NumPy array is not writable"):
        return torch.from_numpy(array)


def as_numbers(values: Any, name: str) -> Tensor:
    """A dense, real tensor of the same shape, on the device and of the type that it came with."""
    if isinstance(values, list | tuple) and values and all(isinstance(v, Tensor) for v in values):
        if len({v.shape for v in values}) > 1:
            raise InputError(f"The rows of {name} differ in length.")
        values = torch.stack(list(values))
    if not isinstance(values, Tensor):
        array = as_array(values, name)
        values = from_array(array if array.dtype.kind in "biufc" else _parsed(array, name))
    if values.is_complex():
        raise InputError(f"{name} holds complex numbers. Pass the real and imaginary parts as columns.")
    if is_tracing():  # or the graph would hold only for the example's strides
        return values.clone(memory_format=torch.contiguous_format)
    return values if values.layout == torch.strided else values.to_dense()


def _parsed(array: NDArray[Any], name: str) -> NDArray[np.float64]:
    for index, cell in np.ndenumerate(array):
        if not (cell is None or isinstance(cell, int | float | np.integer | np.floating | np.bool_)):
            raise InputError(f'{place(name, index)}: "{cell}" is not a number.')
    return array.astype(np.float64)


def sums_by(values: Tensor, codes: Tensor, count: int) -> Tensor:
    """Of the values that have each of so many codes: (..., n), (n,) -> (..., count)."""
    return values.new_zeros(*values.shape[:-1], count).index_add_(-1, codes, values)


def place(name: str, index: Sequence[int], columns: Sequence[str] | None = None) -> str:
    """Where a cell is, in words: 'X, row 3, column "age"'."""
    if len(index) < 2:
        return f"{name}, row {index[0]}" if index else name
    *batch, row, column = index
    series = f", series {', '.join(map(str, batch))}" if batch else ""
    return f"{name}{series}, row {row}, column " + (f'"{columns[column]}"' if columns else str(column))


def require_finite(values: Tensor, name: str, columns: Sequence[str] | None = None, *, or_nan: bool = False) -> None:
    if is_tracing():
        what = "an infinite" if or_nan else "a NaN or infinite"
        require_in_graph(~values.isinf() if or_nan else values.isfinite(), f"The input holds {what} value.")
        return
    # One sum is finite only if every term is, and costs far less than a mask.
    if not values.is_floating_point() or values.detach().sum().isfinite():
        return
    bad = values.isinf() if or_nan else ~values.isfinite()
    if bad.any():
        index = bad.nonzero()[0].tolist()
        what = "NaN (missing)" if values[tuple(index)].isnan() else "infinite"
        raise InputError(f"{place(name, index, columns)}: the value is {what}. Correct it or drop the row.")


def require_same_rows(rows: int, other_rows: int, names: tuple[str, str] = ("X", "y")) -> None:
    if rows != other_rows:
        raise InputError(f"{names[0]} has {rows} rows but {names[1]} has {other_rows}. They must be the same length.")


def as_vector(values: Any, name: str) -> Tensor:
    """Finite numbers: (n,) or (n, 1) -> (n,)."""
    vector = as_numbers(values, name)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise InputError(f"{name} must have one value per row, but its shape is {tuple(vector.shape)}.")
    require_finite(vector, name)
    return vector


def as_row_weights(sample_weight: Any, rows: int, *, or_all_zero: bool = False) -> Tensor | None:
    """How many times each row counts: (rows,) float64, or None for once each."""
    if sample_weight is None:
        return None
    weights = as_vector(sample_weight, "sample_weight").detach().double()
    require_same_rows(rows, len(weights), ("X", "sample_weight"))
    if (weights < 0).any():
        raise InputError(f"sample_weight, row {int((weights < 0).nonzero()[0])}: the weight is negative.")
    if weights.sum() > MOST_WEIGHT:
        raise InputError(
            f"sample_weight sums to more than {MOST_WEIGHT:g}. A weight says how many rows it stands for, "
            "so divide relative weights by their mean."
        )
    if not (or_all_zero or weights.any()):
        raise InputError("sample_weight is zero in every row, so there is nothing to fit.")
    return weights


@dataclass(frozen=True)
class SparseRows:
    """Compressed sparse rows, with no entry repeated."""

    offsets: Tensor  # (rows + 1,) where each row's entries begin
    columns: Tensor  # (entries,)
    values: Tensor  # (entries,)
    width: int

    @classmethod
    def of(cls, matrix: Any, name: str = "X") -> "SparseRows":
        """From a SciPy matrix, or a tensor of any layout."""
        if is_scipy_sparse(matrix):
            matrix = matrix.tocsr()
            if not matrix.has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            return cls(
                from_array(matrix.indptr).long(),
                from_array(matrix.indices),
                as_numbers(matrix.data, name),
                matrix.shape[1],
            )
        entries = matrix.detach().to_sparse_coo().coalesce()
        rows, columns = entries.indices()
        return cls(
            pad(rows.bincount(minlength=len(matrix)).cumsum(0), (1, 0)), columns, entries.values(), matrix.shape[1]
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.offsets) - 1, self.width

    def rows_of_entries(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff())

    def locate(self, entry: int) -> tuple[int, int]:
        """An entry's row and column."""
        return int(torch.searchsorted(self.offsets, entry, right=True)) - 1, int(self.columns[entry])

    def part(self, rows: slice, device: torch.device) -> "SparseRows":
        offsets = self.offsets[rows.start : rows.stop + 1]
        entries = slice(int(offsets[0]), int(offsets[-1]))
        return SparseRows(
            (offsets - offsets[0]).to(device),
            self.columns[entries].to(device),
            self.values[entries].to(device),
            self.width,
        )

    def take(self, rows: Tensor) -> "SparseRows":
        """The rows at these positions (m,)."""
        sizes = self.offsets.diff()[rows.to(self.offsets.device)]
        offsets = pad(sizes.cumsum(0), (1, 0))
        moves = self.offsets[rows.to(sizes.device)] - offsets[:-1]
        entries = torch.arange(int(offsets[-1]), device=sizes.device) + moves.repeat_interleave(sizes)
        return SparseRows(offsets, self.columns[entries], self.values[entries], self.width)

    def parts(self, device: torch.device) -> Iterator[tuple[slice, "SparseRows"]]:
        """Chunks of rows, on the device."""
        rows = self.shape[0]
        step = chunk_rows(len(self.values) // rows + 1, device)
        chunks = (slice(start, min(start + step, rows)) for start in range(0, rows, step))
        return ((chunk, self.part(chunk, device)) for chunk in chunks)

    def dense(self) -> Tensor:
        if self.shape[0] * self.width > MOST_DENSE_CELLS:
            raise InputError(
                f"This needs the sparse {self.shape[0]:,} x {self.width:,} matrix as a dense one, which is too large. "
                'Only NaiveBayes with likelihood="multinomial" or "bernoulli" keeps it sparse.'
            )
        return self.values.new_zeros(self.shape).index_put_((self.rows_of_entries(), self.columns.long()), self.values)
