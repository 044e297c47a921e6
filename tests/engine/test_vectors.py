import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from wsvd_cli.engine.simd.powers import exp2, log2_1p, octave
from wsvd_cli.engine.simd.vectors import CACHE_LINE, from_panels, inverse_root, load, store, to_panels, total

COUNT = 16


def mapped(function, values):
    """`function` of a vector, applied to all of `values`."""
    compiled = numba.njit(function)

    @numba.njit
    def apply(values):
        for at in range(0, len(values), COUNT):
            store(values, at, compiled(load(values, at, COUNT)))
        return values

    return apply(values.copy())


def test_powers_of_two_are_exact_to_single_precision():
    x = np.linspace(-125, 125, 2**16, dtype=np.float32)
    assert_allclose(mapped(lambda x: exp2(x), x), np.exp2(x, dtype=float), rtol=3e-7)


def test_logarithms_are_exact_to_single_precision():
    def log2(x):
        n, scale = octave(x)
        return n + log2_1p(x * scale - 1)

    x = np.geomspace(1e-30, 1e30, 2**16, dtype=np.float32)
    assert_allclose(mapped(log2, x), np.log2(x, dtype=float), rtol=3e-7)
    tiny = np.geomspace(1e-30, 0.4, 2**10, dtype=np.float32)
    assert_allclose(mapped(lambda x: log2_1p(x), tiny), np.log1p(tiny, dtype=float) / np.log(2), rtol=3e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_matches_numpy_and_keeps_nan(dtype):
    x = np.random.default_rng(0).normal(size=COUNT).astype(dtype)
    found = mapped(lambda x: inverse_root(x, x * 0) + (2 - x) / total(x * x), x)
    assert_allclose(found, (x > 0) / np.sqrt(abs(x)) + (2 - x) / (x @ x), rtol=1e-5)
    x[3] = np.nan
    assert_array_equal(mapped(lambda x: min(max(x, -0.5), 0.25), x), x.clip(-0.5, 0.25))


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (3, 5), (3, COUNT), (2, 37)])
def test_panels_hold_the_columns_and_then_zeros(shape):
    matrix = np.random.default_rng(0).uniform(1, 2, shape)
    panels = to_panels(matrix, COUNT, np.float64)
    assert_array_equal(from_panels(panels, shape[1]), matrix)
    assert np.count_nonzero(panels) == matrix.size
    assert panels.size == 0 or panels.ctypes.data % CACHE_LINE == 0
