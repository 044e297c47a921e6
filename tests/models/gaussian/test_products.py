import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from wsvd_cli.models.gaussian.data.block import CountBlock
from wsvd_cli.models.gaussian.data.products import times, transposed_twice


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_cells", "width"), [(0, 3), (1, 1), (60, 16), (60, 37)])
def test_counts_weighed_by_level_match_the_dense_products(dtype, n_cells, width):
    rng = np.random.default_rng(0)
    x = (rng.random((n_cells, 23)) * (rng.random((n_cells, 23)) < rng.random((n_cells, 1)))).astype(dtype)
    level, variance, sigma2 = rng.choice([1, 2, 5], n_cells), rng.random((7, 23)), rng.uniform(0.1, 1, 23)
    weighed = CountBlock.of(np.ones(n_cells, bool), sparse.csr_array(x), level, variance).weighed(sigma2)
    squared, w = weighed.squared(sigma2), 1 / (variance[level] + sigma2)
    by_gene, by_cell = rng.random((23, width), dtype), rng.random((n_cells, width), dtype)
    close = {"rtol": 100 * np.finfo(dtype).eps}

    assert_allclose(times(weighed.values, by_gene), (w * x) @ by_gene, **close)
    once, twice = transposed_twice(weighed.values, squared.values, by_cell)
    assert_allclose(once, (w * x).T @ by_cell, **close)
    assert_allclose(twice, (w * w * x).T @ by_cell, **close)
    assert_allclose(weighed.square, (w * x * x).sum(axis=0), **close)
    assert_allclose(squared.square, (w * w * x * x).sum(axis=0), **close)
