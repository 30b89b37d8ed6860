"""Each operation on a CSR batch agrees with the same operation on a dense matrix."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fm_core.data import csr

WIDTH = 4
MATRICES = arrays(np.float32, (5, WIDTH), elements=st.sampled_from([0, 0, 1, 1, 1, 2.5]))


def batch(matrix, first_feature=0):
    rows, columns = np.nonzero(matrix)
    indptr = csr.indptr_of(np.count_nonzero(matrix, axis=1))
    indices = (columns + first_feature).astype(np.uint32)
    return csr.CSRBatch(indptr, indices, csr.implicit_ones(matrix[rows, columns]))


def dense(rows, width=WIDTH):
    return csr.as_matrix(rows, width).toarray()


@given(MATRICES, arrays(np.int64, st.integers(0, 9), elements=st.integers(0, 4)))
def test_taking_rows(matrix, chosen):
    np.testing.assert_array_equal(dense(csr.take_rows(batch(matrix), chosen)), matrix[chosen])


@given(MATRICES, MATRICES)
def test_stacking_and_joining(first, second):
    stacked = csr.stack_rows([batch(first), batch(second)])
    np.testing.assert_array_equal(dense(stacked), np.vstack([first, second]))
    joined = csr.join_rows(batch(first), batch(second, first_feature=WIDTH))
    np.testing.assert_array_equal(dense(joined, 2 * WIDTH), np.hstack([first, second]))


@given(MATRICES)
def test_keeping_entries(matrix):
    rows = batch(matrix)
    kept = csr.keep_entries(rows, rows.indices != 1)
    np.testing.assert_array_equal(dense(kept), matrix * [1, 0, 1, 1])
