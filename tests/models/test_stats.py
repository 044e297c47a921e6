import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

from wsvd_cli.engine.source import MemorySource
from wsvd_cli.models.stats import Entry, measure_matrix


def counts():
    y = np.random.default_rng(0).poisson(0.6, (2000, 12)).astype(float)  # four blocks
    y[5], y[6, 2] = 0, 1000
    return y


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("genes", [None, np.arange(12) % 3 > 0])
def test_totals_match_a_dense_computation(runner, layout, genes):
    found = measure_matrix(runner, MemorySource(layout(counts())), genes)
    y = counts() * (True if genes is None else genes)
    assert found.is_counts
    assert_array_equal(found.cell_total, y.sum(axis=1))
    assert_array_equal(found.gene_total, y.sum(axis=0))
    assert_array_equal(found.gene_cells, (y > 0).sum(axis=0))
    assert_allclose(
        found.sum_y_log_share, special.xlogy(y, y / y.sum(axis=1, keepdims=True).clip(1)).sum(axis=0)
    )


@pytest.mark.parametrize(
    ("kind", "value"), [("missing", np.nan), ("infinite", -np.inf), ("negative", -1), ("fractional", 0.5)]
)
def test_the_first_value_that_is_no_count_is_found(runner, kind, value):
    y = counts()
    y[1200, 7] = y[1200, 9] = y[1900, 0] = value
    found = measure_matrix(runner, MemorySource(y))
    assert not found.is_counts
    assert_array_equal(getattr(found, kind), Entry(1200, 7, value))
    assert (
        sum(entry is not None for entry in (found.missing, found.infinite, found.negative, found.fractional))
        == 1
    )
    assert_array_equal(found.cell_total, np.where(y > 0, y, 0).sum(axis=1))
