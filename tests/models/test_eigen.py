import numpy as np
import pytest

from wsvd_cli.models.eigen import orthonormal


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("apart", [1, 0.03, 1e-4, 1e-9, 0], ids=lambda size: f"columns {size} apart")
def test_columns_are_made_orthonormal_however_dependent(apart, dtype):
    rng = np.random.default_rng(0)
    columns = (rng.normal(size=(500, 1)) + apart * rng.normal(size=(500, 8))) * np.logspace(-6, 6, 8)
    basis, rounding = orthonormal(columns.astype(dtype)), 100 * np.finfo(dtype).eps
    columns /= np.linalg.norm(columns, axis=0)
    assert basis.dtype == dtype
    np.testing.assert_allclose(basis.T @ basis, np.eye(8), atol=rounding)
    np.testing.assert_allclose(basis @ (basis.T @ columns), columns, atol=rounding)
