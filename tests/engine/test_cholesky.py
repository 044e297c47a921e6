import numpy as np
import pytest

from wsvd_cli.engine.simd import cholesky


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize(("count", "k"), [(0, 3), (1, 1), (64, 2), (131, 7), (5, 100)])
def test_matches_lapack(dtype, tolerance, count, k):
    random = np.random.default_rng(0)
    roots = random.normal(size=(count, k, 2 * k + 3))
    matrices, rhs = roots @ roots.swapaxes(1, 2), random.normal(size=(count, k))
    factors = cholesky.factor(cholesky.pack(matrices).astype(dtype))
    solution = cholesky.solve(factors, rhs)
    assert solution.dtype == dtype
    close = {"rtol": tolerance, "atol": tolerance / k}
    np.testing.assert_allclose(solution, np.linalg.solve(matrices, rhs[..., None])[..., 0], **close)
    np.testing.assert_allclose(cholesky.unpack(cholesky.inverse(factors)), np.linalg.inv(matrices), **close)
    np.testing.assert_allclose(cholesky.log_determinant(factors), np.linalg.slogdet(matrices)[1], **close)


def test_outer_products_are_packed_as_tril_indices():
    rows = np.random.default_rng(0).normal(size=(3, 5))
    first, second = np.tril_indices(5)
    np.testing.assert_array_equal(cholesky.pack_outer(rows), rows[:, first] * rows[:, second])
    np.testing.assert_array_equal(cholesky.diagonal(5), np.flatnonzero(first == second))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_singular_system_gets_a_finite_solution(dtype):
    roots = np.random.default_rng(0).normal(size=(70, 8, 3))
    roots[0] = 0
    matrices = roots @ roots.swapaxes(1, 2)
    rhs = matrices.sum(axis=2)
    factors = cholesky.factor(cholesky.pack(matrices).astype(dtype))
    np.testing.assert_allclose(
        np.einsum("nij,nj->ni", matrices, cholesky.solve(factors, rhs)), rhs, atol=1e-2
    )
    assert np.isfinite(cholesky.inverse(factors)).all()
    assert np.isfinite(cholesky.log_determinant(factors)).all()
