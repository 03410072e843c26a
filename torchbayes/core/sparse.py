"""Sparse matrices, row by row, as plain tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbayes.core.arrays import as_numbers, from_array, is_scipy_sparse
from torchbayes.core.devices import chunk_rows
from torchbayes.core.errors import InputError

MOST_DENSE_CELLS = 250_000_000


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
