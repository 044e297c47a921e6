from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from wsvd_cli.engine.source import RUN_ENTRIES, MemorySource, RowSubset, block_spans, csr_parts, row_runs

MATRIX = np.random.default_rng(0).poisson(0.5, (50, 7))


def dense(rows):
    offsets, columns, values = csr_parts(rows)
    assert (offsets.dtype, columns.dtype, values.dtype) == (np.int64, np.int32, np.float32)
    return sparse.csr_array((values, columns, offsets), rows.shape).toarray()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_runs_of_rows_are_read(layout):
    assert_array_equal(dense(MemorySource(layout(MATRIX)).read(13, 31)), MATRIX[13:31])


def test_dense_rows_keep_their_negative_and_missing_values():
    rows = np.array([[0, -2, np.nan], [0, 0, 0], [3, 0, 0]])
    assert_array_equal(dense(rows), rows)


@pytest.mark.parametrize(("per_row", "width"), [(10, 30_000), (30_000, 10)])
def test_runs_are_small_both_as_read_and_as_dense_results(per_row, width):
    runs = row_runs([SimpleNamespace(shape=(1000, 30_000), stored=1000 * per_row)], width)
    assert [row for run in runs for row in range(run.start, run.stop)] == list(range(1000))
    assert RUN_ENTRIES / 2 < 30_000 * max(run.stop - run.start for run in runs) <= RUN_ENTRIES


def test_sparse_rows_are_not_copied():
    matrix = sparse.csr_array(MATRIX)
    assert np.shares_memory(MemorySource(matrix).read(13, 15).data, matrix.data)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("stored", "longest"), [(350, 47), (2**25, 6)])
def test_a_subset_reads_its_rows_a_bounded_run_at_a_time(layout, stored, longest):
    lengths, rows = [], np.array([0, 3, 4, 8, 20, 21, 49])

    def read(start, stop):
        lengths.append(stop - start)
        return MemorySource(layout(MATRIX)).read(start, stop)

    subset = RowSubset(SimpleNamespace(shape=MATRIX.shape, stored=stored, read=read), rows, stored)
    assert subset.shape == (7, 7)
    assert_array_equal(dense(subset.read(1, 7)), MATRIX[rows[1:]])
    assert max(lengths) == longest


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 2_000_000), st.integers(0, 40_000))
def test_blocks_cover_the_rows_evenly_and_stay_small(n_rows, per_row):
    starts, stops = np.transpose(
        block_spans(SimpleNamespace(shape=(n_rows, 40_000), stored=n_rows * per_row))
    )
    assert_array_equal(np.r_[starts, n_rows], np.r_[0, stops])
    sizes = stops - starts
    assert 1 <= sizes.min() >= sizes.max() - 1
    assert sizes.max() <= 4096
    assert (sizes.max() - 1) * per_row <= 2**23
