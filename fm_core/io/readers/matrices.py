"""Read SciPy sparse matrices, whose columns are numbered features as in a libsvm file."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, implicit_ones
from fm_core.data.table import Chunk, Part
from fm_core.errors import DataError
from fm_core.io.readers.base import row_ranges
from fm_core.io.readers.libsvm import MAX_INDEX, MAX_VALUE


def matrix_parts(matrix: Any, block_bytes: int) -> Iterator[Part]:
    if matrix.ndim != 2 or matrix.shape[1] > MAX_INDEX:
        raise DataError(f"A sparse matrix needs two axes and at most {MAX_INDEX:,} columns.")
    matrix, n_rows = matrix.tocsr(), matrix.shape[0]
    for rows in row_ranges(n_rows, matrix.nnz // max(n_rows, 1), block_bytes):
        yield partial(_chunk_from_matrix, matrix[rows])


def _chunk_from_matrix(matrix: Any) -> Chunk:
    """Convert a copy of the matrix, with any duplicate entries added up."""
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    if not (np.abs(matrix.data) <= MAX_VALUE).all():
        raise DataError("The sparse matrix holds NaN, infinity or a value too large for float32.")
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
    rows = CSRBatch(indptr, indices, implicit_ones(matrix.data.astype(np.float32)))
    return Chunk(matrix.shape[0], {}, rows)
